"""A node that is put back from an older copy of its directories costs the others no record."""

import shutil
import time
from pathlib import Path

import pytest

from clients import create_topic, leader, numbered, read_log, send, wait_isr
from cluster import Cluster, Node, eventually
from commands import NO, ask_lines, run
from observing import metrics

pytestmark = pytest.mark.beyond
PUT_BACK = "as if it was put back from a copy"


def put_back(node: Node, copy: Path) -> None:
    shutil.rmtree(node.data)
    shutil.copytree(copy, node.data)


def snapshot(node: Node, copy: Path) -> None:
    """As of one moment, while the node runs."""
    node.pause()
    # What it has handed to the kernel goes on for a moment.
    eventually(lambda: shutil.copytree(node.data, copy, dirs_exist_ok=True))
    node.resume()


def assert_all_have(cluster: Cluster, topic: str, count: int) -> None:
    wait_isr(cluster, topic, [1, 2, 3])
    assert [r.value for r in read_log(cluster, topic)] == numbered(count)
    assert [metrics(node)["truncated_offsets_total"] for node in cluster.live()] == [0, 0, 0]


@pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "running"])
def test_a_node_put_back_from_an_old_copy_erases_nothing_on_the_others(new_cluster, tmp_path, is_running):
    cluster = new_cluster(3, settings={"min.insync.replicas": 2}).start()
    topic = create_topic(cluster, assignment=[[3, 1, 2]])
    send(cluster, topic, numbered(3))
    if is_running:
        snapshot(cluster[3], tmp_path / "copy")
    else:
        cluster[3].stop()
        shutil.copytree(cluster[3].data, tmp_path / "copy")
        cluster.start()
    wait_isr(cluster, topic, [1, 2, 3])
    send(cluster, topic, numbered(1000, 3))
    for node in cluster.live():
        node.stop()
    put_back(cluster[3], tmp_path / "copy")

    for node in (3, 1):
        cluster[node].launch()
    # Time enough for these two to do their worst.
    time.sleep(8)
    assert "has lost entries that it acknowledged" in cluster[3].output()
    cluster.start()
    assert_all_have(cluster, topic, 1003)
    # A snapshot this recent may have the last stamp on record, and then the followers object.
    assert is_running or PUT_BACK in cluster[3].output()
    eventually(lambda: run(cluster, "cluster", "health"))


def test_a_snapshot_from_just_before_a_crash_of_all_erases_nothing(new_cluster, tmp_path):
    # So long a session leaves no time for a stamp between the snapshot and the crash.
    settings = {"min.insync.replicas": 2, "broker.session.timeout.ms": 60_000}
    cluster = new_cluster(4, voters=1, settings=settings).start()
    topic = create_topic(cluster, assignment=[[3, 2, 4]])
    send(cluster, topic, numbered(3))
    snapshot(cluster[3], tmp_path / "copy")
    send(cluster, topic, numbered(1000, 3))
    for node, isr in ((4, [2, 3]), (2, [3]), (3, [])):
        cluster[node].kill()
        wait_isr(cluster, topic, isr, ask=cluster[1])
    put_back(cluster[3], tmp_path / "copy")

    cluster[3].start()
    cluster[4].start()
    eventually(lambda: len(read_log(cluster, topic)) > 3)
    cluster.start()
    wait_isr(cluster, topic, [2, 3, 4])
    assert [r.value for r in read_log(cluster, topic)] == numbered(1003)


def test_a_restored_last_leader_waits_for_the_operator_and_what_is_then_cut_is_kept(new_cluster, tmp_path):
    cluster = new_cluster(3, voters=1).start()
    topic, alone = create_topic(cluster, assignment=[[3, 2]]), create_topic(cluster, assignment=[[3]])
    send(cluster, topic, numbered(3))
    send(cluster, alone, numbered(3))
    cluster[3].stop()
    shutil.copytree(cluster[3].data, tmp_path / "copy")
    cluster.start()
    wait_isr(cluster, topic, [2, 3])
    send(cluster, topic, numbered(7, 3))
    cluster[2].stop()
    cluster[3].stop()
    put_back(cluster[3], tmp_path / "copy")
    cluster[3].start()
    assert len(read_log(cluster, alone)) == 3
    assert "it has no leader" in run(cluster, "cluster", "health", code=NO).out

    run(cluster, "partition", "recover", topic, 0, "--elect", 3)
    assert leader(cluster, topic) is cluster[3]
    cluster[2].start()
    wait_isr(cluster, topic, [2, 3])
    assert metrics(cluster[2])["truncated_offsets_total"] == 7
    (kept,) = (cluster[2].data / "truncated").iterdir()
    assert (
        f"loses the offsets 3 to 10, which may have been acknowledged: they are kept for a week in {kept}"
        in cluster[2].output()
    )
    dumped = ask_lines(None, "log", "dump", "--records", kept)
    assert [line["offset"] for line in dumped if "value" in line] == list(range(3, 10))
    eventually(lambda: metrics(cluster[2])["truncated_kept_bytes"] == kept.stat().st_size)


def test_brokers_do_not_join_a_sole_voter_that_was_put_back_until_it_is_recovered(new_cluster, tmp_path):
    cluster = new_cluster(2, voters=1, per_node={2: {"initial.broker.registration.timeout.ms": 8000}}).start()
    topic = create_topic(cluster, assignment=[[1, 2]])
    cluster[1].stop()
    shutil.copytree(cluster[1].data, tmp_path / "copy")
    cluster[2].stop()
    cluster.start()
    wait_isr(cluster, topic, [1, 2])
    send(cluster, topic, numbered(10))
    cluster[2].stop()
    cluster[1].stop()
    put_back(cluster[1], tmp_path / "copy")

    cluster[1].start()
    cluster[2].launch()
    assert cluster[2].process.wait(60) == 1
    assert "the controller's metadata is older than" in cluster[2].output().splitlines()[-1]
    cluster[1].stop()
    run(None, "quorum", "recover", cluster[1].home / "server.properties", "--execute")
    cluster.start()
    run(cluster, "partition", "recover", topic, 0, "--elect", 2)
    wait_isr(cluster, topic, [1, 2])
    assert [r.value for r in read_log(cluster, topic)] == numbered(10)


def test_a_voter_whose_committed_entries_the_others_have_replaced_stops_and_says_why(new_cluster, tmp_path):
    cluster = new_cluster(3).start()
    cluster[3].stop()
    create_topic(cluster, assignment=[[1, 2]])
    snapshot(cluster[1], tmp_path / "copy")
    for _ in range(10):
        create_topic(cluster, assignment=[[1, 2]])
    cluster.kill()
    put_back(cluster[1], tmp_path / "copy")

    cluster[3].launch()
    cluster[1].start()
    cluster[2].launch()
    eventually(lambda: "the quorum's leader lacks entries that are committed" in cluster[2].output())
    assert cluster[1].running and cluster[3].running
