"""A quorum that is found through bootstrap servers, gains and loses voters, and is rebuilt from one."""

import base64
import json
import re
import shutil
import struct
from collections.abc import Callable

import pytest

from clients import create_topic, numbered, partition_state, read_log, send, wait_isr
from cluster import CLUSTER_ID, Cluster, Node, eventually, free_port
from commands import FAILURE, run
from launching import refusal
from load import steady_writes
from tenants import compact
from test_operations import reassign, wait_replicas
from test_quorum import quorum, roles
from wire import Connection

pytestmark = pytest.mark.beyond

INVALID_REQUEST = 42


def bootstrap_from(cluster, *servers):
    for node in cluster.nodes.values():
        del node.properties["controller.quorum.voters"]
        addresses = (f"127.0.0.1:{cluster[server].controller_port}" for server in servers)
        node.properties["controller.quorum.bootstrap.servers"] = ",".join(addresses)
    return cluster


def voters(cluster):
    return sorted(voter.replica_id for voter in quorum(cluster.live()[0]).current_voters)


def add(cluster, node):
    eventually(lambda: any(o.replica_id == node.id and o.replica_directory_id for o in quorum(node).observers))
    run(cluster, "cluster", "voters", "add", node.id)


def add_raft_voter(port: int, node: Node, directory: bytes, host: str, controller_port: int) -> int:
    listener = compact("CONTROLLER") + compact(host) + struct.pack(">Hb", controller_port, 0)
    request = struct.pack(">hhihbbii", 80, 0, 1, -1, 0, 0, 9000, node.id) + directory + b"\2" + listener + b"\0"
    with Connection(port) as c:
        c.socket.sendall(struct.pack(">i", len(request)) + request)
        return struct.unpack_from(">h", c.read_frame(), 9)[0]


def id_in_meta_properties(node: Node) -> bytes:
    """Kafka's add-controller sends this one."""
    text = re.search(r"directory\.id=(.*)", (node.data / "meta.properties").read_text())[1]
    return base64.urlsafe_b64decode(text + "==")


def test_a_voter_is_not_added_under_a_wrong_directory_and_address(new_cluster: Callable[..., Cluster]) -> None:
    cluster = bootstrap_from(new_cluster(3), 1).start()
    first, second, third = cluster.nodes.values()
    right, wrong = id_in_meta_properties(second), b"not a directory!"
    for port in first.port, first.controller_port:
        for directory, host, controller_port in [
            (wrong, "127.0.0.1", free_port()),
            (wrong, "127.0.0.1", second.controller_port),
            (bytes(16), "127.0.0.1", second.controller_port),
            (id_in_meta_properties(third), "127.0.0.1", second.controller_port),
            (right, "127.0.0.1", third.controller_port),
            (right, "127.0.0.2", second.controller_port),
        ]:
            assert add_raft_voter(port, second, directory, host, controller_port) == INVALID_REQUEST
    assert voters(cluster) == [1]
    eventually(lambda: add_raft_voter(first.port, second, right, "127.0.0.1", second.controller_port) == 0)
    third.stop()
    third.start()
    own = id_in_meta_properties(third)
    eventually(lambda: add_raft_voter(first.port, third, own, "localhost", third.controller_port) == 0)
    assert voters(cluster) == [1, 2, 3]


def test_one_node_grows_into_three_and_outlives_the_first(new_cluster):
    cluster = bootstrap_from(new_cluster(3), 1)
    cluster[1].start()
    topic = create_topic(cluster)
    with steady_writes(cluster, topic):
        cluster.start()
        assert voters(cluster) == [1]
        assert "is needed" in run(cluster, "cluster", "voters", "remove", 1, code=FAILURE).err
        add(cluster, cluster[2])
        add(cluster, cluster[3])
        assert voters(cluster) == [1, 2, 3]
        assert reassign(cluster, topic, [2, 3]) == 0
        wait_replicas(cluster, topic, [2, 3])
    cluster.kill()
    for node in (cluster[2], cluster[3]):
        node.launch()
    for node in (cluster[2], cluster[3]):
        node.wait_ready()
    send(cluster, create_topic(cluster, replicas=2), [b"without the only bootstrap server"])


