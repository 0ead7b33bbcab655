"""What a partition remembers of its producers, and the times that it gives their batches."""

from collections.abc import Callable

from clients import coordinator, create_topic, send, unique
from cluster import Cluster, eventually
from pressure import MIB, counter, produce_to_each, wide_topic
from wire import Connection, batch, batches, frame, produce_fields

NOT_ENOUGH_REPLICAS, OUT_OF_ORDER_SEQUENCE = 19, 45


def test_a_new_idempotent_producer_is_served_after_50000_others(new_cluster: Callable[..., Cluster]) -> None:
    cluster = new_cluster().start()
    topic = create_topic(cluster)
    request = frame("Produce", 9, **produce_fields(topic, first := batch([b"v"], producer=(0, 0, 0)), acks=1))
    with Connection(cluster[1].port) as c:
        for start in range(10**9, 10**9 + 50_000, 500):
            ids = range(start, start + 500)
            c.socket.sendall(b"".join(request.replace(first, batch([b"v"], producer=(i, 0, 0))) for i in ids))
            for _ in ids:
                c.read_frame()
        send(cluster, topic, [b"newcomer"], enable_idempotence=True)
        assert c.produce(topic, batch([b"v"], producer=(10**9, 0, 0))).base_offset == 0, "the first one's retry"
        assert c.list_offset(topic, -1).offset == 50_001


def test_producers_of_all_partitions_stay_within_the_memory_budget(new_cluster: Callable[..., Cluster]) -> None:
    budget = 64 * MIB
    cluster = new_cluster(settings={"memory.budget.bytes": budget}).start()
    topic, partitions = wide_topic(cluster, 200), range(200)
    idle = counter(cluster[1], "status", "VmRSS")
    with Connection(cluster[1].port) as c:

        def write(producer: int) -> set[int]:
            return produce_to_each(c, topic, partitions, batch([b"v"], producer=(producer, 0, 0)))

        refused = next(producer for producer in range(1000) if write(producer) == {NOT_ENOUGH_REPLICAS})
        assert refused > 100
        assert "no memory for a new producer" in c.produce(topic, batch([b"v"], producer=(5000, 0, 0))).error_message
        assert c.produce(topic, batch([b"v"], producer=(0, 0, 0))).base_offset == 0, "a retry"
        assert c.produce(topic, batch([b"v"], producer=(0, 0, 1))).error_code == 0
        assert c.produce(topic, batch([b"not idempotent"])).error_code == 0
    assert (counter(cluster[1], "status", "VmHWM") - idle) << 10 < 1.25 * budget


def test_log_append_time_never_goes_back_within_a_partition(single: Cluster) -> None:
    topic = create_topic(single, config={"message.timestamp.type": "LogAppendTime"})
    slow_to_check = batch([bytes(1 << 20)] * 40, attributes=1)
    with Connection(single[1].port) as slow, Connection(single[1].port) as quick:
        slow.send("Produce", 9, **produce_fields(topic, slow_to_check))
        answers = [quick.produce(topic, batch([b"v"])) for _ in range(100)]
        answers += slow.receive("Produce", 9).responses[0].partition_responses
        stored = [found.max_timestamp for found in batches(quick.fetch(topic, 0).records)]
    times = [answer.log_append_time_ms for answer in sorted(answers, key=lambda answer: answer.base_offset)]
    assert times == sorted(times) == stored


def test_a_producer_known_only_by_a_marker_must_start_at_sequence_zero(single: Cluster) -> None:
    topic, name = create_topic(single), unique("tx")
    with Connection(coordinator(single, name, key_type=1).port) as c:

        def granted() -> tuple[int, int] | None:
            reply = c.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=60000)
            return None if reply.error_code else (reply.producer_id, reply.producer_epoch)

        producer, epoch = eventually(granted)
        who = {"transactional_id": name, "producer_id": producer, "producer_epoch": epoch}

        def add_partition() -> int:
            fields = {f"v3_and_below_{key}": value for key, value in who.items()}
            reply = c.call("AddPartitionsToTxn", 3, **fields, v3_and_below_topics=[{"name": topic, "partitions": [0]}])
            return reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code

        def write(sequence: int) -> int:
            records = batch([b"v"], producer=(producer, epoch, sequence), attributes=16)
            return c.produce(topic, records, transactional_id=name).error_code

        assert add_partition() == 0
        assert c.call("EndTxn", 3, **who, committed=False).error_code == 0
        eventually(lambda: add_partition() == 0)
        assert write(5) == OUT_OF_ORDER_SEQUENCE
        assert write(0) == 0
