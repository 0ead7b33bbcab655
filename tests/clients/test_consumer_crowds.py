"""Crowds of consumers that catch up are all served, within the memory budget."""

import contextlib
import os
import random
import socket
import struct
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster import Cluster, Node, eventually
from pressure import MIB, counter, produce_to_each, wide_topic
from wire import Connection, batch, fetch_fields, frame, produce_fields, values

BUDGET_MIB = 256
pytestmark = pytest.mark.beyond


def with_cold_topic(new_cluster: Callable[..., Cluster], partitions: int, batches: int, size: int) -> tuple[Node, str]:
    settings = {"memory.budget.bytes": BUDGET_MIB * MIB, "socket.listen.backlog.size": 1000}
    # The cache is at its largest from the start.
    settings["log.cache.min.bytes"] = BUDGET_MIB * MIB
    cluster = new_cluster(settings=settings).start()
    node, topic = cluster[1], wide_topic(cluster, partitions)
    with Connection(node.port) as c:
        for _ in range(batches):
            assert produce_to_each(c, topic, range(partitions), batch([os.urandom(size)])) == {0}
    node.stop()
    node.start()
    with Connection(node.port) as c:
        eventually(lambda: not any(c.fetch(topic, batches, p).error_code for p in range(partitions)))
    return node, topic


def connections_to(node: Node) -> int:
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(remote.endswith(f":{node.port:04X}") and state == "01" for _, _, remote, state, *_ in rows)


def assert_within_budget(node: Node, idle_mib: float) -> None:
    peak_mib = counter(node, "status", "VmHWM") / 1024 - idle_mib
    print(f"{peak_mib:.0f} MiB above idle")
    assert peak_mib < 1.25 * BUDGET_MIB


def test_a_crowd_of_consumers_that_catch_up_stays_near_the_memory_budget(new_cluster):
    node, topic = with_cold_topic(new_cluster, 50, 8, 500_000)
    idle_mib = node.rss_mib()

    def take_answer(c: Connection) -> int:
        with c, contextlib.suppress(ConnectionError):
            return len(c.read_frame())
        return 0

    fetches = [frame("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(50), offset))) for offset in range(6)]
    crowd = [Connection(node.port, timeout=90) for _ in range(400)]
    for number, c in enumerate(crowd):
        c.socket.sendall(fetches[number % 6])
    with ThreadPoolExecutor(16) as pool:
        sizes = list(pool.map(take_answer, crowd))
    assert sum(size > 500_000 for size in sizes) > 200
    assert_within_budget(node, idle_mib)


def test_a_crowd_of_kcats_all_read_to_the_end_within_the_memory_budget(new_cluster):
    node, topic = with_cold_topic(new_cluster, 50, 2, 500_000)
    idle_mib = node.rss_mib()
    command = ["kcat", "-C", "-q", "-e", "-m", "60", "-b", f"127.0.0.1:{node.port}", "-t", topic, "-f", "%p %o %S\n"]
    with contextlib.ExitStack() as stack:
        crowd = []
        node.pause()
        for _ in range(120):
            crowd.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True)))
            stack.callback(crowd[-1].kill)
        # So that all begin at once.
        eventually(lambda: connections_to(node) >= len(crowd), 60)
        node.resume()
        for kcat in crowd:
            lines = kcat.communicate(timeout=150)[0].splitlines()
            assert sorted(lines) == sorted(f"{p} {offset} 500000" for p in range(50) for offset in range(2))
    assert "it stalled" not in node.output()
    assert_within_budget(node, idle_mib)


def test_a_consumer_catches_up_beside_a_crowd_that_never_reads(new_cluster):
    node, topic = with_cold_topic(new_cluster, 1, 100, 900_000)
    idle_mib = node.rss_mib()
    with contextlib.ExitStack() as stack:
        consumer = stack.enter_context(Connection(node.port))
        assert all(values(consumer.fetch(topic, offset).records) for offset in range(16))
        for offset in range(400):
            deaf = stack.enter_context(socket.socket())
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            deaf.connect(("127.0.0.1", node.port))
            deaf.sendall(frame("Fetch", 12, **fetch_fields(topic, {0: offset % 100}, 20 * MIB)) * 20)
        eventually(lambda: "it stalled" in node.output())
        # A fetch that found no memory would be answered without records.
        assert all(values(consumer.fetch(topic, offset).records) for offset in range(16, 100))
    assert_within_budget(node, idle_mib)


def test_the_cache_gives_way_when_all_kinds_of_clients_crowd_in_at_once(new_cluster):
    node, topic = with_cold_topic(new_cluster, 8, 1, 1000)
    idle_mib, is_over = node.rss_mib(), threading.Event()
    sizes = [30_000, 50_000, 90_000, 150_000, 260_000, 400_000, 600_000, 900_000]
    produces = [frame("Produce", 9, **produce_fields(topic, batch([bytes(n)]), p)) for n in sizes for p in range(8)]

    def write(count: int) -> None:
        with Connection(node.port, timeout=120) as c:
            for request in random.choices(produces, k=count):
                c.socket.sendall(request)
                assert c.receive("Produce", 9).responses[0].partition_responses[0].error_code == 0

    def read(offset: int) -> None:
        with Connection(node.port, timeout=120) as c, contextlib.suppress(ConnectionError):
            while not is_over.is_set():
                c.send("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(8), offset), 4 * MIB))
                c.read_frame()
                offset = (offset + 10) % 50

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(60) as pool:
        write(600)
        readers = [pool.submit(read, offset) for offset in range(20)]
        try:
            write(600)
            for number in range(200):
                stalled = stack.enter_context(socket.socket())
                stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                stalled.connect(("127.0.0.1", node.port))
                stalled.setblocking(False)
                fetch = frame("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(8), number // 2), 4 * MIB))
                stalled.send(fetch * 10 if number % 4 else struct.pack(">i", 2 * MIB) + bytes(MIB))
            list(pool.map(write, [20] * 40))
        finally:
            is_over.set()
        assert [reader.result() for reader in readers] == [None] * 20
    assert_within_budget(node, idle_mib)
