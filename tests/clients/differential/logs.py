"""Writing, reading and trimming partitions."""

import struct
from operator import itemgetter
from typing import Any

from differential.messages import Message
from differential.probe import MAX_INT, MAX_LONG, NOT_UTF8, UNKNOWN_ID, Probe
from wire import batch


def produce(p: Probe) -> None:
    topics = {"produce": p.create("produce", max_message_bytes=2000), "missing": UNKNOWN_ID}
    topics["compact"] = p.create("compact", cleanup_policy="compact")
    topics["stamped"] = p.create("stamped", message_timestamp_type="LogAppendTime")
    good = batch([b"v"], timestamps=[1000])

    def ask(case: str, records: bytes = good, topic: str = "produce", index: int = 0, **more: Any) -> None:
        data = [
            {"name": topic, "topic_id": topics.get(topic), "partition_data": [{"index": index, "records": records}]}
        ]
        p.ask(case, "Produce", [3, 13], **{"acks": -1, "timeout_ms": 30_000, "topic_data": data, **more})

    ask("an ordinary batch")
    ask("no topics", topic_data=[])
    ask("no partitions", topic_data=[{"name": "produce", "topic_id": topics["produce"]}])
    ask("null topics", topic_data=None)
    for acks in 2, -2:
        ask(f"acks {acks}", acks=acks)
    ask("a negative timeout", acks=1, timeout_ms=-1)
    for topic in "missing", "", "a b", NOT_UTF8, "__consumer_offsets":
        ask(f"topic {topic!a}", topic=topic)
    for index in -1, 1, MAX_INT:
        ask(f"partition {index}", index=index)
    ask("a transactional id that is not UTF-8", transactional_id=NOT_UTF8)
    ask("a keyless record in a compacted topic", topic="compact")
    ask("the broker's time", topic="stamped")
    ask("the broker's time, for a batch and its repeat", batch([b"v"], producer=(6999, 0, 0)), topic="stamped")
    ask("a bad checksum", good[:-2] + b"w\0")
    ask("too large", batch([bytes(3000)]))
    ask("a base offset", batch([b"v"], base_offset=5))
    ask("a count above the records", batch([b"v"], count=2))
    ask("a count of zero", batch([b"v"], count=0))
    ask("a negative count", batch([b"v"], count=-1))
    ask("a control batch", batch([b"v"], attributes=32))
    ask("an unknown codec", batch([b"v"], attributes=7))
    ask("plain bytes marked as lz4", batch([b"v"], attributes=3))
    ask("plain bytes marked as zstd", batch([b"v"], attributes=4))
    ask("marked with the broker's time", batch([b"v"], attributes=8))
    ask("timestamp -1", batch([b"v"], timestamps=[-1]))
    ask("timestamp -5", batch([b"v"], timestamps=[-5]))
    ask("a timestamp far ahead", batch([b"v"], timestamps=[2**62]))
    ask("a null value", batch([None], timestamps=[1000]))
    ask("a negative sequence", batch([b"v"], producer=(7000, 0, -1)))
    ask("a transactional batch without an id", batch([b"v"], producer=(7001, 0, 0), attributes=16))
    ask("empty records", b"")
    ask("half a batch", good[:40])
    ask("magic 1", good[:16] + b"\1" + good[17:])
    ask("magic 3", good[:16] + b"\3" + good[17:])
    ask("a negative batch length", good[:8] + struct.pack(">i", -1) + good[12:])
    ask("two batches", good + good)
    # Last, since what one broker stores and the other does not would shift all later offsets.
    ask("stray bytes after the batch", good + b"xyz")
    ask("offset deltas with a gap", batch([b"v", b"w"], [b"k"] * 2, deltas=[0, 5]), topic="compact")


def sequences(p: Probe) -> None:
    p.create("sequences")
    steps = [
        ("a first batch at 5 in an empty log", 1, 0, 5),
        ("a first batch at 0", 2, 0, 0),
        ("a first batch at 5", 3, 0, 5),
        ("the same again", 3, 0, 5),
        ("a gap", 3, 0, 9),
        ("an earlier sequence", 3, 0, 2),
        ("a new epoch that does not start at 0", 3, 1, 6),
        ("a new epoch", 3, 1, 0),
        ("the old epoch", 3, 0, 6),
        ("a negative epoch", 4, -1, 0),
        ("the last sequence", 5, 32767, MAX_INT),
        ("a wrapped sequence", 5, 32767, 0),
    ]
    for case, producer, epoch, sequence in steps:
        data = [{"index": 0, "records": batch([b"v"], producer=(9000 + producer, epoch, sequence))}]
        topics = [{"name": "sequences", "partition_data": data}]
        p.ask(case, "Produce", 9, acks=-1, timeout_ms=30_000, topic_data=topics)


