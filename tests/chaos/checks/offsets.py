"""Committed offsets, the ends of logs and consumers' positions never go back."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..events import (
    END_OF_LOG,
    Acked,
    Asking,
    Assigned,
    Committed,
    Fault,
    Observed,
    Read,
    Recovered,
    Rewound,
    Straggling,
)
from .facts import Anomaly, Facts

Offsets = dict[str, int]
# TCP takes a while to resend after a short cut, so a node may be fenced when the cluster has already looked whole.
GRACE_SECONDS = 5


@dataclass
class _Freeze:
    floors: dict[str, Offsets]
    until: float = math.inf


class Floors:
    """The least that may be answered about each subject's partitions.

    A deposed leader that is cut off may answer with what it knew, as in Kafka. So what is reached during a silent fault
    binds only once the cluster has recovered.
    """

    def __init__(self) -> None:
        self._reached: dict[str, Offsets] = defaultdict(dict)
        self._freezes: list[_Freeze] = []

    def reach(self, subject: str, offsets: Offsets) -> None:
        reached = self._reached[subject]
        for partition, offset in offsets.items():
            reached[partition] = max(offset, reached.get(partition, -1))

    def freeze(self) -> None:
        self._freezes.append(_Freeze({subject: dict(offsets) for subject, offsets in self._reached.items()}))

    def thaw(self, now: float) -> None:
        for freeze in self._freezes:
            freeze.until = min(freeze.until, now + GRACE_SECONDS)

    def of(self, subject: str, now: float) -> Offsets:
        self._freezes = [freeze for freeze in self._freezes if now < freeze.until]
        return dict((self._freezes[0].floors if self._freezes else self._reached).get(subject, {}))


def floors(facts: Facts) -> Iterator[Anomaly]:
    known = Floors()
    when_asked: dict[str, Offsets] = {}
    when_assigned: dict[tuple[str, str], int] = {}
    stragglers = {(late.group, *place) for late in facts.all(Straggling) for place in late.offsets.items()}
    # A member resumes at the first record from its group's offset, which may lie further on.
    resumed = {(group, p, _first_from(facts, p, offset)) for group, p, offset in stragglers}
    for event in facts.events:
        match event:
            case Fault(silent=True):
                known.freeze()
            case Recovered():
                known.thaw(event.at)
            case Acked(_, partition, int(offset)):
                known.reach(END_OF_LOG, {partition: offset + 1})
            case Committed(group, offsets):
                known.reach(group, offsets)
            case Asking(subject):
                when_asked[subject] = known.of(subject, event.at)
            case Observed(subject, offsets):
                for partition, offset in offsets.items():
                    floor = when_asked[subject].get(partition, -1)
                    if offset < floor and (subject, partition, offset) not in stragglers:
                        detail = f"{subject} went from {floor} to {offset} in {partition}, at {event.at}"
                        yield Anomaly("offset-backwards", detail)
                known.reach(subject, offsets)
            case Assigned(member, group, gained):
                least = known.of(group, event.at)
                when_assigned |= {(member, partition): least.get(partition, -1) for partition in gained}
            case Read(member, group, partition, offset):
                floor = when_assigned.pop((member, partition), -1)
                if offset < floor and (group, partition, offset) not in resumed:
                    detail = f"{member} resumed at {partition}@{offset}, though {group} had committed {floor}"
                    yield Anomaly("offset-backwards", f"{detail}, at {event.at}")


def positions(facts: Facts) -> Iterator[Anomaly]:
    for position, read in steps(facts):
        if read.offset < position:
            detail = f"{read.member} got {read.partition}@{read.offset} from position {position}, at {read.at}"
            yield Anomaly("position-backwards", detail)


def steps(facts: Facts) -> Iterator[tuple[int, Read]]:
    """Each read but the first of an assignment, with the position that its member had."""
    known: dict[tuple[str, str], int] = {}
    for event in facts.events:
        match event:
            case Assigned(member, _, gained):
                for partition in gained:
                    known.pop((member, partition), None)
            case Rewound(member, partition, offset):
                known[member, partition] = offset
            case Read(member, _, partition, offset):
                if (member, partition) in known:
                    yield known[member, partition], event
                known[member, partition] = offset + 1


def _first_from(facts: Facts, partition: str, offset: int) -> int:
    return min((stored for stored in facts.logs[partition] if stored >= offset), default=offset)
