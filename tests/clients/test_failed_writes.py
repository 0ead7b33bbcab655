"""A write that fails takes its directory offline. The process exits if it cannot do without that directory."""

import contextlib
import resource
from pathlib import Path
from typing import Any

import pytest

from clients import create_topic, leader, numbered, read_log, send, try_create, unique
from cluster import Cluster, Node, eventually
from observing import metrics
from pressure import MIB, STORAGE_ERROR
from wire import Connection, batch

LARGE = bytes(900_000)


def write(node: Node, topic: str, partition: int = 0) -> int:
    with Connection(node.port) as c:
        return c.produce(topic, batch([LARGE]), partition).error_code


def fail_a_write(node: Node, topic: str, partition: int = 0) -> None:
    """By a passing limit on the size of files, which only this partition's segment is past."""
    assert [write(node, topic, partition) for _ in range(10)] == [0] * 10
    usual = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (8 * MIB, resource.RLIM_INFINITY))
    with contextlib.suppress(OSError):
        assert write(node, topic, partition) == STORAGE_ERROR
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, usual)


def exits_with(node: Node, words: str) -> None:
    assert node.process.wait(30) == 1
    assert words in node.output()


def test_a_broker_whose_write_has_failed_exits_or_recovers(new_cluster: Any) -> None:
    cluster = new_cluster().start()
    topic, node = create_topic(cluster), cluster[1]
    fail_a_write(node, topic)
    eventually(lambda: not node.running or write(node, topic) == 0)
    if not node.running:
        assert node.process.returncode != 0
        node.start()
    assert len(read_log(cluster, topic)) >= 10 and write(node, topic) == 0


def with_two_directories(cluster: Cluster, node: Node) -> tuple[str, dict[Path, int]]:
    """Starts the cluster. Gives a topic on `node`, and one of its written partitions in each directory."""
    dirs = [node.data, node.data.with_name("second")]
    node.properties["log.dirs"] = ",".join(map(str, dirs))
    topic = create_topic(cluster.start(), assignment=[[node.id]] * 4)
    assert [write(node, topic, partition) for partition in range(4)] == [0] * 4
    return topic, {dir: next(p for p in range(4) if (dir / f"{topic}-{p}").exists()) for dir in dirs}


@pytest.mark.beyond
def test_a_broker_goes_on_until_its_last_directory_has_failed(new_cluster: Any) -> None:
    cluster = new_cluster(2, voters=1)
    node = cluster[2]
    topic, partitions = with_two_directories(cluster, node)
    (first, in_first), (_, in_second) = partitions.items()
    fail_a_write(node, topic, in_first)
    assert metrics(node)[f'log_dir_failed{{dir="{first}"}}'] == 1
    assert (write(node, topic, in_first), write(node, topic, in_second)) == (STORAGE_ERROR, 0)
    fail_a_write(node, topic, in_second)
    exits_with(node, "every log directory has failed")
    node.start()
    assert [write(leader(cluster, topic, p), topic, p) for p in partitions.values()] == [0, 0]


@pytest.mark.beyond
def test_a_controller_exits_when_the_directory_of_its_metadata_fails(new_cluster: Any) -> None:
    cluster = new_cluster()
    node = cluster[1]
    topic, partitions = with_two_directories(cluster, node)
    fail_a_write(node, topic, partitions[node.data])
    exits_with(node, "the directory of the metadata log has failed")


@pytest.mark.beyond
def test_a_node_exits_when_a_write_to_its_metadata_log_fails(new_cluster: Any) -> None:
    cluster = new_cluster().start()
    node, topic = cluster[1], create_topic(cluster)
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    with contextlib.suppress(OSError):
        assert try_create(cluster, unique()).error_code != 0
    assert node.process.wait(30) == 1
    node.start()
    send(cluster, topic, numbered(3))
