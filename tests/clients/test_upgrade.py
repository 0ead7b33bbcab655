"""Data that a release stored opens, whole, in this build. A new format gets a new fixture; old ones stay."""

import os
import tarfile
from pathlib import Path

import pytest

from clients import TOPIC, alter_config, call, coordinator, create_topic, describe_config, leader, numbered, read_log
from cluster import eventually, free_port
from commands import ask, column, run
from tenants import OPEN_AUTHORIZER
from transactor import Writer
from wire import LATEST, Connection, batch

FIXTURES = Path(__file__).parent.parent / "fixtures"
# Nothing in a fixture may expire, however old it gets.
FOR_EVER = {"log.retention.ms": -1, "offsets.retention.minutes": 2**31 - 1}
FOR_EVER |= {"transaction.max.timeout.ms": 2**31 - 1, "transactional.id.expiration.ms": 2**31 - 1}
NEWEST = 5
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required"
BULK = b"b" * 100_000
pytestmark = pytest.mark.beyond


def keyed(cluster):
    return [(r.offset, r.key, r.value) for r in read_log(cluster, "keyed") if r.key != b"roll"]


def fill(cluster):
    """Leaves a checkpointed part, and a part that is only in the journal."""
    node = cluster[1]
    create_topic(cluster, 2, name="plain")
    create_topic(cluster, name="keyed", config={"cleanup.policy": "compact", "segment.ms": 1})
    call(cluster, "DeleteTopics", 5, topic_names=[create_topic(cluster, name="deleted")], timeout_ms=10000)
    with Connection(node.port) as c:
        c.produce("plain", batch(numbered(10)))
        trim = [{"name": "plain", "partitions": [{"partition_index": 0, "offset": 3}]}]
        c.call("DeleteRecords", 2, topics=trim, timeout_ms=10000)
        for turn, key in enumerate([b"a", b"b", b"a", b"roll"]):
            c.produce("keyed", batch([b"%d" % turn], [key], [1000 * (turn + 1)]))
    eventually(lambda: len(keyed(cluster)) == 2)
    node.stop()
    node.start()
    assert alter_config(cluster, TOPIC, "plain", {"max.message.bytes": 200_000}) == 0
    commit = [{"name": "plain", "partitions": [{"partition_index": 0, "committed_offset": 7}]}]
    with Connection(coordinator(cluster, "readers").port) as c:
        fields = {"group_id": "readers", "generation_id_or_member_epoch": -1, "member_id": "", "topics": commit}
        eventually(lambda: c.call("OffsetCommit", 8, **fields).topics[0].partitions[0].error_code == 0)
        c.produce("plain", batch([BULK]), 1)
        c.produce("plain", batch(numbered(2, 10)))
    node.kill()


def check(cluster):
    cluster.start()
    assert [(r.offset, r.value) for r in read_log(cluster, "plain")] == list(enumerate(numbered(12)))[3:]
    assert [r.value for r in read_log(cluster, "plain", 1)] == [BULK]
    assert keyed(cluster) == [(1, b"b", b"1"), (2, b"a", b"2")]
    assert describe_config(cluster, TOPIC, "plain")["max.message.bytes"].value == "200000"
    with Connection(leader(cluster, "plain").port) as c:
        assert c.describe("deleted").error_code == 3
        asked = {"group_id": "readers", "topics": [{"name": "plain", "partition_indexes": [0]}]}
        eventually(lambda: c.call("OffsetFetch", 7, **asked).topics[0].partitions[0].committed_offset == 7)
        assert c.produce("plain", batch([b"new"])).base_offset == 12
        assert c.list_offset("plain", LATEST).offset == 13


def open_transactions(cluster):
    """Aborts one, commits one and leaves one open."""
    writer = Writer(cluster, create_topic(cluster, name="atomic"), "writer", timeout_ms=2**31 - 1)
    writer.write().end(commits=False)
    writer.write().end(commits=True)
    writer.write()


