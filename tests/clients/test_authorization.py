"""What each request needs, and what a user without it can learn."""

import re
import struct
import urllib.request
import uuid

import pytest

from clients import unique
from cluster import Cluster, eventually, free_port
from commands import FAILURE, USAGE, ask, column, run
from tenants import (
    ALL,
    ALTER,
    ALTER_CONFIGS,
    CLUSTER,
    CLUSTER_ACTION,
    CLUSTER_NAME,
    CREATE,
    DELETE,
    DENY,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    IDEMPOTENT_WRITE,
    PREFIXED,
    READ,
    REFUSAL,
    TOPIC,
    TRANSACTION,
    WRITE,
    Tenant,
    acl_filter,
    creation,
    error_codes,
    guard,
)
from wire import Connection, batch, fetch_fields, produce_fields, schema

UNKNOWN_TOPIC, SECURITY_DISABLED, SESSION_NOT_FOUND, UNKNOWN_TOPIC_ID = 3, 54, 70, 100
HELLO, OPERATOR = 0x0B0B, 0x0B0C


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    settings = {"admin.listener": f"127.0.0.1:{free_port()}"}
    cluster = guard(Cluster(tmp_path_factory.mktemp("guarded"), settings=settings))
    try:
        cluster.start()
        with Connection(cluster[1].port) as admin:
            for key_type in (0, 1):
                admin.call("FindCoordinator", 3, key="k", key_type=key_type)
            eventually(
                lambda: not error_codes(admin.call("ListGroups", 4)) | error_codes(admin.call("ListTransactions", 0))
            )
        yield cluster
    finally:
        cluster.kill()
    assert "panicked" not in cluster[1].output()


@pytest.fixture
def admin(guarded):
    with Connection(guarded[1].port) as connection:
        yield connection


@pytest.fixture
def tenant(guarded):
    with Tenant(guarded[1]) as connection:
        yield connection


def new_topic(name):
    return {"topics": [{"name": name, "num_partitions": 1, "replication_factor": 1}], "timeout_ms": 5000}


def create(admin, name=None):
    made = admin.call("CreateTopics", 7, **new_topic(name or unique())).topics[0]
    assert made.error_code == 0
    return made


def offsets(*topics):
    return [{"name": name, "partitions": [{"partition_index": 0, "committed_offset": 1}]} for name in topics]


def by_index(name):
    return [{"name": name, "partitions": [{"partition_index": 0}]}]


def settings_of(kind, name):
    return {"resources": [{"resource_type": kind, "resource_name": name}]}


