"""Nodes as members of a cluster: roles, joining and being refused, the controller's moves, and stopping."""

import shutil
import tarfile

import pytest

from clients import TOPIC, alter_config, create_topic, describe_config, partition_state, read_log, send, unique
from cluster import CLUSTER_ID, Node, eventually
from launching import refusal
from test_upgrade import FIXTURES, FOR_EVER, check
from wire import Connection

pytestmark = pytest.mark.beyond

UNKNOWN_PARTITION, NOT_LEADER, TIMED_OUT, TOPIC_EXISTS, MISMATCHED_ENDPOINT = 3, 6, 7, 36, 114
# A broker that is fenced in a test with this setting was not fenced for its silence.
PATIENT = {"broker.session.timeout.ms": 600_000}


def describe_quorum(port, version=2, topic="__cluster_metadata"):
    with Connection(port) as c:
        reply = c.call(
            "DescribeQuorum", version, topics=[{"topic_name": topic, "partitions": [{"partition_index": 0}]}]
        )
    assert reply.error_code == 0, reply
    return reply


def quorum(node):
    return eventually(lambda: describe_quorum(node.port).topics[0].partitions[0])


def directories(node):
    return {voter.replica_id: voter.replica_directory_id for voter in quorum(node).current_voters}


def brokers(node):
    with Connection(node.port) as c:
        return sorted(broker.node_id for broker in c.call("Metadata", 9, topics=[]).brokers)


def create(c, name, replicas=1):
    wanted = [{"name": name, "num_partitions": 1, "replication_factor": replicas}]
    return c.call("CreateTopics", 7, topics=wanted, timeout_ms=20000).topics[0].error_code


def roles(cluster):
    """The node that leads the quorum, and then the others."""
    leader_id = quorum(cluster.live()[0]).leader_id
    return sorted(cluster.nodes.values(), key=lambda node: node.id != leader_id)


def stop(node):
    node.process.terminate()
    assert node.process.wait(20) == 0, node.output()


def add_broker(cluster, like, name):
    """A second process with the settings of `like`, but its own port and directory."""
    node = cluster.nodes[name] = Node(like.id, like.home.with_name(name))
    listener = f"PLAINTEXT://{node.address}"
    node.properties = like.properties | {"listeners": listener, "advertised.listeners": listener, "log.dirs": node.data}
    return node


def test_any_broker_describes_the_quorum_in_every_version(trio):
    for version, node in enumerate(trio.live()):
        reply = describe_quorum(node.port, version)
        state = reply.topics[0].partitions[0]
        ends = {voter.replica_id: voter.log_end_offset for voter in state.current_voters}
        assert sorted(ends) == [1, 2, 3] and ends[state.leader_id] >= state.high_watermark > 0
    assert {n.node_id: n.listeners[0].port for n in reply.nodes} == {n.id: n.controller_port for n in trio.live()}
    assert describe_quorum(trio[1].port, topic="other").topics[0].partitions[0].error_code == UNKNOWN_PARTITION


def test_a_controller_listener_describes_the_quorum_and_nothing_else(trio):
    leader, follower, _ = roles(trio)
    for node, code in [(leader, 0), (follower, NOT_LEADER)]:
        state = describe_quorum(node.controller_port).topics[0].partitions[0]
        assert (state.error_code, state.leader_id) == (code, leader.id)
    with Connection(follower.controller_port) as c:
        assert sorted(api.api_key for api in c.call("ApiVersions", 0).api_keys) == [17, 18, 36, 55, 60, 80, 81, 0x0B0B]
        described = c.call("DescribeCluster", 1, endpoint_type=2)
        assert (described.cluster_id, described.controller_id, len(described.brokers)) == (CLUSTER_ID, leader.id, 3)
        assert c.call("DescribeCluster", 1, endpoint_type=1).error_code == MISMATCHED_ENDPOINT
        c.send("Metadata", 9, topics=[])
        assert c.is_closed()


