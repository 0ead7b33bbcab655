"""Enough partitions that they share their syncs, on a real file system."""

import json
import subprocess
from collections.abc import Callable
from typing import Any

import pytest

from cluster import BOBBIN, Cluster, Node, eventually
from seccomp import RULES, launch_confined

pytestmark = pytest.mark.beyond

PARTITIONS = 1100
JOURNAL_MIB = 128


def bench(node: Node, args: str) -> Any:
    command = [BOBBIN, "bench", *args.split(), "--bootstrap", node.address, "--quiet", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=90, check=True).stdout)


def write_each(node: Node) -> None:
    shape = f"--partitions {PARTITIONS} --records {PARTITIONS}"
    bench(node, f"produce {shape} --record-size 100 --batch-size 0 --connections 1 --in-flight 500")


def test_many_partitions_come_back_whole_and_recovery_keeps_no_memory(new_cluster: Callable[..., Cluster]) -> None:
    (node,) = new_cluster(1).nodes.values()
    node.properties |= {"shard.count": 1, "memory.budget.bytes": 4 * JOURNAL_MIB << 20}
    node.start()
    empty_mib = node.rss_mib()
    # The first recovery makes the segments, and the second adds to them.
    for _ in range(2):
        write_each(node)
        node.kill()
        # Only so many partitions make the call that syncs a file system.
        launch_confined(node, RULES)
        node.wait_ready()
    eventually(lambda: node.rss_mib() < empty_mib + JOURNAL_MIB / 2)
    assert bench(node, "consume")["records"] == 2 * PARTITIONS
    node.stop()
    (size,) = {segment.stat().st_size for segment in node.data.glob("bobbin-bench-*/*.log")}
    assert 200 < size < 4096
