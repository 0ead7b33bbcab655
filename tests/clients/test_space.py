"""Disks that records, files and room reserved ahead fill up. Each is a small ext4 image, which takes root."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import TOPIC, alter_config, create_topic, partition_state, read_log, wait_isr
from cluster import Cluster, Node, eventually
from pressure import MIB, STORAGE_ERROR, delete_records, free_mib, produce_to_each, try_produce, wide_topic
from wire import LATEST, Connection, batch

pytestmark = pytest.mark.beyond
Start = Callable[..., Cluster]


def taken_beside_journals(node: Node) -> int:
    """The bytes of the blocks that the log directory takes."""
    return sum(path.lstat().st_blocks * 512 for path in node.data.rglob("*") if path.suffix != ".journal")


def write_first_records(node: Node, topic: str, partitions: int) -> list[int]:
    """In one request. Gives the partitions that have acknowledged theirs."""
    each = [{"index": p, "records": batch([b"first"])} for p in range(partitions)]
    with Connection(node.port) as c:
        data = [{"name": topic, "partition_data": each}]
        reply = c.call("Produce", 9, transactional_id=None, acks=-1, timeout_ms=30000, topic_data=data)
    answers = reply.responses[0].partition_responses
    assert {p.error_code for p in answers} == {0, STORAGE_ERROR}
    return [p.index for p in answers if not p.error_code]


def log_ends(node: Node, topic: str, partitions: list[int]) -> set[int]:
    wanted = [{"name": topic, "partitions": [{"partition_index": p, "timestamp": LATEST} for p in partitions]}]
    with Connection(node.port) as c:
        reply = c.call("ListOffsets", 7, replica_id=-1, isolation_level=0, topics=wanted)
    return {p.offset for p in reply.topics[0].partitions}


def test_a_broker_restarts_after_first_writes_to_many_partitions_of_a_nearly_full_disk(on_small_disks: Start) -> None:
    cluster = on_small_disks(256)
    node, bulk, wide = cluster[1], create_topic(cluster, config={"segment.bytes": 4 * MIB}), wide_topic(cluster, 6000)
    while free_mib(node) > 45:
        assert try_produce(cluster, bulk, value=bytes(300_000)) == 0
    acknowledged = write_first_records(node, wide, 6000)
    node.kill()
    node.start()
    assert read_log(cluster, bulk)
    eventually(lambda: log_ends(node, wide, acknowledged) == {1})
    node.stop()
    assert node.process.returncode == 0


def test_retention_makes_room_after_first_writes_to_many_partitions(on_small_disks: Start) -> None:
    defaults = {"log.retention.check.interval.ms": 300_000, "log.initial.task.delay.ms": 30_000}
    cluster = on_small_disks(128, settings=defaults)
    node, bulk, wide = cluster[1], create_topic(cluster, config={"segment.bytes": 4 * MIB}), wide_topic(cluster, 3000)
    while free_mib(node) > 20:
        assert try_produce(cluster, bulk, value=bytes(300_000)) == 0
    write_first_records(node, wide, 3000)
    assert alter_config(cluster, TOPIC, bulk, {"retention.ms": 1}) == 0
    eventually(lambda: free_mib(node) > 50 and try_produce(cluster, wide, 2999) == 0)


def test_a_disk_that_runs_out_of_inodes_counts_as_full(on_small_disks: Start) -> None:
    cluster = on_small_disks(128, inodes=800)
    node, wide = cluster[1], wide_topic(cluster, 1000)
    acknowledged = write_first_records(node, wide, 1000)
    eventually(lambda: "inodes are left" in node.output())
    node.kill()
    node.start()
    eventually(lambda: log_ends(node, wide, acknowledged) == {1})
    assert os.statvfs(node.data).f_favail > 50
    node.stop()
    assert node.process.returncode == 0


def fill_every_disk(cluster: Cluster, topic: str, partitions: int) -> list[int]:
    """Writes to all partitions at once until they refuse, and gives how many records each has acknowledged."""

    def fill(partition: int) -> int:
        taken = refused = 0
        while refused < 10:
            try:
                code = try_produce(cluster, topic, partition, bytes(300_000))
            except LookupError:
                code = -1
            taken, refused = (taken, refused + 1) if code else (taken + 1, 0)
            time.sleep(0.3 if code else 0)
        return taken

    with ThreadPoolExecutor(partitions) as pool:
        return list(pool.map(fill, range(partitions)))


def test_log_ends_are_served_while_every_disk_is_full(on_small_disks: Start) -> None:
    cluster = on_small_disks(128, 3, {"min.insync.replicas": 2})
    topic = create_topic(cluster, 12, 3, {"segment.bytes": MIB})
    acknowledged = fill_every_disk(cluster, topic, 12)

    def faults() -> Iterator[str]:
        for partition, count in enumerate(acknowledged):
            with Connection(cluster[partition_state(cluster, topic, partition).leader_id].port) as c:
                code = c.list_offset(topic, LATEST, partition).error_code
                shown = c.fetch(topic, 0, partition).high_watermark
            if code or shown < count:
                yield f"partition {partition}: ListOffsets gives error {code}; {shown} of {count} records show"

    def all_are_served() -> bool:
        assert not (found := list(faults())), "\n".join(found)
        return True

    eventually(all_are_served)
    for node in cluster.live():
        node.kill()
    cluster.start()
    eventually(all_are_served)


def test_delete_records_makes_room_when_every_disk_is_full(on_small_disks: Start) -> None:
    cluster = on_small_disks(128, 3, {"min.insync.replicas": 2})
    topic = create_topic(cluster, 1, 3, {"segment.bytes": 4 * MIB, "retention.ms": -1})
    [count] = fill_every_disk(cluster, topic, 1)

    def takes_writes_after_a_deletion() -> bool:
        with Connection(cluster[partition_state(cluster, topic).leader_id].port) as c:
            deleted = delete_records(c, topic, count - 10)
        produced = try_produce(cluster, topic)
        assert (deleted, produced) == (0, 0), [free_mib(node) for node in cluster.live()]
        return True

    eventually(takes_writes_after_a_deletion, 40)
    wait_isr(cluster, topic, [1, 2, 3])
    eventually(lambda: all(free_mib(node) > 64 for node in cluster.live()))


def test_room_reserved_ahead_does_not_fill_a_disk_that_records_do_not(on_small_disks: Start) -> None:
    cluster = on_small_disks(512)
    topic, records = wide_topic(cluster, 700), batch([bytes(300_000)])
    with Connection(cluster[1].port) as c:
        for partition in range(700):  # 200 MiB in all
            assert c.produce(topic, records, partition).error_code == 0, f"after {partition * len(records) // MIB} MiB"
    assert taken_beside_journals(cluster[1]) < 1.25 * 700 * len(records)


def test_busy_partitions_reserve_a_little_ahead_and_give_it_back_when_idle(new_cluster: Start) -> None:
    cluster = new_cluster().start()
    node, topic, records = cluster[1], wide_topic(cluster, 20), batch([bytes(100_000)])

    def ahead(rounds: int) -> int:
        return sum(node.segments(topic, p)[-1].stat().st_size - rounds * len(records) for p in range(20))

    most = 0
    with Connection(node.port) as c:
        for rounds in range(1, 33):
            assert produce_to_each(c, topic, range(20), records) == {0}
            assert ahead(rounds) < 0.2 * 20 * rounds * len(records)
            most = max(most, ahead(rounds))
        assert most > 20 * len(records)
        eventually(lambda: ahead(rounds) < 20 * 4096, 60)
        assert produce_to_each(c, topic, range(20), records) == {0}
    node.kill()
    node.start()
    assert len(read_log(cluster, topic)) == rounds + 1


def test_a_compaction_that_was_put_off_starts_once_the_disk_is_full(on_small_disks: Start) -> None:
    cluster = on_small_disks(256)
    node, topic = cluster[1], create_topic(cluster, config={"cleanup.policy": "compact", "segment.bytes": 100 * MIB})
    while len(node.segments(topic)) < 2:
        assert try_produce(cluster, topic, value=bytes(300_000)) == 0
    # A producer that takes its time. All of its records have one key.
    eventually(lambda: re.search(r"might fill the disk.*retry_in_ms=32000", node.output()), 60)
    for _ in range(400):
        eventually(lambda: try_produce(cluster, topic, value=bytes(300_000)) == 0, 20)
    assert node.segments(topic)[0].stat().st_size < MIB