def test_a_broker_shows_what_it_has_just_been_told_of(trio):
    for turn in range(9):
        name = unique()
        with Connection(trio[1 + turn % 3].port) as first, Connection(trio[1 + (turn + 1) % 3].port) as second:
            assert create(first, name) == first.describe(name).error_code == 0
            assert create(second, name) == TOPIC_EXISTS and second.describe(name).error_code == 0


def test_a_frozen_controller_is_replaced_and_fenced_and_returns(trio):
    leader, *others = roles(trio)
    leader.pause()
    for node in others:
        eventually(lambda node=node: brokers(node) == [other.id for other in others])
    with Connection(others[0].port) as c:
        assert create(c, name := unique()) == 0
    leader.resume()
    eventually(lambda: brokers(others[0]) == [1, 2, 3] and partition_state(trio, name, ask=leader))


def test_a_wiped_voter_takes_the_place_of_its_old_self(trio):
    topic, (leader, wiped, _) = create_topic(trio), roles(trio)
    before = directories(leader)
    wiped.kill()
    shutil.rmtree(wiped.data)
    wiped.start()
    eventually(lambda: len(quorum(leader).current_voters) == 3 and directories(leader)[wiped.id] != before[wiped.id])
    leader.kill()
    with Connection(wiped.port) as c:
        eventually(lambda: create(c, unique()) == 0)
        assert c.describe(topic).error_code == 0


def test_dead_brokers_are_fenced_without_waiting_for_a_timeout(new_cluster):
    cluster = new_cluster(4, voters=3, settings=PATIENT).start()
    leader = roles(cluster)[0]
    witness = next(node for node in cluster.live() if node is not leader)
    for node in (cluster[4], leader):
        node.kill()
        eventually(lambda: brokers(witness) == [live.id for live in cluster.live()])


def test_a_controller_that_was_paused_fences_only_the_silent(new_cluster):
    cluster = new_cluster(3, voters=1).start()
    cluster[1].pause()
    cluster[3].pause()
    eventually(lambda: "waiting for an active controller" in cluster[2].output())
    cluster[1].resume()
    eventually(lambda: brokers(cluster[2]) == [1, 2])
    assert [line for line in cluster[1].output().splitlines() if "is fenced" in line and "broker 3" not in line] == []


def test_a_voter_and_a_broker_catch_up_from_a_snapshot(new_cluster):
    cluster = new_cluster(4, voters=3, settings=PATIENT).start()
    doomed, kept = (create_topic(cluster, assignment=[[4]]) for _ in range(2))
    send(cluster, doomed, [b"gone"])
    leader, voter, other, broker = roles(cluster)
    voter.kill()
    broker.pause()
    # Or its link would hold all that it misses.
    stop(leader)
    leader.start()
    with Connection(leader.port) as c:
        assert c.call("DeleteTopics", 5, topic_names=[doomed], timeout_ms=20000).responses[0].error_code == 0
    bulky = {"leader.replication.throttled.replicas": ",".join(f"{partition}:4" for partition in range(4000))}
    for turn in range(150):
        assert alter_config(cluster, TOPIC, kept, bulky | {"retention.ms": turn}) == 0
    broker.resume()
    voter.start()
    other.kill()
    with Connection(broker.port) as c:
        eventually(lambda: create(c, unique()) == 0)
        assert c.describe(doomed).error_code == UNKNOWN_PARTITION
    eventually(lambda: not list(broker.data.glob(f"{doomed}*")))
    assert describe_config(cluster, TOPIC, kept)["retention.ms"].value == "149"
    eventually(lambda: "snapshot" in voter.output())


def test_a_node_may_be_only_a_controller_or_only_a_broker(new_cluster):
    cluster = new_cluster(3, voters=1)
    controller = cluster[1]
    del controller.properties["advertised.listeners"], controller.properties["inter.broker.listener.name"]
    listener = f"CONTROLLER://127.0.0.1:{controller.controller_port}"
    controller.properties |= {"process.roles": "controller", "listeners": listener}
    cluster[2].launch()
    controller.launch()
    cluster[3].start()
    eventually(lambda: brokers(cluster[3]) == [2, 3])
    state = quorum(cluster[2])
    assert [[m.replica_id for m in members] for members in (state.current_voters, state.observers)] == [[1], [2, 3]]
    assert {path.name for path in controller.data.iterdir()} == {".lock", "meta.properties", "__cluster_metadata-0"}
    assert not (cluster[2].data / "__cluster_metadata-0").exists()
    stop(controller)
    controller.launch()
    with Connection(cluster[2].port) as c:
        eventually(lambda: create(c, unique(), replicas=2) == 0)


