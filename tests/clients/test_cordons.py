"""Cordoned log directories take no new replicas."""

from collections.abc import Callable
from pathlib import Path

import pytest

from clients import BROKER, call, coordinator, create_topic, try_create, unique
from cluster import Cluster, Node, eventually
from commands import ask
from wire import Connection

NewCluster = Callable[..., Cluster]
INVALID_REPLICATION_FACTOR, INVALID_REPLICA_ASSIGNMENT, INVALID_CONFIG, INVALID_REQUEST = 38, 39, 40, 42


def cordon(node: Node, value: object, name: str | None = None) -> int:
    configs = [{"name": "cordoned.log.dirs", "config_operation": 0, "value": str(value)}]
    resource = {"resource_type": BROKER, "resource_name": str(node.id) if name is None else name, "configs": configs}
    with Connection(node.port) as c:
        return int(c.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0].error_code)


def holders(cluster: Cluster, topic: str) -> set[int]:
    partitions = call(cluster, "Metadata", 9, topics=[{"name": topic}]).topics[0].partitions
    return {node for partition in partitions for node in partition.replica_nodes}


def test_a_cordoned_broker_gets_no_new_partitions(new_cluster: NewCluster) -> None:
    cluster = new_cluster(3).start()
    assert cordon(cluster[3], "*") == 0
    eventually(lambda: holders(cluster, create_topic(cluster, partitions=6, replicas=2)) == {1, 2})
    assert try_create(cluster, unique(), replicas=3).error_code == INVALID_REPLICATION_FACTOR
    assert holders(cluster, create_topic(cluster, assignment=[[3, 1]])) == {1, 3}

    assert cordon(cluster[3], "") == 0
    eventually(lambda: try_create(cluster, unique(), replicas=3).error_code == 0)
    assert cordon(cluster[2], cluster[2].data) == 0
    eventually(lambda: holders(cluster, create_topic(cluster, partitions=6, replicas=2)) == {1, 3})


@pytest.mark.beyond
def test_a_cordon_in_the_file_holds_from_the_start_and_internal_topics_widen_after_it(new_cluster: NewCluster) -> None:
    cluster = new_cluster(2, voters=1, per_node={2: {"cordoned.log.dirs": "*"}}).start()
    topic = create_topic(cluster, partitions=2)
    assert (
        call(cluster, "CreatePartitions", 3, topics=[{"name": topic, "count": 6, "assignments": None}])
        .results[0]
        .error_code
        == 0
    )
    coordinator(cluster, "g")
    assert holders(cluster, topic) == holders(cluster, "__consumer_offsets") == {1}
    assert cordon(cluster[2], "") == 0
    eventually(lambda: holders(cluster, "__consumer_offsets") == {1, 2})


@pytest.mark.beyond
def test_a_plan_gives_a_cordoned_broker_nothing(new_cluster: NewCluster) -> None:
    cluster = new_cluster(3, voters=1).start()
    create_topic(cluster, assignment=[[1]] * 4 + [[3]])
    assert cordon(cluster[3], cluster[3].data) == 0
    assert [move["to"] for move in ask(cluster, "cluster", "drain", 1)["moves"]] == [[2]] * 4
    assert [move["to"] for move in ask(cluster, "cluster", "rebalance")["moves"]] == [[2]] * 2


def test_a_cordoned_directory_is_neither_chosen_nor_moved_to(new_cluster: NewCluster, tmp_path: Path) -> None:
    closed, opened = tmp_path / "closed", tmp_path / "open"
    cluster = new_cluster(settings={"log.dirs": f"{closed},{opened}"}).start()
    for value, name in ("/nowhere", None), (f"*,{closed}", None), ("*", ""), (closed, "2"):
        assert cordon(cluster[1], value, name) == INVALID_REQUEST
    assert cordon(cluster[1], closed) == 0
    topic = create_topic(cluster, partitions=4)
    described = call(cluster, "DescribeLogDirs", 5, topics=[{"topic": topic, "partitions": [0, 1, 2, 3]}]).results
    found = {it.log_dir: (it.is_cordoned, sum(len(t.partitions) for t in it.topics)) for it in described}
    assert found == {str(closed): (True, 0), str(opened): (False, 4)}
    dirs = [{"path": str(closed), "topics": [{"name": topic, "partitions": [0]}]}]
    moved = call(cluster, "AlterReplicaLogDirs", 2, dirs=dirs)
    assert moved.results[0].partitions[0].error_code == INVALID_REPLICA_ASSIGNMENT


@pytest.mark.beyond
def test_a_cordon_needs_level_four_and_a_directory_of_the_broker(new_cluster: NewCluster) -> None:
    assert cordon(new_cluster(settings={"bobbin.version.max": 3}).start()[1], "*") == INVALID_CONFIG
    with pytest.raises(RuntimeError, match="not in log.dirs"):
        new_cluster(settings={"cordoned.log.dirs": "/nowhere"}).start()
