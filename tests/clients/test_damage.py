"""Flipped bits on a real disk: who finds them, and the ways back."""

import shutil
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from clients import create_topic, leader, numbered, partition_state, producer, read, read_log, send, wait_isr
from cluster import Cluster, Node, eventually
from commands import FAILURE, ask, column, run
from launching import refusal
from observing import metrics
from pressure import counter, delete_records
from test_transactions import begin, transactional, visible
from wire import Connection, batch, batches, records

pytestmark = pytest.mark.beyond

NewCluster = Callable[..., Cluster]
SCRUBBING = {"log.scrub.interval.ms": 200, "log.initial.task.delay.ms": 0, "log.scrub.bytes.per.second": 1 << 28}
METADATA = "__cluster_metadata-0"


def flip(path: Path, position: int) -> None:
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1]))


def positions(segment: Path) -> dict[int, int]:
    """Of each batch, by its first offset."""
    found, position = {}, 0
    for one in batches(segment.read_bytes()):
        found[one.base_offset] = position
        position += one.size_in_bytes
    return found


def total(node: Node, family: str, label: str = "") -> float:
    return sum(value for series, value in metrics(node).items() if series.startswith(family) and label in series)


def contents(directory: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def salvage(directory: Path, *options: str) -> Any:
    return ask(None, "log", "salvage", directory, *options)


def test_the_scrubber_finds_damage_and_salvage_keeps_all_around_it(new_cluster: NewCluster) -> None:
    cluster = new_cluster(settings=SCRUBBING).start()
    node, sent = cluster[1], numbered(45, size=100_000)
    topic = create_topic(cluster, config={"segment.bytes": 1 << 20})
    send(cluster, topic, sent, batch_num_messages=1)
    node.stop()
    first, second, third, _, last = node.segments(topic)
    directory, position = first.parent, positions(first)[3]
    assert salvage(directory) == []
    node.start()
    eventually(lambda: total(node, "scrubbed_bytes_total") > 4_500_000 and total(node, "scrub_ended_timestamp_seconds"))
    assert total(node, "scrub_damage_total") == 0

    flip(first, position + 500)
    eventually(lambda: total(node, "scrub_damage_total", '"segment"') == 1)
    [line] = [line for line in node.output().splitlines() if f"{first} is damaged" in line]
    assert f"position {position}, offset 3" in line and f"bobbin log salvage {directory}" in line
    assert "stop it first" in run(None, "log", "salvage", directory, code=FAILURE).err
    node.kill()
    assert "stop it cleanly" in run(None, "log", "salvage", directory, code=FAILURE).err
    node.start()
    node.stop()

    # A base offset and a leader epoch, which are mended, a length, a whole file and the very end.
    places = positions(second)
    for place in [places[12] + 7, places[14] + 15, places[16] + 10]:
        flip(second, place)
    third.unlink()
    flip(last, last.stat().st_size - 1)
    before = contents(node.data)
    lost = [(3, 3), (None, None), (None, None), (16, 16), (20, 29), (44, 44)]
    assert column(salvage(directory, "--dry-run"), "first_lost", "last_lost") == lost
    assert contents(node.data) == before
    assert column(salvage(directory), "first_lost", "last_lost") == lost
    [aside] = node.data.glob("*-damaged")
    assert contents(aside) == {aside / path.name: before[path] for path in [first, second, last]}

    kept = [(offset, value) for offset, value in enumerate(sent) if offset not in {3, 16, *range(20, 30), 44}]
    for offset in (45, 46):
        node.start()
        send(cluster, topic, [b"new"])
        kept.append((offset, b"new"))
        assert [(message.offset(), message.value()) for message in read(cluster, topic, len(kept))] == kept
        with Connection(node.port) as c:
            assert [batches(c.fetch(topic, at).records)[0].base_offset for at in (3, 17, 25)] == [4, 17, 30]
        eventually(lambda: total(node, "scrubbed_bytes_total") > 7_000_000)
        assert total(node, "scrub_damage_total", '"segment"') == 0
        node.kill()
    run(None, "log", "verify", directory)


def test_salvage_keeps_the_outcomes_of_transactions_and_a_producers_place(new_cluster: NewCluster) -> None:
    cluster = new_cluster().start()
    node, topic, client = cluster[1], create_topic(cluster), transactional(cluster)
    for value in [b"aborted", b"committed", b"aborted too"]:
        begin(client, topic, value)
        (client.commit_transaction if value == b"committed" else client.abort_transaction)(30)
    eventually(lambda: visible(cluster, topic) == [b"committed"])
    begin(client, topic, b"last")
    client.commit_transaction(30)
    eventually(lambda: visible(cluster, topic) == [b"committed", b"last"])
    idempotent = producer(cluster, enable_idempotence=True)
    idempotent.produce(topic, b"lost")
    assert idempotent.flush(30) == 0
    node.stop()
    [segment] = node.segments(topic)
    places = positions(segment)
    for offset in (1, 3, 8):
        flip(segment, places[offset] + 65)
    assert column(salvage(segment.parent), "first_lost", "markers_restored") == [(1, 1), (3, 1), (8, 0)]
    node.start()
    idempotent.produce(topic, b"next")
    assert idempotent.flush(30) == 0
    assert visible(cluster, topic) == [b"committed", b"last", b"next"]


def test_salvage_brings_back_a_partition_that_a_damaged_journal_took_offline(new_cluster: NewCluster) -> None:
    cluster = new_cluster(settings={"shard.count": 1}).start()
    node, topic = cluster[1], create_topic(cluster)
    for value in [b"first", b"second", b"third"]:
        send(cluster, topic, [value])
    node.kill()
    journal = node.data / "journal" / "shard-0.journal"
    flip(journal, journal.read_bytes().index(b"second"))
    node.start()
    node.stop()
    said = run(None, "log", "salvage", node.segments(topic)[0].parent).err
    assert str(journal) in said and "start at offset 1" in said
    node.start()
    send(cluster, topic, [b"new"])
    assert [record.value for record in read_log(cluster, topic)] == [b"first", b"new"]


def test_a_running_leader_and_follower_repair_what_the_scrubber_finds(new_cluster: NewCluster) -> None:
    cluster = new_cluster(3, voters=1, settings=SCRUBBING).start()
    topic = create_topic(cluster, assignment=[[2, 3]], config={"segment.bytes": 1 << 20})
    send(cluster, topic, sent := numbered(15, size=100_000), batch_num_messages=1)
    for victim, other in [(cluster[3], cluster[2]), (cluster[2], cluster[3])]:
        whole = other.segments(topic)[0].read_bytes()
        flip(segment := victim.segments(topic)[0], 200_000)
        eventually(lambda victim=victim: "is repaired" in victim.output())
        eventually(lambda segment=segment, whole=whole: segment.exists() and segment.read_bytes() == whole)
        wait_isr(cluster, topic, [2, 3])
    assert [record.value for record in read_log(cluster, topic)] == sent


def is_read_whole(cluster: Cluster, topic: str, sent: list[bytes]) -> bool:
    assert partition_state(cluster, topic).leader_id > 0, "the partition is offline"
    return [record.value for record in read_log(cluster, topic)] == sent


def test_damage_at_a_different_place_in_each_replica_loses_nothing(new_cluster: NewCluster) -> None:
    cluster = new_cluster(3, settings={"min.insync.replicas": 2}).start()
    topic, sent = create_topic(cluster, 1, 3, {"segment.bytes": 1 << 20}), numbered(100, size=50_000)
    send(cluster, topic, sent, batch_num_messages=1)
    for node in cluster.live():
        node.stop()
        node.start()
        wait_isr(cluster, topic, [1, 2, 3])
    first = leader(cluster, topic).id
    order = sorted(partition_state(cluster, topic).replica_nodes, key=lambda node: node != first)
    for place, node in enumerate(order):
        with open(cluster[node].segments(topic)[place], "r+b") as file:
            file.seek(5000)
            file.write(b"!")
    eventually(lambda: is_read_whole(cluster, topic, sent))


@pytest.mark.parametrize("pause", [0, 1], ids=["before the journal knows", "after"])
def test_replicas_that_all_start_without_a_different_segment_repair_each_other(
    new_cluster: NewCluster, pause: int
) -> None:
    cluster = new_cluster(3, settings={"min.insync.replicas": 2}).start()
    topic, sent = create_topic(cluster, 1, 3, {"segment.bytes": 1 << 20}), numbered(35, size=100_000)
    send(cluster, topic, sent, batch_num_messages=1)
    wait_isr(cluster, topic, [1, 2, 3])
    eventually(lambda: all(len(node.segments(topic)) == 4 for node in cluster.live()))
    time.sleep(pause)
    cluster.kill()
    for place, node in enumerate(cluster.nodes.values()):
        node.segments(topic)[place].unlink()
    cluster.start()
    eventually(lambda: is_read_whole(cluster, topic, sent))
    eventually(lambda: all("is repaired" in node.output() for node in cluster.live()))
    wait_isr(cluster, topic, [1, 2, 3])
    for node in cluster.live():
        node.stop()
    copies = {b"".join(path.read_bytes() for path in node.segments(topic)) for node in cluster.nodes.values()}
    assert len(copies) == 1


def test_a_compacted_record_is_never_served_under_a_damaged_offset(new_cluster: NewCluster) -> None:
    cluster = new_cluster(settings={"memory.budget.bytes": 32 << 20, "shard.count": 1}).start()
    config = {"cleanup.policy": "compact", "segment.bytes": 64 << 20, "max.compaction.lag.ms": 3000}
    topic, node = create_topic(cluster, config=config), cluster[1]
    with Connection(node.port) as c:
        now = [int(time.time() * 1000) + 10_000]
        for offset in range(200):
            key = str(offset // 2).encode()
            assert c.produce(topic, batch([str(offset).encode().ljust(300_000)], [key], now)).error_code == 0
        eventually(lambda: records(c.fetch(topic, 0).records)[0].offset == 1, 60)
        data = node.segments(topic)[0].read_bytes()
        with open(node.segments(topic)[0], "r+b") as segment:
            segment.seek(data.index(b"61 " + b" " * 100) - 100)
            segment.seek(segment.tell() + segment.read(100).index(struct.pack(">q", 61)))
            segment.write(struct.pack(">q", 60))
        before = counter(node, "io", "read_bytes")
        assert records(c.fetch(topic, 150).records)[0].offset == 151
        assert counter(node, "io", "read_bytes") - before < len(data) / 2
        assert all(r.offset == int(r.value) for r in records(c.fetch(topic, 58).records))


def test_a_missing_checkpoint_does_not_bring_deleted_records_back_in_silence(new_cluster: NewCluster) -> None:
    cluster = new_cluster().start()
    node, topic = cluster[1], create_topic(cluster)
    send(cluster, topic, numbered(10))
    with Connection(node.port) as c:
        assert delete_records(c, topic, 8) == 0
    node.stop()
    for checkpoint in (node.data / "journal").glob("shard-*.checkpoint"):
        checkpoint.unlink()
    with pytest.raises(RuntimeError, match="checkpoint is damaged: it is missing"):
        node.start()


def test_a_voter_with_a_damaged_metadata_log_copies_it_again(new_cluster: NewCluster) -> None:
    cluster = new_cluster(3).start()
    node, topic = cluster[3], create_topic(cluster, assignment=[[3]])
    send(cluster, topic, [b"kept"])
    node.stop()
    flip(node.data / METADATA / "snapshot", 40)
    assert f"move {node.data / METADATA} away" in refusal(node)
    (node.data / METADATA).rename(node.home / "damaged")
    node.start()
    eventually(lambda: "has caught up, and votes" in node.output().rpartition("is damaged")[2])
    cluster[1].stop()
    eventually(lambda: create_topic(cluster, assignment=[[2]]))
    assert [record.value for record in read_log(cluster, topic)] == [b"kept"]


def test_a_sole_voter_with_a_damaged_metadata_log_starts_from_a_backup(new_cluster: NewCluster) -> None:
    cluster = new_cluster().start()
    node, topic = cluster[1], create_topic(cluster)
    node.stop()
    backup = shutil.copytree(node.data / METADATA, node.home / "backup")
    node.start()
    send(cluster, topic, [b"after the backup"])
    node.stop()
    flip(node.data / METADATA / "quorum.wal", 30)
    assert "bobbin quorum recover" in refusal(node)
    shutil.copytree(backup, node.data / METADATA, dirs_exist_ok=True)
    run(None, "quorum", "recover", node.home / "server.properties", "--execute")
    node.start()
    send(cluster, topic, [b"new"])
    assert [record.value for record in read_log(cluster, topic)] == [b"after the backup", b"new"]
