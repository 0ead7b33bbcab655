"""Transactions: atomicity, isolation, fencing and exactly-once processing."""

import asyncio

import aiokafka
import kafka
import pytest
from confluent_kafka import KafkaException, TopicPartition

from clients import call, consumer, coordinator, create_topic, leader, numbered, poll, producer, send, unique, wait_isr
from cluster import eventually
from transactor import Writer
from wire import EARLIEST, LATEST, Connection, batch


def transactional(cluster, name=None, **settings):
    client = producer(cluster, transactional_id=name or unique("tx"), **settings)
    client.init_transactions(60)
    return client


def begin(client, topic, *values, partition=0):
    client.begin_transaction()
    for value in values:
        client.produce(topic, value, partition=partition)
    assert client.flush(30) == 0


def visible(cluster, topic, partition=0, isolation="read_committed"):
    client = consumer(cluster, isolation_level=isolation, enable_partition_eof=True)
    client.assign([TopicPartition(topic, partition, EARLIEST)])
    found = []
    while (message := client.poll(30)) is not None and not message.error():
        found.append(message.value())
    client.close()
    return found


def stable_and_end(cluster, topic):
    with Connection(leader(cluster, topic).port) as c:
        return tuple(c.list_offset(topic, LATEST, isolation_level=level).offset for level in (1, 0))


def test_interleaved_commits_and_aborts_across_a_crash(single):
    topic, a, b = create_topic(single, config={"segment.ms": 1}), transactional(single), transactional(single)
    for i in range(4):
        begin(a, topic, b"a%d" % i)
        begin(b, topic, b"b%d" % i)
        (a if i % 2 else b).abort_transaction(30)
        (b if i % 2 else a).commit_transaction(30)
    eventually(lambda: stable_and_end(single, topic) == (16, 16))
    for _ in range(2):
        assert visible(single, topic) == [b"a0", b"b1", b"a2", b"b3"]
        assert len(visible(single, topic, isolation="read_uncommitted")) == 8
        single[1].kill()
        single.start()


def test_an_open_transaction_holds_readers_back_and_is_listed(single):
    topic, name = create_topic(single), unique("tx")
    client = transactional(single, name)
    send(single, topic, [b"before"])
    begin(client, topic, b"inside")
    send(single, topic, [b"after"])
    assert stable_and_end(single, topic) == (1, 3) and visible(single, topic) == [b"before"]
    described = call(single, "DescribeTransactions", 0, transactional_ids=[name]).transaction_states[0]
    assert (described.transaction_state, described.topics[0].topic) == ("Ongoing", topic)
    single[1].kill()
    single.start()
    assert stable_and_end(single, topic) == (1, 3)
    client.commit_transaction(60)
    eventually(lambda: visible(single, topic) == [b"before", b"inside", b"after"])


def test_a_successor_fences_and_aborts_its_predecessor(single):
    topic, name = create_topic(single), unique("tx")
    zombie = transactional(single, name)
    begin(zombie, topic, b"zombie")
    successor = transactional(single, name)
    with pytest.raises(KafkaException) as refused:
        zombie.commit_transaction(30)
    assert refused.value.args[0].fatal()
    begin(successor, topic, b"successor")
    successor.commit_transaction(30)
    eventually(lambda: visible(single, topic) == [b"successor"])


def test_an_abandoned_transaction_times_out(single):
    topic, client = create_topic(single), transactional(single, transaction_timeout_ms=1500)
    begin(client, topic, b"abandoned")
    send(single, topic, [b"plain"])
    eventually(lambda: visible(single, topic) == [b"plain"])
    with pytest.raises(KafkaException):
        client.commit_transaction(30)


def test_a_write_outside_any_transaction_cannot_hang_the_partition(single):
    topic, name = create_topic(single), unique("tx")
    transactional(single)

    def initialised():
        reply = call(single, "InitProducerId", 1, transactional_id=name, transaction_timeout_ms=60000)
        return reply.error_code == 0 and reply

    me = eventually(initialised)
    stray = batch([b"stray"], producer=(me.producer_id, me.producer_epoch, 0), attributes=0x10)
    with Connection(single[1].port) as c:
        assert c.produce(topic, stray, transactional_id=name).error_code == 48
    assert stable_and_end(single, topic) == (0, 0)


def test_compaction_never_lets_an_aborted_value_win(single):
    config = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0.001}
    topic, client = create_topic(single, config=config), transactional(single)

    def write(key, value, finish):
        client.begin_transaction()
        client.produce(topic, value, key)
        client.flush(30)
        finish(30)

    write(b"k", b"old", client.commit_transaction)
    write(b"k", b"right", client.commit_transaction)
    write(b"k", b"aborted", client.abort_transaction)

    def cleaned():
        write(b"roll", b"roll", client.commit_transaction)
        return [v for v in visible(single, topic, isolation="read_uncommitted") if v != b"roll"] == [b"right"]

    eventually(cleaned, 60)


