"""scripts/cluster starts a working cluster, stops it cleanly and keeps its data."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AdminClient

from clients import read, send
from cluster import BOBBIN, KAFKA_HOME, free_ports

SCRIPT = Path(__file__).parents[2] / "scripts" / "cluster"

pytestmark = pytest.mark.skipif(bool(KAFKA_HOME), reason="scripts/cluster starts only bobbin")


@pytest.fixture
def port():
    """One from which the ports of five brokers and their controllers are free."""
    return free_ports([*range(5), *range(100, 105)])


@pytest.fixture
def command(tmp_path, port):
    return [SCRIPT, "--bobbin", BOBBIN, "--dir", tmp_path / "a cluster", "--port", str(port)]


@contextmanager
def running(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            said = "".join(iter(lambda: script.stdout.readline().removeprefix("Ctrl-C stops the cluster.\n"), ""))
            pids = [int(pid) for pid in re.findall(r"pid (\d+)", said)]
            yield SimpleNamespace(script=script, pids=pids, bootstrap=re.search("bootstrap.servers=(.*)", said)[1])
        finally:
            script.terminate()


def refusal(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode in (1, 2) and not done.stdout and "Traceback" not in done.stderr, done
    return done.stderr


def test_records_outlast_a_stop_and_the_loss_of_a_node(command):
    command = [*command, "--override", "num.partitions=1", "--override", "auto.create.topics.enable=true"]
    with running(command) as cluster:
        send(cluster, "kept", [b"one", b"two"])
        cluster.script.send_signal(signal.SIGINT)
        assert cluster.script.wait(120) == 0
        assert len(cluster.pids) == 3 and not any(Path(f"/proc/{pid}").exists() for pid in cluster.pids)

    assert "holds a cluster of 3" in refusal([*command, "--nodes", "5"])
    with running(command) as cluster:
        os.kill(cluster.pids[0], signal.SIGKILL)
        assert "node 1 exited" in cluster.script.stdout.readline()
        assert [message.value() for message in read(cluster, "kept", 2)] == [b"one", b"two"]
        cluster.script.terminate()
        assert cluster.script.wait(120) == 0


def test_five_nodes_are_all_registered_and_take_extra_settings(command):
    with running([*command, "--nodes", "5", "--override", "num.partitions=7"]) as cluster:
        send(cluster, "wide", [b"one"])
        metadata = AdminClient({"bootstrap.servers": cluster.bootstrap}).list_topics("wide", timeout=30)
        assert sorted(metadata.brokers) == [1, 2, 3, 4, 5]
        assert [len(partition.replicas) for partition in metadata.topics["wide"].partitions.values()] == [3] * 7


def test_what_stops_a_start_is_explained(command, port):
    assert 'num.partitions is "0"' in refusal([*command, "--override", "num.partitions=0"])
    assert "KEY=VALUE" in refusal([*command, "--override", "num.partitions"])
    with socket.create_server(("127.0.0.1", port + 101)):
        assert f"cannot listen on port {port + 101}" in refusal(command)
