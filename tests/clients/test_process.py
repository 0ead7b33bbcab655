"""The broker as a process: starting, stopping, limits of the machine, and directories in a bad state."""

import contextlib
import ctypes
import errno
import os
import re
import resource
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from clients import call, create_topic, leader, numbered, read, read_log, send, unique
from cluster import BOBBIN, CLUSTER_ID, eventually
from launching import launch, limited, spawn, whole_refusal
from wire import LATEST, Connection, batch, batches, fetch_fields, produce_fields, values

pytestmark = pytest.mark.beyond

MIB = 1 << 20
NOBODY = 65534
STORAGE_ERROR = 56
SMALL_SEGMENTS = {"segment.bytes": MIB}


def stop(node):
    node.stop()
    assert node.process.returncode == 0, node.output()


def write_each(cluster, topic, partitions, value):
    """One request that writes `value` to each partition."""
    fields = produce_fields(topic, None)
    fields["topic_data"][0]["partition_data"] = [{"index": p, "records": batch([value])} for p in range(partitions)]
    assert {p.error_code for p in call(cluster, "Produce", 9, **fields).responses[0].partition_responses} == {0}


def read_each(cluster, topic, partitions):
    reply = call(cluster, "Fetch", 12, **fetch_fields(topic, dict.fromkeys(range(partitions), 0)))
    return [values(p.records) for p in reply.responses[0].partitions]


def test_it_needs_no_configuration(new_cluster):
    cluster = new_cluster()
    node, topic = cluster[1], unique()
    # Only what another process may have taken is set.
    spawn(node, {"listeners": f"PLAINTEXT://{node.address}", "admin.listener": "127.0.0.1:0", "log.dirs": node.data})
    node.wait_ready()
    send(cluster, topic, [b"hello"], topic_metadata_refresh_interval_ms=200)
    assert [m.value() for m in read(cluster, topic, 1)] == [b"hello"]
    stop(node)
    assert not [line for line in node.output().splitlines() if re.search("WARN|ERROR", line) and "tmpfs" not in line]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_under_load_and_with_parked_fetches_is_clean(new_cluster, how):
    cluster = new_cluster().start()
    node, topic, quiet = cluster[1], create_topic(cluster, 4), create_topic(cluster)
    answers = [[] for _ in range(4)]

    def write(partition):
        with Connection(node.port) as c, contextlib.suppress(ConnectionError):
            while True:
                for value in numbered(5, len(answers[partition]), 30_000 * partition):
                    c.send("Produce", 9, **produce_fields(topic, batch([value]), partition))
                for _ in range(5):
                    answers[partition].append(c.receive("Produce", 9).responses[0].partition_responses[0].error_code)

    writers = [threading.Thread(target=write, args=[partition]) for partition in range(4)]
    with Connection(node.port) as parked, Connection(node.port) as idle, Connection(node.port) as halfway:
        parked.send("Fetch", 12, **fetch_fields(quiet, {0: 0}, max_wait_ms=600_000, min_bytes=1))
        halfway.socket.sendall(struct.pack(">i", 1000))
        for writer in writers:
            writer.start()
        eventually(lambda: min(map(len, answers)) > 20)
        node.process.send_signal(how)
        assert node.process.wait(60) == 0 and idle.is_closed()
    for writer in writers:
        writer.join()
    for partition, codes in enumerate(answers):
        on_disk = b"".join(segment.read_bytes() for segment in node.segments(topic, partition))
        assert set(codes) == {0} and len(values(on_disk)) >= len(codes)
    cluster.start()
    for partition, codes in enumerate(answers):
        kept = [record.value for record in read_log(cluster, topic, partition)]
        assert kept[: len(codes)] == numbered(len(codes), 0, 30_000 * partition)


def test_a_taken_port_is_named(new_cluster):
    node = new_cluster()[1]
    with socket.create_server(("127.0.0.1", node.port), reuse_port=True):
        said = whole_refusal(node)
    assert node.address in said and "listeners" in said
    node.start()