def cases(n):
    """Each is an API, its fields, and the rights that it needs in the order of their checks. All things are named n."""
    member, producer = {"group_id": n, "member_id": "m"}, {"transactional_id": n, "producer_id": 1, "producer_epoch": 0}
    transact, consume = (WRITE, TRANSACTION), (READ, GROUP)
    first, log = (
        [{"name": n, "partitions": [0]}],
        [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}],
    )
    adding = {f"v3_and_below_{key}": value for key, value in (producer | {"topics": first}).items()}
    marker = {"producer_id": 1, "topics": [{"name": n, "partition_indexes": [0]}]}
    quota = {"entity": [{"entity_type": "user", "entity_name": n}], "ops": [{"key": "request_percentage", "value": 9}]}
    owners = ((2, n, TOPIC), (32, n, GROUP), (4, "1", CLUSTER), (8, "1", CLUSTER))
    return [
        ("Produce", produce_fields(n, batch([b"v"])), (WRITE, TOPIC)),
        ("Produce", produce_fields(n, batch([b"v"]), transactional_id=n), transact, (WRITE, TOPIC)),
        ("Fetch", fetch_fields(n, {0: 0}), (READ, TOPIC)),
        ("ListOffsets", {"replica_id": -1, "topics": by_index(n)}, (DESCRIBE, TOPIC)),
        ("OffsetForLeaderEpoch", {"topics": [{"topic": n, "partitions": [{"partition": 0}]}]}, (DESCRIBE, TOPIC)),
        ("Metadata", {"topics": [{"name": n}]}, (DESCRIBE, TOPIC)),
        ("DescribeTopicPartitions", {"topics": [{"name": n}], "cursor": None}, (DESCRIBE, TOPIC)),
        ("DescribeProducers", {"topics": [{"name": n, "partition_indexes": [0]}]}, (READ, TOPIC)),
        ("CreateTopics", new_topic(n), (CREATE, TOPIC)),
        ("CreatePartitions", {"topics": [{"name": n, "count": 2, "assignments": None}]}, (ALTER, TOPIC)),
        ("DeleteTopics", {"topic_names": [n], "topics": [{"name": n}]}, (DELETE, TOPIC)),
        ("DeleteRecords", {"topics": by_index(n), "timeout_ms": 1000}, (DELETE, TOPIC)),
        *(("DescribeConfigs", settings_of(*owner), (DESCRIBE_CONFIGS, kind)) for *owner, kind in owners),
        *(("AlterConfigs", settings_of(*owner), (ALTER_CONFIGS, kind)) for *owner, kind in owners),
        *(("IncrementalAlterConfigs", settings_of(*owner), (ALTER_CONFIGS, kind)) for *owner, kind in owners),
        ("FindCoordinator", {"key": n, "coordinator_keys": [n]}, (DESCRIBE, GROUP)),
        ("JoinGroup", member, consume),
        ("SyncGroup", member | {"protocol_type": "consumer", "protocol_name": "range"}, consume),
        ("Heartbeat", member, consume),
        ("LeaveGroup", member, consume),
        ("OffsetCommit", {"group_id": n, "topics": offsets(n)}, consume, (READ, TOPIC)),
        (
            "OffsetFetch",
            fetching_offsets(n, [{"name": n, "partition_indexes": [0]}]),
            (DESCRIBE, GROUP),
            (DESCRIBE, TOPIC),
        ),
        ("OffsetDelete", {"group_id": n, "topics": by_index(n)}, (DELETE, GROUP), (READ, TOPIC)),
        ("DescribeGroups", {"groups": [n]}, (DESCRIBE, GROUP)),
        ("DeleteGroups", {"groups_names": [n]}, (DELETE, GROUP)),
        ("InitProducerId", {"transactional_id": n, "transaction_timeout_ms": 1000}, transact),
        ("InitProducerId", {"transactional_id": None}, (IDEMPOTENT_WRITE, CLUSTER)),
        ("AddPartitionsToTxn", adding, transact, (WRITE, TOPIC)),
        ("AddOffsetsToTxn", producer | {"group_id": n}, transact, consume),
        ("TxnOffsetCommit", producer | {"group_id": n, "topics": offsets(n)}, transact, consume, (READ, TOPIC)),
        ("EndTxn", producer, transact),
        ("DescribeTransactions", {"transactional_ids": [n]}, (DESCRIBE, TRANSACTION)),
        ("WriteTxnMarkers", {"markers": [marker]}, (CLUSTER_ACTION, CLUSTER)),
        ("WriteTxnMarkers", {"markers": [marker]}, (ALTER, CLUSTER)),
        ("DescribeAcls", acl_filter(), (DESCRIBE, CLUSTER)),
        ("CreateAcls", {"creations": [creation(n, READ, TOPIC, n)]}, (ALTER, CLUSTER)),
        ("DeleteAcls", {"filters": [acl_filter(principal_filter=n)]}, (ALTER, CLUSTER)),
        ("DescribeUserScramCredentials", {"users": None}, (DESCRIBE, CLUSTER)),
        ("AlterUserScramCredentials", {"deletions": [{"name": n, "mechanism": 1}]}, (ALTER, CLUSTER)),
        ("DescribeQuorum", {"topics": log}, (DESCRIBE, CLUSTER)),
        ("ListPartitionReassignments", {"topics": None}, (DESCRIBE, CLUSTER)),
        ("AlterPartitionReassignments", {"topics": by_index(n)}, (ALTER, CLUSTER)),
        ("DescribeLogDirs", {"topics": None}, (DESCRIBE, CLUSTER)),
        ("AlterReplicaLogDirs", {"dirs": [{"path": "none", "topics": first}]}, (ALTER, CLUSTER)),
        ("ElectLeaders", {"topic_partitions": [{"topic": n, "partitions": [0]}]}, (ALTER, CLUSTER)),
        ("UpdateFeatures", {"feature_updates": []}, (ALTER, CLUSTER)),
        ("DescribeClientQuotas", {}, (DESCRIBE_CONFIGS, CLUSTER)),
        ("AlterClientQuotas", {"entries": [quota]}, (ALTER_CONFIGS, CLUSTER)),
        ("ListConfigResources", {}, (DESCRIBE_CONFIGS, CLUSTER)),
    ]


