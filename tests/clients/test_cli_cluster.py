"""`bobbin cluster`, `bobbin reassign` and `bobbin partition`."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from clients import create_topic, leader, numbered, partition_state, read_log, send, wait_isr
from cluster import CLUSTER_ID, eventually
from commands import FAILURE, NO, UNREACHABLE, ask, column, command, run, settings

pytestmark = pytest.mark.beyond


@pytest.fixture
def cluster(trio):
    """Three healthy nodes with no topics."""
    if topics := column(ask(trio, "topic", "list"), "topic"):
        run(trio, "topic", "delete", *topics)
    eventually(lambda: run(trio, "cluster", "health"))
    return trio


def replicas(cluster, topic):
    return column(ask(cluster, "topic", "describe", topic), "replicas")


def throttles(cluster, topic):
    found = settings(cluster, "--topic", topic) | settings(cluster, "--broker", 1)
    return {key: value for key, value in found.items() if "throttled" in key}


def plan(tmp_path, topic, nodes, encoding="utf-8", **fields):
    file = tmp_path / f"{topic}.json"
    entry = {"topic": topic, "partition": 0, "replicas": nodes, **fields}
    file.write_text(json.dumps({"version": 1, "partitions": [entry]}, indent=2), encoding, newline="\r\n")
    return file


def problems(cluster, *words):
    return column(ask(cluster, "cluster", *words, code=NO)["problems"], "problem", "subject")


def test_status_counts_what_each_broker_holds(cluster):
    run(cluster, "topic", "create", "placed", "--replica-assignment", "1:2,1:3")
    status = ask(cluster, "cluster", "status")
    assert (status["cluster_id"], status["voters"], status["partitions"]) == (CLUSTER_ID, [1, 2, 3], 2)
    assert column(status["brokers"], "state", "replicas", "leaders") == [("up", 2, 2), ("up", 1, 0), ("up", 1, 0)]
    voters = ask(cluster, "cluster", "voters", "list")["controllers"]
    assert [voter["node"] for voter in voters if voter["role"] == "leader"] == [status["controller"]]


def test_health_ok_to_stop_and_the_filters_follow_a_stop(cluster):
    topic = create_topic(cluster, assignment=[[3, 1, 2]], config={"min.insync.replicas": 2})
    assert ask(cluster, "cluster", "ok-to-stop", 3) == {"ok_to_stop": True, "problems": []}
    assert "no broker 7" in run(cluster, "cluster", "ok-to-stop", 7, code=FAILURE).err
    lone = create_topic(cluster, assignment=[[3]])
    assert problems(cluster, "ok-to-stop", 3) == [("offline", f"{lone}-0")]

    cluster[3].stop()
    expected = {
        ("broker-down", "3"),
        ("voter-silent", "3"),
        ("offline", f"{lone}-0"),
        ("under-replicated", f"{topic}-0"),
    }
    eventually(lambda: set(problems(cluster, "health")) == expected)
    assert problems(cluster, "ok-to-stop", 2) == [("no-majority", "quorum"), ("under-min-isr", f"{topic}-0")]
    assert column(ask(cluster, "topic", "describe", "--unavailable"), "topic", "end") == [(lone, None)]
    assert column(ask(cluster, "topic", "describe", topic, "--under-replicated"), "offline") == [[3]]
    assert ask(cluster, "topic", "describe", topic, "--under-min-isr") == []
    assert "broker 3 has replicas and is not running" in run(cluster, "cluster", "rebalance", code=FAILURE).err

    cluster.start()
    wait_isr(cluster, topic, [1, 2, 3])
    assert column(ask(cluster, "cluster", "elect"), "topic", "leader") == [(topic, 3)]


def test_produce_and_consume_ride_out_a_change_of_leader(cluster):
    topic = create_topic(cluster, assignment=[[2, 3]])
    consume, produce = command(cluster, "consume", topic, "--offset", 0, "-n", 2), command(cluster, "produce", topic)
    with (
        subprocess.Popen(consume, stdout=subprocess.PIPE) as reader,
        subprocess.Popen(produce, stdin=subprocess.PIPE, bufsize=0) as writer,
    ):
        writer.stdin.write(b"before\n")
        assert reader.stdout.readline() == b"before\n"
        cluster[2].stop()
        writer.stdin.write(b"after\n")
        assert reader.stdout.readline() == b"after\n"
    assert (reader.returncode, writer.returncode) == (0, 0)


def test_clients_shows_the_busiest_first(cluster, tmp_path):
    topic, file = create_topic(cluster), tmp_path / "client.properties"
    file.write_text("client.id=flood\n")
    with (
        subprocess.Popen(["yes", "x" * 1000], stdout=subprocess.PIPE) as lines,
        subprocess.Popen(command(cluster, "produce", topic, "--command-config", file), stdin=lines.stdout) as flood,
    ):
        try:
            top = ["cluster", "clients", "--interval", "200ms", "--top", 1]
            busiest = eventually(lambda: [c for c in ask(cluster, *top) if c["in_per_s"] > 10_000])
        finally:
            flood.kill()
    assert column(busiest, "client_id") == ["flood"]


def test_demote_hands_over_what_it_can(cluster):
    topic = create_topic(cluster, assignment=[[1, 2, 3], [1, 2, 3], [2, 1, 3]])
    run(cluster, "cluster", "demote", 1, "--dry-run")
    assert leader(cluster, topic).id == 1
    run(cluster, "cluster", "demote", 1)
    described = ask(cluster, "topic", "describe", topic)
    assert column(described, "leader", "replicas") == [(3, [3, 2, 1]), (2, [2, 3, 1]), (2, [2, 1, 3])]
    lone = create_topic(cluster, assignment=[[1]])
    assert column(ask(cluster, "cluster", "demote", 1, code=NO), "topic") == [lone]


def test_rebalance_and_drain_move_the_least_and_lift_their_throttle(cluster):
    topic = create_topic(cluster, assignment=[[1, 2]] * 6)
    send(cluster, topic, numbered(20))
    planned = ask(cluster, "cluster", "rebalance")
    assert planned["replicas_to_copy"] == 4
    assert replicas(cluster, topic) == [[1, 2]] * 6
    assert ask(cluster, "cluster", "rebalance", "--execute")["moves"] == planned["moves"]
    assert column(ask(cluster, "cluster", "status")["brokers"], "replicas", "leaders") == [(4, 2)] * 3
    assert ask(cluster, "cluster", "rebalance")["moves"] == []

    assert "only 1 broker" in run(cluster, "cluster", "drain", 1, 2, code=FAILURE).err
    assert ask(cluster, "cluster", "drain", 1, "--execute")["replicas_to_copy"] == 4
    assert [sorted(nodes) for nodes in replicas(cluster, topic)] == [[2, 3]] * 6
    assert [record.value for record in read_log(cluster, topic)] == numbered(20)
    assert throttles(cluster, topic) == {}


def test_a_throttled_plan_is_listed_cancelled_and_then_carried_out(cluster, tmp_path):
    topic = create_topic(cluster, assignment=[[1]])
    send(cluster, topic, numbered(400, size=10_000), batch_size=50_000)
    file = plan(tmp_path, topic, [2], "utf-16")
    assert column(ask(cluster, "reassign", "execute", file, "--throttle", "10KiB"), "from", "to") == [([1], [2])]
    assert throttles(cluster, topic) == {
        "leader.replication.throttled.replicas": "0:1",
        "follower.replication.throttled.replicas": "0:2",
        "leader.replication.throttled.rate": "10240",
        "follower.replication.throttled.rate": "10240",
    }
    assert column(ask(cluster, "reassign", "list"), "adding", "removing") == [([2], [1])]
    assert column(ask(cluster, "reassign", "verify", file, code=NO), "state") == ["moving"]
    assert ask(cluster, "cluster", "health")["healthy"]
    assert "--additional" in run(cluster, "reassign", "execute", file, code=FAILURE).err

    assert column(ask(cluster, "reassign", "cancel", file), "cancelled") == [True]
    assert (replicas(cluster, topic), throttles(cluster, topic)) == ([[1]], {})
    assert column(ask(cluster, "reassign", "verify", file, code=NO), "state") == ["differs"]

    run(cluster, "reassign", "execute", file, "--throttle", "10KiB")
    assert column(ask(cluster, "reassign", "cancel", "--all"), "topic") == [topic]

    run(cluster, "reassign", "execute", file, "--throttle", "10KiB")
    run(cluster, "reassign", "execute", file, "--throttle", "1GiB", "--additional")
    eventually(lambda: run(cluster, "reassign", "verify", file))
    assert (replicas(cluster, topic), throttles(cluster, topic)) == ([[2]], {})


def test_wait_draws_progress_on_a_terminal_and_lifts_the_throttle(cluster, tmp_path):
    topic = create_topic(cluster, assignment=[[1]])
    send(cluster, topic, numbered(400, size=10_000), batch_size=50_000)
    file = plan(tmp_path, topic, [1, 2])
    run(cluster, "reassign", "execute", file, "--throttle", "10KiB")
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command(cluster, "reassign", "wait"), stderr=terminal, env=env) as waiting:
        os.close(terminal)
        shown = b""
        while b"1 partition moving" not in shown:
            shown += os.read(screen, 4096)
        run(cluster, "reassign", "execute", file, "--throttle", "1GiB", "--additional")
        with suppress(OSError):
            while os.read(screen, 4096):
                pass
    os.close(screen)
    assert (waiting.returncode, replicas(cluster, topic), throttles(cluster, topic)) == (0, [[1, 2]], {})


def test_a_generated_plan_runs_and_a_wrong_one_changes_nothing(cluster, tmp_path):
    topic, topics = create_topic(cluster, assignment=[[1], [1]]), tmp_path / "topics.json"
    refusal = run(cluster, "reassign", "execute", plan(tmp_path, topic, [9]), "--throttle", 1000, code=FAILURE)
    assert ("broker 9" in refusal.err, throttles(cluster, topic)) == (True, {})
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": topic}]}), "utf-8-sig")
    back = run(cluster, "reassign", "generate", topic, "--current").stdout
    forth = run(cluster, "reassign", "generate", "--topics-file", topics, "--brokers", "2,3").stdout
    for text, expected in [(forth, [[2], [3]]), (back, [[1], [1]])]:
        run(cluster, "reassign", "execute", "-", "--wait", stdin=text)
        assert sorted(replicas(cluster, topic)) == expected


def test_a_plan_moves_a_replica_between_directories(new_cluster, tmp_path):
    paths = [str(tmp_path / name) for name in ["a", "b"]]
    cluster = new_cluster(settings={"log.dirs": ",".join(paths)}).start()
    topic = create_topic(cluster)
    send(cluster, topic, numbered(20))
    assert sorted(column(ask(cluster, "cluster", "log-dirs"), "directory", "state")) == [(p, "ok") for p in paths]
    wrong = plan(tmp_path, topic, [1], log_dirs=[str(tmp_path / "c")])
    assert "no working log directory" in run(cluster, "reassign", "execute", wrong, code=FAILURE).err
    for path in reversed(paths):
        file = plan(tmp_path, topic, [1], log_dirs=[path])
        run(cluster, "reassign", "execute", file, "--wait", "--log-dir-throttle", "10MiB")
        assert column(ask(cluster, "cluster", "log-dirs", 1, "--replicas"), "directory", "topic") == [(path, topic)]
    assert [record.value for record in read_log(cluster, topic)] == numbered(20)


def test_partitions_are_recovered_from_a_lost_broker_which_is_then_forgotten(new_cluster):
    cluster = new_cluster(4, voters=1).start()
    topic = create_topic(cluster, assignment=[[4, 3, 2]] * 2)
    assert "nothing to recover" in run(cluster, "partition", "recover", topic, 0, code=FAILURE).err
    for node, isr, values in [(2, [2, 3, 4], numbered(5)), (3, [3, 4], numbered(3, 5)), (4, [4], numbered(1, 8))]:
        wait_isr(cluster, topic, isr)
        run(cluster, "produce", topic, "--partition", 0, stdin=b"\n".join(values))
        cluster[node].stop()
    cluster[2].start()
    cluster[3].start()

    def found():
        shown = ask(cluster, "partition", "recover", topic, 0)
        return shown["most_complete"], column(shown["replicas"], "node", "epoch", "end", "loses")

    eventually(lambda: found() == (3, [(2, 0, 5, 3), (3, 0, 8, 0), (4, None, None, None)]))
    assert partition_state(cluster, topic).leader_id == -1
    assert (
        "broker 4 is not running" in run(cluster, "partition", "recover", topic, 0, "--elect", 4, code=UNREACHABLE).err
    )
    assert ask(cluster, "partition", "recover", topic, 0, "--elect", 2)["elected"] == 2
    assert [record.value for record in read_log(cluster, topic)] == numbered(5)
    assert "has no leader" in run(cluster, "cluster", "drain", 4, "--execute", code=FAILURE).err
    assert column(ask(cluster, "cluster", "elect", topic, "--unclean"), "partition", "problem") == [(1, None)]

    assert "drain it first" in run(cluster, "cluster", "unregister", 4, code=FAILURE).err
    run(cluster, "cluster", "drain", 4, "--execute")
    run(cluster, "cluster", "unregister", 4)
    assert column(ask(cluster, "cluster", "status")["brokers"], "node") == [1, 2, 3]


def test_a_voter_is_removed_and_added_again(cluster):
    def voters(*words):
        controllers = ask(cluster, "cluster", "voters", *words)["controllers"]
        return sorted(c["node"] for c in controllers if c["role"] != "observer")

    assert "a voter already" in run(cluster, "cluster", "voters", "add", 3, code=FAILURE).err
    assert voters("remove", 3) == [1, 2]
    assert eventually(lambda: voters("add", 3)) == [1, 2, 3]
