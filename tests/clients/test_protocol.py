"""Every version of the log's APIs, and the wire rules that stock clients rely on but rarely show."""

import asyncio
import select
import time
import uuid

import aiokafka
import pytest
from confluent_kafka import TopicPartition
from kafka import errors

from clients import (
    BROKER,
    TOPIC,
    call,
    consumer,
    create_topic,
    describe_config,
    leader,
    numbered,
    poll,
    producer,
    send,
    try_create,
    unique,
)
from cluster import CLUSTER_ID, eventually
from wire import (
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    Connection,
    batch,
    batches,
    fetch_fields,
    produce_fields,
    schema,
    values,
)

pytestmark = pytest.mark.kafka4

OUT_OF_RANGE = errors.OffsetOutOfRangeError.errno
UNKNOWN_TOPIC = errors.UnknownTopicOrPartitionError.errno
INVALID_TOPIC, INVALID_ACKS, UNSUPPORTED_VERSION, TOPIC_EXISTS = 17, 21, 35, 36
INVALID_PARTITIONS, INVALID_FACTOR, INVALID_ASSIGNMENT, INVALID_CONFIG, INVALID_REQUEST = 37, 38, 39, 40, 42
SESSION_NOT_FOUND, INVALID_SESSION_EPOCH, FENCED_EPOCH, UNKNOWN_EPOCH, UNSUPPORTED_COMPRESSION = 70, 71, 74, 75, 76
UNKNOWN_TOPIC_ID, SESSION_TOPIC_ID_ERROR, MISMATCHED_ENDPOINT, UNSUPPORTED_ENDPOINT = 100, 106, 114, 115
SET_ON_TOPIC, SET_IN_FILE, DEFAULT = 1, 4, 5
# Longer than a connection's timeout, so a fetch that waits this out fails its test.
FOR_EVER = {"max_wait_ms": 120_000, "min_bytes": 1}
# From the oldest that Kafka 4 serves.
VERSIONS = {
    "ApiVersions": (0, 4),
    "CreatePartitions": (0, 3),
    "CreateTopics": (2, 7),
    "DeleteTopics": (1, 6),
    "DescribeCluster": (0, 2),
    "DescribeConfigs": (1, 4),
    "DescribeTopicPartitions": (0, 0),
    "Fetch": (4, 18),
    "InitProducerId": (0, 5),
    "ListOffsets": (1, 11),
    "Metadata": (0, 13),
    "Produce": (3, 13),
}


def every_version(api):
    oldest, newest = VERSIONS[api]
    return pytest.mark.parametrize("version", range(oldest, newest + 1))


@pytest.fixture
def c(single):
    with Connection(single[1].port) as connection:
        yield connection


def filled(cluster, c, sizes):
    """A topic with one partition for each list of sizes, and one batch for each size."""
    topic = create_topic(cluster, len(sizes))
    for partition, batch_sizes in enumerate(sizes):
        for size in batch_sizes:
            assert c.produce(topic, batch([b"x" * size]), partition).error_code == 0
    return topic


def by_id(fields, topic_id):
    """Adds the id, so that the request suits any version."""
    for topic in fields.get("topics") or fields.get("topic_data") or []:
        topic["topic_id"] = topic_id
    return fields


def partitions(reply):
    return {p.partition_index: p for topic in reply.responses for p in topic.partitions}


def batch_counts(reply):
    return {index: len(batches(p.records)) for index, p in partitions(reply).items()}


def is_silent(c):
    return not select.select([c.socket], [], [], 0.2)[0]


def list_offsets(c, version, topic, *wanted):
    topics = [{"name": topic, "partitions": [{"partition_index": 0, **w} for w in wanted]}]
    return c.call("ListOffsets", version, replica_id=-1, topics=topics, timeout_ms=10000).topics[0].partitions


