"""Replicas that move between brokers and between directories, and directories that fail."""

import re
import shutil

import pytest

from clients import (
    BROKER,
    alter_config,
    call,
    create_topic,
    leader,
    numbered,
    partition_state,
    read_log,
    send,
    wait_isr,
)
from cluster import eventually
from commands import FAILURE, run
from launching import refusal
from load import steady_writes
from observing import metrics
from test_operations import reassign, wait_replicas
from test_quorum import roles
from wire import Connection, batch

pytestmark = pytest.mark.beyond

UNKNOWN_PARTITION, BAD_FACTOR, STORAGE_ERROR, NO_DIRECTORY = 3, 38, 56, 57
FOLLOWER_RATE, DIRECTORY_RATE = "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second"
HELD = {"follower.replication.throttled.replicas": "*", FOLLOWER_RATE: 0}


def moving(cluster):
    topics = call(cluster, "ListPartitionReassignments", 0, timeout_ms=9000, topics=None).topics
    return [(list(p.adding_replicas), list(p.removing_replicas)) for topic in topics for p in topic.partitions]


def values(cluster, topic, partition=0):
    return [record.value for record in read_log(cluster, topic, partition)]


def with_two_directories(node):
    node.second = node.home / "second"
    node.properties["log.dirs"] = f"{node.data},{node.second}"
    return node


def placement(node, topic):
    """For each directory its error, or else the topic's partitions there. An unfinished copy is negative, from -1."""
    with Connection(node.port) as c:
        results = c.call("DescribeLogDirs", 4, topics=None).results
    logs = {r.log_dir: [p for t in r.topics if t.name == topic for p in t.partitions] for r in results}
    indexes = {dir: [~p.partition_index if p.is_future_key else p.partition_index for p in logs[dir]] for dir in logs}
    return {r.log_dir.rsplit("/", 1)[1]: r.error_code or indexes[r.log_dir] for r in results}


def relocate(node, topic, partitions, directory):
    dirs = [{"path": str(directory), "topics": [{"name": topic, "partitions": partitions}]}]
    with Connection(node.port) as c:
        return [p.error_code for p in c.call("AlterReplicaLogDirs", 2, dirs=dirs).results[0].partitions]


def test_a_move_goes_on_under_load_and_across_a_failover_of_the_controller(new_cluster):
    cluster = new_cluster(4, voters=3, settings={"min.insync.replicas": 2}).start()
    active, first, second = [node for node in roles(cluster) if node.id != 4]
    topic = create_topic(cluster, assignment=[[active.id, first.id, second.id]])
    send(cluster, topic, numbered(2000, size=500))
    assert alter_config(cluster, BROKER, "", HELD) == 0
    with steady_writes(cluster, topic):
        assert reassign(cluster, topic, [4, first.id]) == 0
        active.kill()
        eventually(lambda: moving(cluster) == [([4], [active.id, second.id])])
        eventually(lambda: alter_config(cluster, BROKER, "", {FOLLOWER_RATE: 10**7}) == 0)
        wait_replicas(cluster, topic, [4, first.id])
    assert values(cluster, topic)[:2000] == numbered(2000, size=500)
    assert metrics(cluster[4])['throttled_copy_bytes_total{throttle="follower"}'] > 10**6
    active.start()
    assert not list(active.data.glob(f"{topic}-*")), "what moved away while it was down is removed"


