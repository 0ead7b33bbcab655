"""The files of the container image, without a container engine."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pytest

from clients import create_topic, numbered, read, send
from cluster import BOBBIN, eventually, free_port
from commands import run
from credentials import Identity
from observing import get
from seccomp import RULES, launch_confined, strict_filter

pytestmark = pytest.mark.beyond

DOCKER = Path(__file__).parents[2] / "tuning/docker"
IMAGE_USER = 10001


def test_the_images_settings_draw_no_warning() -> None:
    done = run(None, "config", "check", DOCKER / "server.properties")
    assert "valid" in done.out and "warn" not in (done.out + done.err).lower()


def test_the_images_settings_serve_as_its_user_under_the_profile(new_cluster: Any) -> None:
    cluster, inner = new_cluster(), f"127.0.0.1:{free_port()}"
    node, records = cluster[1], numbered(10)
    node.home.mkdir(parents=True)
    # That user can enter neither pytest's directories nor, perhaps, those of the binary and the settings.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home, open(BOBBIN, "rb") as binary:
        file = shutil.copy(DOCKER / "server.properties", home)
        options: dict[str, Any] = {
            "executable": f"/proc/self/fd/{binary.fileno()}",
            "pass_fds": [binary.fileno()],
            "preexec_fn": strict_filter(RULES),
            "cwd": home,
        }
        if os.getuid() == 0:
            for path in (home, file):
                os.chown(path, IMAGE_USER, IMAGE_USER)
            options |= {"user": IMAGE_USER, "group": IMAGE_USER, "extra_groups": []}
        listeners = f"PLAINTEXT://{node.address},CONTAINERS://{inner}"
        own = [f"listeners={listeners}", f"advertised.listeners={listeners}", "admin.listener=127.0.0.1:0"]
        # By default each core gets a shard, and their rings could exceed the limit on locked memory.
        own += [f"log.dirs={home}/data", "shard.count=2"]
        node.spawn([BOBBIN, "serve", file, *(f"--override={setting}" for setting in own)], **options)
        node.wait_ready()
        topic = create_topic(cluster)
        send(cluster, topic, records)
        assert [message.value() for message in read(cluster, topic, len(records), bootstrap_servers=inner)] == records
        # As `docker exec` would run it.
        subprocess.run([BOBBIN, "cluster", "health", "-b", node.address], timeout=90, check=True, **options)
        node.stop()
        assert node.process.returncode == 0, node.output()


def test_brokers_make_no_call_outside_the_profile(new_cluster: Any, tmp_path: Path) -> None:
    """A node that exits without a word has made one, and `strace -f` names it."""
    authority = Identity(tmp_path, "authority")
    stores = {"ssl.keystore.location": Identity(tmp_path, "node", authority).pem}
    cluster = new_cluster(2, voters=1, settings={**stores, "socket.zero.copy.enable": "true"})
    nodes, tls_ports = [cluster[1], cluster[2]], [free_port(), free_port()]
    cluster[2].properties["controller.quorum.voters"] = f"1@localhost:{cluster[1].controller_port}"  # A look-up.
    for node, port in zip(nodes, tls_ports, strict=True):
        for key in ("listeners", "advertised.listeners"):
            node.properties[key] += f",SSL://127.0.0.1:{port}"
        node.properties["listener.security.protocol.map"] += ",SSL:SSL"
    tls = {
        "bootstrap_servers": f"127.0.0.1:{tls_ports[0]}",
        "security_protocol": "SSL",
        "ssl_ca_location": str(authority.crt),
    }

    def start() -> None:
        for node in nodes:
            launch_confined(node, RULES)
        for node in nodes:
            node.wait_ready()

    start()
    topic, records = create_topic(cluster, replicas=2, config={"segment.bytes": 1 << 20}), numbered(30, size=100_000)
    send(cluster, topic, records, **tls)
    assert [message.value() for message in read(cluster, topic, len(records))] == records
    for path in ("/metrics", "/healthz", "/readyz"):
        eventually(lambda path=path: get(cluster[1], path)[0] == 200)
    cluster.kill()
    assert [node.process.returncode for node in nodes] == [-signal.SIGKILL] * 2

    start()
    assert [message.value() for message in read(cluster, topic, len(records), **tls)] == records
    run(cluster, "topic", "delete", topic)
    eventually(lambda: not any(node.segments(topic) for node in nodes))
    for node in reversed(nodes):
        node.stop()
        assert node.process.returncode == 0


def test_the_filter_stops_a_call_that_is_left_out(new_cluster: Any) -> None:
    node = new_cluster()[1]
    launch_confined(node, [rule for rule in RULES if "io_uring_setup" not in rule["names"]])
    assert node.process.wait(60) == -signal.SIGSYS
