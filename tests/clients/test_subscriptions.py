"""A consumer's partitions are remembered from one fetch to the next, which must show only in the cost."""

import contextlib
import random
import select
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from clients import call, create_topic
from cluster import Cluster, eventually
from pressure import cpu_seconds, delete_records, wide_topic
from wire import Connection, batch, batches, fetch_fields, frame, produce_fields

# Longer than a connection's timeout, so a fetch that waits this out fails its test.
FOR_EVER = {"max_wait_ms": 120_000, "min_bytes": 1}
PARTITIONS = 6


@pytest.fixture
def c(single: Cluster) -> Iterator[Connection]:
    with Connection(single[1].port) as connection:
        yield connection


@pytest.fixture
def reader(single: Cluster) -> Iterator[Connection]:
    with Connection(single[1].port) as connection:
        yield connection


def shown(reply: Any) -> dict[int, tuple[Any, ...]]:
    """Each partition's error, offsets and batches, in the order of the response."""
    return {
        p.partition_index: (
            p.error_code,
            p.high_watermark,
            p.last_stable_offset,
            p.log_start_offset,
            [b.base_offset for b in batches(p.records)],
        )
        for topic in reply.responses
        for p in topic.partitions
    }


def is_silent(c: Connection) -> bool:
    return not select.select([c.socket], [], [], 0.2)[0]


def disturb(c: Connection, topic: str, rng: random.Random, ends: list[int], offsets: dict[int, int]) -> None:
    """Writes to some partitions, and now and then trims one, seeks in one, or stops or starts reading one."""
    for partition in rng.sample(range(PARTITIONS), rng.choice([0, 1, 1, 3])):
        assert c.produce(topic, batch([b"x" * rng.choice([10, 900, 40_000])]), partition).error_code == 0
        ends[partition] += 1
    partition, dice = rng.randrange(PARTITIONS), rng.randrange(16)
    if dice == 0:
        assert delete_records(c, topic, rng.randint(0, ends[partition]), [partition]) == 0
    elif dice == 1:
        offsets[partition] = rng.randint(0, ends[partition] + 1)
    elif dice == 2 and len(offsets) > 1:
        offsets.pop(partition, None)
    elif dice < 6:
        offsets.setdefault(partition, ends[partition])


def consume(rng: random.Random, seen: dict[int, tuple[Any, ...]], ends: list[int], offsets: dict[int, int]) -> None:
    for partition, (error, *_, bases) in seen.items():
        if (error or bases) and rng.randrange(5):
            offsets[partition] = ends[partition] if error else bases[-1] + 1