def fetching_offsets(group, topics):
    return {"group_id": group, "topics": topics, "groups": [{"group_id": group, "topics": topics}]}


# By key, since the client library lacks them: UnregisterBroker, AddRaftVoter and RemoveRaftVoter, all of node 99.
VOTER = struct.pack(">i16s", 99, b"")
RAW_CASES = {64: VOTER[:4], 80: b"\0" + struct.pack(">i", 1000) + VOTER + b"\1", 81: b"\0" + VOTER}
# Fetch and Produce name topics by id from 13, and DescribeLogDirs has no place for an error before 3.
LIMITED = {"Produce": (3, 12), "Fetch": (4, 12), "DescribeLogDirs": (3, 4)}


def served(connection):
    return {api.api_key: (api.min_version, api.max_version) for api in connection.call("ApiVersions", 0).api_keys}


def test_every_api_has_a_test_here(admin):
    listings = {schema(f"{api}Request").API_KEY for api in ("ListGroups", "ListTransactions", "DescribeCluster")}
    consumer_groups, open_to_all = {68, 69}, {17, 18, 36}
    tabled = {schema(f"{api}Request").API_KEY for api, *_ in cases("n")}
    assert set(served(admin)) == tabled | set(RAW_CASES) | listings | consumer_groups | open_to_all


@pytest.mark.parametrize("place", range(len(cases("n"))), ids=[case[0] for case in cases("n")])
def test_a_request_is_refused_for_each_right_that_it_lacks_and_then_served(admin, tenant, place):
    name = create(admin).name
    api, fields, *rights = cases(name)[place]
    versions = LIMITED.get(api) or served(admin)[schema(f"{api}Request").API_KEY]
    if api == "OffsetDelete":
        assert not error_codes(admin.call("OffsetCommit", 8, group_id=name, topics=offsets(name)))
    for operation, kind in rights:
        for version in versions:
            assert error_codes(tenant.call(api, version, **fields)) == {REFUSAL[kind]}, (version, operation, kind)
        tenant.grant(operation, kind, CLUSTER_NAME if kind == CLUSTER else name)
    assert not error_codes(tenant.call(api, versions[1], **fields)) & set(REFUSAL.values())


@pytest.mark.parametrize("key", RAW_CASES)
def test_changing_the_nodes_needs_alter_on_the_cluster(tenant, key):
    def code():
        return struct.unpack_from(">h", tenant.flexible(key, 0, RAW_CASES[key]))[0]

    assert code() == REFUSAL[CLUSTER]
    tenant.grant(ALTER, CLUSTER)
    assert code() not in (0, REFUSAL[CLUSTER])


def test_the_private_requests_need_rights_on_the_cluster(tenant):
    def is_refused(question):
        return tenant.raw(OPERATOR, 0, question)[:3] == struct.pack(">bh", 1, REFUSAL[CLUSTER])

    questions = (b"\1", b"\2" + bytes(20), b"\3" + bytes(28))
    assert [is_refused(question) for question in questions] == [True, True, True]
    tenant.grant(DESCRIBE, CLUSTER)
    assert [is_refused(question) for question in questions] == [False, False, True]
    tenant.grant(ALTER, CLUSTER)
    assert not is_refused(questions[2])


