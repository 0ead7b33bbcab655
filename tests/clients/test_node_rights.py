"""A node that loses the right ClusterAction loses the links that it has."""

from collections.abc import Callable

from clients import call, create_topic, send, unique, wait_isr
from cluster import Cluster, Node, eventually, free_port
from tenants import ALLOW, CLUSTER, CLUSTER_ACTION, DENY, acl_filter, creation, error_codes
from test_quorum import roles
from wire import Connection

LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required username="n{}" password="pw" {};'
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "sasl.mechanism.controller.protocol": "PLAIN",
}


def log_in_on(node: Node, listener: str) -> None:
    users = " ".join(f'user_n{number}="pw"' for number in (1, 2, 3))
    node.properties[f"listener.name.{listener}.plain.sasl.jaas.config"] = LOGIN.format(node.id, users)


def guard_controllers(cluster: Cluster, super_users: str) -> None:
    for node in cluster.nodes.values():
        node.properties["super.users"] = f"User:ANONYMOUS;{super_users}"
        node.properties["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"
        log_in_on(node, "controller")


def set_right(node: Node, user: str, permission: int) -> None:
    rule = creation(user, CLUSTER_ACTION, CLUSTER, permission=permission)
    with Connection(node.port) as c:
        assert not error_codes(c.call("CreateAcls", 2, creations=[rule]))


def brokers(node: Node) -> list[int]:
    with Connection(node.port) as c:
        return sorted(broker.node_id for broker in c.call("Metadata", 9, topics=[]).brokers)


def test_a_broker_stops_copying_once_its_right_is_withdrawn(new_cluster: Callable[..., Cluster]) -> None:
    own = {"super.users": "User:ANONYMOUS;User:n1", "inter.broker.listener.name": "INNER"}
    cluster = new_cluster(2, voters=1, settings=SETTINGS | own)
    for node in cluster.nodes.values():
        inner = f",INNER://127.0.0.1:{free_port()}"
        node.properties["listeners"] += inner
        node.properties["advertised.listeners"] += inner
        node.properties["listener.security.protocol.map"] += ",INNER:SASL_PLAINTEXT"
        log_in_on(node, "inner")
    set_right(cluster.start()[1], "n2", ALLOW)
    topic = create_topic(cluster, assignment=[[1, 2]])
    send(cluster, topic, [b"before"])
    wait_isr(cluster, topic, [1, 2])
    set_right(cluster[1], "n2", DENY)
    send(cluster, topic, [b"after the denial"])
    wait_isr(cluster, topic, [1])
    cluster[2].stop()
    stored = b"".join(file.read_bytes() for file in cluster[2].segments(topic))
    assert b"before" in stored and b"after the denial" not in stored

    call(cluster, "DeleteAcls", 2, filters=[acl_filter(permission_type=DENY)])
    cluster[2].start()
    wait_isr(cluster, topic, [1, 2])


def test_a_broker_loses_its_session_with_its_right(new_cluster: Callable[..., Cluster]) -> None:
    cluster = new_cluster(2, voters=1, settings=SETTINGS)
    guard_controllers(cluster, "User:n1")
    cluster[1].start()
    set_right(cluster[1], "n2", ALLOW)
    cluster.start()
    eventually(lambda: brokers(cluster[1]) == [1, 2])
    set_right(cluster[1], "n2", DENY)
    eventually(lambda: brokers(cluster[1]) == [1])
    call(cluster, "DeleteAcls", 2, filters=[acl_filter(permission_type=DENY)])
    eventually(lambda: brokers(cluster[1]) == [1, 2])


def test_a_voter_stops_getting_the_metadata_log(new_cluster: Callable[..., Cluster]) -> None:
    cluster = new_cluster(3, settings=SETTINGS)
    guard_controllers(cluster, "User:n1;User:n2;User:n3")
    set_right(cluster.start()[1], "n3", ALLOW)
    for node in cluster[1], cluster[2]:
        node.stop()
        node.properties["super.users"] = "User:ANONYMOUS;User:n1;User:n2"
    cluster.start()
    before = create_topic(cluster, assignment=[[3]])
    eventually(lambda: set_right(cluster[1], "n3", DENY) is None)
    eventually(lambda: all("has lost the right" in cluster[node].output() for node in (1, 2)))
    eventually(lambda: roles(cluster)[0].id != 3)
    after = eventually(lambda: create_topic(cluster, assignment=[[1]], name=unique()))
    eventually(lambda: brokers(cluster[1]) == [1, 2])
    cluster[3].kill()
    stored = b"".join(file.read_bytes() for file in (cluster[3].data / "__cluster_metadata-0").iterdir())
    assert before.encode() in stored and after.encode() not in stored