@pytest.mark.timeout(400)
def test_exactly_once_while_brokers_and_the_worker_die(trio):
    source, sink = create_topic(trio, replicas=3), create_topic(trio, partitions=2, replicas=3)
    name, group, sent = unique("tx"), unique("g"), numbered(600)
    send(trio, source, sent, enable_idempotence=True)

    def work(count, before_commit):
        writer, reader = transactional(trio, name), consumer(trio, group)
        reader.subscribe([source])
        messages = poll(reader, count, 90)
        writer.begin_transaction()
        for message in messages:
            writer.produce(sink, message.value(), partition=message.offset() % 2)
        position = [TopicPartition(source, 0, messages[-1].offset() + 1)]
        writer.send_offsets_to_transaction(position, reader.consumer_group_metadata(), 60)
        assert writer.flush(60) == 0
        if before_commit:
            before_commit()
            writer.commit_transaction(90)
        reader.close()

    for victim in (lambda: coordinator(trio, name, 1), lambda: coordinator(trio, group), lambda: leader(trio, sink)):
        work(50, None)
        work(200, lambda victim=victim: victim().kill())
        trio.start()
        for partition in range(5):
            for topic in ("__transaction_state", "__consumer_offsets"):
                wait_isr(trio, topic, [1, 2, 3], partition)
    eventually(lambda: [visible(trio, sink, p) for p in (0, 1)] == [sent[0::2], sent[1::2]], 60)


def test_kafka_python_commits_and_aborts(single):
    topic = create_topic(single)
    client = kafka.KafkaProducer(bootstrap_servers=single.bootstrap, transactional_id=unique("tx"))
    client.init_transactions()
    for value, finish in [(b"no", client.abort_transaction), (b"yes", client.commit_transaction)] * 2:
        client.begin_transaction()
        client.send(topic, value).get(30)
        finish()
    client.close()
    eventually(lambda: visible(single, topic) == [b"yes", b"yes"])


def test_aiokafka_commits_records_with_offsets(single):
    topic, group = create_topic(single), unique("g")

    async def work():
        client = aiokafka.AIOKafkaProducer(bootstrap_servers=single.bootstrap, transactional_id=unique())
        async with client, client.transaction():
            await client.send_and_wait(topic, b"value")
            await client.send_offsets_to_transaction({aiokafka.TopicPartition(topic, 0): 7}, group)

    asyncio.run(work())
    eventually(lambda: visible(single, topic) == [b"value"])
    assert consumer(single, group).committed([TopicPartition(topic, 0)], 30)[0].offset == 7


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_offsets_are_unstable_until_the_end_and_a_departed_member_commits_none(single, protocol):
    topic, group, writer = create_topic(single), unique("g"), transactional(single)
    send(single, topic, [b"input"])
    reader = consumer(single, group, group_protocol=protocol)
    reader.subscribe([topic])
    poll(reader, 1)
    member = reader.consumer_group_metadata()

    def committed(require_stable):
        asked = [{"name": topic, "partition_indexes": [0]}]
        reply = call(single, "OffsetFetch", 7, group_id=group, topics=asked, require_stable=require_stable)
        return reply.topics[0].partitions[0].error_code, reply.topics[0].partitions[0].committed_offset

    writer.begin_transaction()
    writer.send_offsets_to_transaction([TopicPartition(topic, 0, 1)], member, 30)
    assert (committed(True), committed(False)) == ((88, -1), (0, -1))
    writer.commit_transaction(30)
    eventually(lambda: committed(True) == (0, 1))
    reader.close()
    writer.begin_transaction()
    with pytest.raises(KafkaException) as refused:
        writer.send_offsets_to_transaction([TopicPartition(topic, 0, 2)], member, 30)
    assert refused.value.args[0].txn_requires_abort()
    writer.abort_transaction(30)
    eventually(lambda: committed(True) == (0, 1))


@pytest.mark.kafka4
def test_another_process_commits_with_the_id_and_epoch_after_a_crash(single):
    topic = create_topic(single)
    writer = Writer(single, topic).write()
    single[1].kill()
    single.start()
    for _ in range(2):
        writer.ask("EndTxn", 3, producer_id=writer.id, producer_epoch=writer.epoch, committed=True)
    eventually(lambda: visible(single, topic) == [b"v"])


@pytest.mark.kafka4
def test_transactions_are_listed_by_state_producer_and_pattern(single):
    topic = create_topic(single)
    ongoing, ended = Writer(single, topic).write(), Writer(single, topic).write()
    ended.end(commits=False)

    def listed(version=1, **filters):
        reply = call(single, "ListTransactions", version, **{"duration_filter": -1, **filters})
        return {state.transactional_id for state in reply.transaction_states} & {ongoing.name, ended.name}

    assert listed() == {ongoing.name, ended.name}
    assert listed(state_filters=["Ongoing"]) == {ongoing.name}
    assert listed(producer_id_filters=[ended.id]) == {ended.name}
    assert listed(2, transactional_id_pattern=ongoing.name[:-1] + ".") == {ongoing.name}
    assert listed(duration_filter=3_600_000) == set()


@pytest.mark.beyond
@pytest.mark.parametrize("level", [1, 2])
def test_the_feature_level_and_the_longest_timeout_are_settings(new_cluster, level):
    cluster = new_cluster(settings={"transaction.version": level, "transaction.max.timeout.ms": 3_600_000}).start()
    features = call(cluster, "ApiVersions", 3, client_software_name="t", client_software_version="1").finalized_features
    assert {f.name: f.max_version_level for f in features}["transaction.version"] == level
    transactional(cluster, transaction_timeout_ms=3_600_000)
    with pytest.raises(KafkaException, match="INVALID_TRANSACTION_TIMEOUT"):
        transactional(cluster, transaction_timeout_ms=3_600_001)