def test_a_hidden_topic_cannot_be_told_from_a_missing_one(admin, tenant):
    hidden = create(admin)

    def by_name(name):
        described = tenant.describe(name)
        deletion = tenant.call("DeleteTopics", 6, topics=[{"name": name}]).responses[0]
        return described.error_code, described.topic_id, deletion.error_code, deletion.error_message, deletion.topic_id

    def by_id(topic_id):
        described = tenant.call("Metadata", 12, topics=[{"topic_id": topic_id, "name": None}]).topics[0]
        deletion = tenant.call("DeleteTopics", 6, topics=[{"topic_id": topic_id, "name": None}]).responses[0]
        fetch = fetch_fields("", {}) | {"topics": [{"topic_id": topic_id, "partitions": [{"partition": 0}]}]}
        data = [{"topic_id": topic_id, "partition_data": [{"index": 0, "records": batch([b"v"])}]}]
        replies = (
            described,
            deletion,
            tenant.call("Fetch", 13, **fetch),
            tenant.call("Produce", 13, acks=1, topic_data=data),
        )
        return [error_codes(reply) for reply in replies], described.name, deletion.name, deletion.error_message

    assert by_name(hidden.name) == by_name(unique())
    assert by_id(hidden.topic_id) == by_id(uuid.uuid4())
    assert by_id(hidden.topic_id)[0] == [{UNKNOWN_TOPIC_ID}] * 4
    tenant.grant(DESCRIBE, TOPIC, hidden.name)
    assert by_id(hidden.topic_id)[0] == [set(), *[{REFUSAL[TOPIC]}] * 3]
    tenant.grant(ALL, TOPIC, hidden.name)
    assert by_id(hidden.topic_id)[0][:2] == [set(), set()]


def test_listings_leave_out_what_is_hidden(admin, tenant):
    seen, hidden = (create(admin).name for _ in range(2))
    for name in (seen, hidden):
        assert not error_codes(admin.call("OffsetCommit", 8, group_id=name, topics=offsets(seen, hidden)))
        began = admin.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=60000)
        fields = {"transactional_id": name, "producer_id": began.producer_id, "producer_epoch": began.producer_epoch}
        fields["topics"] = [{"name": topic, "partitions": [0]} for topic in (seen, hidden)]
        assert not error_codes(
            admin.call("AddPartitionsToTxn", 3, **{f"v3_and_below_{k}": v for k, v in fields.items()})
        )
    for kind in (TOPIC, GROUP, TRANSACTION):
        tenant.grant(DESCRIBE, kind, seen)

    page = tenant.call("DescribeTopicPartitions", 0, topics=[], response_partition_limit=1, cursor=None)
    transaction = tenant.call("DescribeTransactions", 0, transactional_ids=[seen]).transaction_states[0]
    assert page.next_cursor is None
    for listed in (
        [topic.name for topic in tenant.call("Metadata", 12, topics=None).topics],
        [topic.name for topic in page.topics],
        [topic.name for topic in tenant.call("OffsetFetch", 8, **fetching_offsets(seen, None)).groups[0].topics],
        [topic.topic for topic in transaction.topics],
        [group.group_id for group in tenant.call("ListGroups", 4).groups],
        [state.transactional_id for state in tenant.call("ListTransactions", 0).transaction_states],
    ):
        assert listed == [seen]
    assert error_codes(tenant.call("FindCoordinator", 4, key_type=1, coordinator_keys=[seen, hidden])) == {53}
    tenant.grant(DESCRIBE, CLUSTER)
    assert hidden in [group.group_id for group in tenant.call("ListGroups", 4).groups]


def test_a_commit_keeps_only_the_topics_that_may_be_read(admin, tenant):
    own, other = (create(admin).name for _ in range(2))
    tenant.grant(READ, GROUP, own).grant(READ, TOPIC, own)
    reply = tenant.call("OffsetCommit", 8, group_id=own, topics=offsets(other, own))
    assert {topic.name: error_codes(topic) for topic in reply.topics} == {own: set(), other: {REFUSAL[TOPIC]}}
    assert [topic.name for topic in admin.call("OffsetFetch", 8, **fetching_offsets(own, None)).groups[0].topics] == [
        own
    ]


