"""A slip on the command line costs no data, and a node that does not answer is neither waited for nor shown as up."""

import socket
import subprocess
import time

import pytest

from clients import create_topic, leader, numbered, read_log, send, unique, wait_isr
from cluster import eventually
from commands import FAILURE, NO, USAGE, ask, column, command, run

pytestmark = pytest.mark.beyond
NEVER_FENCED = {"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 600_000}


@pytest.fixture
def topic(single):
    topic = create_topic(single)
    send(single, topic, numbered(10))
    return topic


@pytest.mark.parametrize("per_second", [1, 10**6, 10**9])
def test_a_time_in_the_wrong_unit_trims_nothing(single, topic, per_second):
    moment = int(time.time() - 86400) * per_second
    for words in (
        ["topic", "trim", topic, "--before"],
        ["group", "reset", "g", "--topic", topic, "--create", "--execute", "--to-datetime"],
        ["consume", topic, "-e", "--since"],
        ["consume", topic, "--from-beginning", "--until"],
    ):
        assert "13 digits" in run(single, *words, moment, code=USAGE).err
    assert len(read_log(single, topic)) == 10


def test_a_mistyped_year_trims_nothing_and_moves_no_group(single, topic):
    group = unique("g")
    assert "use --all" in run(single, "topic", "trim", topic, "--before", "2205-01-01", code=FAILURE).err
    reset = ["group", "reset", group, "--topic", topic, "--create", "--execute", "--to-datetime", "2205-01-01"]
    assert "use --to-latest" in run(single, *reset, code=FAILURE).err
    assert len(read_log(single, topic)) == 10
    assert group not in column(ask(single, "group", "list"), "group")


def test_a_reset_creates_a_group_only_when_asked(single, topic):
    group = unique("g")
    reset = ["group", "reset", group, "--topic", topic, "--to-latest"]
    assert f"there is no group {group}" in run(single, *reset).err
    assert "--create" in run(single, *reset, "--execute", code=FAILURE).err
    assert group not in column(ask(single, "group", "list"), "group")
    run(single, *reset, "--create", "--execute")
    assert run(single, *reset, "--execute").err == ""


def test_commands_do_not_wait_for_a_frozen_node(trio):
    topic = create_topic(trio, assignment=[[2, 3]])
    leader(trio, topic)
    trio[1].pause()
    began = time.monotonic()
    assert topic in run(trio, "topic", "list").out
    assert time.monotonic() - began < 15


def test_a_silent_bootstrap_server_is_passed_over_however_long_the_timeout(single, topic):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = f"127.0.0.1:{silent.getsockname()[1]},{single.bootstrap}"
        assert topic in run(None, "topic", "list", "-b", servers, "--timeout", "1h").out


def test_a_frozen_node_that_is_not_yet_fenced_counts_as_down(new_cluster):
    cluster = new_cluster(3, voters=1, settings=NEVER_FENCED | {"min.insync.replicas": 2}).start()
    create_topic(cluster, assignment=[[1, 2, 3]])
    eventually(lambda: run(cluster, "cluster", "ok-to-stop", 2))
    cluster[3].pause()
    assert column(ask(cluster, "cluster", "status")["brokers"], "state") == ["up", "up", "down"]
    assert column(ask(cluster, "cluster", "health", code=NO)["problems"], "problem") == ["broker-silent"]
    assert column(ask(cluster, "cluster", "ok-to-stop", 2, code=NO)["problems"], "problem") == ["under-min-isr"]


def test_dead_nodes_are_shown_as_down_without_a_controller(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    cluster[1].kill()
    assert column(ask(cluster, "cluster", "status")["brokers"], "state") == ["down", "up"]


def test_a_command_goes_on_when_its_leader_freezes(new_cluster):
    cluster = new_cluster(3, voters=1).start()
    topic = create_topic(cluster, assignment=[[2, 3]])
    send(cluster, topic, [b"first"])
    # The timeout is longer than the wait below.
    words = command(cluster, "consume", topic, "--from-beginning", "-n", 2, "--timeout", "60s")
    with subprocess.Popen(words, stdout=subprocess.PIPE, bufsize=0) as consumer:
        try:
            assert consumer.stdout.readline() == b"first\n"
            cluster[2].pause()
            wait_isr(cluster, topic, [3], ask=cluster[1])
            send(cluster, topic, [b"second"], bootstrap_servers=cluster[1].address)
            assert consumer.communicate(timeout=45)[0] == b"second\n"
        finally:
            consumer.kill()
