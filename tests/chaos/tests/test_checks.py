"""Each test doctors a sound history, and requires just the anomalies that this makes."""

from dataclasses import replace
from typing import TypeVar

import pytest

from ..checks import check
from ..checks.offsets import GRACE_SECONDS
from ..events import (
    END_OF_LOG,
    Acked,
    Assigned,
    Began,
    Committed,
    Crowded,
    Decided,
    Died,
    Event,
    Fault,
    Finished,
    GaveUp,
    Healed,
    Observed,
    Read,
    Recovered,
    Replica,
    Rewound,
    Sent,
    Stored,
    Straggling,
)
from .sound import MEMBERS, PATIENCE, sound_history

E = TypeVar("E", bound=Event)
GROUP, READER = "read-classic", MEMBERS["read-classic"]


class Patient:
    def __init__(self) -> None:
        self.events = sound_history()

    def all(self, kind: type[E], /, **fields: object) -> list[E]:
        found = [e for e in self.events if isinstance(e, kind) and all(getattr(e, f) == v for f, v in fields.items())]
        assert found
        return found

    def last(self, kind: type[E], /, **fields: object) -> E:
        return self.all(kind, **fields)[-1]

    def drop(self, *doomed: Event) -> None:
        self.events = [event for event in self.events if not any(event is each for each in doomed)]

    def insert(self, *new: Event, after: Event) -> None:
        place = 1 + next(number for number, event in enumerate(self.events) if event is after)
        self.events[place:place] = new

    def erase(self, *keys: str) -> None:
        """As if the records had never been visible, nor been copied."""
        for key in keys:
            self.drop(*self.all(Stored, key=key), *self.all(Read, key=key))
            for copy in [sent for sent in self.all(Sent) if sent.source == key]:
                self.drop(copy, self.last(Acked, key=copy.key), self.last(Stored, key=copy.key))

    def shows(self, *expected: tuple[str, str]) -> None:
        """Each anomaly is one of these kinds and texts, and each of these is found."""
        found = check(self.events)
        hits = {(a, e) for a in found for e in expected if a.kind == e[0] and e[1] in a.detail}
        assert ({a for a, _ in hits}, {e for _, e in hits}) == (set(found), set(expected)), found


@pytest.fixture
def history() -> Patient:
    return Patient()


def test_a_sound_history_passes(history: Patient) -> None:
    assert check(history.events) == []


def test_an_acknowledged_record_is_lost(history: Patient) -> None:
    history.erase("producer1:3")
    history.shows(("lost", "producer1:3 was acknowledged at plain-0@2"))


def test_a_committed_transaction_is_lost(history: Patient) -> None:
    history.erase("transactor2:0", "transactor2:1", "transactor2:2")
    history.shows(("lost", "transactor2/0 was committed"))


def test_a_record_is_lost_that_was_read_and_never_acknowledged(history: Patient) -> None:
    history.insert(Sent("producer1", "late", "plain-0"), after=history.last(Acked))
    history.insert(Read(READER, GROUP, "plain-0", 4, "late"), after=history.last(Observed))
    history.shows(("lost", "got late at plain-0@4, where the log now has nothing"))


def test_a_member_skips_a_record(history: Patient) -> None:
    history.drop(history.last(Read, group="copy-consumer", key="transactor2:0"))
    history.shows(("lost", "having skipped 1 from offset 4"))


def test_a_group_never_gets_a_record(history: Patient) -> None:
    history.drop(history.last(Read, group=GROUP, key="producer1:0"))
    history.shows(("lost", "read-classic never got 1 of plain-0"))


def test_a_record_is_stored_twice(history: Patient) -> None:
    history.insert(Stored("copies-0", 99, "copier-classic1:0"), after=history.last(Stored))
    history.shows(("duplicated", "copier-classic1:0 at copies-0@99 is also at offset 0"))


def test_a_record_is_copied_twice_and_another_never(history: Patient) -> None:
    history.last(Sent, key="copier-classic1:1").source = "transactor1:0"
    history.shows(
        ("duplicated", "transactor1:0 at ledger-0@0 2 times"), ("lost", "transactor1:1 at ledger-1@0 0 times")
    )


def test_records_are_stored_in_another_order_than_they_were_sent(history: Patient) -> None:
    first = history.last(Sent, key="producer1:0")
    history.drop(first)
    history.insert(first, after=history.last(Sent, key="producer1:3"))
    history.shows(("reordered", "producer1:3 at plain-0@2 follows producer1:0"))


def test_a_record_moves_from_its_acknowledged_offset(history: Patient) -> None:
    history.last(Acked, key="producer1:3").offset = 1
    history.shows(("reordered", "acknowledged at plain-0@1, and is at [2]"))


def test_a_record_appears_that_nobody_sent(history: Patient) -> None:
    history.drop(history.last(Sent, key="producer1:3"))
    history.shows(("phantom", "was never sent there"), ("phantom", "which was never sent"))


def test_a_member_gets_an_aborted_record(history: Patient) -> None:
    aborted = Read(READER, GROUP, "ledger-0", 2, "transactor1:3")
    history.insert(aborted, after=history.last(Read, member=READER, key="transactor1:0"))
    history.shows(("aborted-read", "transactor1:3 at ledger-0@2, though transactor1/1 did not commit"))


def test_a_transaction_shows_though_its_commit_was_refused(history: Patient) -> None:
    history.last(Decided, transaction="copier-classic1/0").state = "aborted"
    history.shows(("aborted-read", "the last read got copier-classic1:"))


def test_a_member_gets_a_record_of_an_open_transaction(history: Patient) -> None:
    early = history.last(Read, member=READER, key="transactor1:0")
    history.drop(early)
    history.insert(early, after=history.last(Acked, key="transactor1:0"))
    history.shows(("aborted-read", "while transactor1/0 was open"))


