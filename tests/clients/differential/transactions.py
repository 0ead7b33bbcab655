"""Producer ids and transactions."""

from typing import Any

from differential.messages import Message
from differential.probe import MAX_INT, NOT_UTF8, Probe
from wire import batch


def _begin(p: Probe, name: str) -> Message:
    """Its epoch is 1, so that there is an earlier one."""
    for _ in range(2):
        granted = p.until_settled("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=600_000)
    return {
        "transactional_id": name,
        "producer_id": granted["producer_id"],
        "producer_epoch": granted["producer_epoch"],
    }


def _add(who: Message, topic: str, indexes: list[int]) -> Message:
    return {f"v3_and_below_{k}": v for k, v in (who | {"topics": [{"name": topic, "partitions": indexes}]}).items()}


def producer_ids(p: Probe) -> None:
    who = _begin(p, "initial") | {"transaction_timeout_ms": 60_000}
    for name in None, "", NOT_UTF8:
        p.ask(f"id {name!a}", "InitProducerId", transactional_id=name, transaction_timeout_ms=60_000)
    for ms in 0, -1, MAX_INT:
        p.ask(f"a timeout of {ms}", "InitProducerId", transactional_id="timed", transaction_timeout_ms=ms)
    p.ask("a negative timeout without an id", "InitProducerId", transactional_id=None, transaction_timeout_ms=-1)
    changes: list[Message] = [{"producer_id": -1}, {"producer_epoch": -1}, {"producer_id": 999_999}]
    changes += [{"producer_epoch": 9}, {"transactional_id": None}, {"transactional_id": "unheard-of"}, {}]
    for change in changes:
        p.ask(f"a producer with {change}", "InitProducerId", [3, 5], **who | change)


def strangers(p: Probe) -> None:
    p.create("fenced")
    who = _begin(p, "fencing")
    p.until_settled("AddPartitionsToTxn", 3, **_add(who, "fenced", [0]))
    changes: list[Message] = [{"transactional_id": ""}, {"transactional_id": "missing"}, {"producer_id": 999_999}]
    for change in *changes, {"producer_id": -1}, {"producer_epoch": 0}, {"producer_epoch": 5}, {"producer_epoch": -1}:
        case, other = str(change), who | change
        p.ask(case, "AddPartitionsToTxn", **_add(other, "fenced", [0]))
        p.ask(case, "AddOffsetsToTxn", **other, group_id="fenced")
        p.ask(case, "EndTxn", **other, committed=True)
        p.ask(case, "TxnOffsetCommit", **other, group_id="fenced", topics=[{"name": "fenced", "partitions": [{}]}])
        records = batch([b"v"], producer=(other["producer_id"], other["producer_epoch"], 0), attributes=16)
        data = [{"name": "fenced", "partition_data": [{"index": 0, "records": records}]}]
        p.ask(
            case,
            "Produce",
            [3, 12],
            transactional_id=other["transactional_id"],
            acks=-1,
            timeout_ms=9000,
            topic_data=data,
        )


def one_transaction(p: Probe) -> None:
    p.create("open", 2, batches=1)
    who = _begin(p, "open")
    producer = who["producer_id"], who["producer_epoch"]

    def write(case: str, index: int, sequence: int = 0, attributes: int = 16) -> None:
        records = batch([b"v"], timestamps=[9000], producer=(*producer, sequence), attributes=attributes)
        data = [{"name": "open", "partition_data": [{"index": index, "records": records}]}]
        p.ask(case, "Produce", 9, transactional_id="open", acks=-1, timeout_ms=9000, topic_data=data)

    def commit(case: str, group: str = "open", topic: str = "open", metadata: str = "", **more: Any) -> None:
        topics = [{"name": topic, "partitions": [{"committed_offset": 1, "committed_metadata": metadata}]}]
        p.ask(case, "TxnOffsetCommit", 3, **who, group_id=group, topics=topics, **more)

    for committed in True, False:
        p.ask(f"committed={committed} with nothing open", "EndTxn", [0, 4], **who, committed=committed)
    for name, indexes in ("missing", [0]), ("open", [0, 2]), ("open", [-1]), ("open", [0, 0]), ("open", []):
        p.ask(f"{name} {indexes}", "AddPartitionsToTxn", **_add(who, name, indexes))
    write("a partition that was not added", 1)
    write("a partition that was added", 0)
    write("outside the open transaction", 0, sequence=1, attributes=0)
    commit("a group that was not added")
    for group in "open", "":
        p.ask(f"group {group!r}", "AddOffsetsToTxn", **who, group_id=group)
    commit("an empty group id", group="")
    commit("an unknown topic", topic="missing")
    commit("long metadata", metadata="m" * 4097)
    commit("metadata of wide characters", metadata="é" * 4096)
    commit("an unknown member", member_id="x", generation_id=1)
    for is_stable in True, False:
        topics = [{"name": "open", "partition_indexes": [0]}]
        p.ask(
            f"pending, stable={is_stable}", "OffsetFetch", 7, group_id="open", topics=topics, require_stable=is_stable
        )
    for replica in -1, -2, -3, 7:
        topics = [{"name": "open", "partitions": [{"timestamp": -1}]}]
        p.ask(
            f"committed records for replica {replica}",
            "ListOffsets",
            7,
            replica_id=replica,
            isolation_level=1,
            topics=topics,
        )
        topics = [{"topic": "open", "partitions": [{"partition_max_bytes": 9999}]}]
        p.ask(
            f"committed records for replica {replica}",
            "Fetch",
            12,
            replica_id=replica,
            isolation_level=1,
            topics=topics,
        )
    p.ask("an open transaction", "DescribeProducers", topics=[{"name": "open", "partition_indexes": [0]}])
    for names in [], [""], ["missing", "missing"], ["open"]:
        p.ask(f"ids {names}", "DescribeTransactions", transactional_ids=names)
    filters: list[Message] = [{"state_filters": [state]} for state in ("Ongoing", "ongoing", "Dead", "")]
    filters += [{"duration_filter": ms} for ms in (-5, 10**9)]
    filters += [{"transactional_id_pattern": pattern} for pattern in ("", "op", "op.*", "(", r"\Qopen\E")]
    for wanted in filters:
        p.ask(f"{wanted}", "ListTransactions", 2, producer_id_filters=[who["producer_id"]], **wanted)
    p.ask("an unknown producer", "ListTransactions", producer_id_filters=[-5])
    p.ask("a commit", "EndTxn", 3, **who, committed=True)
    p.until_settled("EndTxn", 3, **who, committed=True)
    p.ask("an abort after the commit", "EndTxn", [0, 4], **who, committed=False)
    write("after the commit", 0, sequence=1)


def markers(p: Probe) -> None:
    p.create("marked")

    def ask(case: str, name: str = "marked", indexes: tuple[int, ...] = (0,), **marker: Any) -> None:
        topics = [{"name": name, "partition_indexes": list(indexes)}]
        usual = {"producer_id": 8000, "producer_epoch": 3, "coordinator_epoch": 3, "topics": topics}
        p.ask(case, "WriteTxnMarkers", markers=[usual | marker])

    p.ask("no markers", "WriteTxnMarkers")
    ask("an unknown topic", "missing")
    ask("an unknown partition", indexes=(-1, 1))
    ask("an unknown producer")
    ask("an older epoch", producer_epoch=2)
    ask("an older coordinator", coordinator_epoch=2)


SCENARIOS = [producer_ids, strangers, one_transaction, markers]
