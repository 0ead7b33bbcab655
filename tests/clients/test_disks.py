"""Real file systems that fill up, freeze and fail. Each is a small ext4 image on a loop device, which takes root."""

import contextlib
import os
import resource
import subprocess

import pytest

from clients import alter_config, call, consumer, create_topic, leader, numbered, poll, read, send, wait_isr
from cluster import eventually
from observing import metrics
from pressure import produce_to_each, wide_topic
from wire import Connection, batch, values

MIB = 1 << 20
TOPIC, STORAGE_ERROR = 2, 56
SMALL_SEGMENTS = {"segment.bytes": 4 * MIB}
SETTINGS = {"log.retention.check.interval.ms": 100, "log.initial.task.delay.ms": 0, "log.dir.stall.timeout.ms": 2000}
pytestmark = [pytest.mark.beyond, pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a file system")]


@pytest.fixture
def disk(tmp_path):
    image, mount = tmp_path / "image", tmp_path / "disk"
    mount.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, "128M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, mount], check=True)
    yield mount
    subprocess.run(["fsfreeze", "--unfreeze", mount], capture_output=True)
    subprocess.run(["umount", "--lazy", mount], check=True)
    image.unlink()


@pytest.fixture
def on_disk(new_cluster, disk):
    """Starts a cluster whose first node has the small disk. That is thawed before the nodes are killed."""

    def start(nodes=1):
        cluster = new_cluster(nodes, settings=SETTINGS)
        cluster[1].data = cluster[1].properties["log.dirs"] = disk / "data"
        return cluster.start()

    yield start
    subprocess.run(["fsfreeze", "--unfreeze", disk], capture_output=True)


def fill(node, topic, size, partitions=1):
    """Gives what each partition acknowledged before the disk was full."""
    stored, per_batch = [[] for _ in range(partitions)], 250_000 // size
    with Connection(node.port) as c:
        for turn in range(10_000):
            partition = turn % partitions
            records = numbered(per_batch if size > 1000 else 50, len(stored[partition]), size)
            code = c.produce(topic, batch(records), partition, acks=1).error_code
            if code:
                return stored, code
            stored[partition] += records
    raise AssertionError("the disk never filled")


def take_all_room(disk):
    with pytest.raises(OSError, match="No space"), open(disk / "stranger", "wb", buffering=0) as file:
        while True:
            file.write(bytes(MIB))


def all_of(node, topic, partition=0):
    found = []
    with Connection(node.port) as c:
        while more := values(c.fetch(topic, len(found), partition, partition_max_bytes=20 * MIB).records):
            found += more
    return found


def accepts(node, topic):
    with Connection(node.port) as c:
        return c.produce(topic, batch([b"again"])).error_code == 0


def gauge(node, name):
    return metrics(node)[f'{name}{{dir="{node.data}"}}']


@pytest.mark.parametrize("size", [1000, 50_000], ids=["journaled", "direct"])
def test_a_full_disk_refuses_writes_serves_reads_and_resumes_after_retention(on_disk, size):
    cluster = on_disk()
    node, topic = cluster[1], create_topic(cluster, 4, config=SMALL_SEGMENTS)
    stored, code = fill(node, topic, size, 4)
    assert code == STORAGE_ERROR and sum(map(len, stored)) * size > 40 * MIB
    assert gauge(node, "log_dir_full") == 1
    eventually(lambda: "is full" in node.output())
    assert [all_of(node, topic, partition) for partition in range(4)] == stored

    member = consumer(cluster, "reader")
    member.subscribe([topic])
    poll(member, 10)
    assert all(partition.error is None for partition in member.commit(asynchronous=False))
    member.close()

    assert alter_config(cluster, TOPIC, topic, {"retention.bytes": MIB}) == 0
    eventually(lambda: accepts(node, topic))
    eventually(lambda: gauge(node, "log_dir_full") == 0)


def test_a_broker_restarts_on_a_full_disk_and_resumes_after_a_topic_is_deleted(on_disk, disk):
    cluster = on_disk()
    node, hog, kept = cluster[1], create_topic(cluster, config=SMALL_SEGMENTS), create_topic(cluster)
    send(cluster, kept, numbered(100))
    (stored,), _ = fill(node, hog, 50_000)
    for halt in (node.kill, node.stop):
        halt()
        node.start()
        assert all_of(node, hog) == stored
    fill(node, hog, 50_000)
    assert call(cluster, "DeleteTopics", 4, topic_names=[hog], timeout_ms=20_000).responses[0].error_code == 0
    eventually(lambda: accepts(node, kept))
    assert all_of(node, kept) == [*numbered(100), b"again"]


def test_a_stop_is_clean_on_a_disk_that_a_stranger_has_just_filled(on_disk, disk):
    cluster = on_disk()
    node, topic = cluster[1], wide_topic(cluster, 300)
    with Connection(node.port) as c:
        assert produce_to_each(c, topic, range(300), batch([b"only in the journal"])) == {0}
    eventually((node.data / ".reserve").exists)
    take_all_room(disk)
    node.stop()
    assert node.process.returncode == 0


def test_retention_frees_a_disk_that_a_stranger_has_filled_to_the_last_block(on_disk, disk):
    cluster = on_disk()
    node, old, new = cluster[1], create_topic(cluster, config=SMALL_SEGMENTS), create_topic(cluster)
    send(cluster, old, numbered(800, size=50_000))
    eventually((node.data / ".reserve").exists)
    take_all_room(disk)
    (stored,), code = fill(node, new, 50_000)
    assert code == STORAGE_ERROR and len(all_of(node, old)) == 800
    assert alter_config(cluster, TOPIC, old, {"retention.ms": 1}) == 0
    eventually(lambda: accepts(node, new))
    node.kill()
    take_all_room(disk)
    node.start()
    found = all_of(node, new)
    assert found[: len(stored)] == stored and found[-1] == b"again"


def test_a_leader_whose_disk_is_full_gives_way_and_returns(on_disk, disk):
    cluster = on_disk(3)
    topic = create_topic(cluster, assignment=[[1, 2, 3]], config={"min.insync.replicas": 2})
    send(cluster, topic, numbered(100))
    take_all_room(disk)
    send(cluster, topic, numbered(100, 100, 50_000), enable_idempotence=True)
    wait_isr(cluster, topic, [2, 3], ask=cluster[2])
    (disk / "stranger").unlink()
    wait_isr(cluster, topic, [1, 2, 3])
    assert [message.value() for message in read(cluster, topic, 200)] == numbered(100) + numbered(100, 100, 50_000)


def test_a_leader_whose_disk_hangs_gives_way_and_returns(on_disk, disk):
    cluster = on_disk(3)
    topic = create_topic(cluster, assignment=[[1, 2, 3]], config={"min.insync.replicas": 2})
    send(cluster, topic, numbered(100))
    subprocess.run(["fsfreeze", "--freeze", disk], check=True)
    with Connection(cluster[1].port) as c:
        assert c.produce(topic, batch([b"in doubt"]), acks=1).error_code == STORAGE_ERROR
    eventually(lambda: "log.dir.stall.timeout.ms" in cluster[1].output())
    wait_isr(cluster, topic, [2, 3], ask=cluster[2])
    with Connection(leader(cluster, topic, ask=cluster[2]).port) as c:
        eventually(lambda: c.produce(topic, batch([b"after"])).error_code == 0)
    subprocess.run(["fsfreeze", "--unfreeze", disk], check=True)
    wait_isr(cluster, topic, [1, 2, 3])
    assert gauge(cluster[1], "log_dir_stalled") == 0
    assert [value for value in all_of(leader(cluster, topic), topic) if value != b"in doubt"] == [
        *numbered(100),
        b"after",
    ]


def test_a_failed_write_moves_leadership_and_is_not_made_again(new_cluster):
    cluster = new_cluster(4, voters=1).start()
    node, topic = cluster[2], create_topic(cluster, assignment=[[2, 3, 4]])
    send(cluster, topic, numbered(100))
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    with contextlib.suppress(OSError), Connection(node.port) as c:
        assert c.produce(topic, batch([b"in doubt"]), acks=1).error_code == STORAGE_ERROR
    assert node.process.wait(30) == 1
    send(cluster, topic, numbered(100, 100), enable_idempotence=True)
    wait_isr(cluster, topic, [3, 4])
    node.start()
    wait_isr(cluster, topic, [2, 3, 4])
    assert [value for value in all_of(leader(cluster, topic), topic) if value != b"in doubt"] == numbered(200)
