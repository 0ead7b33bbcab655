"""A crowd does not push a node past its memory budget."""

from collections.abc import Iterator

from ..events import Crowded
from .facts import Anomaly, Facts

BUDGETS_ABOVE_IDLE = 1.25


def within_budget(facts: Facts) -> Iterator[Anomaly]:
    for crowded in facts.all(Crowded):
        if (taken := crowded.peak - crowded.idle) > BUDGETS_ABOVE_IDLE * crowded.budget:
            detail = f"{crowded.node} took {taken >> 20} MiB above idle, with a budget of {crowded.budget >> 20} MiB"
            yield Anomaly("over-budget", detail)
