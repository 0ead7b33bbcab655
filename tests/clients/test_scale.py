"""Many topics, partitions and producers, on a real file system."""

import json
import subprocess
from collections.abc import Callable
from typing import Any

import pytest

from clients import create_topic
from cluster import BOBBIN, Cluster, Node, eventually
from pressure import MIB, counter, delete_records, produce_to_each, wide_topic
from seccomp import RULES, launch_confined
from wire import LATEST, Connection, batch, frame

pytestmark = pytest.mark.beyond

PARTITIONS = 1100
JOURNAL_MIB = 128


def bench(node: Node, args: str) -> Any:
    command = [BOBBIN, "bench", *args.split(), "--bootstrap", node.address, "--quiet", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=90, check=True).stdout)


def write_each(node: Node) -> None:
    shape = f"--partitions {PARTITIONS} --records {PARTITIONS}"
    bench(node, f"produce {shape} --record-size 100 --batch-size 0 --connections 1 --in-flight 500")


def test_many_partitions_come_back_whole_and_recovery_keeps_no_memory(new_cluster: Callable[..., Cluster]) -> None:
    (node,) = new_cluster(1).nodes.values()
    node.properties |= {"shard.count": 1, "memory.budget.bytes": 4 * JOURNAL_MIB << 20}
    node.start()
    empty_mib = node.rss_mib()
    # The first recovery makes the segments, and the second adds to them.
    for _ in range(2):
        write_each(node)
        node.kill()
        # Only so many partitions make the call that syncs a file system.
        launch_confined(node, RULES)
        node.wait_ready()
    eventually(lambda: node.rss_mib() < empty_mib + JOURNAL_MIB / 2)
    assert bench(node, "consume")["records"] == 2 * PARTITIONS
    node.stop()
    (size,) = {segment.stat().st_size for segment in node.data.glob("bobbin-bench-*/*.log")}
    assert 200 < size < 4096


def test_delete_records_does_not_rewrite_the_producers_of_other_topics(new_cluster: Callable[..., Cluster]) -> None:
    cluster = new_cluster().start()
    node, visited, trimmed = cluster[1], wide_topic(cluster, 50), create_topic(cluster, 2)
    first = batch([b"x"], producer=(0, 0, 0))
    data = [{"name": visited, "partition_data": [{"index": p, "records": first} for p in range(50)]}]
    request = frame("Produce", 9, transactional_id=None, acks=-1, timeout_ms=30000, topic_data=data)
    with Connection(node.port) as c:
        for id in range(4000):
            c.socket.sendall(request.replace(first, batch([b"x"], producer=(id, 0, 0))))
            c.read_frame()

        def written_by_trims(topic: str, count: int) -> float:
            before = counter(node, "io", "write_bytes")
            for _ in range(count):
                assert produce_to_each(c, topic, (0, 1), batch([b"x"])) == {0}
                assert delete_records(c, topic, -1, (0, 1)) == 0
            return (counter(node, "io", "write_bytes") - before) / MIB

        written_by_trims(trimmed, 3)
        assert written_by_trims(trimmed, 20) < 20
        # Nor those of its own partitions, which would come to 7 MiB.
        assert written_by_trims(visited, 20) < 4
    node.kill()
    node.start()
    with Connection(node.port) as c:
        eventually(lambda: c.list_offset(visited, LATEST).offset == 4020)
        retry = c.produce(visited, batch([b"x"], producer=(1234, 0, 0)))
        assert (retry.error_code, retry.base_offset) == (0, 1234)


def test_an_empty_topic_costs_little_more_memory_than_its_partition(new_cluster: Callable[..., Cluster]) -> None:
    node = new_cluster().start()[1]
    shape = {"num_partitions": 1, "replication_factor": 1, "assignments": [], "configs": []}
    idle_mib = node.rss_mib()
    with Connection(node.port, timeout=60) as c:
        for start in range(0, 10_000, 1000):
            topics = [{"name": f"tenant-{number}", **shape} for number in range(start, start + 1000)]
            assert not any(t.error_code for t in c.call("CreateTopics", 4, topics=topics, timeout_ms=60000).topics)

    def is_small() -> bool:  # One topic of 10,000 partitions takes 28 MiB.
        assert node.rss_mib() - idle_mib < 100
        return True

    eventually(is_small, 45)