def new_topic(name, count=1, factor=1, assignments=None, configs=None):
    return {
        "name": name,
        "num_partitions": count,
        "replication_factor": factor,
        "assignments": [{"partition_index": i, "broker_ids": b} for i, b in (assignments or {}).items()],
        "configs": [{"name": k, "value": v} for k, v in (configs or {}).items()],
    }


def grow(c, topic, count, version=3, assignments=None, **options):
    topics = [{"name": topic, "count": count, "assignments": assignments and [{"broker_ids": b} for b in assignments]}]
    return c.call("CreatePartitions", version, topics=topics, timeout_ms=30000, **options).results[0].error_code


def delete(c, *topics):
    return c.call("DeleteTopics", 6, topics=list(topics), timeout_ms=30000).responses


@every_version("ApiVersions")
def test_api_versions(c, version):
    reply = c.call("ApiVersions", version, client_software_name="wire", client_software_version="1.0")
    offered = {api.api_key: (api.min_version, api.max_version) for api in reply.api_keys}
    for api, (oldest, newest) in VERSIONS.items():
        low, high = offered[schema(f"{api}Request").API_KEY]
        assert low == (0 if api == "Produce" else oldest) and high >= newest, api


@every_version("Metadata")
def test_metadata(single, c, version):
    topic, absent = create_topic(single, 2), unique()

    def ask(names):
        topics = names and [{"name": name} for name in names]
        return c.call("Metadata", version, topics=topics, allow_auto_topic_creation=False)

    reply = ask([topic, absent, "no spaces"])
    found = {t.name: t for t in reply.topics}
    assert {name: t.error_code for name, t in found.items()} == {
        topic: 0,
        absent: UNKNOWN_TOPIC,
        "no spaces": INVALID_TOPIC,
    }
    assert [(b.node_id, b.host, b.port) for b in reply.brokers] == [(1, "127.0.0.1", single[1].port)]
    states = [(p.partition_index, p.leader_id, p.replica_nodes, p.isr_nodes) for p in found[topic].partitions]
    assert sorted(states) == [(0, 1, [1], [1]), (1, 1, [1], [1])]
    assert version < 2 or (reply.controller_id, reply.cluster_id) == (1, CLUSTER_ID)
    assert version < 10 or found[topic].topic_id == c.describe(topic).topic_id
    assert (topic in [t.name for t in ask([]).topics]) == (version == 0)
    assert version == 0 or topic in [t.name for t in ask(None).topics]
    if version < 4:  # These have no flag, and always create.
        leader(single, absent)
    else:
        assert c.describe(absent).error_code == UNKNOWN_TOPIC


@pytest.mark.parametrize("version", [12, 13])
def test_metadata_by_id(single, c, version):
    topic, absent = create_topic(single), uuid.uuid4()
    known = c.describe(topic).topic_id
    reply = c.call("Metadata", version, topics=[{"name": None, "topic_id": i} for i in (known, absent)])
    assert {t.topic_id: (t.name, t.error_code) for t in reply.topics} == {
        known: (topic, 0),
        absent: (None, UNKNOWN_TOPIC_ID),
    }


@every_version("Produce")
def test_produce(single, c, version):
    topic = filled(single, c, [[], [1]])
    fields = by_id(produce_fields(topic, batch([b"a", b"b"]), 1), c.describe(topic).topic_id)
    fields["topic_data"][0]["partition_data"].append({"index": 2, "records": batch([b"c"])})
    answers = {p.index: p for p in c.call("Produce", version, **fields).responses[0].partition_responses}
    assert (answers[1].error_code, answers[1].base_offset, answers[1].log_append_time_ms) == (0, 1, -1)
    assert (answers[2].error_code, answers[2].base_offset) == (UNKNOWN_TOPIC, -1)
    assert version < 5 or answers[1].log_start_offset == 0
    assert values(c.fetch(topic, 1, 1).records) == [b"a", b"b"]


