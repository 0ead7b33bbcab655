"""A small history in which nothing is wrong, for the tests to doctor."""

from collections import Counter
from collections.abc import Sequence

from ..events import (
    END_OF_LOG,
    Acked,
    Asking,
    Assigned,
    Began,
    Committed,
    Decided,
    Event,
    Fault,
    Finished,
    Healed,
    Observed,
    Read,
    Recovered,
    Replica,
    Sent,
    Settled,
    Stored,
)
from ..layout import CLIENTS, COPIES, GROUPS, LEDGER, PLAIN, TOPICS, partitions

MEMBERS = {group: next(name for name, client in CLIENTS.items() if client.group == group) for group in GROUPS}
PATIENCE = 90


class _Story:
    def __init__(self) -> None:
        self.events: list[Event] = [Began(seed=1, seconds=10, patience=PATIENCE)]
        self.events += [Assigned(MEMBERS[group], group, partitions(*topics)) for group, topics in GROUPS.items()]
        self._ends, self._records, self._transactions = Counter[str](), Counter[str](), Counter[str]()
        self._stored: list[Stored] = []

    def work(self) -> None:
        new = [self._write(f"producer{n}", partition) for n in (1, 2) for partition in partitions(PLAIN)]
        ledger = [(partition, None) for partition in partitions(LEDGER)]
        new += self._transact("transactor1", ledger, commits=True)
        self._transact("transactor1", ledger, commits=False)
        new += self._transact("transactor2", ledger, commits=True)
        self._stored += new
        for group, topics in GROUPS.items():
            member, own = MEMBERS[group], [record for record in new if record.partition in partitions(*topics)]
            self.events += [Read(member, group, record.partition, record.offset, record.key) for record in own]
            if CLIENTS[member].role == "copier":
                self._stored += self._transact(member, [(f"{COPIES}-0", record.key) for record in own], commits=True)
            offsets = {record.partition: record.offset + 1 for record in own}
            self.events += [Committed(group, offsets), Asking(group), Observed(group, dict(offsets))]
        self.events += [Asking(END_OF_LOG), Observed(END_OF_LOG, dict(self._ends))]

    def finish(self) -> None:
        self.events += self._stored
        for partition in partitions(*TOPICS):
            end = self._ends[partition]
            self.events.append(Settled(partition, [1, 2, 3], end))
            self.events += [Replica(node, partition, end, [[n, 1000 + n] for n in range(end)]) for node in (1, 2, 3)]
        self.events.append(Finished(1.0))

    def _write(self, writer: str, partition: str, transaction: str | None = None, source: str | None = None) -> Stored:
        key, offset = f"{writer}:{self._records[writer]}", self._ends[partition]
        self._records[writer] += 1
        self._ends[partition] += 1
        self.events += [Sent(writer, key, partition, transaction, source), Acked(key, partition, offset)]
        return Stored(partition, offset, key)

    def _transact(self, writer: str, records: Sequence[tuple[str, str | None]], commits: bool) -> list[Stored]:
        name = f"{writer}/{self._transactions[writer]}"
        self._transactions[writer] += 1
        written = [self._write(writer, partition, name, source) for partition, source in records]
        self._ends.update({partition for partition, _ in records})  # The markers.
        if commits:
            self.events += [Decided(writer, name, "committing"), Decided(writer, name, "committed")]
        else:
            self.events.append(Decided(writer, name, "aborted"))
        return written


def sound_history() -> list[Event]:
    """Work, a kill, and the same work again. So partition 0 of each topic holds:

    plain   0 producer1:0, 1 producer2:0, 2 producer1:3, 3 producer2:3
    ledger  0 transactor1:0, 2 transactor1:3 (aborted), 4 transactor2:0, and the like at 6, 8 and 10
    """
    story = _Story()
    story.work()
    story.events += [Fault("kill", "node1", silent=False), Healed(), Recovered()]
    story.work()
    story.finish()
    for number, event in enumerate(story.events):
        event.at = number / 100
    return story.events