def test_new_bootstrap_servers_found_one_cluster_and_a_broker_finds_the_leader(new_cluster):
    cluster = bootstrap_from(new_cluster(4, voters=3), 1, 2, 3)
    for node in (3, 2, 1):
        cluster[node].launch()
    eventually(lambda: voters(cluster) == [1, 2, 3])
    follower = next(node for node in roles(cluster)[1:] if node.id != 4)
    cluster[4].properties["controller.quorum.bootstrap.servers"] = f"127.0.0.1:{follower.controller_port}"
    create_topic(cluster.start(), replicas=4)


def test_the_leaders_host_is_replaced_by_another_node(new_cluster):
    cluster = new_cluster(4)
    listed = cluster[1].properties["controller.quorum.voters"].split(",")[:3]
    for node in (1, 2, 3):
        cluster[node].properties["controller.quorum.voters"] = ",".join(listed)
    del cluster[4].properties["controller.quorum.voters"]
    cluster[4].properties["controller.quorum.bootstrap.servers"] = ",".join(v.split("@")[1] for v in listed)
    cluster[4].properties["controller.quorum.auto.join.enable"] = "true"
    cluster.start()
    eventually(lambda: voters(cluster) == [1, 2, 3, 4])
    old = roles(cluster)[0]
    run(cluster, "cluster", "voters", "remove", old.id)
    rest = [node for node in (1, 2, 3, 4) if node != old.id]
    old.stop()
    old.start()
    create_topic(cluster)
    assert voters(cluster) == rest, "no setting gives a removed voter its vote back"
    old.kill()
    cluster[rest[0]].kill()
    eventually(lambda: voters(cluster) == rest)
    eventually(lambda: create_topic(cluster, assignment=[rest[1:]]))
    assert "is needed" in run(cluster, "cluster", "voters", "remove", rest[1], code=FAILURE).err
    run(cluster, "cluster", "voters", "remove", rest[0])
    assert voters(cluster) == rest[1:]


def test_one_voter_rebuilds_a_lost_quorum(new_cluster):
    cluster = new_cluster(3).start()
    survivor, stale, lost = cluster[2], cluster[1], cluster[3]
    topic = create_topic(cluster, assignment=[[1, 3, 2]])
    send(cluster, topic, numbered(100), enable_idempotence=True)
    epoch = partition_state(cluster, topic).leader_epoch
    recover = ["quorum", "recover", survivor.home / "server.properties", "--override", f"cluster.id={CLUSTER_ID}"]
    assert "locked by another process" in run(None, *recover, code=FAILURE).err
    for node in cluster.live():
        node.pause()
    cluster.kill()
    shutil.rmtree(lost.data)
    dry, done = (json.loads(run(None, *recover, "--json", *flags).out) for flags in ([], ["--execute"]))
    assert dry == done | {"executed": False} and (dry["voters"], dry["topics"]) == ([1, 2, 3], 1)

    survivor.start()
    assert voters(cluster) == [2]
    assert partition_state(cluster, topic).leader_id == -1, "its ISR may be out of date"
    run(cluster, "cluster", "elect", "--unclean", topic)
    send(cluster, topic, numbered(10, 100), enable_idempotence=True)
    assert partition_state(cluster, topic).leader_epoch > epoch
    assert "recovered without node 1" in refusal(stale)
    shutil.rmtree(stale.data / "__cluster_metadata-0")
    cluster.start()
    add(cluster, stale)
    add(cluster, lost)
    wait_isr(cluster, topic, [1, 2, 3])
    survivor.kill()
    assert eventually(lambda: [r.value for r in read_log(cluster, topic)]) == numbered(110)
