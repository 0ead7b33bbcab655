"""What consumers got while the faults went on."""

from bisect import bisect_left
from collections.abc import Iterator

from ..events import Decided, Read, Stored
from ..layout import READING_GROUPS, partitions
from .facts import Anomaly, Facts
from .offsets import steps


def aborted(facts: Facts) -> Iterator[Anomaly]:
    asked_to_commit = set()
    for event in facts.events:
        if isinstance(event, Decided) and event.state == "committing":
            asked_to_commit.add(event.transaction)
        elif isinstance(event, Read | Stored) and (sent := facts.sent.get(event.key)) and sent.transaction:
            if facts.must_be_hidden(event.key):
                yield Anomaly("aborted-read", f"{_told(event)}, though {sent.transaction} did not commit")
            elif sent.transaction not in asked_to_commit:
                yield Anomaly("aborted-read", f"{_told(event)} while {sent.transaction} was open")


def against_the_log(facts: Facts) -> Iterator[Anomaly]:
    for read in facts.all(Read):
        if read.key not in facts.sent:
            yield Anomaly("phantom", f"{_told(read)}, which was never sent")
        elif (found := facts.logs[read.partition].get(read.offset)) != read.key and not facts.must_be_hidden(read.key):
            yield Anomaly("lost", f"{_told(read)}, where the log now has {found or 'nothing'}")


def skips(facts: Facts) -> Iterator[Anomaly]:
    offsets = {partition: sorted(log) for partition, log in facts.logs.items()}
    for position, read in steps(facts):
        log = offsets.get(read.partition, [])
        if skipped := log[bisect_left(log, position) : bisect_left(log, read.offset)]:
            yield Anomaly("lost", f"{_told(read)}, having skipped {len(skipped)} from offset {skipped[0]}")


def coverage(facts: Facts) -> Iterator[Anomaly]:
    seen = {(read.group, read.partition, read.offset) for read in facts.all(Read)}
    for group, topics in READING_GROUPS.items():
        for partition in partitions(*topics):
            if unread := [offset for offset in facts.logs[partition] if (group, partition, offset) not in seen]:
                yield Anomaly("lost", f"{group} never got {len(unread)} of {partition}, from offset {unread[0]}")


def _told(read: Read | Stored) -> str:
    reader = read.member if isinstance(read, Read) else "the last read"
    return f"{reader} got {read.key} at {read.partition}@{read.offset}"