def forbid_io_uring():
    """Fails io_uring_setup with EPERM in this process, as Docker's default profile does."""
    load_number, jump_if_equal, give, io_uring_setup, fail, allow = 0x20, 0x15, 0x06, 425, 0x50000, 0x7FFF0000
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, io_uring_setup),
        (give, 0, 0, fail | errno.EPERM),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    assert prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
    assert prctl(set_seccomp, word(filter_mode), program, word(0), word(0)) == 0


def test_forbidden_io_uring_is_explained(new_cluster):
    said = whole_refusal(new_cluster()[1], preexec_fn=forbid_io_uring)
    assert "io_uring" in said and "seccomp" in said


def test_a_file_system_without_direct_io_is_explained(new_cluster):
    node = new_cluster()[1]
    node.data.mkdir(parents=True)
    # The mount is in a namespace of its own, and goes with the process.
    on_ramfs = ["unshare", "--mount", "sh", "-c", 'mount -t ramfs none "$0" && exec "$@"', node.data]
    if not shutil.which("unshare") or subprocess.run([*on_ramfs, "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot mount a ramfs")
    said = whole_refusal(node, wrapper=on_ramfs)
    assert "direct I/O" in said and str(node.data) in said


def test_an_ordinary_user_with_the_usual_memlock_limit(new_cluster):
    cluster = new_cluster()
    node, sent = cluster[1], numbered(300, size=100_000)
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    limit = 8 * MIB if hard == resource.RLIM_INFINITY else min(8 * MIB, hard)
    # Other users can enter neither pytest's directories nor, perhaps, the one with the binary.
    with tempfile.TemporaryDirectory() as data, open(BOBBIN, "rb") as binary:
        options = {"executable": f"/proc/self/fd/{binary.fileno()}", "pass_fds": [binary.fileno()]}
        if os.getuid() == 0:
            os.chown(data, NOBODY, NOBODY)
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        node.properties["log.dirs"] = data
        launch(node, preexec_fn=limited(resource.RLIMIT_MEMLOCK, limit), **options)
        node.wait_ready()
        topic = create_topic(cluster)
        send(cluster, topic, sent)
        assert [m.value() for m in read(cluster, topic, len(sent))] == sent
        stop(node)


def test_more_partitions_than_open_files(new_cluster):
    cluster, count, written = new_cluster(), 600, []
    node = cluster[1]
    assert "ulimit -n" in whole_refusal(node, preexec_fn=limited(resource.RLIMIT_NOFILE, 32))

    def start():
        launch(node, preexec_fn=limited(resource.RLIMIT_NOFILE, 256))
        node.wait_ready()

    start()
    topic = create_topic(cluster, count)
    for halt, value in [(node.kill, b"journaled"), (node.stop, b"direct" * 12_000)]:
        write_each(cluster, topic, count, value)
        written.append(value)
        halt()
        start()
        assert read_each(cluster, topic, count) == [written] * count
    assert "ERROR" not in node.output()


@pytest.fixture
def spread(new_cluster):
    """A stopped node with two log directories, another for metadata, and a topic of eight partitions."""
    cluster = new_cluster()
    node = cluster[1]
    dirs = [node.data / name for name in ("a", "b", "metadata")]
    node.properties |= {"log.dirs": f"{dirs[0]},{dirs[1]}", "metadata.log.dir": dirs[2]}
    topic = create_topic(cluster.start(), 8)
    write_each(cluster, topic, 8, b"kept")
    stop(node)
    return cluster, topic, dirs


def test_partitions_are_spread_over_directories_and_found_in_any_order(spread):
    cluster, topic, (a, b, metadata) = spread
    assert [len(list(d.glob(f"{topic}-*"))) for d in (a, b, metadata)] == [4, 4, 0]
    assert [(d / "__cluster_metadata-0").exists() for d in (a, b, metadata)] == [False, False, True]
    cluster[1].properties["log.dirs"] = f"{b},{a.with_name('added')},{a}"
    write_each(cluster.start(), topic, 8, b"more")
    cluster.kill()
    assert read_each(cluster.start(), topic, 8) == [[b"kept", b"more"]] * 8


def test_a_missing_metadata_directory_stops_start_up_until_it_is_back(spread):
    cluster, topic, (*_, metadata) = spread
    away = metadata.rename(metadata.with_name("away"))
    assert "metadata.log.dir" in whole_refusal(cluster[1])
    shutil.rmtree(metadata)
    away.rename(metadata)
    assert read_each(cluster.start(), topic, 8) == [[b"kept"]] * 8


@pytest.mark.parametrize(
    "wrong",
    [{"node.id": 2, "controller.quorum.voters": ""}, {"cluster.id": "c29tZW9uZS1lbHNlcy1pZA"}],
    ids=["node.id", "cluster.id"],
)
def test_another_identity_is_refused_and_harms_nothing(spread, wrong):
    cluster, topic, _ = spread
    node, (key, value) = cluster[1], next(iter(wrong.items()))
    right, node.properties = node.properties, node.properties | wrong
    assert f"{key} is {value}" in whole_refusal(node)
    node.properties = right
    assert read_each(cluster.start(), topic, 8) == [[b"kept"]] * 8


def test_a_directory_of_apache_kafka_is_refused_and_left_alone(new_cluster):
    node = new_cluster()[1]
    files = {
        node.data / "meta.properties": f"version=1\nnode.id=1\ncluster.id={CLUSTER_ID}\n".encode(),
        node.data / "orders-0" / f"{0:020}.log": batch([b"theirs"]),
    }
    for path, contents in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    assert "Apache Kafka" in whole_refusal(node)
    assert {path: path.read_bytes() for path in files} == files


@pytest.fixture
def segmented(new_cluster):
    """A stopped node. Partition 0 of its topic has several segments, and partitions 1 and 2 one record."""
    cluster = new_cluster().start()
    topic = create_topic(cluster, 3, config=SMALL_SEGMENTS)
    write_each(cluster, topic, 3, b"first")
    send(cluster, topic, numbered(35, size=100_000), batch_num_messages=1)
    stop(cluster[1])
    return cluster, topic


def last_batch_position(segment):
    contents = segment.read_bytes()
    return len(contents) - batches(contents)[-1].size_in_bytes


def flip_a_bit(segment):
    position, contents = last_batch_position(segment), bytearray(segment.read_bytes())
    contents[position + 100] ^= 1
    segment.write_bytes(contents)
    return f"position {position}"


def cut_short(segment):
    position = last_batch_position(segment)
    os.truncate(segment, position)
    return f"position {position}"


def remove(segment):
    segment.unlink()
    return "missing"


@pytest.mark.parametrize("which", [1, -1], ids=["sealed", "active"])
@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, remove])
def test_damage_takes_only_its_partition_offline_and_is_remembered(segmented, damage, which):
    cluster, topic = segmented
    node = cluster[1]
    segment = node.segments(topic)[which]
    where = damage(segment)
    for _ in range(2):
        launch(node)
        node.wait_ready()
        with Connection(node.port) as c:
            offset = 0
            while (reply := c.fetch(topic, offset)).error_code == 0:
                offset = batches(reply.records)[-1].next_offset
            assert reply.error_code == c.produce(topic, batch([b"refused"])).error_code == STORAGE_ERROR
            for other in (1, 2):
                assert c.produce(topic, batch([b"more"]), other).error_code == 0
                assert values(c.fetch(topic, 0, other).records)[0] == b"first"
        stop(node)
        assert any(str(segment) in line and where in line for line in node.output().splitlines()), node.output()


