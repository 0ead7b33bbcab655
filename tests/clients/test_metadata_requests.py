"""Metadata is answered promptly, whatever other clients ask and whether or not there is a controller."""

import time

from clients import create_topic
from cluster import eventually
from pressure import wide_topic
from tenants import DESCRIBE, TOPIC, Tenant, guard
from wire import Connection, batch, frame

UNKNOWN_TOPIC_OR_PARTITION, COORDINATOR_NOT_AVAILABLE = 3, 15


def test_metadata_for_a_missing_topic_does_not_wait_for_the_controller(new_cluster):
    cluster = new_cluster(2, voters=1, settings={"broker.session.timeout.ms": 9000}).start()
    topic = create_topic(cluster, assignment=[[2]])
    cluster[1].kill()
    with Connection(cluster[2].port) as c:

        def error_codes() -> list[int]:
            asked = [{"name": topic}, {"name": "missing"}]
            return [t.error_code for t in c.call("Metadata", 9, topics=asked, allow_auto_topic_creation=True).topics]

        began = time.monotonic()
        assert error_codes() == [0, UNKNOWN_TOPIC_OR_PARTITION]
        assert c.call("FindCoordinator", 3, key="group", key_type=0).error_code == COORDINATOR_NOT_AVAILABLE
        assert time.monotonic() - began < 3
        cluster[1].start()
        eventually(lambda: error_codes() == [0, 0])


def test_other_clients_large_metadata_does_not_hold_up_a_producer(new_cluster):
    cluster = new_cluster(settings={"shard.count": 1}).start()
    topic, names = create_topic(cluster), [{"name": str(i).ljust(240, "x")} for i in range(450)]
    ask = frame("Metadata", 9, topics=names, allow_auto_topic_creation=False)

    def refresh(connection: Connection) -> None:
        connection.socket.sendall(ask)
        connection.read_frame()

    for _ in range(1500):
        with Connection(cluster[1].port) as passer_by:
            refresh(passer_by)
    with Connection(cluster[1].port) as c:
        began = time.monotonic()
        refresh(c)
        refresh(c)
        assert c.produce(topic, batch([b"v"])).error_code == 0
        assert time.monotonic() - began < 3


def test_a_large_answer_is_right_in_every_version_and_follows_changes(new_cluster):
    cluster = new_cluster().start()
    expected = {wide_topic(cluster, 600): 600}
    with Connection(cluster[1].port) as c:
        for _ in range(2):
            for version in [*range(1, 13)] * 2:
                reply = c.call("Metadata", version, topics=None)
                assert {topic.name: len(topic.partitions) for topic in reply.topics} == expected
            expected[create_topic(cluster)] = 1


def test_a_large_answer_is_shared_only_by_those_who_may_see_the_same(new_cluster):
    cluster = guard(new_cluster()).start()
    node, first, second = cluster[1], wide_topic(cluster, 600), wide_topic(cluster, 600)

    def shown(c: Connection) -> tuple[set[str], int]:
        reply = c.call("Metadata", 9, topics=None)
        return {topic.name for topic in reply.topics}, reply.brokers[0].port

    with Connection(node.port) as admin, Tenant(node) as one, Tenant(node) as other:
        one.grant(DESCRIBE, TOPIC, first)
        other.grant(DESCRIBE, TOPIC, second)
        with Tenant(node, user="node1") as super_user:
            for _ in range(2):
                assert shown(admin) == ({first, second}, node.port)
                assert shown(super_user) == ({first, second}, node.tenant_port)
                assert (shown(one)[0], shown(other)[0]) == ({first}, {second})
        one.revoke()
        assert shown(one)[0] == set()
