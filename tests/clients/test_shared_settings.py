"""Settings by which the controller and the brokers must act alike hold on all nodes, whichever file has them."""

import pytest

from clients import BROKER, TOPIC, alter_config, coordinator, create_topic, partition_state, send, wait_isr
from cluster import Node, eventually
from wire import Connection, batch

NOT_ENOUGH_REPLICAS = 19
MIN_ISR, UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"


def shown(node: Node, topic: str, key: str) -> str:
    with Connection(node.port) as c:
        wanted = [{"resource_type": TOPIC, "resource_name": topic, "configuration_keys": [key]}]
        return c.call("DescribeConfigs", 4, resources=wanted).results[0].configs[0].value


def test_the_minimum_isr_that_a_broker_shows_is_the_one_in_force(new_cluster):
    cluster = new_cluster(3, voters=1, per_node={1: {MIN_ISR: 2}}).start()
    topic = create_topic(cluster, assignment=[[2, 3]])
    cluster[3].stop()
    wait_isr(cluster, topic, [2], ask=cluster[2])
    with Connection(cluster[2].port) as c:
        outcome = (shown(cluster[2], topic, MIN_ISR), c.produce(topic, batch([b"v"])).error_code)
        assert outcome in [("1", 0), ("2", NOT_ENOUGH_REPLICAS)]


@pytest.mark.beyond
def test_the_highest_minimum_isr_in_any_file_holds_until_it_is_taken_out(new_cluster):
    cluster = new_cluster(3, voters=1, per_node={1: {MIN_ISR: 1}, 3: {MIN_ISR: 2}}).start()
    topic = create_topic(cluster, assignment=[[1, 2]])
    cluster[2].stop()
    wait_isr(cluster, topic, [1], ask=cluster[1])

    def outcome() -> tuple[str, int]:
        with Connection(cluster[1].port) as c:
            return shown(cluster[1], topic, MIN_ISR), c.produce(topic, batch([b"v"])).error_code

    assert outcome() == ("2", NOT_ENOUGH_REPLICAS)
    assert alter_config(cluster, BROKER, "", {MIN_ISR: 1}) == 0
    eventually(lambda: outcome() == ("1", 0))
    assert alter_config(cluster, BROKER, "", {MIN_ISR: 1}, operation=1) == 0
    eventually(lambda: outcome() == ("2", NOT_ENOUGH_REPLICAS))
    cluster[3].stop()
    del cluster[3].properties[MIN_ISR]
    cluster[3].start()
    eventually(lambda: outcome() == ("1", 0))


@pytest.mark.beyond
def test_the_controller_follows_the_brokers_files_where_its_own_is_silent(new_cluster):
    factor = "offsets.topic.replication.factor"
    cluster = new_cluster(3, voters=1, settings={factor: 1}, per_node={2: {UNCLEAN: "true"}, 3: {factor: 2}}).start()
    topic = create_topic(cluster, assignment=[[2, 3]])
    assert [shown(node, topic, UNCLEAN) for node in cluster.live()] == ["true"] * 3
    send(cluster, topic, [b"v"])
    coordinator(cluster, "group")
    assert len(partition_state(cluster, "__consumer_offsets").replica_nodes) == 2
    cluster[3].stop()
    cluster[2].stop()
    cluster[3].start()
    wait_isr(cluster, topic, [3], ask=cluster[1])
