"""Judges a history. It needs nothing else."""

from ..events import Event
from . import liveness, memory, offsets, reads, records, replicas
from .facts import Anomaly, Facts

AT_ANY_TIME = (liveness.deaths, liveness.stalls, memory.within_budget, offsets.floors, offsets.positions, reads.aborted)
# These need the last read and the files, which a run that broke off lacks.
AT_THE_END = (
    records.acknowledged,
    records.stored,
    records.transactions,
    records.copies,
    reads.against_the_log,
    reads.skips,
    reads.coverage,
    replicas.agreement,
)


def check(events: list[Event]) -> list[Anomaly]:
    facts = Facts(events)
    checks = (*AT_ANY_TIME, *(AT_THE_END if facts.finished else ()), liveness.enough)
    return [anomaly for each in checks for anomaly in each(facts)]
