"""Produces overlap on a connection, yet each gets an answer that one request at a time would give."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from clients import TOPIC, alter_config, coordinator, create_topic, producer, read_log, try_create, unique, wait_isr
from cluster import Cluster, eventually
from transactor import ADDING_PRODUCE, TRANSACTIONAL, Writer
from wire import Connection, batch, frame, produce_fields

REQUEST_TIMED_OUT, NOT_ENOUGH_REPLICAS = 7, 19
PATIENT = {"broker.session.timeout.ms": 60000, "replica.lag.time.max.ms": 60000}
"""A paused follower stays in the ISR."""


@pytest.fixture
def patient(new_cluster: Callable[..., Cluster]) -> Cluster:
    return new_cluster(3, voters=1, settings=PATIENT).start()


@pytest.fixture
def topics(patient: Cluster) -> tuple[str, str]:
    """One topic that waits for node 2, and one that is down to node 1."""
    waiting, refusing = create_topic(patient, assignment=[[1, 2]]), create_topic(patient, assignment=[[1, 3]])
    patient[3].stop()
    wait_isr(patient, refusing, [1])
    return waiting, refusing


@contextlib.contextmanager
def paused(cluster: Cluster, node: int) -> Iterator[None]:
    cluster[node].pause()
    try:
        yield
    finally:
        cluster[node].resume()


def set_minimum(cluster: Cluster, topic: str, minimum: int) -> None:
    """Returns once the leader applies it. The probe has a gap in its sequence, so that it is never stored."""
    alter_config(cluster, TOPIC, topic, {"min.insync.replicas": minimum})
    with Connection(cluster[1].port) as c:
        probe = batch([b"probe"], producer=(99, 0, 1000))
        eventually(lambda: (c.produce(topic, probe).error_code == NOT_ENOUGH_REPLICAS) == (minimum > 1))


def introduce_probe(cluster: Cluster, topic: str) -> None:
    with Connection(cluster[1].port) as c:
        assert c.produce(topic, batch([b"start"], producer=(99, 0, 0))).error_code == 0


def put(c: Connection, topic: str, value: bytes, producer: tuple[int, int, int] = (-1, -1, -1), **options: Any) -> None:
    c.send("Produce", 9, **produce_fields(topic, batch([value], producer=producer), **options))
    # Nothing shows that a request has been judged. If it has not, the test passes without meeting its case.
    time.sleep(0.05)


def codes(c: Connection, count: int) -> list[int]:
    return [c.receive("Produce", 9).responses[0].partition_responses[0].error_code for _ in range(count)]


def stored(cluster: Cluster, topic: str) -> list[bytes]:
    return [record.value for record in read_log(cluster, topic)]


def test_a_brief_refusal_behind_a_waiting_write_causes_no_duplicate(patient: Cluster, topics: tuple[str, str]) -> None:
    waiting, refusing = topics
    client = producer(patient, bootstrap_servers=patient[1].address, enable_idempotence=True, request_timeout_ms=8000)
    for topic in topics:
        client.produce(topic, b"first")
    assert client.flush(30) == 0
    with paused(patient, 2):
        client.produce(waiting, b"once")
        for minimum in 2, 1:
            alter_config(patient, TOPIC, refusing, {"min.insync.replicas": minimum})
            time.sleep(1)
            client.produce(refusing, b"next")
            time.sleep(0.5)
        time.sleep(8)
    assert client.flush(60) == 0
    assert stored(patient, waiting) == [b"first", b"once"]
    assert stored(patient, refusing) == [b"first", b"next", b"next"]


@pytest.mark.parametrize("producer_id", [-1, 5], ids=["plain", "idempotent"])
def test_requests_that_would_be_refused_are_judged_in_their_turn_and_keep_their_order(
    patient: Cluster, topics: tuple[str, str], producer_id: int
) -> None:
    (waiting, refusing), late = topics, unique()
    introduce_probe(patient, refusing)
    set_minimum(patient, refusing, 2)
    with Connection(patient[1].port) as c:
        with paused(patient, 2):
            c.send("Produce", 9, **produce_fields(waiting, batch([b"waits"])))
            put(c, refusing, b"a", (producer_id, 0, 0))
            set_minimum(patient, refusing, 1)
            put(c, refusing, b"b", (producer_id, 0, 1))
            put(c, late, b"c")
            assert try_create(patient, late, assignment=[[1]]).error_code == 0
        assert codes(c, 4) == [0] * 4
    assert stored(patient, refusing) == [b"start", b"a", b"b"]


def test_a_timeout_runs_only_from_a_requests_turn(patient: Cluster) -> None:
    first, second = create_topic(patient, assignment=[[1, 2]]), create_topic(patient, assignment=[[1, 3]])
    with Connection(patient[1].port) as c:
        with paused(patient, 2):
            with paused(patient, 3):
                c.send("Produce", 9, **produce_fields(first, batch([b"v"]), timeout_ms=30000))
                put(c, second, b"v", timeout_ms=300)
                with Connection(patient[1].port) as other:
                    assert other.produce(second, batch([b"v"]), timeout_ms=1000).error_code == REQUEST_TIMED_OUT
            eventually(lambda: len(stored(patient, second)) == 2)
        assert codes(c, 2) == [0, 0]


def test_a_paused_follower_does_not_hold_up_a_topic_that_it_has_no_part_in(patient: Cluster) -> None:
    shared, own = create_topic(patient, assignment=[[1, 2]] * 2), create_topic(patient, assignment=[[1]] * 2)
    wait_isr(patient, shared, [1, 2])
    large = [
        frame("Produce", 9, **produce_fields(shared, batch([bytes(900_000)]), p, timeout_ms=50000)) for p in (0, 1)
    ]

    def push(number: int) -> int:
        with Connection(patient[1].port, timeout=60) as c:
            c.socket.sendall(large[number % 2])
            return codes(c, 1)[0]

    def all_are_written() -> bool:
        assert c.produce(own, batch([bytes(50_000)])).error_code == 0
        return sum(file.stat().st_size for file in patient[1].data.glob(f"{shared}-*/*.log")) > 200 * 900_000

    with ThreadPoolExecutor(200) as pool:
        with paused(patient, 2), Connection(patient[1].port, timeout=10) as c:
            answers = [pool.submit(push, number) for number in range(200)]
            eventually(all_are_written)
            for _ in range(10):
                assert c.produce(own, batch([bytes(50_000)])).error_code == 0
            assert not any(answer.done() for answer in answers)
        assert {answer.result() for answer in answers} == {0}


def test_batches_that_wait_for_a_coordinator_do_not_hold_up_plain_ones(new_cluster: Callable[..., Cluster]) -> None:
    small = {"memory.budget.bytes": 128 << 20, "transaction.state.log.num.partitions": 1}
    cluster = new_cluster(3, voters=1, settings=PATIENT | small).start()
    topic = create_topic(cluster, assignment=[[1]])
    writers = [Writer(cluster, topic) for _ in range(40)]
    follower = 3 if coordinator(cluster, writers[0].name, key_type=1).id == 2 else 2
    port = cluster[1].port

    def write(writer: Writer, size: int) -> int:
        records = batch([bytes(size)], producer=(writer.id, writer.epoch, 0), attributes=TRANSACTIONAL)
        with Connection(port) as c:
            return c.produce(topic, records, version=ADDING_PRODUCE, transactional_id=writer.name).error_code

    with ThreadPoolExecutor(len(writers)) as pool, paused(cluster, follower), Connection(port) as c:
        first = pool.submit(write, writers[0], 1)
        crowd = [pool.submit(write, writer, 900_000) for writer in writers[1:]]
        eventually(lambda: sum(answer.done() for answer in crowd) > 30)
        assert c.produce(topic, batch([bytes(50_000)])).error_code == 0
        assert not first.done(), "it is within the allowance, and waits for 5 s"
        assert {answer.result() for answer in crowd if answer.done()} == {NOT_ENOUGH_REPLICAS}


def test_half_read_requests_behind_stalled_writes_hold_up_no_other_topic(new_cluster: Callable[..., Cluster]) -> None:
    small = {"memory.budget.bytes": 64 << 20, "shard.count": 1}
    cluster = new_cluster(2, voters=1, settings=PATIENT | small).start()
    shared, own = create_topic(cluster, assignment=[[1, 2]]), create_topic(cluster, assignment=[[1]])
    wait_isr(cluster, shared, [1, 2])
    short, long = (
        frame("Produce", 9, **produce_fields(shared, batch([bytes(size)]), timeout_ms=50000)) for size in (1, 900_000)
    )
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(Connection(cluster[1].port, timeout=60)) for _ in range(32)]
        with ThreadPoolExecutor(len(crowd)) as pool, paused(cluster, 2), Connection(cluster[1].port, 10) as other:
            for c in crowd:
                pool.submit(c.socket.sendall, short + long[:800_000])
            # Nothing shows that their connections have stopped reading.
            time.sleep(1)
            for _ in range(5):
                assert other.produce(own, batch([bytes(900_000)])).error_code == 0
        for c in crowd:
            c.socket.sendall(long[800_000:])
        assert [codes(c, 2) for c in crowd] == [[0, 0]] * len(crowd)
