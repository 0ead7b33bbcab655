"""What replicas promise to clients: epochs, hints, reads by rack, and state that follows the log to a new leader."""

import shutil

import pytest
from confluent_kafka import TopicPartition

from clients import (
    alter_config,
    call,
    consumer,
    create_topic,
    leader,
    numbered,
    partition_state,
    poll,
    producer,
    read_log,
    send,
    wait_isr,
)
from cluster import eventually
from test_replication import SAFE, on_disk, stored, wait_leader
from wire import EARLIEST, LATEST, Connection, batch, batches, fetch_fields, produce_fields, values

NOT_LEADER, TIMED_OUT, AFTER_APPEND, OUT_OF_ORDER, FENCED_EPOCH, UNKNOWN_EPOCH, NOT_AVAILABLE = 6, 7, 20, 45, 74, 75, 78
TOPIC = 2
PATIENT = {"broker.session.timeout.ms": 120000, "replica.lag.time.max.ms": 120000}


@pytest.fixture
def quartet(new_cluster):
    """Makes brokers 2 to 4, which may all die while node 1, the only voter, lives."""
    return lambda **settings: new_cluster(4, voters=1, settings=settings).start()


def end_of_epoch(node, topic, epoch, current=-1):
    wanted = [{"partition": 0, "current_leader_epoch": current, "leader_epoch": epoch}]
    with Connection(node.port) as c:
        reply = c.call("OffsetForLeaderEpoch", 4, replica_id=-1, topics=[{"topic": topic, "partitions": wanted}])
    found = reply.topics[0].partitions[0]
    return found.error_code or (found.leader_epoch, found.end_offset)


def test_the_end_of_each_epoch_is_told_by_the_leader_alone(trio):
    topic = create_topic(trio, assignment=[[1, 2, 3]])
    send(trio, topic, numbered(3))
    trio[1].stop()
    new = leader(trio, topic)
    epoch = partition_state(trio, topic, ask=new).leader_epoch
    assert end_of_epoch(new, topic, epoch) == (epoch, 3)
    send(trio, topic, numbered(2))
    assert [end_of_epoch(new, topic, e) for e in (0, epoch, epoch + 1, -1)] == [(0, 3), (epoch, 5), (-1, -1), (-1, -1)]
    assert [end_of_epoch(new, topic, 0, current) for current in (0, epoch + 1)] == [FENCED_EPOCH, UNKNOWN_EPOCH]
    assert end_of_epoch(trio[5 - new.id], topic, 0) == NOT_LEADER

    diverged = fetch_fields(topic, {0: 4}, max_wait_ms=60000, min_bytes=1)
    diverged["topics"][0]["partitions"][0]["last_fetched_epoch"] = 0
    with Connection(new.port) as c:
        reply = c.call("Fetch", 12, **diverged).responses[0].partitions[0]
    assert (reply.diverging_epoch.epoch, reply.diverging_epoch.end_offset, values(reply.records)) == (0, 3, [])


@pytest.mark.beyond
def test_special_replica_ids_see_what_kafka_shows_them(new_cluster):
    cluster = new_cluster(2, voters=1, settings=PATIENT).start()
    topic = create_topic(cluster, assignment=[[1, 2]])
    send(cluster, topic, numbered(2))

    def latest(node, replica_id):
        topics = [{"name": topic, "partitions": [{"partition_index": 0, "timestamp": LATEST}]}]
        with Connection(node.port) as c:
            found = c.call("ListOffsets", 7, replica_id=replica_id, topics=topics).topics[0].partitions[0]
        return found.error_code, found.offset

    assert [latest(cluster[2], replica_id) for replica_id in (-1, -2, 1)] == [
        (NOT_LEADER, -1),
        (0, 2),
        (NOT_LEADER, -1),
    ]
    with Connection(cluster[2].port) as c:
        assert [c.fetch(topic, 0, version=10, replica_id=it).error_code for it in (-2, -3, 1)] == [
            NOT_LEADER,
            0,
            NOT_LEADER,
        ]
    cluster[2].pause()
    with Connection(cluster[1].port) as c:
        assert c.produce(topic, batch([b"uncommitted"]), acks=1).error_code == 0
        assert [latest(cluster[1], replica_id) for replica_id in (-1, -2, 2)] == [(0, 2), (0, 3), (0, 3)]
        # Unlike in Kafka, nobody can pass for a follower and so commit records that it lacks.
        assert values(c.fetch(topic, 0, replica_id=2).records) == numbered(2)
        assert c.fetch(topic, 3, replica_id=2).high_watermark == 2


