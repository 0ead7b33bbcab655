"""Cached batches reach sockets without a copy, and what a socket holds never changes under it."""

import contextlib
import random
import resource
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from clients import create_topic
from cluster import Node, eventually
from launching import launch, limited
from namespaces import NEAR, inside, two_hosts
from observing import metrics
from wire import Connection, batch, fetch_fields, frame, produce_fields, values

MIB = 1 << 20
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
# Its cache is 32 MiB, and sockets may hold 8 huge pages.
SMALL = {"shard.count": 1, "memory.budget.bytes": 128 * MIB}
pytestmark = [
    pytest.mark.beyond,
    pytest.mark.skipif(not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text(), reason="needs huge pages"),
]


@pytest.fixture
def far() -> Iterator[int]:
    with two_hosts() as namespace:
        yield namespace


def start(new_cluster: Any, settings: dict[str, object] | None = None) -> tuple[Node, str]:
    cluster = new_cluster(settings=SMALL | (settings or {})).start()
    return cluster[1], create_topic(cluster)


def start_for_both_hosts(new_cluster: Any, **options: Any) -> tuple[Node, str]:
    """It needs the fixture `far`, since it listens on all addresses of its namespace."""
    cluster = new_cluster(settings=SMALL | {"admin.listener": "127.0.0.1:0"})
    node = cluster[1]
    node.properties["listeners"] = node.properties["listeners"].replace("127.0.0.1", "0.0.0.0", 1)
    launch(node, **options)
    node.wait_ready()
    return node, create_topic(cluster)


def connect_from(namespace: int, node: Node, receive_buffer: int | None = None) -> Connection:
    connection = Connection.__new__(Connection)
    with inside(namespace):
        connection.socket = socket.socket()
    if receive_buffer:
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.socket.settimeout(30)
    connection.socket.connect((NEAR, node.port))
    return connection


def lent(node: Node) -> float:
    return metrics(node)["zero_copy_bytes_total"]


def sent(node: Node, path: str) -> float:
    return metrics(node)[f'socket_sent_bytes_total{{path="{path}"}}']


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
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            stalled.connect(("127.0.0.1", node.port))
            stalled.sendall(frame("Fetch", 12, **fetch_fields(topic, {0: offset}, 300_000)))
            stalled.recv(1)
            assert values(reader.fetch(topic, offset, partition_max_bytes=300_000).records) == [written[offset]]
        before = lent(node)
        assert values(reader.fetch(topic, 0, partition_max_bytes=8 * MIB).records) == written
        assert lent(node) == before
        stack.close()
        eventually(lambda: reader.fetch(topic, 0) and lent(node) > before)


def test_a_client_that_asks_on_without_reading_holds_only_the_pages_that_are_counted(new_cluster: Any) -> None:
    node, topic = start(new_cluster)
    value = random.Random(1).randbytes(70_000)
    write(node, topic, value)
    with Connection(node.port) as c:
        c.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * MIB)
        for asked in range(1, 21):
            c.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
            eventually(lambda asked=asked: metrics(node)['requests_total{api="Fetch"}'] == asked)
        assert 0 < lent(node) < 9 * len(value)
        for _ in range(20):
            assert values(c.receive("Fetch", 12).responses[0].partitions[0].records) == [value]
        before = lent(node)
        eventually(lambda: c.fetch(topic, 0) and lent(node) > before)


def test_a_client_that_has_closed_its_own_half_gets_all_of_its_response(new_cluster):
    node, topic = start(new_cluster)
    write(node, topic, bytes(900_000))
    with Connection(node.port) as c:
        c.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        eventually(lambda: lent(node) > 0)
        c.socket.shutdown(socket.SHUT_WR)
        metrics(node)
        assert values(c.receive("Fetch", 12).responses[0].partitions[0].records) == [bytes(900_000)]


@pytest.mark.parametrize("still_to_write", [0, 8 * MIB])
def test_a_response_outlasts_a_close_by_the_broker(new_cluster: Any, still_to_write: int) -> None:
    node, topic = start(new_cluster)
    write(node, topic, bytes(900_000))
    with Connection(node.port) as c:
        c.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        eventually(lambda: lent(node) > 0)
        c.socket.sendall(struct.pack(">i", -1) + bytes(still_to_write))
        assert values(c.receive("Fetch", 12).responses[0].partitions[0].records) == [bytes(900_000)]
        assert c.is_closed()


