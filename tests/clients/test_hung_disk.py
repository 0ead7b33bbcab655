"""A node with two log directories, of which one hangs."""

import os
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest

from cluster import Cluster, eventually
from pressure import produce_to_each, wide_topic
from test_moves import placement
from wire import Connection, batch, produce_fields

pytestmark = [pytest.mark.beyond, pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a file system")]


def test_a_directory_that_hangs_does_not_stop_another(new_cluster: Callable[..., Cluster], tmp_path: Path) -> None:
    cluster, image, mount = new_cluster(settings={"log.dir.stall.timeout.ms": 2000}), tmp_path / "image", tmp_path / "m"
    node, large = cluster[1], batch([bytes(100_000)])
    node.properties["log.dirs"] = f"{node.data},{mount}/hung"
    with ExitStack() as stack:
        mount.mkdir()
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, "1G"], check=True)
        stack.callback(image.unlink)
        subprocess.run(["mount", "-o", "loop", image, mount], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", mount], check=True)
        stack.callback(node.kill)
        topic = wide_topic(cluster.start(), 160)
        healthy, hung = (sorted(placement(node, topic)[name]) for name in ("data", "hung"))
        c = stack.enter_context(Connection(node.port, timeout=30))
        # Those that have their files will hang in writes, and the others in making them.
        assert produce_to_each(c, topic, hung[:50] + healthy[:10], large) == {0}

        subprocess.run(["fsfreeze", "--freeze", mount], check=True)
        stack.callback(subprocess.run, ["fsfreeze", "--unfreeze", mount], check=True)
        for partition in hung:
            stack.enter_context(Connection(node.port)).send("Produce", 9, **produce_fields(topic, large, partition))
        eventually(lambda: "log.dir.stall.timeout.ms" in node.output())

        assert produce_to_each(c, topic, healthy[:20], large) == {0}
        assert produce_to_each(c, topic, healthy[20:30], batch([b"small"])) == {0}
        assert produce_to_each(c, topic, healthy[30:31], batch([bytes(1 << 20)] * 8, attributes=1)) == {0}
