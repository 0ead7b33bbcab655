"""What consumers of old records cost the disk and the cache."""

import os
import subprocess
from collections.abc import Callable

import pytest
from confluent_kafka import TopicPartition

from clients import consumer, leader, poll
from cluster import Cluster, eventually
from pressure import MIB, counter, produce_to_each, wide_topic
from wire import EARLIEST, Connection, batch, fetch_fields, records

pytestmark = pytest.mark.beyond


def fill(cluster: Cluster, topic: str, partitions: int, count: int, size: int) -> int:
    """Gives the bytes written."""
    data = batch([os.urandom(size)])
    with Connection(cluster[1].port) as c:
        for _ in range(count):
            assert produce_to_each(c, topic, range(partitions), data) == {0}
    return partitions * count * len(data)


def restart(cluster: Cluster, topic: str, partitions: int) -> Callable[[], int]:
    """Empties the caches. Gives a function for the bytes read from disk since."""
    node = cluster[1]
    node.stop()
    node.start()
    leader(cluster, topic, partitions - 1)
    before = counter(node, "io", "read_bytes")
    return lambda: counter(node, "io", "read_bytes") - before


@pytest.mark.parametrize(
    ("count", "size", "fetch_bytes"), [(64, 16_000, 65536), (16, 40_000, 65536), (4, 200_000, 300_000)]
)
def test_small_fetches_over_many_partitions_read_the_disk_about_once(new_cluster, count, size, fetch_bytes):
    cluster = new_cluster(settings={"memory.budget.bytes": 256 * MIB}).start()
    topic = wide_topic(cluster, 150)
    written = fill(cluster, topic, 150, count, size)
    read, client = restart(cluster, topic, 150), consumer(cluster, max_partition_fetch_bytes=fetch_bytes)
    client.assign([TopicPartition(topic, partition, EARLIEST) for partition in range(150)])
    poll(client, 150 * count, 90)
    client.close()
    assert read() / written < 1.3


def test_the_first_fetch_of_a_compacted_topic_does_not_read_all_of_it(new_cluster):
    cluster = new_cluster().start()
    config = {"cleanup.policy": "compact", "segment.bytes": 32 * MIB}
    node, topic = cluster[1], wide_topic(cluster, 8, config=config)
    with Connection(node.port) as c:
        for number in [0, *range(120)]:
            assert produce_to_each(c, topic, range(8), batch([bytes(300_000)], keys=[b"%d" % number])) == {0}
        eventually(lambda: all((node.data / f"{topic}-{p}" / "compacted").exists() for p in range(8)), 60)
        eventually(lambda: not list(node.data.glob("*/*.cleaned")))
    read = restart(cluster, topic, 8)
    with Connection(node.port) as c:
        reply = c.call("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(8), 0), max_wait_ms=500, min_bytes=1))
    assert read() < 1.3 * sum(len(partition.records or b"") for partition in reply.responses[0].partitions)


def test_fetches_of_the_same_records_share_a_read_that_is_in_flight(new_cluster):
    cluster = new_cluster().start()
    node, topic = cluster[1], wide_topic(cluster, 4)
    written = fill(cluster, topic, 4, 8, 100_000)
    read, crowd = restart(cluster, topic, 4), [Connection(node.port) for _ in range(30)]
    node.pause()
    for number, c in enumerate(crowd):
        c.send("Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(4), number % 2)))
    node.resume()
    for number, c in enumerate(crowd):
        with c:
            partitions = c.receive("Fetch", 12).responses[0].partitions
            assert [len(records(partition.records)) for partition in partitions] == [8 - number % 2] * 4
    assert read() / written < 1.3


def test_a_crowd_of_consumers_reads_a_topic_a_few_times_and_not_once_each(new_cluster):
    cluster = new_cluster().start()
    node, topic = cluster[1], wide_topic(cluster, 20)
    written = fill(cluster, topic, 20, 8, 300_000)
    read = restart(cluster, topic, 20)
    command = ["kcat", "-C", "-q", "-e", "-m", "60", "-b", node.address, "-t", topic, "-f", "."]
    crowd = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(16)]
    assert [len(kcat.communicate(timeout=90)[0]) for kcat in crowd] == [160] * 16
    assert read() / written < 3


def test_a_catch_up_does_not_make_later_produces_take_new_memory(new_cluster):
    cluster = new_cluster(settings={"memory.budget.bytes": 2048 * MIB}).start()
    node, topic = cluster[1], wide_topic(cluster, 2)
    fill(cluster, topic, 2, 250, 900_000)
    before = node.rss_mib()
    with Connection(node.port) as c:
        for offset in range(250):
            reply = c.call("Fetch", 12, **fetch_fields(topic, {0: offset, 1: offset}))
            assert all(partition.records for partition in reply.responses[0].partitions)
    fill(cluster, topic, 2, 250, 900_000)
    assert node.rss_mib() - before < 100
