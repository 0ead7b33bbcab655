"""Cached batches reach sockets without a copy, and what a socket holds never changes under it."""

import contextlib
import random
import socket
from pathlib import Path

import pytest

from clients import create_topic
from cluster import eventually
from observing import metrics
from wire import Connection, batch, fetch_fields, frame, produce_fields, values

MIB = 1 << 20
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
pytestmark = [
    pytest.mark.beyond,
    pytest.mark.skipif(not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text(), reason="needs huge pages"),
]


def start(new_cluster, is_on=True):
    """Its cache is 32 MiB, in a pool of 40 pages, of which sockets may hold 8."""
    asked = {"socket.zero.copy.enable": "true"} if is_on else {}
    cluster = new_cluster(settings={"shard.count": 1, "memory.budget.bytes": 128 * MIB, **asked}).start()
    return cluster[1], create_topic(cluster)


def lent(node):
    return metrics(node)["zero_copy_bytes_total"]


def write(node, topic, value, times=1):
    request = frame("Produce", 9, **produce_fields(topic, batch([value])))
    with Connection(node.port) as c:
        for _ in range(times):
            c.socket.sendall(request)
            assert c.receive("Produce", 9).responses[0].partition_responses[0].error_code == 0


def test_an_unread_response_outlasts_the_reuse_of_the_whole_cache(new_cluster):
    node, topic = start(new_cluster)
    value = random.Random(1).randbytes(900_000)
    write(node, topic, value)
    with Connection(node.port) as late:
        late.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        eventually(lambda: lent(node) > 0)
        write(node, topic, bytes(1_000_000), times=100)
        assert values(late.receive("Fetch", 12).responses[0].partitions[0].records) == [value]


def test_readers_that_stall_are_lent_only_so_much_and_nothing_of_theirs_reaches_others(new_cluster):
    node, topic = start(new_cluster)
    written = [random.Random(number).randbytes(300_000) for number in range(20)]
    for value in written:
        write(node, topic, value)
    with contextlib.ExitStack() as stack, Connection(node.port) as reader:
        for offset in range(20):
            stalled = stack.enter_context(socket.socket())
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled.connect(("127.0.0.1", node.port))
            stalled.sendall(frame("Fetch", 12, **fetch_fields(topic, {0: offset}, 300_000)))
            stalled.recv(1)
            assert values(reader.fetch(topic, offset, partition_max_bytes=300_000).records) == [written[offset]]
        before = lent(node)
        assert values(reader.fetch(topic, 0, partition_max_bytes=8 * MIB).records) == written
        assert lent(node) == before
        stack.close()
        eventually(lambda: reader.fetch(topic, 0) and lent(node) > before)


def test_a_client_that_has_closed_its_own_half_gets_all_of_its_response(new_cluster):
    node, topic = start(new_cluster)
    write(node, topic, bytes(900_000))
    with Connection(node.port) as c:
        c.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        eventually(lambda: lent(node) > 0)
        c.socket.shutdown(socket.SHUT_WR)
        metrics(node)
        assert values(c.receive("Fetch", 12).responses[0].partitions[0].records) == [bytes(900_000)]


def test_it_is_off_unless_asked_for(new_cluster):
    node, topic = start(new_cluster, is_on=False)
    write(node, topic, bytes(900_000))
    with Connection(node.port) as c:
        assert values(c.fetch(topic, 0).records) == [bytes(900_000)]
    assert lent(node) == 0
