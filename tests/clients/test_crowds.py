"""Crowds of greedy clients leave the others served, and memory within the budget."""

import contextlib
import re
import resource
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clients import coordinator, create_topic, leader, read, send
from cluster import eventually
from launching import launch, limited
from pressure import wide_topic
from test_coordinators import commit
from wire import Connection, batch, fetch_fields, frame, produce_fields, values

MIB = 1 << 20
MESSAGE_TOO_LARGE = 10
BUDGET_MIB = 256
ALLOCATOR_SLACK = 1.25
"""Unchecked, these crowds would take two to four budgets."""
pytestmark = pytest.mark.beyond


@pytest.fixture
def cluster(new_cluster):
    """The test needs as many descriptors as the broker."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    cluster = new_cluster(
        settings={"memory.budget.bytes": BUDGET_MIB * MIB, "socket.listen.backlog.size": 1000}
    ).start()
    cluster[1].idle_mib = cluster[1].rss_mib()
    return cluster


def peak_mib(node):
    """Above what it takes when idle, which in a debug build is mostly code."""
    peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[1]
    return int(peak_kib) / 1024 - node.idle_mib


def crowd(stack, node, count):
    """Their small buffers leave the kernel little to hide from the broker."""
    links = [stack.enter_context(socket.socket()) for _ in range(count)]
    for link in links:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", node.port))
        link.setblocking(False)
    return links


def offer(links, data):
    """Sends each as much as it takes now."""
    for link in links:
        with contextlib.suppress(OSError):
            link.send(data)


def others_are_served(cluster):
    topic, records = create_topic(cluster), [b"small", b"large" * 100_000]
    send(cluster, topic, records)
    assert [message.value() for message in read(cluster, topic, 2)] == records
    assert peak_mib(cluster[1]) < BUDGET_MIB * ALLOCATOR_SLACK


def test_ten_thousand_idle_connections(cluster):
    with contextlib.ExitStack() as stack:
        links = []
        for _ in range(20):
            links += crowd(stack, cluster[1], 500)
            offer(links[-500:], frame("ApiVersions", 0))
            # The last answer shows that the listen queue has been emptied.
            links[-1].settimeout(60)
            assert links[-1].recv(1)
        others_are_served(cluster)
        links[0].settimeout(60)
        assert links[0].recv(1), "the oldest is still open"


def test_half_sent_frames_of_three_times_the_budget(cluster):
    chunk, is_over = bytes(MIB), threading.Event()
    with contextlib.ExitStack() as stack:
        links = crowd(stack, cluster[1], 96)
        offer(links, struct.pack(">i", 9 * MIB))
        left = dict.fromkeys(links, 8 * MIB)

        def press_on():
            for link, count in list(left.items()):
                try:
                    while count:
                        count -= link.send(chunk[:count])
                except BlockingIOError:
                    pass
                except OSError:
                    count = 0
                left[link] = count
            return is_over.is_set()

        with ThreadPoolExecutor(1) as pool:
            pool.submit(eventually, press_on, 150)
            try:
                eventually(lambda: cluster[1].output().count("it stalled") >= 3, 60)
                others_are_served(cluster)
            finally:
                is_over.set()


def test_large_requests_of_twice_the_budget_all_get_through(cluster):
    topic = create_topic(cluster, config={"max.message.bytes": 20 * MIB, "retention.bytes": 0})
    request = frame("Produce", 9, **produce_fields(topic, batch([bytes(8 * MIB)])))

    def produce(_):
        with Connection(cluster[1].port, timeout=120) as c:
            c.socket.sendall(request)
            return c.receive("Produce", 9).responses[0].partition_responses[0].base_offset

    with ThreadPoolExecutor(64) as pool:
        assert sorted(pool.map(produce, range(64))) == list(range(64))
    others_are_served(cluster)


def test_requests_and_batches_that_no_shard_could_hold_are_refused(cluster):
    node, topic = cluster[1], create_topic(cluster)
    bomb = frame("Produce", 9, **produce_fields(topic, batch([bytes(60 * MIB)], attributes=1)))

    def produce(_):
        with Connection(node.port, timeout=120) as c:
            c.socket.sendall(bomb)
            return c.receive("Produce", 9).responses[0].partition_responses[0].error_code

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(produce, range(8))) == {MESSAGE_TOO_LARGE}
    with Connection(node.port) as c:
        c.socket.sendall(struct.pack(">i", 90 * MIB))
        assert c.is_closed()
    eventually(lambda: "memory.budget.bytes" in node.output())
    others_are_served(cluster)


def test_a_crowd_that_searches_cold_records_by_time(cluster):
    node, topic = cluster[1], create_topic(cluster, config={"retention.ms": -1})
    with Connection(node.port) as c:
        for number in range(300):
            assert c.produce(topic, batch([bytes(1_000_000)], timestamps=[1000 + number])).error_code == 0
    node.stop()
    node.start()
    leader(cluster, topic)
    with contextlib.ExitStack() as stack:
        searchers = [stack.enter_context(Connection(node.port, timeout=120)) for _ in range(300)]
        for number, c in enumerate(searchers):
            topics = [{"name": topic, "partitions": [{"partition_index": 0, "timestamp": 1000 + number}]}]
            c.send("ListOffsets", 7, replica_id=-1, isolation_level=0, topics=topics)
        assert [c.receive("ListOffsets", 7).topics[0].partitions[0].offset for c in searchers] == list(range(300))
    others_are_served(cluster)


def test_connections_beyond_what_the_budget_holds_are_refused(cluster):
    node = cluster[1]
    node.stop()
    node.properties |= {"shard.count": 1, "memory.budget.bytes": 32 * MIB}
    node.start()
    with contextlib.ExitStack() as stack:
        links = []
        with pytest.raises(ConnectionError):
            while len(links) < 2100:
                links.append(stack.enter_context(Connection(node.port)))
                links[-1].call("ApiVersions", 0)
        eventually(lambda: "are open (memory.budget.bytes)" in node.output())
        assert links[0].call("ApiVersions", 0).error_code == 0


def test_slow_readers_of_cold_records(cluster):
    node, topic = cluster[1], create_topic(cluster)
    request = frame("Produce", 9, **produce_fields(topic, batch([bytes(1_000_000)])))
    with Connection(node.port) as c:
        for _ in range(400):
            c.socket.sendall(request)
            assert c.receive("Produce", 9).responses[0].partition_responses[0].error_code == 0
    node.stop()
    node.start()
    with contextlib.ExitStack() as stack:
        for offset, link in enumerate(crowd(stack, node, 400)):
            offer([link], frame("Fetch", 12, **fetch_fields(topic, {0: offset}, 20 * MIB)) * 10)
        eventually(lambda: "it stalled" in node.output())
        others_are_served(cluster)


def test_unread_offsets_with_long_metadata(cluster):
    node, topic = cluster[1], create_topic(cluster, 240)
    coordinator(cluster, "g")
    eventually(lambda: commit(node, "g", topic, "m" * 4000, 240) == 0)
    request = frame("OffsetFetch", 7, group_id="g", topics=[{"name": topic, "partition_indexes": list(range(240))}])
    with contextlib.ExitStack() as stack:
        offer(crowd(stack, node, 800), request * 8)
        eventually(lambda: "it stalled" in node.output(), 60)
        others_are_served(cluster)


def test_a_flood_of_metadata_requests_whose_answers_are_read_or_not(cluster):
    node, stop = cluster[1], threading.Event()
    wide_topic(cluster, 1000)
    request = frame("Metadata", 9, topics=None)

    def flood():
        with Connection(node.port, timeout=120) as c:
            sizes = set()
            while not sizes or not stop.is_set():
                c.socket.sendall(request)
                sizes.add(len(c.read_frame()))
        return min(sizes)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        offer(crowd(stack, node, 20), request * 200)
        floods = [pool.submit(flood) for _ in range(8)]
        try:
            others_are_served(cluster)
        finally:
            stop.set()
        assert all(answer.result() > 1000 * 20 for answer in floods)


def test_parked_fetches_of_very_many_partitions(cluster):
    topic = wide_topic(cluster, 2000)
    forever = fetch_fields(topic, dict.fromkeys(range(2000), 0), max_wait_ms=600_000, min_bytes=1)
    with contextlib.ExitStack() as stack:
        request = frame("Fetch", 12, **forever)
        for _ in range(200):
            stack.enter_context(Connection(cluster[1].port, timeout=120)).socket.sendall(request)
        eventually(lambda: "it stalled" in cluster[1].output())
        others_are_served(cluster)


def test_running_out_of_descriptors_refuses_connections_and_harms_no_data(new_cluster):
    cluster = new_cluster(settings={"socket.listen.backlog.size": 1000})
    node = cluster[1]
    launch(node, preexec_fn=limited(resource.RLIMIT_NOFILE, 600))
    node.wait_ready()
    topic = wide_topic(cluster, 300)
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Connection(node.port))
        first.call("ApiVersions", 0)
        crowd(stack, node, 700)
        eventually(lambda: "refusing connections" in node.output())
        with Connection(node.port) as late:
            assert late.is_closed()
        # Each is too large for the journal, so it needs a file of its own.
        large = batch([b"x" * 70_000])
        assert all(first.produce(topic, large, partition).error_code == 0 for partition in range(300))
    node.kill()
    node.start()
    with Connection(node.port) as c:
        assert all(values(c.fetch(topic, 0, partition).records) == [b"x" * 70_000] for partition in range(300))