def test_a_replica_that_left_and_came_back_survives_a_crash(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    topic, sent = create_topic(cluster, assignment=[[2]]), numbered(50, size=3000)
    send(cluster, topic, sent)
    cluster[2].stop()
    cluster[2].start()
    for replicas in ([1], [2], [1], [2]):
        assert reassign(cluster, topic, replicas) == 0
        wait_replicas(cluster, topic, replicas)
        sent.append(b"at %d" % len(sent))
        send(cluster, topic, sent[-1:])
        trim = [{"name": topic, "partitions": [{"partition_index": 0, "offset": 7}]}]
        with Connection(leader(cluster, topic).port) as c:
            c.call("DeleteRecords", 2, topics=trim, timeout_ms=10000)
    cluster.kill()
    assert values(cluster.start(), topic) == sent[7:]


def test_a_change_of_factor_can_be_forbidden_and_growth_blocks_no_write(trio):
    topic = create_topic(trio, assignment=[[1]], config={"min.insync.replicas": 2})
    send(trio, topic, [b"first"])
    topics = [{"name": topic, "partitions": [{"partition_index": i, "replicas": [1, 2]} for i in (0, 5)]}]
    reply = call(trio, "AlterPartitionReassignments", 1, topics=topics, allow_replication_factor_change=False)
    assert [p.error_code for p in reply.responses[0].partitions] == [BAD_FACTOR, UNKNOWN_PARTITION]
    assert alter_config(trio, BROKER, "", HELD) == 0
    assert reassign(trio, topic, [1, 2, 3]) == 0
    send(trio, topic, [b"second"], acks="all", retries=0)
    assert moving(trio) == [([2, 3], [])]
    assert alter_config(trio, BROKER, "", HELD, operation=1) == 0
    wait_replicas(trio, topic, [1, 2, 3])


def test_an_unregistered_broker_is_forgotten_and_may_come_back(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    topic, alone = create_topic(cluster, assignment=[[1, 2]]), create_topic(cluster, assignment=[[2]])
    assert "only whole copy" in run(cluster, "cluster", "unregister", "--force", 2, code=FAILURE).err
    call(cluster, "DeleteTopics", 5, topic_names=[alone], timeout_ms=10000)
    cluster[2].stop()
    run(cluster, "cluster", "unregister", "--force", 2)
    assert [b.broker_id for b in call(cluster, "DescribeCluster", 2, include_fenced_brokers=True).brokers] == [1]
    assert reassign(cluster, topic, [2, 1]) == 39
    grown = call(cluster, "CreatePartitions", 3, topics=[{"name": topic, "count": 2, "assignments": None}])
    assert grown.results[0].error_code == BAD_FACTOR
    send(cluster, topic, numbered(5))
    cluster[2].start()
    wait_isr(cluster, topic, [1, 2])


@pytest.mark.parametrize("replicas", [[1], [1, 2], [2, 1]])
def test_replicas_move_between_directories_under_load_and_stay_there(new_cluster, replicas):
    cluster = new_cluster(len(replicas), voters=1)
    node = with_two_directories(cluster[1])
    topic = create_topic(cluster.start(), assignment=[replicas] * 2)
    send(cluster, topic, numbered(3000, size=1000), compression_type="lz4")
    with steady_writes(cluster, topic, 2):
        for directory, name in ((node.second, "second"), (node.data, "data"), (node.second, "second")):
            assert relocate(node, topic, [0, 1], directory) == [0, 0]
            eventually(lambda name=name: placement(node, topic) == {"data": [], "second": []} | {name: [0, 1]})
    before = [values(cluster, topic, partition) for partition in (0, 1)]
    cluster.kill()
    cluster.start()
    assert placement(node, topic) == {"data": [], "second": [0, 1]}
    assert [values(cluster, topic, partition) for partition in (0, 1)] == before
    assert not list(node.data.glob(f"{topic}-*"))


def test_a_move_between_directories_is_throttled_cancelled_or_cut_short(new_cluster):
    cluster = new_cluster()
    node = with_two_directories(cluster[1])
    topic, sent = create_topic(cluster.start()), numbered(300, size=1000)
    send(cluster, topic, sent, batch_size=10_000)
    assert placement(node, topic) == {"data": [0], "second": []}
    assert relocate(node, topic, [0, 9], "/nowhere") == [NO_DIRECTORY, UNKNOWN_PARTITION]
    assert alter_config(cluster, BROKER, 1, {DIRECTORY_RATE: 1}) == 0
    for ending in (lambda: relocate(node, topic, [0], node.data), lambda: (node.kill(), node.start())):
        assert relocate(node, topic, [0], node.second) == [0]
        assert placement(node, topic) == {"data": [0], "second": [-1]}
        send(cluster, topic, [b"meanwhile"])
        sent.append(b"meanwhile")
        ending()
        assert placement(node, topic) == {"data": [0], "second": []}
        assert values(cluster, topic) == sent
    assert relocate(node, topic, [0], node.second) == [0]
    call(cluster, "DeleteTopics", 5, topic_names=[topic], timeout_ms=10000)
    send(cluster, create_topic(cluster, name=topic), [b"anew"])
    assert values(cluster, topic) == [b"anew"]


def unmount(directory):
    directory.rename(directory.with_name("away"))


def block(directory):
    unmount(directory)
    directory.write_text("not a directory")


def damage(directory):
    shutil.copytree(directory, directory.with_name("away"))
    (directory / "journal" / "base.checkpoint").write_bytes(b"BOBBINCB\0\3 and no more")


@pytest.mark.parametrize("fault", [unmount, block, damage])
def test_a_failed_directory_takes_only_its_own_partitions_offline(new_cluster, fault):
    cluster = new_cluster()
    node = with_two_directories(cluster[1])
    topic = create_topic(cluster.start(), 8)
    here, there = placement(node, topic).values()
    written = [here[0], there[0]]
    for partition in written:
        send(cluster, topic, [b"kept"], partition)
    node.stop()
    fault(node.second)
    node.start()
    assert placement(node, topic) == {"data": here, "second": STORAGE_ERROR}
    assert [p for p in range(8) if partition_state(cluster, topic, p).leader_id == 1] == here
    assert list(partition_state(cluster, topic, there[0]).offline_replicas) == [1]
    assert metrics(node)[f'log_dir_failed{{dir="{node.second}"}}'] == 1
    with Connection(node.port) as c:
        assert c.produce(topic, batch([b"refused"]), there[0]).error_code != 0
    assert placement(node, create_topic(cluster, 2))["data"] == [0, 1]

    node.kill()
    shutil.rmtree(node.second) if node.second.is_dir() else node.second.unlink()
    (node.home / "away").rename(node.second)
    node.start()
    assert [values(cluster, topic, p) for p in range(8)] == [[b"kept"] * (p in written) for p in range(8)]


def test_a_replaced_directory_is_refilled_under_the_throttle(new_cluster):
    cluster = new_cluster(2, voters=1)
    node = with_two_directories(cluster[2])
    topic = create_topic(cluster.start(), assignment=[[2, 1]] * 8)
    changes = [{"partition_index": p, "replicas": [1, 2] if p < 4 else [2]} for p in range(8)]
    call(cluster, "AlterPartitionReassignments", 0, topics=[{"name": topic, "partitions": changes}])
    here, there = placement(node, topic).values()
    for partition in range(8):
        send(cluster, topic, numbered(100, size=1000), partition)
    shared, sole = [p for p in there if p < 4], [p for p in there if p >= 4]
    assert shared and sole
    node.kill()
    unmount(node.second)
    node.start()
    node.properties["log.dirs.lost"] = re.findall(r"log\.dirs\.lost=(\S+)", node.output())[-1]
    assert alter_config(cluster, BROKER, 2, HELD) == 0
    node.stop()
    node.start()
    assert [list(partition_state(cluster, topic, p).isr_nodes) for p in shared] == [[1]] * len(shared)
    assert alter_config(cluster, BROKER, 2, {FOLLOWER_RATE: 10**6}) == 0
    for partition in range(4):
        wait_isr(cluster, topic, [1, 2], partition)
    assert metrics(node)['throttled_copy_bytes_total{throttle="follower"}'] >= 100_000 * len(shared)

    node.kill()
    node.start()
    assert [p for p in range(8) if partition_state(cluster, topic, p).leader_id == -1] == sole, "none is served empty"
    wanted = [{"topic": topic, "partitions": sole}]
    call(cluster, "ElectLeaders", 2, election_type=1, topic_partitions=wanted, timeout_ms=9000)
    assert [len(values(cluster, topic, p)) for p in range(8)] == [100 * (p not in sole) for p in range(8)]

    node.kill()
    del node.properties["log.dirs.lost"]
    node.properties["log.dirs"] += f",{node.home / 'away'}"
    assert "is stale" in refusal(node)
