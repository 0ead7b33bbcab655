"""Requests that would cost the broker far more than they cost their sender."""

import contextlib
import os
from pathlib import Path

import pytest

from clients import create_topic, numbered, send
from cluster import eventually
from wire import Connection, batch, fetch_fields, frame, produce_fields, values

MIB = 1 << 20
REQUEST_TIMED_OUT, INVALID_REQUEST = 7, 42
pytestmark = pytest.mark.beyond


@pytest.fixture
def frugal(new_cluster):
    return new_cluster(settings={"shard.count": 1, "memory.budget.bytes": 32 * MIB}).start()


def sockets(node):
    def is_socket(link):
        with contextlib.suppress(FileNotFoundError):
            return os.readlink(link).startswith("socket:")

    return sum(bool(is_socket(link)) for link in Path(f"/proc/{node.process.pid}/fd").iterdir())


def produce_many(c, topic, batches):
    fields = produce_fields(topic, b"")
    fields["topic_data"][0]["partition_data"] = [{"index": index, "records": data} for index, data in batches]
    return [p.error_code for p in c.call("Produce", 9, **fields).responses[0].partition_responses]


def test_half_sent_requests_are_closed_once_they_hold_too_much(frugal):
    node, topic = frugal[1], create_topic(frugal)
    request = frame("Produce", 9, **produce_fields(topic, batch([b"x" * 1_000_000])))
    with contextlib.ExitStack() as stack:
        idle = stack.enter_context(Connection(node.port))
        for _ in range(20):
            stack.enter_context(Connection(node.port)).socket.sendall(request[:-1])
        # A quarter of the budget holds eight of them.
        eventually(lambda: node.output().count("it stalled") == 12)
        assert idle.produce(topic, batch([b"served"])).error_code == 0


def test_unread_responses_are_closed_once_they_hold_too_much(frugal):
    node, topic = frugal[1], create_topic(frugal)
    send(frugal, topic, numbered(30, size=400_000))
    with contextlib.ExitStack() as stack:
        for _ in range(60):
            c = stack.enter_context(Connection(node.port))
            c.socket.sendall(frame("Fetch", 12, **fetch_fields(topic, {0: 0}, 50 * MIB)) * 10)
        eventually(lambda: "it stalled" in node.output())


def test_a_parked_fetch_with_a_request_behind_it_does_not_outlive_its_client(new_cluster):
    cluster = new_cluster(settings={"connections.max.idle.ms": 500}).start()
    node, topic, before = cluster[1], create_topic(cluster), sockets(cluster[1])
    forever = fetch_fields(topic, {0: 0}, max_wait_ms=2**31 - 1, min_bytes=1)
    for _ in range(20):
        with Connection(node.port) as c:
            c.call("ApiVersions", 0)
            c.socket.sendall(frame("Fetch", 12, **forever) + frame("ApiVersions", 0))
    eventually(lambda: sockets(node) <= before)


def test_one_request_inflates_only_so_much_and_the_rest_can_be_sent_again(single):
    topic = create_topic(single, 6, config={"compression.type": "uncompressed", "max.message.bytes": 20 * MIB})
    packed = batch([bytes(10 * MIB)], attributes=1)
    with Connection(single[1].port) as c:
        assert produce_many(c, topic, [(p, packed) for p in range(6)]) == [0] * 4 + [REQUEST_TIMED_OUT] * 2
        assert produce_many(c, topic, [(p, packed) for p in (4, 5)]) == [0, 0]


def test_a_produce_has_one_batch_for_a_partition(single):
    topic = create_topic(single)
    with Connection(single[1].port) as c:
        assert produce_many(c, topic, [(0, batch([b"a"])), (0, batch([b"b"]))]) == [0, INVALID_REQUEST]
        assert values(c.fetch(topic, 0).records) == [b"a"]


def test_a_fetch_with_an_impossible_topic_name_is_closed(single):
    with Connection(single[1].port) as c:
        c.send("Fetch", 12, **fetch_fields("x" * 32_000, {0: 0}))
        assert c.is_closed()


def test_a_full_cold_fetch_reads_no_further_partitions(new_cluster):
    cluster = new_cluster(settings={"shard.count": 1}).start()
    node, topic = cluster[1], create_topic(cluster, 20)
    with Connection(node.port) as c:
        assert produce_many(c, topic, [(p, batch([b"x" * 600_000])) for p in range(20)]) == [0] * 20
    node.stop()
    node.start()

    def read_from_disk():
        return int(Path(f"/proc/{node.process.pid}/io").read_text().split("\nread_bytes:")[1].split()[0])

    before = read_from_disk()
    with Connection(node.port) as c:
        reply = c.call("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(20), 0), max_bytes=MIB))
    assert [len(values(p.records)) for p in reply.responses[0].partitions] == [1] + [0] * 19
    assert read_from_disk() - before < 4 * MIB


def test_a_session_of_unknown_partitions_is_not_kept(single):
    def session_of(count):
        fields = fetch_fields("absent", dict.fromkeys(range(count), 0), session_epoch=0)
        with Connection(single[1].port) as c:
            return c.call("Fetch", 12, **fields).session_id

    assert session_of(1000) != 0 and session_of(1001) == 0


def test_the_end_of_an_epoch_is_looked_up_once_for_a_partition(single):
    asked = [{"partition": 0, "current_leader_epoch": -1, "leader_epoch": epoch} for epoch in (0, 0, 1)]
    topics = [{"topic": create_topic(single), "partitions": asked}]
    send(single, topics[0]["topic"], [b"x"])
    with Connection(single[1].port) as c:
        reply = c.call("OffsetForLeaderEpoch", 3, replica_id=-1, topics=topics)
    assert [partition.error_code for partition in reply.topics[0].partitions] == [0, INVALID_REQUEST]