def check_transactions(cluster):
    with Connection(leader(cluster, "atomic").port) as c:
        fetched = c.fetch("atomic", 0, isolation_level=1)
        assert (fetched.last_stable_offset, [a.first_offset for a in fetched.aborted_transactions]) == (4, [0])
        Writer(cluster, "atomic", "writer")
        eventually(lambda: c.list_offset("atomic", LATEST, isolation_level=1).offset == 6)


def newest_version(node):
    files = ["journal/base.checkpoint", "__cluster_metadata-0/snapshot"]
    return max((node.data / file).read_bytes()[9] for file in files)


def add_a_topic_in_memory(cluster):
    create_topic(cluster, name="fast", config={"ack.durability": "memory"})
    eventually(lambda: any(cluster[1].data.glob("journal/unsynced-*[0-9]")))


def check_the_topic_in_memory(cluster):
    eventually(lambda: "1 replicas may have lost records" in cluster[1].output())
    assert describe_config(cluster, TOPIC, "fast")["ack.durability"].value == "memory"


def add_a_user(cluster):
    run(cluster, "user", "set", "ann", "--iterations", 4096, stdin=b"secret\n")
    run(cluster, "acl", "add", "--principal", "User:ann", "--operation", "describe", "--topic", "plain")


def check_the_user(cluster):
    """She logs in, and sees just what her ACL allows."""
    node, address = cluster[1], f"127.0.0.1:{free_port()}"
    for key in ("listeners", "advertised.listeners"):
        node.properties[key] += f",USERS://{address}"
    node.properties["listener.security.protocol.map"] += ",USERS:SASL_PLAINTEXT"
    node.properties["sasl.enabled.mechanisms"] = "SCRAM-SHA-512"
    node.properties["listener.name.users.scram-sha-512.sasl.jaas.config"] = f"{SCRAM};"
    node.stop()
    node.start()
    file = node.home / "client.properties"
    login = f'sasl.jaas.config={SCRAM} username="ann" password="secret";'
    file.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n{login}\n")
    assert column(ask(None, "topic", "list", "-b", address, "--command-config", file), "topic") == ["plain"]


def test_this_builds_own_data_opens(new_cluster):
    """For scripts/make-fixture, this also keeps the directory."""
    cluster = new_cluster(settings={**FOR_EVER, **OPEN_AUTHORIZER, "memory.budget.bytes": 64 << 20}).start()
    add_a_user(cluster)
    add_a_topic_in_memory(cluster)
    open_transactions(cluster)
    fill(cluster)
    assert newest_version(cluster[1]) == NEWEST, "a new format needs a fixture"
    if os.environ.get("KEEP_FIXTURE"):
        with tarfile.open(FIXTURES / f"format-{NEWEST}.tar.xz", "w:xz") as archive:
            archive.add(cluster[1].data, "data")
    check(cluster)
    check_transactions(cluster)
    check_the_topic_in_memory(cluster)
    check_the_user(cluster)


@pytest.mark.parametrize("version", range(1, NEWEST + 1))
def test_a_released_format_opens(new_cluster, version):
    cluster = new_cluster(settings=FOR_EVER | OPEN_AUTHORIZER)
    with tarfile.open(FIXTURES / f"format-{version}.tar.xz") as archive:
        archive.extractall(cluster[1].home)
    check(cluster)
    if version > 1:
        check_transactions(cluster)
    # Opening it has finalized no more than level 3, and all that came since works once that is done.
    assert newest_version(cluster[1]) == max(version, 4)
    assert ("finalized bobbin.version 3, since" in cluster[1].output()) == (version < 4)
    assert (cluster[1].data / "run.stamp").exists() == (version > 4)
    run(cluster, "feature", "upgrade")
    eventually((cluster[1].data / "run.stamp").exists)
    assert "put back" not in cluster[1].output()
    if version > 3:
        check_the_topic_in_memory(cluster)
    else:
        add_a_topic_in_memory(cluster)
    if version < 3:
        add_a_user(cluster)
    check_the_user(cluster)