@pytest.mark.parametrize("version", [4, 11, 12])
def test_a_connection_that_keeps_fetching_is_answered_as_a_new_one_is(
    single: Cluster, c: Connection, reader: Connection, version: int
) -> None:
    topic, rng = create_topic(single, PARTITIONS), random.Random(version)
    ends, offsets = [0] * PARTITIONS, dict.fromkeys(range(PARTITIONS), 0)
    for step in range(200):
        disturb(c, topic, rng, ends, offsets)
        # As librdkafka does, it starts each request at another partition.
        first = next(iter(offsets))
        offsets[first] = offsets.pop(first)
        options = {"max_bytes": rng.choice([1, 2000, 1 << 20, 1 << 20]), "isolation_level": step // 50 % 2}
        fields = fetch_fields(topic, offsets, 1000 if step % 40 > 30 else 1 << 20, **options)
        seen = shown(reader.call("Fetch", version, **fields))
        with Connection(single[1].port) as new:
            assert list(seen.items()) == list(shown(new.call("Fetch", version, **fields)).items()), step
        consume(rng, seen, ends, offsets)


def test_a_session_is_told_of_every_change_and_of_nothing_else(
    single: Cluster, c: Connection, reader: Connection
) -> None:
    topic, rng, session = create_topic(single, PARTITIONS), random.Random(1), 0
    ends, offsets = [0] * PARTITIONS, dict.fromkeys(range(PARTITIONS), 0)
    sent: dict[int, int] = {}
    told: dict[int, tuple[Any, ...]] = {}
    for epoch in range(300):
        disturb(c, topic, rng, ends, offsets)
        forgotten = [{"topic": topic, "partitions": [p]} for p in sent if p not in offsets]
        changed = {p: offset for p, offset in offsets.items() if sent.get(p) != offset}
        options = {"session_id": session, "session_epoch": epoch, "forgotten_topics_data": forgotten}
        reply = reader.call("Fetch", 12, **fetch_fields(topic, changed, **options))
        with Connection(single[1].port) as new:
            whole = shown(new.call("Fetch", 12, **fetch_fields(topic, offsets)))
        assert shown(reply) == {p: it for p, it in whole.items() if it[0] or it[4] or told.get(p, ())[:4] != it[:4]}
        session, sent, told = reply.session_id, dict(offsets), whole
        consume(rng, whole, ends, offsets)


def test_a_consumer_that_waits_again_and_again_gets_each_batch_once(
    single: Cluster, c: Connection, reader: Connection
) -> None:
    topic, rng, offsets = create_topic(single, PARTITIONS), random.Random(2), dict.fromkeys(range(PARTITIONS), 0)
    record = batch([b"x" * 100])
    for _ in range(150):
        written = [rng.randrange(PARTITIONS) for _ in range(rng.choice([1, 1, 2, 5]))]
        early = rng.randrange(len(written) + 1)
        for partition in written[:early]:
            c.produce(topic, record, partition)
        reader.send("Fetch", 12, **fetch_fields(topic, offsets, **FOR_EVER | {"min_bytes": len(written) * len(record)}))
        for partition in written[early:]:
            c.produce(topic, record, partition)
        for partition, (*_, bases) in shown(reader.receive("Fetch", 12)).items():
            assert bases == [offsets[partition] + n for n in range(written.count(partition))]
            offsets[partition] += len(bases)


def test_a_fetch_waits_for_no_more_than_its_limit(single: Cluster, c: Connection, reader: Connection) -> None:
    topic = create_topic(single, 2)
    reader.send("Fetch", 12, **fetch_fields(topic, {0: 0, 1: 0}, max_wait_ms=120_000, min_bytes=9000, max_bytes=1500))
    c.produce(topic, batch([b"x" * 1000]), 0)
    assert is_silent(reader)
    c.produce(topic, batch([b"x" * 1000]), 1)
    assert [it[4] for it in shown(reader.receive("Fetch", 12)).values()] == [[0], []]


@pytest.mark.parametrize("large", [1, 2])
def test_a_batch_over_its_partitions_limit_counts_towards_min_bytes(single: Cluster, c: Connection, large: int) -> None:
    topic = create_topic(single, 3)
    c.produce(topic, batch([b"x" * 100]), 0)
    c.produce(topic, batch([b"x" * 5000]), large)
    fields = fetch_fields(topic, dict.fromkeys(range(3), 0), 2000, **FOR_EVER | {"min_bytes": 1000})
    assert [it[4] for it in shown(c.call("Fetch", 12, **fields)).values()] == [[0], [], []]


def test_a_remembered_name_stands_for_the_topic_that_has_it_now(
    single: Cluster, c: Connection, reader: Connection
) -> None:
    topic = create_topic(single)
    assert reader.fetch(topic, 0).error_code == 0
    call(single, "DeleteTopics", 6, topics=[{"name": topic}], timeout_ms=30000)
    eventually(lambda: reader.fetch(topic, 0).error_code != 0)
    create_topic(single, name=topic)
    eventually(lambda: reader.fetch(topic, 0).error_code == 0)
    reader.send("Fetch", 12, **fetch_fields(topic, {0: 0}, **FOR_EVER))
    eventually(lambda: c.produce(topic, batch([b"new"])).error_code == 0)
    assert shown(reader.receive("Fetch", 12))[0][4] == [0]


def test_a_consumer_that_gives_up_most_partitions_still_hears_of_the_rest(
    single: Cluster, c: Connection, reader: Connection
) -> None:
    topic, kept = wide_topic(single, 100), {97: 0, 3: 0, 50: 0}
    assert len(shown(reader.call("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(100), 0))))) == 100
    for partition in list(kept):
        reader.send("Fetch", 12, **fetch_fields(topic, kept, **FOR_EVER))
        c.produce(topic, batch([b"other"]), 1)
        assert is_silent(reader)
        c.produce(topic, batch([b"kept"]), partition)
        seen = shown(reader.receive("Fetch", 12))
        assert [(p, it[4]) for p, it in seen.items()] == [(p, [0] if p == partition else []) for p in kept]
        kept[partition] = 1


@pytest.mark.beyond
def test_consumers_that_wait_for_min_bytes_add_little_to_each_produce(new_cluster: Callable[..., Cluster]) -> None:
    cluster = new_cluster().start()
    node, costs = cluster[1], []
    for waiting in (0, 20):
        topic = create_topic(cluster)
        request = frame("Produce", 9, **produce_fields(topic, batch([b"small"])))
        with contextlib.ExitStack() as stack:
            c, *readers = (stack.enter_context(Connection(node.port)) for _ in range(1 + waiting))
            for reader in readers:
                reader.send("Fetch", 12, **fetch_fields(topic, {0: 0}, max_wait_ms=100_000, min_bytes=1_000_000))
            before = cpu_seconds(node)
            for _ in range(5000):
                c.socket.sendall(request)
                c.read_frame()
            costs.append(cpu_seconds(node) - before)
            assert all(is_silent(reader) for reader in readers[:2])
    assert costs[1] < 4 * costs[0], costs
