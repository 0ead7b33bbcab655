"""kafkajs and sarama produce, consume in groups and administer. What they did is checked without them."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from clients import TOPIC, coordinator, create_topic, describe_config, leader, partition_state, read_log, send, unique
from cluster import Cluster, eventually
from driven import Driven
from wire import EARLIEST, LATEST, Connection, batches

# sarama does not negotiate versions: these are its default and the newest that it knows.
SARAMAS = ["sarama-2.1.0", "sarama-4.0.0"]
CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
UNKNOWN_TOPIC_OR_PARTITION, INVALID_PARTITIONS, INVALID_REPLICATION_FACTOR, NON_EMPTY_GROUP = 3, 37, 38, 68
START_MS = int(time.time() * 1000)

Start = Callable[[], Driven]


@pytest.fixture(params=["kafkajs", *SARAMAS])
def library(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def start(trio: Cluster, library: str) -> Iterator[Start]:
    started: list[Driven] = []

    def one_more() -> Driven:
        started.append(Driven(library, trio.bootstrap))
        return started[-1]

    yield one_more
    for client in started:
        client.kill()


def records(label: str, count: int, partitions: int) -> list[dict[str, Any]]:
    return [
        {"partition": p, "key": f"k{i}", "value": f"{label}-{p}-{i}", "header": f"h{i}", "timestamp": START_MS + i}
        for i in range(count)
        for p in range(partitions)
    ]


def known_topic(cluster: Cluster, partitions: int) -> str:
    """A topic that every node has heard of, since a client may ask any."""
    topic = create_topic(cluster, partitions, 3)
    for node in cluster.live():
        leader(cluster, topic, ask=node)
    return topic


def stored_batches(cluster: Cluster, topic: str, partition: int) -> list[Any]:
    with Connection(leader(cluster, topic, partition).port) as c:
        return batches(c.fetch(topic, 0, partition).records)


def log_offset(cluster: Cluster, topic: str, partition: int, which: int, isolation_level: int = 0) -> int:
    with Connection(leader(cluster, topic, partition).port) as c:
        return c.list_offset(topic, which, partition, isolation_level).offset


def committed(cluster: Cluster, group: str, topic: str, partitions: int) -> list[int]:
    wanted = [{"name": topic, "partition_indexes": list(range(partitions))}]
    with Connection(coordinator(cluster, group).port) as c:
        reply = c.call("OffsetFetch", 7, group_id=group, topics=wanted, require_stable=True)
    assert reply.error_code == 0 and all(p.error_code == 0 for p in reply.topics[0].partitions)
    return [p.committed_offset for p in sorted(reply.topics[0].partitions, key=lambda p: p.partition_index)]


def consumed(member: Driven) -> list[tuple[int, int, str]]:
    """By partition, and within each in the order of reading."""
    read = [(r["partition"], r["offset"], r["value"]) for r in member("consumed")["records"]]
    return sorted(read, key=lambda record: record[0])


def owned(member: Driven) -> list[int]:
    return sorted(member("consumed")["partitions"])


def test_compressed_idempotent_records_are_stored_as_sent_and_read_back(
    trio: Cluster, start: Start, library: str
) -> None:
    client, topic = start(), known_topic(trio, 3)
    codecs = ["gzip"] if library == "kafkajs" else list(CODECS)
    sent = []
    for codec in codecs * 2:
        sent += records(codec, 50, 3)
        client("produce", topic=topic, codec=codec, records=sent[-150:])

    for partition in range(3):
        stored, sequences = [], {}
        for batch in stored_batches(trio, topic, partition):
            held = list(batch)
            assert {CODECS[r.value.decode().split("-")[0]] for r in held} == {batch.compression_type}
            assert batch.producer_id >= 0 and batch.base_sequence == sequences.get(batch.producer_id, 0)
            assert batch.max_timestamp == max(r.timestamp for r in held)
            sequences[batch.producer_id] = batch.base_sequence + len(held)
            stored += [(r.key.decode(), r.value.decode(), r.headers, r.timestamp) for r in held]
        mine = [r for r in sent if r["partition"] == partition]
        assert stored == [(r["key"], r["value"], [("note", r["header"].encode())], r["timestamp"]) for r in mine]
        assert list(sequences.values()) == [100] * len(codecs)

    client("join", group=unique("g"), topic=topic)
    eventually(lambda: len(consumed(client)) >= len(sent))
    assert consumed(client) == [(p, r.offset, r.value.decode()) for p in range(3) for r in read_log(trio, topic, p)]


def test_only_committed_transactions_are_read_and_move_offsets(trio: Cluster, start: Start) -> None:
    client, topic, group, name = start(), known_topic(trio, 2), unique("g"), unique("tx")
    for label, commit, offsets, kept in [
        ("a", True, [1, 2], [1, 2]),
        ("b", False, [3, 4], [1, 2]),
        ("c", True, [5, 6], [5, 6]),
    ]:
        client(
            "transact", id=name, topic=topic, records=records(label, 2, 2), group=group, offsets=offsets, commit=commit
        )
        assert eventually(lambda: committed(trio, group, topic, 2)) == kept

    eventually(lambda: [log_offset(trio, topic, p, LATEST, isolation_level=1) for p in range(2)] == [9, 9])
    for p in range(2):
        assert [r.value.decode() for r in read_log(trio, topic, p)] == [f"{t}-{p}-{i}" for t in "abc" for i in range(2)]
        assert all(batch.is_transactional for batch in stored_batches(trio, topic, p))

    client("join", group=unique("g"), topic=topic)
    expected = [(p, first + i, f"{t}-{p}-{i}") for p in range(2) for t, first in [("a", 0), ("c", 6)] for i in range(2)]
    eventually(lambda: len(consumed(client)) >= len(expected))
    assert consumed(client) == expected


def test_members_share_partitions_and_resume_from_each_others_commits(trio: Cluster, start: Start) -> None:
    topic, group, first, second = known_topic(trio, 4), unique("g"), start(), start()

    def write_and_see_committed(offset: int) -> None:
        for partition in range(4):
            send(trio, topic, [b"v%d" % offset], partition)
        eventually(lambda: committed(trio, group, topic, 4) == [offset + 1] * 4)

    first("join", group=group, topic=topic)
    write_and_see_committed(0)

    second("join", group=group, topic=topic)
    eventually(lambda: len(owned(first)) == len(owned(second)) == 2)
    kept, given = owned(first), owned(second)
    assert sorted(kept + given) == [0, 1, 2, 3]
    write_and_see_committed(1)
    described = first("describe_group", group=group, topic=topic)
    assert described["state"] == "Stable" and sorted(map(sorted, described["members"])) == sorted([kept, given])
    assert first.refusal("delete_group", group=group) == NON_EMPTY_GROUP

    second("leave")
    eventually(lambda: owned(first) == [0, 1, 2, 3])
    write_and_see_committed(2)
    assert consumed(second) == [(p, 1, "v1") for p in given]
    assert consumed(first) == [(p, o, f"v{o}") for p in range(4) for o in range(3) if o != 1 or p in kept]

    first("leave")
    assert first("describe_group", group=group, topic=topic) == {"state": "Empty", "members": []}


def test_topics_are_created_grown_configured_and_deleted(trio: Cluster, start: Start) -> None:
    client, topic = start(), unique()

    def settings() -> dict[str, str]:
        return {name: config.value for name, config in describe_config(trio, TOPIC, topic).items()}

    assert (
        client.refusal("create_topic", topic=topic, partitions=2, replicas=4, config={}) == INVALID_REPLICATION_FACTOR
    )
    client("create_topic", topic=topic, partitions=2, replicas=3, config={"retention.ms": "7200000"})
    eventually(lambda: topic in client("topics") and settings()["retention.ms"] == "7200000")

    client("grow_topic", topic=topic, partitions=3)
    replicas = eventually(lambda: [partition_state(trio, topic, p).replica_nodes for p in range(3)])
    assert [sorted(nodes) for nodes in replicas] == [[1, 2, 3]] * 3
    eventually(lambda: client("replicas", topic=topic) == replicas)
    assert client.refusal("grow_topic", topic=topic, partitions=2) == INVALID_PARTITIONS

    # Both send AlterConfigs, which resets what it does not name.
    client("set_config", topic=topic, config={"max.message.bytes": "5000"})
    eventually(lambda: settings()["max.message.bytes"] == "5000")
    assert settings()["retention.ms"] == "604800000"
    # sarama gives a null value as an empty one.
    expected = {name: value or "" for name, value in settings().items()}
    eventually(lambda: {name: value or "" for name, value in client("config", topic=topic).items()} == expected)

    client("delete_topic", topic=topic)
    with Connection(trio[1].port) as c:
        eventually(lambda: c.describe(topic).error_code == UNKNOWN_TOPIC_OR_PARTITION)
    eventually(lambda: topic not in client("topics"))


def test_offsets_are_found_set_and_deleted(trio: Cluster, start: Start) -> None:
    client, topic, group = start(), known_topic(trio, 2), unique("g")
    client("produce", topic=topic, codec="gzip", records=records("r", 10, 2))
    assert client("offsets_at", topic=topic, timestamp=START_MS + 4) == [4, 4]

    client("delete_records", topic=topic, offsets=[2, 3])
    assert [log_offset(trio, topic, p, EARLIEST) for p in range(2)] == [2, 3]
    assert client("offsets_at", topic=topic, timestamp=EARLIEST) == [2, 3]

    assert eventually(lambda: committed(trio, group, topic, 2)) == [-1, -1]
    client("set_offsets", group=group, topic=topic, offsets=[7, 9])
    assert committed(trio, group, topic, 2) == client("offsets", group=group, topic=topic) == [7, 9]
    assert group in client("groups")

    client("delete_group", group=group)
    assert committed(trio, group, topic, 2) == [-1, -1]
    assert group not in client("groups")
