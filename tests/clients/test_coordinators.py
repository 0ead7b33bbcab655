"""Coordinators that have too few replicas, have been replaced, or are short of memory."""

import re
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from clients import consumer, coordinator, create_topic, poll, send, unique
from cluster import Cluster, Node, eventually
from wire import Connection

OFFSET_METADATA_TOO_LARGE, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR = 12, 15, 16
POLICY_VIOLATION, PRODUCER_FENCED, INVALID_REGULAR_EXPRESSION = 44, 90, 128
BUDGET_MIB = 64
NewCluster = Callable[..., Cluster]


def commit(node: Node, group: str, topic: str, metadata: str = "", partitions: int = 1, offset: int = 7) -> int:
    offsets = [
        {"partition_index": i, "committed_offset": offset, "committed_metadata": metadata} for i in range(partitions)
    ]
    with Connection(node.port) as c:
        topics = [{"name": topic, "partitions": offsets}]
        reply = c.call("OffsetCommit", 8, group_id=group, generation_id_or_member_epoch=-1, topics=topics)
        return int(max(partition.error_code for partition in reply.topics[0].partitions))


def committed(node: Node, group: str) -> list[int]:
    with Connection(node.port) as c:
        reply = c.call("OffsetFetch", 5, group_id=group, topics=None)
        return [partition.committed_offset for topic in reply.topics for partition in topic.partitions]


def init(node: Node, name: str) -> Any:
    with Connection(node.port) as c:
        return c.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=60000)