@every_version("Fetch")
def test_fetch(single, c, version):
    topic = filled(single, c, [[1, 2], [], [1]])
    fields = by_id(fetch_fields(topic, {0: 1, 1: 0, 2: 2, 3: 0}), c.describe(topic).topic_id)
    found = partitions(c.call("Fetch", version, **fields))
    assert [found[i].error_code for i in range(4)] == [0, 0, OUT_OF_RANGE, UNKNOWN_TOPIC]
    assert (values(found[0].records), found[0].high_watermark, found[0].last_stable_offset) == ([b"xx"], 2, 2)
    assert [found[i].records for i in (1, 2, 3)] == [b""] * 3, "librdkafka rejects null records"
    assert not found[0].aborted_transactions
    assert version < 5 or found[0].log_start_offset == 0
    assert version < 11 or found[0].preferred_read_replica == -1


def test_a_topic_made_again_is_empty_and_its_old_id_unknown(single, c):
    topic = filled(single, c, [[1]])
    old = c.describe(topic).topic_id
    assert delete(c, {"name": topic})[0].error_code == 0
    create_topic(single, name=topic)
    eventually(lambda: c.describe(topic).topic_id not in (old, None) and c.list_offset(topic, LATEST).offset == 0)
    produced = c.call("Produce", 13, **by_id(produce_fields(topic, batch([b"a"])), old)).responses[0]
    assert (produced.topic_id, produced.partition_responses[0].error_code) == (old, UNKNOWN_TOPIC_ID)
    fetched = c.call("Fetch", 13, **by_id(fetch_fields(topic, {0: 0}, **FOR_EVER), old)).responses[0]
    assert (fetched.topic_id, fetched.partitions[0].error_code) == (old, UNKNOWN_TOPIC_ID)


def test_bad_acks_are_refused(single, c):
    assert c.produce(create_topic(single), batch([b"a"]), acks=2).error_code == INVALID_ACKS


@pytest.mark.parametrize(
    "partition, records", [(1, batch([b"a"])), (0, batch([b"a"])[:-1] + b"?")], ids=["unknown", "corrupt"]
)
def test_a_failure_with_acks_zero_closes_the_connection_after_earlier_answers(single, c, partition, records):
    topic = create_topic(single)
    c.send("Produce", 9, **produce_fields(topic, batch([b"kept"])))
    c.send("Produce", 9, **produce_fields(topic, records, partition, acks=0))
    assert c.receive("Produce", 9).responses[0].partition_responses[0].error_code == 0
    assert c.is_closed()


@pytest.mark.beyond
def test_zstd_is_kept_from_fetchers_that_predate_it(single, c):
    topic = create_topic(single, config={"compression.type": "zstd"})
    send(single, topic, numbered(10, size=100))
    assert [c.fetch(topic, 0, version=v).error_code for v in (9, 10)] == [UNSUPPORTED_COMPRESSION, 0]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (0, 2, 1, 3)])
def test_fetch_limits_are_spent_in_the_order_of_the_request(single, c, order):
    topic, one = filled(single, c, [[], [1000] * 2, [1000] * 2, [1000] * 2]), len(batch([b"x" * 1000]))

    def served(**limits):
        counts = batch_counts(c.call("Fetch", 12, **fetch_fields(topic, dict.fromkeys(order, 0), **limits)))
        assert tuple(counts) == order
        return [count for partition, count in counts.items() if partition != 0]

    assert served(max_bytes=0) == served(max_bytes=1) == served(partition_max_bytes=1) == [1, 0, 0]
    assert served(max_bytes=3 * one) == [2, 1, 0]
    assert served(partition_max_bytes=one) == [1, 1, 1]