def test_the_wrong_broker_says_who_leads(trio):
    topic = create_topic(trio, assignment=[[1, 2]])

    def hinted(node):
        with Connection(node.port) as c:
            produced = c.call("Produce", 11, **produce_fields(topic, batch([b"x"])))
            fields = fetch_fields(topic, {0: 0})
            fields["topics"] = [
                {"topic_id": c.describe(topic).topic_id, "partitions": fields["topics"][0]["partitions"]}
            ]
            del fields["replica_id"]
            fetched = c.call("Fetch", 16, **fields)
        answers = [(produced, produced.responses[0].partition_responses[0])]
        # A follower in the ISR serves the fetch itself.
        answers += [(fetched, fetched.responses[0].partitions[0])] * (node.id == 3)
        for reply, answer in answers:
            assert (answer.error_code, answer.current_leader.leader_id) == (NOT_LEADER, 1)
            assert [(e.node_id, e.port) for e in reply.node_endpoints] == [(1, trio[1].port)]
        return True

    for node in (trio[2], trio[3]):
        eventually(lambda node=node: hinted(node))


def test_a_waiting_fetch_ends_when_leadership_moves(trio):
    topic = create_topic(trio, assignment=[[1, 2]])
    trio[1].stop()
    wait_leader(trio, topic, 2)
    trio.start()
    wait_isr(trio, topic, [1, 2])
    with Connection(trio[2].port) as c:
        epoch = c.describe(topic).partitions[0].leader_epoch
        c.send("Fetch", 12, **fetch_fields(topic, {0: 0}, leader_epoch=epoch, min_bytes=1, max_wait_ms=120000))
        wanted = [{"topic": topic, "partitions": [0]}]
        call(trio, "ElectLeaders", 2, election_type=0, topic_partitions=wanted, timeout_ms=20000)
        assert c.receive("Fetch", 12).responses[0].partitions[0].error_code == FENCED_EPOCH


def test_a_retry_is_known_to_the_next_leader(trio):
    topic = create_topic(trio, assignment=[[1, 2, 3]], config=SAFE)
    first, second = (batch([b"a", b"b"], producer=(77, 0, sequence)) for sequence in (0, 2))
    with Connection(trio[1].port) as c:
        assert [c.produce(topic, b).base_offset for b in (first, second)] == [0, 2]
    trio[1].kill()
    with Connection(leader(trio, topic).port) as c:
        assert [c.produce(topic, b).base_offset for b in (first, second)] == [0, 2]
        assert c.produce(topic, batch([b"gap"], producer=(77, 0, 9))).error_code == OUT_OF_ORDER
    assert stored(trio, topic) == [b"a", b"b", b"a", b"b"]


def test_a_retry_waits_for_its_original_and_a_shrinking_isr_fails_both(quartet):
    cluster = quartet(**PATIENT)
    topic, once = create_topic(cluster, assignment=[[2, 3]], config=SAFE), batch([b"once"], producer=(5, 0, 0))
    cluster[3].pause()
    with Connection(cluster[2].port) as c:
        assert [c.produce(topic, once, timeout_ms=100).error_code for _ in range(2)] == [TIMED_OUT, TIMED_OUT]
        c.send("Produce", 9, **produce_fields(topic, once, timeout_ms=60000))
        cluster[3].kill()
        assert c.receive("Produce", 9).responses[0].partition_responses[0].error_code in (AFTER_APPEND, 19)
        assert c.produce(topic, batch([b"hidden"]), acks=1).base_offset == 1
        assert c.list_offset(topic, LATEST).offset == 0, "nothing is committed below min.insync.replicas"
        cluster.start()
        eventually(lambda: values(c.fetch(topic, 0).records) == [b"once", b"hidden"])