def test_a_second_broker_with_one_node_id_is_refused_unless_the_first_is_gone(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    twin = add_broker(cluster, cluster[2], "twin")
    said = refusal(twin)
    assert "node.id 2" in said and cluster[2].address in said
    assert not (twin.data / "meta.properties").exists() and brokers(cluster[2]) == [1, 2]
    cluster[2].pause()
    twin.start()
    cluster[2].resume()
    assert cluster[2].process.wait(30) == 1 and twin.address in cluster[2].output().splitlines()[-1]


def test_a_copy_of_a_live_brokers_disk_is_refused(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    clone = add_broker(cluster, cluster[2], "clone")
    shutil.copytree(cluster[2].data, clone.data)
    assert "node.id 2 is already in use" in refusal(clone)
    assert cluster[2].running and brokers(cluster[2]) == [1, 2]


def test_a_broker_of_another_cluster_is_refused_by_name(new_cluster):
    foreign = "c29tZW9uZS1lbHNlcy1pZA"
    cluster = new_cluster(2, voters=1, per_node={2: {"cluster.id": foreign}})
    cluster[1].start()
    said = refusal(cluster[2])
    assert foreign in said and CLUSTER_ID in said
    assert [path.name for path in cluster[2].data.iterdir()] == [".lock"] and brokers(cluster[1]) == [1]


def test_a_wiped_sole_controller_makes_no_broker_lose_anything(new_cluster):
    cluster = new_cluster(2, voters=1).start()
    controller, broker, topic = cluster[1], cluster[2], create_topic(cluster, assignment=[[2]])
    send(cluster, topic, [b"kept"])
    stop(controller)
    backup = controller.data.rename(controller.home / "backup")
    controller.start()
    eventually(lambda: "not following the controller at" in broker.output())
    with Connection(broker.port) as c:
        assert c.fetch(topic, 0).high_watermark == 1
    stop(broker)
    assert "incarnation" in refusal(broker) and brokers(controller) == [1]
    stop(controller)
    shutil.rmtree(controller.data)
    backup.rename(controller.data)
    assert [record.value for record in read_log(cluster.start(), topic)] == [b"kept"]


def test_a_released_one_node_directory_is_joined_by_more_brokers(new_cluster):
    cluster = new_cluster(2, voters=1, settings=FOR_EVER)
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(cluster[1].home)
    check(cluster)
    topic = create_topic(cluster, assignment=[[2]])
    send(cluster, topic, [b"on the newcomer"])
    assert len(read_log(cluster, topic)) == 1


def test_without_a_quorum_nodes_answer_and_stop(new_cluster):
    cluster = new_cluster(3).start()
    with Connection(cluster[3].port) as c:
        assert c.call("InitProducerId", 4, transactional_id=None, producer_id=-1, producer_epoch=-1).error_code == 0
        stop(cluster[1])
        stop(cluster[2])
        assert create(c, unique()) == TIMED_OUT
        assert c.call("InitProducerId", 4, transactional_id=None, producer_id=-1, producer_epoch=-1).error_code == 0
    stop(cluster[3])

    cluster[1].launch()
    with eventually(lambda: Connection(cluster[1].port)) as c:
        assert c.is_closed()
    eventually(lambda: f"voter 2 at 127.0.0.1:{cluster[2].controller_port}" in cluster[1].output())
    stop(cluster[1])


def test_a_broker_gives_up_on_registering_when_told_to(new_cluster):
    cluster = new_cluster(2, voters=1, settings={"initial.broker.registration.timeout.ms": 300})
    said = refusal(cluster[2])
    assert "initial.broker.registration.timeout.ms" in said and str(cluster[1].controller_port) in said