def test_a_torn_tail_is_cut(segmented):
    cluster, topic = segmented
    node = cluster[1]
    cluster.start().kill()
    with open(node.segments(topic)[-1], "ab") as segment:
        segment.write(batch([b"torn" * 5000], base_offset=36)[:9000])
    with Connection(leader(cluster.start(), topic).port) as c:
        assert c.list_offset(topic, LATEST).offset == 36
        assert c.produce(topic, batch([b"next"])).base_offset == 36
    stop(node)
    assert "torn tail" in node.output()
    on_disk = values(b"".join(segment.read_bytes() for segment in node.segments(topic)))
    assert on_disk == [b"first", *numbered(35, size=100_000), b"next"]


@pytest.mark.parametrize("crash", [False, True])
def test_a_deleted_topic_leaves_no_directory(segmented, crash):
    cluster, topic = segmented
    write_each(cluster.start(), topic, 3, b"only in the journal")
    assert call(cluster, "DeleteTopics", 6, topics=[{"name": topic}], timeout_ms=30000).responses[0].error_code == 0
    if crash:
        cluster.kill()
        cluster.start()
    eventually(lambda: not list(cluster[1].data.glob(f"{topic}*")))
    descriptors = Path(f"/proc/{cluster[1].process.pid}/fd")
    eventually(lambda: not [fd for fd in descriptors.iterdir() if topic in os.readlink(fd)])