def test_batches_from_disk_are_lent_only_to_another_host_and_outlast_later_reads(far: int, new_cluster: Any) -> None:
    node, topic = start_for_both_hosts(new_cluster)
    value = random.Random(1).randbytes(900_000)
    write(node, topic, value)
    write(node, topic, bytes(900_000), times=60)
    node.stop()
    node.start()
    before = sent(node, "copy")
    with connect_from(far, node, receive_buffer=16384) as late, Connection(node.port) as reader:
        late.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        late.socket.recv(1, socket.MSG_PEEK)
        assert sent(node, "copy") - before < 20_000
        for offset in range(1, 61):
            assert values(reader.fetch(topic, offset).records)[0] == bytes(900_000)
        assert values(late.receive("Fetch", 12).responses[0].partitions[0].records)[0] == value
    assert sent(node, "vmsplice") == 0


def test_another_host_is_lent_any_memory_and_what_it_has_not_read_is_kept(far: int, new_cluster: Any) -> None:
    node, topic = start_for_both_hosts(new_cluster)
    written = [random.Random(number).randbytes(20_000) for number in range(10)]  # Too short for the pool.
    for value in written:
        write(node, topic, value)
    before = sent(node, "copy")
    with connect_from(far, node, receive_buffer=16384) as late:
        late.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        late.socket.recv(1, socket.MSG_PEEK)
        # Bytes sent with MSG_ZEROCOPY count only once the kernel has given them back.
        assert sent(node, "copy") - before < 20_000
        write(node, topic, bytes(20_000), times=2500)
        assert values(late.receive("Fetch", 12).responses[0].partitions[0].records) == written


def test_a_connection_over_veth_gets_copies(far: int, new_cluster: Any) -> None:
    node, topic = start_for_both_hosts(new_cluster)
    value = random.Random(1).randbytes(900_000)
    write(node, topic, value)
    with connect_from(far, node) as c:
        for _ in range(20):
            assert values(c.fetch(topic, 0).records) == [value]
    assert sent(node, "copy") > 20 * len(value) and lent(node) == 0


def test_hosts_that_die_with_pages_leave_room_for_others(far: int, new_cluster: Any) -> None:
    node, topic = start_for_both_hosts(new_cluster)
    write(node, topic, bytes(900_000))
    with Connection(node.port) as reader:
        with contextlib.ExitStack() as stack:
            for _ in range(10):
                stalled = stack.enter_context(connect_from(far, node, receive_buffer=16384))
                stalled.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
                stalled.socket.recv(1)
            before = lent(node)
            assert values(reader.fetch(topic, 0).records) == [bytes(900_000)]
            assert lent(node) == before
        eventually(lambda: reader.fetch(topic, 0) and sent(node, "vmsplice") > 0)


def test_past_the_memlock_limit_it_copies(far: int, new_cluster: Any) -> None:
    unprivileged = ["setpriv", "--bounding-set", "-ipc_lock"]
    limit = limited(resource.RLIMIT_MEMLOCK, 768 << 10)
    node, topic = start_for_both_hosts(new_cluster, wrapper=unprivileged, preexec_fn=limit)
    value = random.Random(1).randbytes(1_000_000)
    write(node, topic, value)
    before = sent(node, "copy")
    with connect_from(far, node, receive_buffer=16384) as c:
        c.send("Fetch", 12, **fetch_fields(topic, {0: 0}))
        c.socket.recv(1, socket.MSG_PEEK)
        assert sent(node, "copy") - before > 20_000
        assert values(c.receive("Fetch", 12).responses[0].partitions[0].records) == [value]


def test_a_peer_with_a_tiny_receive_buffer_gets_copies(far: int, new_cluster: Any) -> None:
    node, topic = start_for_both_hosts(new_cluster)
    write(node, topic, bytes(200_000))
    with connect_from(far, node, receive_buffer=4096) as c:
        for _ in range(2):
            assert values(c.fetch(topic, 0).records) == [bytes(200_000)]
    assert lent(node) == 0


def test_it_can_be_turned_off(new_cluster: Any) -> None:
    node, topic = start(new_cluster, {"socket.zero.copy.enable": "false"})
    write(node, topic, bytes(900_000))
    with Connection(node.port) as c:
        assert values(c.fetch(topic, 0).records) == [bytes(900_000)]
    assert lent(node) == 0 and sent(node, "copy") > 900_000