def test_part_of_a_transaction_shows(history: Patient) -> None:
    history.erase("transactor2:1")
    history.shows(("partial-transaction", "transactor2/0 shows without ['transactor2:1']"))


def test_a_commit_without_an_answer_may_go_either_way_but_not_both(history: Patient) -> None:
    history.drop(history.last(Decided, transaction="transactor2/0"))
    history.shows()
    history.erase("transactor2:0")
    history.shows(("partial-transaction", "transactor2/0"))
    history.erase("transactor2:1", "transactor2:2")
    history.shows()


@pytest.mark.parametrize(("subject", "offset"), [(GROUP, 2), (GROUP, -1), (END_OF_LOG, 3)])
def test_an_offset_goes_back(history: Patient, subject: str, offset: int) -> None:
    history.last(Observed, subject=subject).offsets["plain-0"] = offset
    history.shows(("offset-backwards", f"{subject} went from 4 to {offset} in plain-0"))


def test_a_member_resumes_before_the_committed_offset(history: Patient) -> None:
    again = [Assigned("other", GROUP, ["plain-0"]), Read("other", GROUP, "plain-0", 3, "producer2:3")]
    history.insert(*again, after=history.last(Observed))
    history.shows(("offset-backwards", "other resumed at plain-0@3, though read-classic had committed 4"))


def test_a_straggling_commit_excuses_its_own_offset_only(history: Patient) -> None:
    history.insert(Straggling(GROUP, {"plain-0": 2}), after=history.last(Fault))
    history.last(Observed, subject=GROUP).offsets["plain-0"] = 2
    history.shows()
    history.last(Observed, subject=GROUP).offsets["plain-0"] = 3
    history.shows(("offset-backwards", "from 4 to 3"))


def test_a_silent_fault_excuses_only_what_is_committed_before_recovery(history: Patient) -> None:
    history.last(Fault).silent = True
    observed = history.last(Observed, subject=GROUP)
    observed.offsets["plain-0"] = 1
    history.shows(("offset-backwards", "from 2 to 1"))
    observed.offsets["plain-0"] = 2
    history.shows()
    history.last(Recovered).at -= GRACE_SECONDS
    history.shows(("offset-backwards", "from 4 to 2"))


def test_a_position_goes_back_unless_the_member_asked(history: Patient) -> None:
    read = history.last(Read, member=READER, key="producer1:3")
    history.insert(replace(read), after=read)
    history.shows(("position-backwards", "got plain-0@2 from position 3"))
    history.insert(Rewound(READER, "plain-0", 2), after=read)
    history.shows()


def test_a_replica_holds_other_bytes(history: Patient) -> None:
    history.last(Replica, partition="plain-0").digests[2][1] += 1
    history.shows(("diverged", "plain-0 differs at offset 2"))


def test_a_replica_is_short_damaged_or_missing(history: Patient) -> None:
    history.last(Replica, partition="plain-0").end = 3
    history.last(Replica, partition="plain-1").damage = "a wrong checksum"
    history.drop(history.last(Replica, partition="plain-2"))
    history.shows(("diverged", "ends at 3 of 4"), ("diverged", "is damaged"), ("diverged", "is missing"))


def test_only_a_compacted_replica_may_lack_records(history: Patient) -> None:
    replica = history.last(Replica, partition="plain-0")
    del replica.digests[0]
    history.shows(("diverged", "differs at offset 0"))
    for each in history.all(Replica, partition="plain-0"):
        each.compacted = True
    history.shows()
    history.all(Replica, partition="plain-0")[0].lasting = [0]
    history.shows(("diverged", "differs at offset 0"))
    history.all(Replica, partition="plain-0")[0].lasting = []
    replica.digests[0][1] += 1
    history.shows(("diverged", "differs at offset 1"))


def test_work_resumes_late(history: Patient) -> None:
    history.last(Healed).at -= PATIENCE
    history.shows(("stall", "it took 91 s"))


def test_one_partition_never_moves_again(history: Patient) -> None:
    del history.last(Committed, group=GROUP).offsets["ledger-1"]
    history.shows(("stall", "no sign of read-classic consuming ledger-1"))


def test_the_cluster_never_becomes_whole(history: Patient) -> None:
    history.drop(history.last(Recovered))
    history.shows(("stall", "no sign of a whole cluster"))


def test_the_run_gives_up(history: Patient) -> None:
    history.events[history.events.index(history.last(Healed)) + 1 :] = [GaveUp("node2 is not ready")]
    history.shows(("stall", "node2 is not ready"), ("too-little", "did not reach its end"))


def test_a_node_dies(history: Patient) -> None:
    history.insert(Died("node4", "exit status -6"), after=history.last(Recovered))
    history.shows(("died", "node4: exit status -6"))


def test_a_crowd_takes_too_much_memory(history: Patient) -> None:
    crowded = Crowded("node2", visitors=500, fetchers=300, idle=40 << 20, peak=200 << 20, budget=128 << 20)
    history.insert(crowded, after=history.last(Fault))
    history.shows()
    crowded.peak += 1 << 20
    history.shows(("over-budget", "node2 took 161 MiB above idle"))


def test_no_fault_happens(history: Patient) -> None:
    history.drop(history.last(Fault))
    history.shows(("too-little", "0 faults"))


def test_too_little_work_is_done(history: Patient) -> None:
    history.last(Began).seconds = 1000
    counted = ("acknowledged records", "reads", "committed transactions", "then aborted", "offsets observed")
    history.shows(*(("too-little", what) for what in counted))


def test_the_history_is_cut_short(history: Patient) -> None:
    history.drop(history.last(Finished))
    history.shows(("too-little", "did not reach its end"))