def test_a_fetch_waits_for_min_bytes_over_all_its_partitions(single, c):
    topic = filled(single, c, [[1000], [], [], []])
    with Connection(single[1].port) as waiting:
        waiting.send("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(4), 0), **FOR_EVER | {"min_bytes": 4000}))
        for partition in (1, 2, 3):
            assert is_silent(waiting)
            c.produce(topic, batch([b"x" * 1000]), partition)
        assert batch_counts(waiting.receive("Fetch", 12)) == dict.fromkeys(range(4), 1)


def test_a_fetch_that_times_out_brings_what_came_meanwhile(single, c):
    topic = filled(single, c, [[1]])
    with Connection(single[1].port) as waiting:
        began = time.monotonic()
        waiting.send("Fetch", 12, **fetch_fields(topic, {0: 0}, max_wait_ms=1000, min_bytes=1 << 19))
        c.produce(topic, batch([b"late"]))
        was_in_time = time.monotonic() - began < 0.5
        count = batch_counts(waiting.receive("Fetch", 12))[0]
        assert time.monotonic() - began > 0.9 and count >= 1 + was_in_time


def test_an_error_or_a_deletion_ends_the_wait(single, c):
    topic = create_topic(single, 2)
    assert partitions(c.call("Fetch", 12, **fetch_fields(topic, {0: 0, 1: 5}, **FOR_EVER)))[1].error_code
    c.send("Fetch", 12, **fetch_fields(topic, {0: 0}, **FOR_EVER))
    assert is_silent(c)
    call(single, "DeleteTopics", 6, topics=[{"name": topic}], timeout_ms=30000)
    assert partitions(c.receive("Fetch", 12))[0].error_code in (UNKNOWN_TOPIC, errors.NotLeaderForPartitionError.errno)


class Session:
    def __init__(self, c, topic, version=12):
        self.c, self.topic, self.version = c, topic, version
        self.topic_id, self.id, self.epoch = c.describe(topic).topic_id, 0, 0

    def send(self, offsets, forget=(), **options):
        forgotten = [{"topic": self.topic, "topic_id": self.topic_id, "partitions": [p]} for p in forget]
        options = {"session_id": self.id, "session_epoch": self.epoch, "forgotten_topics_data": forgotten, **options}
        self.c.send("Fetch", self.version, **by_id(fetch_fields(self.topic, offsets, **options), self.topic_id))

    def receive(self):
        reply = self.c.receive("Fetch", self.version)
        if reply.error_code == 0:
            self.id, self.epoch = reply.session_id, self.epoch + 1
        return reply

    def fetch(self, offsets, **options):
        self.send(offsets, **options)
        return self.receive()


@pytest.mark.parametrize("version", [7, 12, 13, 18])
def test_a_session_waits_on_what_it_remembers_and_not_on_what_it_forgot(single, c, version):
    topic = create_topic(single, 3)
    with Connection(single[1].port) as fetcher:
        session = Session(fetcher, topic, version)
        assert batch_counts(session.fetch({0: 0, 1: 0})) == {0: 0, 1: 0} and session.id
        assert batch_counts(session.fetch({2: 0}, forget=[0])) == {2: 0}
        session.send({}, **FOR_EVER)
        c.produce(topic, batch([b"forgotten"]), 0)
        assert is_silent(fetcher)
        c.produce(topic, batch([b"remembered"]), 1)
        assert batch_counts(session.receive()) == {1: 1}
        assert batch_counts(session.fetch({1: 1})) == {}


def test_a_session_under_a_limit_serves_its_partitions_in_turn(single, c):
    session, offsets = Session(c, filled(single, c, [[1000] * 6] * 5)), dict.fromkeys(range(5), 0)
    changed = offsets
    for _ in range(15):
        counts = batch_counts(session.fetch(changed, max_bytes=1))
        changed = {partition: offsets[partition] + count for partition, count in counts.items() if count}
        offsets |= changed
    assert min(offsets.values()) >= 2, offsets


def test_a_session_repeats_an_error_and_says_once_that_it_has_cleared(single, c):
    session = Session(c, create_topic(single))
    session.fetch({0: 0})
    replies = [session.fetch(offsets) for offsets in ({0: 9}, {}, {0: 0}, {})]
    assert [[p.error_code for p in partitions(r).values()] for r in replies] == [[OUT_OF_RANGE]] * 2 + [[0], []]


def test_a_misused_session_is_refused(single, c):
    session = Session(c, create_topic(single))
    session.fetch({0: 0})
    assert session.fetch({}, session_id=session.id ^ 1).error_code == SESSION_NOT_FOUND
    assert session.fetch({}, session_epoch=7).error_code == INVALID_SESSION_EPOCH
    assert session.fetch({}).error_code == 0
    session.version = 13
    assert session.fetch({0: 0}).error_code == SESSION_TOPIC_ID_ERROR
    closed = session.id
    assert session.fetch({0: 0}, session_epoch=-1).session_id == 0
    assert session.fetch({}, session_id=closed).error_code == SESSION_NOT_FOUND


@every_version("ListOffsets")
def test_list_offsets(single, c, version):
    topic, now = create_topic(single), int(time.time() * 1000)

    def find(timestamp):
        found = list_offsets(c, version, topic, {"timestamp": timestamp})[0]
        return found.error_code or (found.offset, found.timestamp)

    assert [find(t) for t in (EARLIEST, LATEST, 0)] == [(0, -1), (0, -1), (-1, -1)]
    c.produce(topic, batch([b"a", b"b", b"c"], timestamps=[now - 30, now - 10, now - 20]))
    assert [find(t) for t in (EARLIEST, LATEST, 0)] == [(0, -1), (3, -1), (0, now - 30)]
    assert [find(t) for t in (now - 20, now - 10, now - 9)] == [(1, now - 10), (1, now - 10), (-1, -1)]
    for timestamp, since, answer in [(MAX_TIMESTAMP, 7, (1, now - 10)), (-4, 8, (0, -1)), (-5, 9, (-1, -1))]:
        assert find(timestamp) == (answer if version >= since else UNSUPPORTED_VERSION)


def test_list_offsets_refuses_repeated_and_unknown_partitions(single, c):
    topic = create_topic(single)
    repeated = list_offsets(c, 7, topic, {"timestamp": LATEST}, {"timestamp": EARLIEST})
    assert {p.error_code for p in repeated} == {INVALID_REQUEST}
    assert c.list_offset(topic, LATEST, 1).error_code == c.list_offset(unique(), LATEST).error_code == UNKNOWN_TOPIC


def test_a_restart_begins_a_new_leader_epoch(single):
    topic = create_topic(single)
    send(single, topic, [b"before"])
    single[1].stop()
    single.start()
    with Connection(leader(single, topic).port) as c:
        epoch = c.describe(topic).partitions[0].leader_epoch
        c.produce(topic, batch([b"after"]))
        assert [b.leader_epoch for b in batches(c.fetch(topic, 0).records)] == [0, epoch] and epoch > 0
        assert [c.list_offset(topic, t).leader_epoch for t in (EARLIEST, 0, LATEST)] == [0, 0, epoch]
        for claimed, code in [(epoch - 1, FENCED_EPOCH), (epoch, 0), (epoch + 1, UNKNOWN_EPOCH)]:
            assert c.fetch(topic, 0, leader_epoch=claimed).error_code == code
            asked = {"timestamp": LATEST, "current_leader_epoch": claimed}
            assert list_offsets(c, 7, topic, asked)[0].error_code == code


@every_version("InitProducerId")
def test_init_producer_id(single, version):
    def granted():
        reply = call(single, "InitProducerId", version, transactional_id=None, transaction_timeout_ms=1000)
        return reply.error_code == 0 and reply

    replies = [eventually(granted) for _ in range(3)]
    assert len({r.producer_id for r in replies}) == 3 and {r.producer_epoch for r in replies} == {0}
    empty = call(single, "InitProducerId", version, transactional_id="", transaction_timeout_ms=1000)
    assert empty.error_code == INVALID_REQUEST


@every_version("CreateTopics")
def test_create_topics(single, c, version):
    name = unique()
    topics = [new_topic(name, 3, configs={"retention.ms": "86400001"})]
    assert (
        c.call("CreateTopics", version, topics=topics, timeout_ms=30000, validate_only=True).topics[0].error_code == 0
    )
    made = c.call("CreateTopics", version, topics=topics, timeout_ms=30000).topics[0]
    assert (made.name, made.error_code) == (name, 0)
    leader(single, name, 2)
    if version >= 5:
        assert (made.num_partitions, made.replication_factor) == (3, 1)
        own = [(s.name, s.value) for s in made.configs if s.config_source == SET_ON_TOPIC]
        assert own == [("retention.ms", "86400001")]
    assert version < 7 or made.topic_id == c.describe(name).topic_id
    assert c.call("CreateTopics", version, topics=topics, timeout_ms=30000).topics[0].error_code == TOPIC_EXISTS


def test_each_topic_of_a_request_succeeds_or_fails_alone(single, c):
    twice, stem = unique(), create_topic(single, name=unique("a.b"))
    cases = [
        (new_topic(unique(), -1, -1), 0),
        (new_topic(unique().ljust(249, "x")), 0),
        (new_topic(unique(), -1, -1, {1: [1], 0: [1]}), 0),
        (new_topic(twice), INVALID_REQUEST),
        (new_topic(twice), INVALID_REQUEST),
        (new_topic(unique().ljust(250, "x")), INVALID_TOPIC),
        (new_topic(".."), INVALID_TOPIC),
        (new_topic(stem.replace(".", "_")), INVALID_TOPIC),
        (new_topic(unique(), 0), INVALID_PARTITIONS),
        (new_topic(unique(), -2), INVALID_PARTITIONS),
        (new_topic(unique(), 1, 0), INVALID_FACTOR),
        (new_topic(unique(), 1, 2), INVALID_FACTOR),
        (new_topic(unique(), 1, 1, {0: [1]}), INVALID_REQUEST),
        *[(new_topic(unique(), -1, -1, a), INVALID_ASSIGNMENT) for a in ({1: [1]}, {0: [9]}, {0: [1, 1]}, {0: []})],
        (new_topic(unique(), configs={"no.such": "1"}), INVALID_CONFIG),
        (new_topic(unique(), configs={"retention.ms": "soon"}), INVALID_CONFIG),
        (new_topic(unique(), configs={"retention.ms": None}), INVALID_CONFIG),
    ]
    reply = c.call("CreateTopics", 7, topics=[topic for topic, _ in cases], timeout_ms=30000)
    assert {t.name: t.error_code for t in reply.topics} == {topic["name"]: code for topic, code in cases}
    assert all(t.error_message for t in reply.topics if t.error_code)
    for name in [topic["name"] for topic, code in cases if code == 0]:
        leader(single, name)
        assert c.produce(name, batch([b"a"])).error_code == 0
        assert delete(c, {"name": name})[0].error_code == 0


@every_version("DeleteTopics")
def test_delete_topics(single, c, version):
    names = [filled(single, c, [[1]]), unique()]
    reply = c.call("DeleteTopics", version, topic_names=names, topics=[{"name": n} for n in names], timeout_ms=30000)
    assert {t.name: t.error_code for t in reply.responses} == dict(zip(names, [0, UNKNOWN_TOPIC], strict=True))
    eventually(lambda: c.describe(names[0]).error_code == UNKNOWN_TOPIC)


def test_delete_topics_by_id(single, c):
    topic = create_topic(single)
    topic_id = c.describe(topic).topic_id
    for refused in ([{"name": topic, "topic_id": topic_id}], [{"name": None}], [{"name": topic}] * 2):
        assert [t.error_code for t in delete(c, *refused)] == [INVALID_REQUEST]
    deleted = delete(c, {"name": None, "topic_id": topic_id})[0]
    assert (deleted.error_code, deleted.name, deleted.topic_id) == (0, topic, topic_id)
    assert delete(c, {"name": None, "topic_id": topic_id})[0].error_code == UNKNOWN_TOPIC_ID


@every_version("CreatePartitions")
def test_create_partitions(single, c, version):
    topic = filled(single, c, [[], [1]])
    assert grow(c, unique(), 3, version) == UNKNOWN_TOPIC
    assert [grow(c, topic, count, version) for count in (-1, 1, 2)] == [INVALID_PARTITIONS] * 3
    assert [grow(c, topic, 3, version, a) for a in ([[1], [1]], [[9]], [[1, 1]])] == [INVALID_ASSIGNMENT] * 3
    assert grow(c, topic, 9, version, validate_only=True) == 0
    assert grow(c, topic, 3, version) == grow(c, topic, 4, version, [[1]]) == 0
    leader(single, topic, 3)
    assert [c.produce(topic, batch([b"a"]), p).base_offset for p in range(5)] == [0, 1, 0, 0, -1]


@pytest.mark.parametrize("limit", [1, 2, 3, 100])
@pytest.mark.parametrize("by_name", [True, False])
def test_describe_topic_partitions_pages(single, c, limit, by_name):
    stem, counts = unique("zz"), {"c": 1, "a": 3, "b": 4}
    names = [create_topic(single, count, name=stem + suffix) for suffix, count in counts.items()]
    kind = schema("DescribeTopicPartitionsRequest").Cursor
    cursor, seen = None if by_name else kind(topic_name=stem, partition_index=0), []
    while True:
        topics = [{"name": name} for name in names if by_name]
        page = c.call("DescribeTopicPartitions", 0, topics=topics, response_partition_limit=limit, cursor=cursor)
        listed = [(t.name, p.partition_index, p.leader_id) for t in page.topics for p in t.partitions]
        seen += listed
        if page.next_cursor is None:
            break
        assert len(listed) == limit
        cursor = kind(topic_name=page.next_cursor.topic_name, partition_index=page.next_cursor.partition_index)
    expected = [(stem + suffix, index, 1) for suffix in sorted(counts) for index in range(counts[suffix])]
    assert [entry for entry in seen if entry[0] in names] == expected


def test_describe_topic_partitions_does_not_create(c):
    reply = c.call("DescribeTopicPartitions", 0, topics=[{"name": unique()}, {"name": "z z"}], cursor=None)
    assert sorted(t.error_code for t in reply.topics) == [UNKNOWN_TOPIC, INVALID_TOPIC]


@every_version("DescribeCluster")
def test_describe_cluster(single, c, version):
    reply = c.call("DescribeCluster", version, include_cluster_authorized_operations=False)
    assert (reply.error_code, reply.cluster_id, reply.controller_id) == (0, CLUSTER_ID, 1)
    assert [(b.broker_id, b.host, b.port, b.rack) for b in reply.brokers] == [(1, "127.0.0.1", single[1].port, None)]
    if version >= 1:
        codes = [c.call("DescribeCluster", version, endpoint_type=kind).error_code for kind in (2, 3)]
        assert codes == [MISMATCHED_ENDPOINT, UNSUPPORTED_ENDPOINT]


@every_version("DescribeConfigs")
def test_describe_configs(single, c, version):
    topic = create_topic(single, config={"max.message.bytes": 5000})

    def ask(kind, name, *keys):
        resources = [{"resource_type": kind, "resource_name": name, "configuration_keys": list(keys) or None}]
        result = c.call("DescribeConfigs", version, resources=resources, include_synonyms=True).results[0]
        return result.error_code or {s.name: s for s in result.configs}

    found = ask(TOPIC, topic, "max.message.bytes", "file.delete.delay.ms", "cleanup.policy", "no.such")
    assert {name: (s.value, s.config_source) for name, s in found.items()} == {
        "max.message.bytes": ("5000", SET_ON_TOPIC),
        "file.delete.delay.ms": ("100", SET_IN_FILE),
        "cleanup.policy": ("delete", DEFAULT),
    }
    synonyms = [(s.name, s.value, s.source) for s in found["max.message.bytes"].synonyms]
    assert synonyms == [("max.message.bytes", "5000", SET_ON_TOPIC), ("message.max.bytes", "1048588", DEFAULT)]
    node_id = ask(BROKER, "1")["node.id"]
    assert (node_id.value, node_id.config_source, node_id.read_only) == ("1", SET_IN_FILE, True)
    refusals = [ask(TOPIC, unique()), ask(TOPIC, "z z"), ask(BROKER, "2"), ask(BROKER, "one")]
    assert refusals == [UNKNOWN_TOPIC, INVALID_TOPIC, INVALID_REQUEST, INVALID_REQUEST]


def test_the_settings_of_one_topic_can_be_given_to_another(single):
    def settings(topic):
        return {name: s.value for name, s in describe_config(single, TOPIC, topic).items() if s.value is not None}

    original, copy = settings(create_topic(single)), unique()
    assert try_create(single, copy, config=original).error_code == 0
    assert eventually(lambda: settings(copy)) == original


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_aiokafka_round_trip(single, codec):
    topic, sent = create_topic(single), numbered(500, size=100)

    async def round_trip():
        options = {"compression_type": codec, "enable_idempotence": True}
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=single.bootstrap, **options) as writer:
            await asyncio.gather(*[await writer.send(topic, value, headers=[("h", b"v")]) for value in sent])
        options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50}
        async with aiokafka.AIOKafkaConsumer(topic, bootstrap_servers=single.bootstrap, **options) as reader:
            return [await reader.getone() for _ in sent]

    assert [(m.value, list(m.headers)) for m in asyncio.run(round_trip())] == [(v, [("h", b"v")]) for v in sent]