def test_a_new_leader_tells_no_latest_offset_until_it_is_sure(quartet):
    cluster = quartet(**PATIENT)
    topic = create_topic(cluster, assignment=[[2, 3, 4]])
    send(cluster, topic, [b"committed"])
    cluster[4].pause()
    with Connection(cluster[2].port) as c:
        assert c.produce(topic, batch([b"open"]), timeout_ms=0).error_code == TIMED_OUT
    with Connection(cluster[3].port) as c:
        eventually(lambda: c.fetch(topic, 2).error_code == 0)
        cluster[2].kill()
        eventually(lambda: c.list_offset(topic, LATEST).error_code == NOT_AVAILABLE)
        assert c.list_offset(topic, EARLIEST).offset == 0
        cluster[4].resume()
        eventually(lambda: c.list_offset(topic, LATEST).offset == 2)


def test_a_slow_follower_leaves_the_isr_by_lag_alone(quartet):
    cluster = quartet(**PATIENT | {"replica.lag.time.max.ms": 1000})
    topic = create_topic(cluster, assignment=[[2, 3]])
    cluster[3].pause()
    with Connection(cluster[2].port) as c:
        assert c.produce(topic, batch([b"x"])).error_code == 0
    wait_isr(cluster, topic, [2])
    cluster[3].resume()
    wait_isr(cluster, topic, [2, 3])


def test_an_eligible_replica_leads_when_the_last_leader_returns_wiped(quartet):
    cluster = quartet()
    topic = create_topic(cluster, assignment=[[2, 3, 4]], config=SAFE)
    for node, isr in ((4, [2, 3]), (3, [2])):
        send(cluster, topic, [b"before %d left" % node])
        cluster[node].kill()
        wait_isr(cluster, topic, isr)
    cluster[2].kill()
    shutil.rmtree(cluster[2].data)
    for node in (2, 4):
        cluster[node].start()
    assert partition_state(cluster, topic).leader_id == -1
    cluster.start()
    wait_isr(cluster, topic, [2, 3, 4])
    assert stored(cluster, topic) == [b"before 4 left", b"before 3 left"]


def test_an_unclean_election_takes_the_longest_log(quartet):
    cluster = quartet()
    topic = create_topic(cluster, assignment=[[2, 3, 4]])
    for node, isr in ((3, [2, 4]), (4, [2]), (2, [])):
        send(cluster, topic, [b"%d" % node])
        cluster[node].kill()
        wait_isr(cluster, topic, isr)
    for node in (3, 4):
        cluster[node].start()
    assert alter_config(cluster, TOPIC, topic, {"unclean.leader.election.enable": "true"}) == 0
    wait_leader(cluster, topic, 4)
    send(cluster, topic, [b"new"])
    cluster.start()
    wait_isr(cluster, topic, [2, 3, 4])
    cluster[2].stop()
    assert [value for _, value in on_disk(cluster[2], topic)] == [b"3", b"4", b"new"]


@pytest.mark.parametrize("victim", [2, 3])
def test_a_damaged_replica_repairs_itself(quartet, victim):
    cluster = quartet()
    topic, sent = create_topic(cluster, assignment=[[2, 3]]), numbered(500, size=1000)
    send(cluster, topic, sent)
    cluster[victim].stop()
    segment = cluster[victim].segments(topic)[0]
    whole = segment.read_bytes()
    segment.write_bytes(whole[:1000] + b"rot" + whole[1003:])
    cluster.start()
    wait_isr(cluster, topic, [2, 3])
    # Only a read finds this damage.
    with Connection(cluster[victim].port) as c:
        assert c.fetch(topic, 0).error_code != 0
    eventually(lambda: "is repaired" in cluster[victim].output())
    wait_isr(cluster, topic, [2, 3])
    cluster[5 - victim].stop()
    wait_leader(cluster, topic, victim)
    assert stored(cluster, topic) == sent