def new_producer(node: Node, name: str) -> dict[str, Any]:
    reply = eventually(lambda: (reply := init(node, name)).error_code == 0 and reply)
    return {"transactional_id": name, "producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}


def add_partition(node: Node, who: dict[str, Any], topic: str) -> int:
    fields = {f"v3_and_below_{k}": v for k, v in who.items()}
    with Connection(node.port) as c:
        reply = c.call("AddPartitionsToTxn", 3, **fields, v3_and_below_topics=[{"name": topic, "partitions": [0]}])
        return int(reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)


def join(node: Node, group: str, metadata: bytes = b"") -> Any:
    offer = {"protocol_type": "any", "protocols": [{"name": "any", "metadata": metadata}]}
    with Connection(node.port) as c:
        return c.call("JoinGroup", 3, group_id=group, session_timeout_ms=120000, rebalance_timeout_ms=90000, **offer)


def join_modern(node: Node, group: str, topics: Sequence[str] = (), pattern: str = "") -> int:
    """ConsumerGroupHeartbeat v1, which kafka-python cannot encode."""

    def length(count: int) -> bytes:
        high, low = divmod(count + 1, 128)
        return bytes([low | 128, high] if high else [low])

    def text(value: str) -> bytes:
        return length(len(value.encode())) + value.encode()

    subscription = length(len(topics)) + b"".join(map(text, topics)) + text(pattern)
    member = text(group) + text("member") + struct.pack(">ibbi", 0, 0, 0, 9000)
    request = struct.pack(">hhihb", 68, 1, 1, -1, 0) + member + subscription + b"\0\1\0"
    with Connection(node.port) as c:
        c.socket.sendall(struct.pack(">i", len(request)) + request)
        return int(struct.unpack_from(">h", c.read_frame(), 9)[0])


def name_on(cluster: Cluster, node_id: int, key_type: int = 0) -> str:
    return str(eventually(lambda: coordinator(cluster, name := unique("g"), key_type).id == node_id and name))


def stop_second(cluster: Cluster) -> None:
    cluster[2].stop()
    with Connection(cluster[1].port) as c:
        eventually(lambda: all(p.isr_nodes == [1] for p in c.describe("__consumer_offsets").partitions))


def test_a_stable_group_lives_on_while_the_offsets_topic_is_below_its_minimum_isr(new_cluster: NewCluster) -> None:
    cluster = new_cluster(2, voters=1, settings={"min.insync.replicas": 2}).start()
    topic, group, node = create_topic(cluster, assignment=[[1]]), name_on(cluster, 1), cluster[1]
    with Connection(node.port) as c:
        eventually(lambda: commit(node, group, topic) == 0)
        joined = join(node, group)
        member = {"group_id": group, "member_id": joined.member_id, "generation_id": joined.generation_id}
        assert c.call("SyncGroup", 3, **member, assignments=[]).error_code == 0
        other = name_on(cluster, 1)
        eventually(lambda: commit(node, other, topic) == 0)
        stop_second(cluster)
        assert c.call("Heartbeat", 3, **member).error_code == 0
        assert commit(node, other, topic, offset=8) == COORDINATOR_NOT_AVAILABLE
        assert (committed(node, group), committed(node, other)) == ([7], [7])
        cluster[2].start()
        eventually(lambda: commit(node, other, topic, offset=8) == 0)


@pytest.mark.kafka4
def test_consumers_go_on_past_their_sessions_below_the_minimum_isr(new_cluster: NewCluster) -> None:
    brief = {"min.session.timeout.ms": 4000, "session.timeout.ms": 4000}
    brief |= {"min.heartbeat.interval.ms": 500, "heartbeat.interval.ms": 500}
    settings = {"min.insync.replicas": 2, "group.min.session.timeout.ms": 4000}
    cluster = new_cluster(2, voters=1, settings=settings | {f"group.consumer.{k}": v for k, v in brief.items()}).start()
    topic, lost = create_topic(cluster, assignment=[[1]]), []
    protocols: list[dict[str, Any]] = [
        {"session_timeout_ms": 4000, "heartbeat_interval_ms": 500},
        {"group_protocol": "consumer"},
    ]
    commits = {"enable_auto_commit": True, "auto_commit_interval_ms": 500}
    clients = [consumer(cluster, name_on(cluster, node), **commits, **it) for node in (1, 2) for it in protocols]
    for client in clients:
        client.subscribe([topic], on_revoke=lambda _, partitions: lost.extend(partitions))

    def deliver() -> None:
        send(cluster, topic, [b"v"], bootstrap_servers=cluster[1].address)
        assert [len(poll(client, 1)) for client in clients] == [1] * len(clients)

    deliver()
    stop_second(cluster)
    began = time.monotonic()
    while time.monotonic() - began < 6:
        deliver()
    assert lost == []
    cluster[2].start()
    for client in clients:
        client.close()


@pytest.mark.beyond
def test_a_thawed_coordinator_does_not_fence_the_producer_of_its_successor(new_cluster: NewCluster) -> None:
    cluster = new_cluster(3, voters=1, settings={"broker.session.timeout.ms": 3000}).start()
    topic, name, old = create_topic(cluster, assignment=[[1]]), name_on(cluster, 2, key_type=1), cluster[2]
    new_producer(old, name)
    with Connection(old.port) as stale, Connection(cluster[1].port) as c:
        stale.call("ApiVersions", 0)
        old.pause()
        found = eventually(lambda: (n := c.call("FindCoordinator", 3, key=name, key_type=1).node_id) in (1, 3) and n)
        who = new_producer(cluster[found], name)
        assert add_partition(cluster[found], who, topic) == 0
        stale.send("EndTxn", 3, **who, committed=True)
        old.resume()
        assert stale.receive("EndTxn", 3).error_code in (NOT_COORDINATOR, COORDINATOR_NOT_AVAILABLE)
    assert add_partition(cluster[found], who | {"producer_epoch": who["producer_epoch"] + 1}, topic) == PRODUCER_FENCED


def test_an_epoch_that_was_never_given_out_is_fenced_and_not_retried(single: Cluster) -> None:
    topic, node = create_topic(single), coordinator(single, name := unique("tx"), key_type=1)
    who = new_producer(node, name)
    assert add_partition(node, who | {"producer_epoch": who["producer_epoch"] + 1}, topic) == PRODUCER_FENCED


def test_an_offsets_metadata_is_measured_in_utf16_units(single: Cluster) -> None:
    topic, node = create_topic(single), coordinator(single, group := unique("g"))
    eventually(lambda: commit(node, group, topic) == 0)
    codes = [commit(node, group, topic, text) for text in ("€" * 4096, "😀" * 2048, "€" * 4097, "😀" * 2048 + "a")]
    assert codes == [0, 0, OFFSET_METADATA_TOO_LARGE, OFFSET_METADATA_TOO_LARGE]


@pytest.mark.kafka4
def test_patterns_have_the_syntax_of_re2(single: Cluster) -> None:
    topic, node = create_topic(single), coordinator(single, group := unique("g"))
    eventually(lambda: commit(node, group, topic) == 0)
    taken, refused = [r"\Qa(\E", "a{", "a{,2}", r"\141", r"[\w-.]", "[[a]", r"\p{^Lu}"], ["a**", "(?x)a", "a{1001}"]
    codes = [join_modern(node, group, pattern=pattern) for pattern in taken + refused]
    assert codes == [0] * len(taken) + [INVALID_REGULAR_EXPRESSION] * len(refused)

    new_producer(coordinator(single, "é{1", key_type=1), "é{1")
    with Connection(node.port) as c:
        reply = c.call("ListTransactions", 2, duration_filter=-1, transactional_id_pattern=r".{\061")
        assert [state.transactional_id for state in reply.transaction_states] == ["é{1"]


FLOODS: dict[str, tuple[int, Callable[[Node, str, str], int]]] = {
    "offsets": (400, lambda node, name, topic: commit(node, name, topic, "m" * 4000, 200)),
    "groups": (1000, lambda node, name, topic: commit(node, name.ljust(30_000), topic)),
    "classic members": (400, lambda node, name, _: int(join(node, name, bytes(900_000)).error_code)),
    "subscriptions": (100, lambda node, name, _: join_modern(node, name, [f"{i:0200}" for i in range(2000)])),
    "transactional ids": (1000, lambda node, name, _: int(init(node, name.ljust(30_000)).error_code)),
}


@pytest.mark.beyond
@pytest.mark.parametrize("kind", FLOODS)
def test_coordinators_stay_within_the_memory_budget(new_cluster: NewCluster, kind: str) -> None:
    settings = {"memory.budget.bytes": BUDGET_MIB << 20, "group.initial.rebalance.delay.ms": 0}
    cluster = new_cluster(settings=settings).start()
    topic, node = create_topic(cluster, partitions=200), coordinator(cluster, "g")
    eventually(lambda: commit(node, "g", topic) == 0)
    who = new_producer(coordinator(cluster, "tx", key_type=1), "tx")
    idle, (count, grow) = node.rss_mib(), FLOODS[kind]
    codes = [grow(node, f"g{number}", topic) for number in range(count)]
    assert set(codes) == {0, POLICY_VIOLATION}
    assert node.rss_mib() - idle < 1.25 * BUDGET_MIB
    eventually(lambda: re.search("refusing .* raise memory.budget.bytes", node.output()))
    assert (commit(node, "g", topic, offset=8), add_partition(node, who, topic)) == (0, 0)


@pytest.mark.beyond
def test_offsets_that_outgrow_a_lowered_budget_load_whole(new_cluster: NewCluster) -> None:
    cluster = new_cluster(settings={"shard.count": 1}).start()
    topic, node = create_topic(cluster, partitions=200), coordinator(cluster, "g")
    groups = [f"g{number}" for number in range(16)]
    eventually(lambda: all(commit(node, group, topic, "m" * 4000, 200) == 0 for group in groups))
    node.stop()
    node.properties["memory.budget.bytes"] = 32 << 20
    node.start()
    eventually(lambda: all(committed(node, group) == [7] * 200 for group in groups))
    assert commit(node, "g0", topic, "m" * 4000, 200, offset=8) == 0
    eventually(lambda: commit(node, "new", topic) == POLICY_VIOLATION)
    with Connection(node.port) as c:
        assert not any(result.error_code for result in c.call("DeleteGroups", 2, groups_names=groups).results)
    assert commit(node, "new", topic) == 0
