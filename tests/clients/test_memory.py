"""Topics with ack.durability=memory."""

import pytest

from clients import (
    TOPIC,
    alter_config,
    coordinator,
    create_topic,
    describe_config,
    leader,
    numbered,
    read_log,
    send,
    try_create,
    unique,
    wait_isr,
)
from cluster import Cluster, Node, eventually
from wire import Connection, batch

KEY, INVALID_CONFIG = "ack.durability", 40
MEMORY = {KEY: "memory"}
CONFESSION = "may have lost records that they acknowledged from memory"
pytestmark = pytest.mark.beyond


def is_in_memory(node: Node) -> bool:
    """Whether it has noted on disk that it acknowledges some topic from memory."""
    return any(node.data.glob("journal/unsynced-*[0-9]"))


def stored(cluster: Cluster, topic: str) -> list[bytes]:
    return [record.value for record in read_log(cluster, topic)]


def test_only_its_own_setting_switches_it_on(single):
    topic = create_topic(single, config={"flush.messages": 100_000, "flush.ms": 60_000})
    send(single, topic, numbered(5))
    assert describe_config(single, TOPIC, topic)[KEY].value == "disk" and not is_in_memory(single[1])
    refusal = try_create(single, unique(), config={KEY: "ram"})
    assert refusal.error_code == INVALID_CONFIG and "memory" in refusal.error_message

    assert alter_config(single, TOPIC, topic, MEMORY) == 0
    assert describe_config(single, TOPIC, topic)[KEY].value == "memory"
    eventually(lambda: is_in_memory(single[1]))
    send(single, topic, numbered(5, 5))
    assert alter_config(single, TOPIC, topic, {KEY: "disk"}) == 0
    eventually(lambda: not is_in_memory(single[1]))
    single.kill()
    single.start()
    assert stored(single, topic) == numbered(10) and CONFESSION not in single[1].output()


def test_the_default_spares_internal_topics(new_cluster):
    cluster = new_cluster(settings={"log.ack.durability": "memory"}).start()
    node, topic = cluster[1], create_topic(cluster)
    coordinator(cluster, "readers")
    send(cluster, topic, numbered(5))
    eventually(lambda: is_in_memory(node))

    assert describe_config(cluster, TOPIC, "__consumer_offsets")[KEY].value == "disk"
    assert alter_config(cluster, TOPIC, "__consumer_offsets", MEMORY) == INVALID_CONFIG
    assert alter_config(cluster, TOPIC, topic, {KEY: "disk"}) == 0
    eventually(lambda: not is_in_memory(node))


def test_a_single_node_loses_nothing_in_a_clean_stop_and_returns_by_itself_from_a_kill(single):
    node, topic = single[1], create_topic(single, config=MEMORY)
    eventually(lambda: is_in_memory(node))
    written = numbered(300, size=1000) + numbered(30, 300, size=200_000)
    send(single, topic, written, linger_ms=0)
    assert stored(single, topic) == written
    node.stop()
    assert not is_in_memory(node)
    node.start()
    assert stored(single, topic) == written

    eventually(lambda: is_in_memory(node))
    send(single, topic, numbered(50))
    node.kill()
    node.start()
    kept = stored(single, topic)
    eventually(lambda: CONFESSION in node.output())
    assert kept == (written + numbered(50))[: max(len(kept), len(written))]
    with Connection(node.port) as c:
        assert c.produce(topic, batch([b"new"])).base_offset == len(kept)


def test_killing_one_of_three_nodes_loses_nothing_and_all_three_return_by_themselves(trio):
    topic = create_topic(trio, replicas=3, config={**MEMORY, "min.insync.replicas": 2})
    eventually(lambda: all(is_in_memory(node) for node in trio.live()))
    victim, written = leader(trio, topic), numbered(200)
    with Connection(victim.port) as c:
        assert [c.produce(topic, batch([value])).base_offset for value in written] == list(range(200))
        victim.kill()
    assert stored(trio, topic) == written
    victim.start()
    wait_isr(trio, topic, [1, 2, 3])

    trio.kill()
    trio.start()
    wait_isr(trio, topic, [1, 2, 3])
    assert stored(trio, topic) == written