def test_a_log_larger_than_the_memory_budget_is_read_from_disk(new_cluster):
    cluster = new_cluster(settings={"shard.count": 1, "memory.budget.bytes": 32 * MIB}).start()
    node, topic, sent = (
        cluster[1],
        create_topic(cluster, config={"segment.bytes": 16 * MIB}),
        numbered(400, size=400_000),
    )
    at_rest = node.rss_mib()
    send(cluster, topic, sent)
    assert [record.value for record in read_log(cluster, topic)] == sent
    with Connection(node.port) as c:
        for offset in range(399, 0, -37):
            assert values(c.fetch(topic, offset, partition_max_bytes=1).records).count(sent[offset]) == 1
    eventually(lambda: node.rss_mib() - at_rest < 64)


def test_idle_connections_are_closed_but_not_during_a_long_poll(new_cluster):
    cluster = new_cluster(settings={"connections.max.idle.ms": 1000}).start()
    topic = create_topic(cluster)
    with Connection(cluster[1].port) as idle, Connection(cluster[1].port) as busy:
        assert busy.fetch(topic, 0, max_wait_ms=2000, min_bytes=1).error_code == 0
        assert idle.is_closed() and busy.is_closed()


def test_max_connections_keeps_out_newcomers_until_one_leaves(new_cluster):
    node = new_cluster(settings={"max.connections": 3}).start()[1]

    def admitted():
        c = stack.enter_context(Connection(node.port, timeout=1))
        return c.call("ApiVersions", 0).error_code == 0 and c

    with contextlib.ExitStack() as stack:
        first, *others = [eventually(admitted) for _ in range(3)]
        with pytest.raises((ConnectionError, TimeoutError)):
            admitted()
        assert all(c.call("ApiVersions", 0).error_code == 0 for c in others)
        first.socket.close()
        eventually(admitted)


def test_bulk_writes_to_new_partitions_finish_when_connections_hold_most_open_files(new_cluster):
    cluster = new_cluster()
    node = cluster[1]
    launch(node, preexec_fn=limited(resource.RLIMIT_NOFILE, 256))
    node.wait_ready()
    topic = create_topic(cluster, 1200)
    with contextlib.ExitStack() as stack:
        for _ in range(110):
            assert stack.enter_context(Connection(node.port)).call("ApiVersions", 0).error_code == 0
        write_each(cluster, topic, 1200, b"x" * 66_000)


def test_an_offline_partition_comes_back_from_a_backup_once_the_journal_is_moved_away(new_cluster):
    cluster = new_cluster().start()
    node, topic = cluster[1], create_topic(cluster)
    send(cluster, topic, numbered(100))
    node.stop()
    segment = node.segments(topic)[0]
    backup = segment.read_bytes()
    segment.unlink()
    node.start()
    with Connection(node.port) as c:
        assert c.fetch(topic, 0).error_code == 56
    node.stop()
    segment.write_bytes(backup)
    (node.data / "journal").rename(node.home / "old-journal")
    node.start()
    assert [r.value for r in read_log(cluster, topic)] == numbered(100)