def fetch(p: Probe) -> None:
    ids = {"fetch": p.create("fetch", 2, batches=3), "missing": UNKNOWN_ID}

    def wanted(topic: str = "fetch", **partition: Any) -> Message:
        return {"topic": topic, "topic_id": ids.get(topic), "partitions": [{"partition_max_bytes": 9999, **partition}]}

    def ask(case: str, *topics: Message, versions: Any = None, **more: Any) -> Message:
        return p.ask(case, "Fetch", versions, **{"topics": list(topics), "max_bytes": 9999, **more})

    ask("no topics")
    ask("null topics", topics=None)
    for offset in 0, 3, 6, 7, -1, MAX_LONG:
        ask(f"offset {offset}", wanted(fetch_offset=offset))
    for index in -1, 1, 2:
        ask(f"partition {index}", wanted(partition=index))
    for topic in "missing", "", NOT_UTF8, "x" * 300:
        ask(f"topic {topic[:9]!a}", wanted(topic))
    for limit in 0, -1, 1:
        ask(f"{limit} bytes in all", wanted(), max_bytes=limit)
        ask(f"{limit} bytes of the partition", wanted(partition_max_bytes=limit))
    ask("negative waits", wanted(), max_wait_ms=-1, min_bytes=-1)
    ask("a partition twice", wanted(), wanted(fetch_offset=4))
    for level in 1, 2, -1:
        ask(f"isolation level {level}", wanted(), isolation_level=level)
    for epoch in 0, 1, -2:
        ask(f"leader epoch {epoch}", wanted(current_leader_epoch=epoch), versions=[9, 18])
    for epoch, offset in (0, 2), (0, 9), (5, 2), (-2, 2):
        ask(f"offset {offset} after epoch {epoch}", wanted(last_fetched_epoch=epoch, fetch_offset=offset), versions=12)
    for replica in -2, -3, -4, 1, 7:
        state = {"replica_state": {"replica_id": replica, "replica_epoch": -1}}
        ask(f"replica {replica}", wanted(), versions=[4, 14], replica_id=replica, isolation_level=1)
        p.ask(f"replica {replica}", "Fetch", 18, itemgetter("responses"), topics=[wanted()], max_bytes=9999, **state)
    ask("replica 7 with a leader epoch", wanted(current_leader_epoch=0), versions=12, replica_id=7)
    ask("a rack that is not UTF-8", wanted(), versions=[11, 18], rack_id=NOT_UTF8)
    ask("a cluster id that is not UTF-8", wanted(), versions=12, cluster_id=NOT_UTF8)
    for session, epoch in (5, 1), (0, 1), (5, -1), (0, -2), (5, 0):
        ask(f"session {session} at epoch {epoch}", wanted(), versions=[7, 18], session_id=session, session_epoch=epoch)
    session = ask("a new session", wanted(fetch_offset=6), versions=12, session_epoch=0)["session_id"]
    ask("no news in a session", versions=12, session_id=session, session_epoch=1)
    ask("a repeated epoch", versions=12, session_id=session, session_epoch=1)
    ask("ids in a session of names", wanted(), versions=13, session_id=session, session_epoch=2)
    ask("a session of nothing", versions=12, session_epoch=0)


def list_offsets(p: Probe) -> None:
    p.create("offsets", 2, batches=3)

    def wanted(topic: str = "offsets", **partition: Any) -> Message:
        return {"name": topic, "partitions": [{"timestamp": -1, **partition}]}

    def ask(case: str, *topics: Message, versions: Any = None, **more: Any) -> None:
        p.ask(case, "ListOffsets", versions, **{"replica_id": -1, "topics": list(topics), **more})

    ask("no topics")
    for time in 0, 2000, 2001, MAX_LONG, -1, -2, -3, -4, -5, -6, -7:
        ask(f"time {time}", wanted(timestamp=time))
        ask(f"time {time} in an empty log", wanted(timestamp=time, partition_index=1), versions=11)
    for index in -1, 2:
        ask(f"partition {index}", wanted(partition_index=index))
    for topic in "missing", "", NOT_UTF8:
        ask(f"topic {topic!a}", wanted(topic))
    ask("an unknown time of an unknown topic", wanted("missing", timestamp=-7))
    ask("a partition twice", wanted(), wanted(timestamp=-2))
    ask("an unknown partition twice", wanted("missing"), wanted("missing"))
    for epoch in 0, 1, -2:
        ask(f"leader epoch {epoch}", wanted(current_leader_epoch=epoch), versions=[4, 11])
    ask("isolation level 2", wanted(), versions=[2, 11], isolation_level=2)
    for replica in -2, -3, 7:
        ask(f"replica {replica}", wanted(), replica_id=replica)


def leader_epochs(p: Probe) -> None:
    p.create("epochs", 2, batches=1)

    def ask(case: str, topic: str = "epochs", times: int = 1, replica_id: int = -1, **partition: Any) -> None:
        topics = [{"topic": topic, "partitions": [partition] * times}]
        p.ask(case, "OffsetForLeaderEpoch", replica_id=replica_id, topics=topics)

    for epoch in 0, 1, -1, -2, MAX_INT:
        ask(f"epoch {epoch}", leader_epoch=epoch)
        ask(f"current epoch {epoch}", current_leader_epoch=epoch)
    for index in -1, 1, 2:
        ask(f"partition {index}", partition=index)
    for replica in -2, -3, 7:
        ask(f"replica {replica}", replica_id=replica)
    ask("an unknown topic", NOT_UTF8)
    ask("no partitions", times=0)
    ask("a partition twice", times=2)


def delete_records(p: Probe) -> None:
    p.create("trimmed", batches=3)
    p.create("untrimmed", batches=1, cleanup_policy="compact")

    def ask(case: str, topic: str, *offsets: int, index: int = 0, timeout_ms: int = 30_000) -> None:
        topics = [{"name": topic, "partitions": [{"partition_index": index, "offset": it} for it in offsets]}]
        p.ask(case, "DeleteRecords", topics=topics, timeout_ms=timeout_ms)

    for offset in 0, 3, 1, 7, -2, MAX_LONG:
        ask(f"offset {offset}", "trimmed", offset)
    for topic in "untrimmed", "missing", "__consumer_offsets", NOT_UTF8:
        ask(f"topic {topic!a}", topic, 0)
    ask("no partitions", "trimmed")
    ask("partition -1", "trimmed", 0, index=-1)
    ask("a partition twice", "trimmed", 5, 4)
    ask("the high watermark, with a negative timeout", "trimmed", -1, timeout_ms=-1)


SCENARIOS = [produce, sequences, fetch, list_offsets, leader_epochs, delete_records]
