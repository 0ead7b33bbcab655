"""A program that has a segment open reads all of it, whatever retention and compaction do meanwhile."""

import time
from pathlib import Path

import pytest

from clients import TOPIC, alter_config, create_topic
from cluster import Cluster, Node, eventually
from wire import Connection, batch


def holds_deleted_files(node: Node, topic: str) -> bool:
    targets = [str(link.readlink()) for link in Path(f"/proc/{node.process.pid}/fd").iterdir()]
    return any(topic in target and target.endswith("(deleted)") for target in targets)


@pytest.mark.parametrize("change", [{"retention.ms": 1}, {"cleanup.policy": "compact"}], ids=["deleted", "compacted"])
def test_a_backup_that_has_a_segment_open_reads_all_of_it(single: Cluster, change: dict[str, object]) -> None:
    node, topic = single[1], create_topic(single, config={"segment.bytes": 8 << 20})
    with Connection(node.port) as c:
        assert all(c.produce(topic, batch([bytes(900_000)], keys=[b"key"])).error_code == 0 for _ in range(12))
    first = node.segments(topic)[0]
    contents, inode = first.read_bytes(), first.stat().st_ino
    with open(first, "rb") as backup:
        alter_config(single, TOPIC, topic, change)
        eventually(lambda: not first.exists() or first.stat().st_ino != inode)
        time.sleep(2)
        eventually(lambda: not holds_deleted_files(node, topic))
        assert backup.read() == contents