def test_creating_by_metadata_needs_create_and_settings_come_back_only_to_their_readers(admin, tenant):
    team = unique()

    def ask_for(name):
        return error_codes(tenant.call("Metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=True))

    tenant.grant(DESCRIBE, TOPIC, team, PREFIXED)
    assert (ask_for(f"{team}-a"), admin.describe(f"{team}-a").error_code) == ({REFUSAL[TOPIC]}, UNKNOWN_TOPIC)
    tenant.grant(CREATE, CLUSTER)
    assert (ask_for(f"{team}-a"), admin.describe(f"{team}-a").error_code) == ({UNKNOWN_TOPIC}, 0)
    made = create(tenant, f"{team}-b")
    assert (made.topic_config_error_code, made.configs or []) == (REFUSAL[TOPIC], [])
    assert create(tenant.grant(DESCRIBE_CONFIGS, TOPIC, team, PREFIXED), f"{team}-c").configs
    eventually(lambda: re.search(rf'created topic {team}-a .*\(asked by "User:{tenant.user}"\)', tenant.node.output()))


def test_authorized_operations_are_the_users_own(admin, tenant):
    def operations(field):
        return {bit for bit in range(16) if field >> bit & 1} if isinstance(field, int) else set(field or ())

    def on_cluster():
        reply = tenant.call("DescribeCluster", 0, include_cluster_authorized_operations=True)
        return operations(
            reply.to_dict().get("cluster_authorized_operations") or getattr(reply, "authorized_operations", 0)
        )

    name = create(admin).name
    tenant.grant(WRITE, TOPIC, name).grant(ALL, GROUP, name).grant(DELETE, GROUP, name, permission=DENY).grant(
        CREATE, CLUSTER
    )
    topic = tenant.call("Metadata", 12, topics=[{"name": name}], include_topic_authorized_operations=True).topics[0]
    group = tenant.call("DescribeGroups", 5, groups=[name], include_authorized_operations=True).groups[0]
    assert operations(topic.authorized_operations) == {WRITE, DESCRIBE}
    assert operations(group.authorized_operations) == {READ, DESCRIBE, DESCRIBE_CONFIGS, ALTER_CONFIGS}
    assert on_cluster() == set()
    tenant.grant(DESCRIBE, CLUSTER)
    assert on_cluster() == {CREATE, DESCRIBE}


def test_a_consumer_group_gets_and_shows_only_topics_that_may_be_described(guarded, admin, tenant):
    team = unique()
    first, second = (create(admin, f"{team}-{n}").name.encode() for n in "ab")
    assert tenant.heartbeat(team, pattern=f"{team}-.*") == REFUSAL[GROUP]
    tenant.grant(READ, GROUP, team).grant(DESCRIBE, TOPIC, first.decode())
    assert tenant.heartbeat(team, [first.decode(), second.decode()]) == REFUSAL[TOPIC]

    def assigned():
        assert tenant.heartbeat(team, pattern=f"{team}-.*") == 0
        code, description = tenant.describe_consumer_group(team)
        assert code == 0
        return [name for name in (first, second) if name in description]

    assert eventually(assigned) == [first]
    tenant.grant(DESCRIBE, TOPIC, second.decode())
    eventually(lambda: assigned() == [first, second])
    with Tenant(guarded[1]) as other:
        assert other.describe_consumer_group(team)[0] == REFUSAL[GROUP]
        code, description = other.grant(DESCRIBE, GROUP, team).describe_consumer_group(team)
        assert code == REFUSAL[TOPIC] and first not in description


def test_a_classic_member_cannot_have_the_coordinator_look_up_a_hidden_topic(admin, tenant):
    hidden, modern, classic = create(admin).name, unique(), unique()
    subscription = struct.pack(">hih", 0, 1, len(hidden)) + hidden.encode() + struct.pack(">i", -1)

    def join(group):
        terms = {"protocol_type": "consumer", "protocols": [{"name": "range", "metadata": subscription}]}
        return tenant.call("JoinGroup", 0, group_id=group, member_id="", session_timeout_ms=30000, **terms).error_code

    tenant.grant(READ, GROUP, modern).grant(READ, GROUP, classic)
    assert (tenant.heartbeat(modern), join(modern)) == (0, REFUSAL[TOPIC])
    assert (join(classic), tenant.heartbeat(classic)) == (0, REFUSAL[TOPIC])
    tenant.grant(DESCRIBE, TOPIC, hidden)
    assert (join(modern), tenant.heartbeat(classic)) == (0, 0)


def test_a_fetch_session_is_its_principals_and_ends_with_the_right(guarded, admin, tenant):
    name = create(admin).name
    admin.produce(name, batch([b"v"]))
    session = (
        tenant.grant(READ, TOPIC, name).call("Fetch", 12, **fetch_fields(name, {0: 0}, session_epoch=0)).session_id
    )

    def resume(connection, epoch):
        return error_codes(
            connection.call("Fetch", 12, **fetch_fields(name, {}, session_id=session, session_epoch=epoch))
        )

    # A session lives on one shard, and new connections go to the emptiest.
    others = [Tenant(guarded[1]) for _ in range(4)]
    for other in others:
        assert (resume(other, 1), resume(other, -1)) == ({SESSION_NOT_FOUND}, set())
    for other in others:
        other.socket.close()
    assert resume(tenant, 1) == set()
    tenant.revoke()
    assert resume(tenant, 2) == {REFUSAL[TOPIC]}


def test_a_fetch_as_a_replica_needs_cluster_action(admin, tenant):
    name = create(admin).name
    admin.produce(name, batch([b"v"]))
    assert tenant.grant(READ, TOPIC, name).fetch(name, 0, replica_id=2).error_code == REFUSAL[TOPIC]
    tenant.revoke()
    not_a_follower = 6
    assert tenant.grant(CLUSTER_ACTION, CLUSTER).fetch(name, 0, replica_id=2).error_code == not_a_follower


def test_hosts_count_and_any_writable_topic_earns_a_producer_id(admin, tenant):
    def codes():
        return tenant.call("InitProducerId", 4, transactional_id=None).error_code, tenant.produce(
            name, batch([b"v"])
        ).error_code

    name = create(admin).name
    tenant.grant(WRITE, TOPIC, name, host="127.0.0.2")
    assert codes() == (REFUSAL[CLUSTER], REFUSAL[TOPIC])
    tenant.grant(WRITE, TOPIC, name, host="127.0.0.0/8")
    assert codes() == (0, 0)
    tenant.grant(ALL, TOPIC, "*", permission=DENY, host="127.0.0.1")
    assert codes() == (REFUSAL[CLUSTER], REFUSAL[TOPIC])


def test_a_flood_of_denials_is_counted_and_logged_in_part_as_text(guarded, tenant):
    def counted():
        with urllib.request.urlopen(f"http://{guarded[1].properties['admin.listener']}/metrics") as page:
            return int(re.search(r"^bobbin_authorization_denials_total (\d+)", page.read().decode(), re.MULTILINE)[1])

    def lines():
        tenant.call("DescribeGroups", 5, groups=["late"])
        own = [line for line in guarded[1].output().splitlines() if f'principal="User:{tenant.user}"' in line]
        return own if own and "late" in own[-1] else None

    before = counted()
    tenant.call("DescribeGroups", 5, groups=[f"a\nforged {n}" for n in range(2000)])
    assert counted() - before == 2000
    logged = eventually(lines)
    assert len(logged) < 40 and any("unlogged=" in line for line in logged)
    assert "bobbin::audit" in logged[0] and "request=DescribeGroups operation=Describe resource=Group" in logged[0]
    assert "\nforged" not in guarded[1].output()


def test_links_between_nodes_and_the_controllers_requests_need_cluster_rights(guarded):
    node = guarded[1]
    purposes = {
        node.controller_port: (b"\1", b"\2", b"\5"),
        node.tenant_port: (b"\3" + bytes(30), b"\4" + bytes(38), b"\6" + bytes(20)),
    }
    for port, purpose in [(door, it) for door, own in purposes.items() for it in own]:
        with Tenant(node, port) as stranger:
            with pytest.raises(ConnectionError):
                stranger.raw(HELLO, 2, struct.pack(">i", 7) + purpose)
            line = f'principal="User:{stranger.user}" host=127.0.0.1 request=NodeHello operation=ClusterAction'
            eventually(lambda line=line: line in node.output())

    with Tenant(node, node.controller_port) as tool:

        def refused():
            replies = (tool.call("DescribeQuorum", 0, topics=[]), tool.call("DescribeCluster", 1, endpoint_type=2))
            codes = [reply.error_code for reply in replies] + [
                struct.unpack_from(">h", tool.flexible(81, 0, RAW_CASES[81]))[0]
            ]
            return [code == REFUSAL[CLUSTER] for code in codes]

        assert refused() == [True, True, True]
        tool.grant(DESCRIBE, CLUSTER)
        assert refused() == [False, True, True]
        tool.grant(ALTER, CLUSTER)
        assert refused() == [False, False, False]


def test_a_broker_serves_nobody_until_it_is_admitted_and_has_the_acls(new_cluster):
    settings = {"allow.everyone.if.no.acl.found": "true", "offsets.topic.replication.factor": 1}
    cluster = guard(new_cluster(2, voters=1, settings=settings))
    cluster[1].start()
    with Tenant(cluster[1], user="node1") as first:
        first.grant(ALL, CLUSTER).grant(ALL, TOPIC, "secret")
    cluster[2].launch()
    eventually(lambda: 'principal="User:node2" host=127.0.0.1 request=NodeHello' in cluster[1].output())
    with pytest.raises(OSError), Connection(cluster[2].port, timeout=0.5) as early:
        early.call("Metadata", 9, topics=None)

    with Tenant(cluster[1], user="node2") as second:
        second.grant(CLUSTER_ACTION, CLUSTER)
    with eventually(lambda: Tenant(cluster[2])) as tenant:
        assert tenant.describe("secret").error_code == REFUSAL[TOPIC]
        cluster[2].wait_ready()
        topic = {"name": "open", "num_partitions": -1, "replication_factor": -1}
        topic |= {"assignments": [{"partition_index": 0, "broker_ids": [1, 2]}]}
        topic |= {"configs": [{"name": "min.insync.replicas", "value": "2"}]}
        eventually(lambda: not error_codes(tenant.call("CreateTopics", 7, topics=[topic], timeout_ms=5000)))
    with Tenant(cluster[1]) as tenant:
        eventually(lambda: tenant.produce("open", batch([b"v"])).error_code == 0)


def test_malformed_acls_and_filters_fail_alone(admin):
    name = unique()
    good = creation(name, READ, TOPIC, name)
    faults = ({"operation": 1}, {"resource_pattern_type": 2}, {"resource_type": CLUSTER}, {"principal": name})
    reply = admin.call("CreateAcls", 1, creations=[*(good | fault for fault in faults), good])
    assert [result.error_code for result in reply.results] == [42, 42, 42, 42, 0]
    reply = admin.call("DeleteAcls", 1, filters=[acl_filter(operation=0), acl_filter(resource_name_filter=name)])
    assert [(result.error_code, len(result.matching_acls)) for result in reply.filter_results] == [(42, 0), (0, 1)]


def test_without_an_authorizer_there_are_no_acls(single):
    with Connection(single[1].port) as connection:
        for api, fields, *_ in cases("n"):
            if api.endswith("Acls"):
                assert error_codes(connection.call(api, 3, **fields)) == {SECURITY_DISABLED}


def test_the_acl_command_adds_lists_and_removes(guarded, admin, tenant):
    team, who = unique(), ("--principal", f"User:{tenant.user}")
    topic = create(admin, f"{team}-a").name

    def acl(*args):
        return sorted(column(ask(guarded, "acl", *args), "permission", "operation", "resource", "pattern"))

    added = acl("add", *who, "--producer", "--consumer", "--topic", team, "--group", team, "--prefixed")
    on_topics = [("allow", operation, "topic", "prefixed") for operation in ("create", "describe", "read", "write")]
    assert added == sorted([*on_topics, ("allow", "read", "group", "prefixed")]) == acl("list", *who)
    assert tenant.produce(topic, batch([b"v"])).error_code == 0
    denial = acl("add", *who, "--deny", "--operation", "Write", "--topic", topic, "--host", "127.0.0.1")
    assert tenant.produce(topic, batch([b"v"])).error_code == REFUSAL[TOPIC]
    assert acl("list", "--topic", topic) == denial == [("deny", "write", "topic", "literal")]
    assert acl("list", *who, "--topic", topic, "--applying") == on_topics + denial

    assert acl("remove", *who, "--operation", "read,create", "--topic", team, "--prefixed") == on_topics[::2]
    assert len(acl("remove", *who)) == 3
    assert acl("list", *who) == denial
    assert "no ACL matches" in run(guarded, "acl", "remove", *who, code=FAILURE).err
    assert (
        "no operation on a group"
        in run(guarded, "acl", "add", *who, "--operation", "write", "--group", "g", code=FAILURE).err
    )
    run(guarded, "acl", "add", "--principal", "ann", "--producer", "--topic", "t", code=USAGE)
    run(guarded, "acl", "add", *who, "--producer", "--topic", "t", "--host", "localhost", code=USAGE)
