"""A partition's side of transactions, on the wire: the stable offset, aborted lists, markers and producers."""

import pytest

from clients import create_topic, leader, wait_isr
from cluster import eventually
from transactor import ADDING_PRODUCE, OLD_PRODUCE, TRANSACTIONAL, Writer, describe
from wire import LATEST, MAX_TIMESTAMP, Connection, batch, batches, fetch_fields, produce_fields

UNKNOWN_TOPIC_OR_PARTITION, INVALID_REQUEST, OUT_OF_ORDER_SEQUENCE_NUMBER = 3, 42, 45
INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE, COORDINATOR_FENCED, ID_AUTHORIZATION_FAILED = 47, 48, 52, 53
INVALID_RECORD = 87


def abort_by_hand(node, topic, producer_id, epoch, coordinator_epoch, partition=0):
    marker = {
        "producer_id": producer_id,
        "producer_epoch": epoch,
        "transaction_result": False,
        "topics": [{"name": topic, "partition_indexes": [partition]}],
        "coordinator_epoch": coordinator_epoch,
    }
    with Connection(node.port) as c:
        return c.call("WriteTxnMarkers", 1, markers=[marker]).markers[0].topics[0].partitions[0].error_code


def listed(fetched):
    return [(aborted.producer_id, aborted.first_offset) for aborted in fetched.aborted_transactions]


@pytest.mark.parametrize("version", [4, 12])
def test_only_a_reader_of_committed_records_is_held_back_and_told_of_aborts(single, version):
    topic = create_topic(single, config={"retention.ms": -1})
    first, second, third = (Writer(single, topic).write(timestamps=[time]) for time in (10, 20, 30))
    second.end(False)
    first.end(False)
    with Connection(single[1].port) as c:
        eventually(lambda: c.list_offset(topic, LATEST).offset == 5)
        committed, every = (c.fetch(topic, 0, version=version, isolation_level=level) for level in (1, 0))
        assert (committed.high_watermark, committed.last_stable_offset, every.last_stable_offset) == (5, 2, 2)
        assert [b.base_offset for b in batches(committed.records)] == [0, 1]
        assert listed(committed) == [(first.id, 0), (second.id, 1)]
        assert [b.is_control_batch for b in batches(every.records)] == [False] * 3 + [True] * 2
        assert every.aborted_transactions is None
        beyond = c.fetch(topic, 3, version=version, isolation_level=1)
        assert (beyond.error_code, batches(beyond.records)) == (0, [])
        found = [c.list_offset(topic, time, isolation_level=1).offset for time in (LATEST, 20, 30, MAX_TIMESTAMP)]
        assert found == [2, 1, -1, -1]
        assert c.list_offset(topic, 30).offset == 2

        c.send("Fetch", version, **fetch_fields(topic, {0: 2}, isolation_level=1, min_bytes=1, max_wait_ms=25000))
        third.end(True)
        woken = c.receive("Fetch", version).responses[0].partitions[0]
        assert [b.base_offset for b in batches(woken.records)] == [2, 3, 4, 5]


def test_a_batch_outside_its_transaction_is_refused(single):
    topic = create_topic(single)
    writer = Writer(single, topic)
    first, second = writer.next_batch(), writer.next_batch()
    assert writer.send(first, OLD_PRODUCE) == INVALID_TXN_STATE
    assert writer.send(second) == OUT_OF_ORDER_SEQUENCE_NUMBER
    assert writer.send(batch([b"v"], attributes=TRANSACTIONAL)) == INVALID_RECORD
    with Connection(single[1].port) as c:
        assert c.produce(topic, first).error_code == ID_AUTHORIZATION_FAILED
        assert writer.send(first) == 0
        assert writer.send(batch([b"v"], producer=(writer.id, writer.epoch, 1))) == INVALID_TXN_STATE
        writer.end(True)
        assert writer.send(second) == INVALID_PRODUCER_EPOCH
        eventually(lambda: c.list_offset(topic, LATEST, isolation_level=1).offset == 2)


def test_pipelined_batches_keep_their_order_behind_the_one_that_is_confirmed(single):
    topic = create_topic(single)
    writer = Writer(single, topic)
    with Connection(single[1].port) as c:
        for _ in range(5):
            c.send(
                "Produce", ADDING_PRODUCE, **produce_fields(topic, writer.next_batch(), transactional_id=writer.name)
            )
        answers = [c.receive("Produce", ADDING_PRODUCE).responses[0].partition_responses[0] for _ in range(5)]
    assert [(answer.error_code, answer.base_offset) for answer in answers] == [(0, n) for n in range(5)]


def test_an_operator_finds_an_open_transaction_and_aborts_it_by_hand(single):
    topic, node = create_topic(single), single[1]
    writer = Writer(single, topic).write()
    assert writer.state().coordinator_epoch == -1
    writer.end(True)
    state = writer.write().write(timestamps=[77]).state()
    found = (state.producer_epoch, state.last_sequence, state.last_timestamp, state.current_txn_start_offset)
    assert found == (writer.epoch, 1, 77, 2)

    epoch, coordinator_epoch = state.producer_epoch, state.coordinator_epoch
    assert abort_by_hand(node, topic, writer.id, epoch - 1, coordinator_epoch) == INVALID_PRODUCER_EPOCH
    assert abort_by_hand(node, topic, writer.id, epoch, coordinator_epoch - 1) == COORDINATOR_FENCED
    assert abort_by_hand(node, topic, writer.id, epoch, coordinator_epoch, partition=1) == UNKNOWN_TOPIC_OR_PARTITION
    assert abort_by_hand(node, topic, -1, epoch, coordinator_epoch) == INVALID_REQUEST
    assert abort_by_hand(node, topic, writer.id, epoch, coordinator_epoch) == 0
    with Connection(node.port) as c:
        fetched = c.fetch(topic, 0, isolation_level=1)
    assert (fetched.last_stable_offset, listed(fetched)) == (5, [(writer.id, 2)])
    assert [p.error_code for p in describe(node, topic, [0, 0, 1])] == [0, UNKNOWN_TOPIC_OR_PARTITION]


def test_followers_know_what_the_leader_knew_of_transactions(trio):
    topic = create_topic(trio, replicas=3)
    wait_isr(trio, topic, [1, 2, 3])
    aborted, still_open = Writer(trio, topic).write(), Writer(trio, topic).write()
    aborted.end(False)
    still_open.write()
    for node in trio.live():
        assert (still_open.state(node).current_txn_start_offset, aborted.state(node).producer_epoch) == (1, 1)
    leader(trio, topic).kill()

    def fetched():
        with Connection(leader(trio, topic).port) as c:
            return c.fetch(topic, 0, isolation_level=1)

    assert (fetched().last_stable_offset, listed(fetched())) == (1, [(aborted.id, 0)])
    still_open.end(True)
    eventually(lambda: (reply := fetched()).last_stable_offset == reply.high_watermark >= 5)