@pytest.mark.parametrize("halt", ["stop", "kill"])
def test_live_librdkafka_clients_carry_on_across_a_restart(single, halt):
    topic, sent, failures = create_topic(single), numbered(6000, size=100), []
    prompt = {"reconnect_backoff_max_ms": 200}
    writer, reader = (
        producer(single, enable_idempotence=True, batch_num_messages=20, **prompt),
        consumer(single, **prompt),
    )
    reader.assign([TopicPartition(topic, 0, EARLIEST)])

    def write(some):
        for value in some:
            writer.produce(topic, value, on_delivery=lambda error, _: error and failures.append(error))

    write(sent[:2000])
    received = poll(reader, 1000)
    write(sent[2000:4000])
    getattr(single[1], halt)()
    write(sent[4000:])
    single.start()
    assert writer.flush(60) == 0 and not failures
    received += poll(reader, 5000)
    reader.close()
    assert [(m.offset(), m.value()) for m in received] == list(enumerate(sent))


def test_list_offsets_knows_the_earliest_pending_upload(single, c):
    found = list_offsets(c, 11, filled(single, c, [[1]]), {"timestamp": -6})[0]
    assert (found.error_code, found.offset) == (0, -1)


def test_a_batch_larger_than_a_segment_is_refused(single, c):
    topic = create_topic(single, config={"segment.bytes": 1 << 20, "max.message.bytes": 5 << 20})
    assert c.produce(topic, batch([b"x" * 2_000_000])).error_code == errors.RecordListTooLargeError.errno


@pytest.mark.parametrize("version", [10, 11])
def test_metadata_refuses_ids_before_version_12(single, c, version):
    topics = [{"name": None, "topic_id": c.describe(create_topic(single)).topic_id}]
    assert c.call("Metadata", version, topics=topics).topics[0].error_code == INVALID_REQUEST


def test_a_topic_given_by_name_and_again_by_id_is_not_deleted(single, c):
    topic = create_topic(single)
    replies = delete(c, {"name": topic}, {"name": None, "topic_id": c.describe(topic).topic_id})
    assert [t.error_code for t in replies] == [INVALID_REQUEST]