def test_the_log_start_follows_and_a_replica_left_behind_starts_over(quartet):
    cluster = quartet()
    topic = create_topic(cluster, assignment=[[2, 3, 4]])
    send(cluster, topic, [b"old"])
    cluster[4].stop()
    with Connection(cluster[2].port) as c:
        assert [c.produce(topic, batch(numbered(10, start))).base_offset for start in (1, 11)] == [1, 11]
        wanted = [{"name": topic, "partitions": [{"partition_index": 0, "offset": 15}]}]
        assert c.call("DeleteRecords", 2, topics=wanted, timeout_ms=30000).topics[0].partitions[0].low_watermark == 15
    cluster[2].kill()
    assert stored(cluster, topic) == numbered(6, 15)
    cluster.start()
    wait_isr(cluster, topic, [2, 3, 4])
    with Connection(cluster[4].port) as c:
        eventually(lambda: c.fetch(topic, 15).log_start_offset == 15)
        assert values(c.fetch(topic, 15).records) == numbered(10, 11)


def test_a_tombstone_outlives_compaction_until_every_replica_has_it(quartet):
    config = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
    cluster = quartet()
    topic = create_topic(cluster, assignment=[[2, 3]], config=config)
    client = producer(cluster)

    def write(key, value):
        client.produce(topic, value, key)
        assert client.flush(30) == 0

    def compacts_to(expected):
        write(b"roll", b"roll")
        return [(r.key, r.value) for r in read_log(cluster, topic) if r.key != b"roll"] == expected

    write(b"gone", b"value")
    cluster[3].stop()
    write(b"gone", None)
    # Several passes, each of which would have dropped it.
    for value in numbered(3):
        write(b"kept", b"overwritten")
        write(b"kept", value)
        eventually(lambda value=value: compacts_to([(b"gone", None), (b"kept", value)]))
    cluster.start()
    wait_isr(cluster, topic, [2, 3])
    cluster[2].stop()
    eventually(lambda: compacts_to([(b"kept", b"2")]))


def test_a_consumer_reads_from_its_own_rack(new_cluster):
    selector = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
    racks = {node: {"broker.rack": rack} for node, rack in zip((1, 2, 3), "abc", strict=True)}
    cluster = new_cluster(3, settings=selector, per_node=racks).start()
    topic = create_topic(cluster, assignment=[[1, 2]])
    send(cluster, topic, [b"first"])
    with Connection(cluster[1].port) as c:
        replies = [c.fetch(topic, 0, rack_id=rack, min_bytes=1, max_wait_ms=60000) for rack in "abc"]
    assert [(r.preferred_read_replica, len(batches(r.records))) for r in replies] == [(-1, 1), (2, 0), (-1, 1)]
    with Connection(cluster[2].port) as c:
        assert c.fetch(topic, 0, version=10).error_code == NOT_LEADER
        c.send("Fetch", 12, **fetch_fields(topic, {0: 1}, min_bytes=1, max_wait_ms=60000))
        send(cluster, topic, [b"second"])
        assert values(c.receive("Fetch", 12).responses[0].partitions[0].records) == [b"second"]
    client = consumer(cluster, client_rack="b")
    client.assign([TopicPartition(topic, 0, EARLIEST)])
    assert [message.value() for message in poll(client, 2)] == [b"first", b"second"]
    client.close()


def test_nodes_with_different_shard_counts_replicate_every_partition(new_cluster):
    cluster = new_cluster(2, voters=1, per_node={1: {"shard.count": 1}, 2: {"shard.count": 2}}).start()
    topic = create_topic(cluster, partitions=8, replicas=2, config=SAFE)
    for partition in range(8):
        with Connection(leader(cluster, topic, partition).port) as c:
            assert c.produce(topic, batch([b"x"]), partition).error_code == 0
