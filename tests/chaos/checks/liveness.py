"""Nothing dies or stalls, and the run did enough to mean something."""

import math
from collections.abc import Iterator

from ..events import Acked, Died, Event, Fault, GaveUp, Healed, Observed, Read, Recovered, Settled
from ..layout import TOPICS, partitions
from ..progress import STREAMS, moved_by
from .facts import Anomaly, Facts

RECOVERY = "a whole cluster"


def deaths(facts: Facts) -> Iterator[Anomaly]:
    for died in facts.all(Died):
        yield Anomaly("died", f"{died.process}: {died.how}")


def stalls(facts: Facts) -> Iterator[Anomaly]:
    for gave_up in facts.all(GaveUp):
        yield Anomaly("stall", gave_up.why)
    for healed, seconds, last in recoveries(facts.events):
        if facts.began.patience < seconds < math.inf:
            yield Anomaly("stall", f"after the healing at {healed.at}, it took {seconds:.0f} s to see {last}")
        elif seconds == math.inf and facts.finished:
            yield Anomaly("stall", f"after the healing at {healed.at}, there was no sign of {last}")


def recoveries(events: list[Event]) -> Iterator[tuple[Healed, float, str]]:
    """How long after each healing the cluster was whole and all work had moved, and what came last."""
    healed, awaited = None, set[str]()
    for event in [*events, None]:
        if healed and (event is None or isinstance(event, Fault | Healed)):
            yield healed, math.inf, ", ".join(sorted(awaited))
            healed = None
        if isinstance(event, Healed):
            healed, awaited = event, {RECOVERY, *STREAMS}
        elif healed and event:
            moved = awaited.intersection([RECOVERY] if isinstance(event, Recovered) else moved_by(event))
            awaited -= moved
            if not awaited:
                yield healed, event.at - healed.at, ", ".join(sorted(moved))
                healed = None


def enough(facts: Facts) -> Iterator[Anomaly]:
    if not facts.finished:
        yield Anomaly("too-little", "the run did not reach its end, so the logs were not checked")
        return
    seconds, acks = facts.began.seconds, facts.all(Acked)
    committed = [name for name, state in facts.states.items() if state == "committed"]
    settled = {settled.partition for settled in facts.all(Settled)}
    # A tenth or less of what a run does.
    for what, count, least in (
        ("faults", len(facts.all(Fault)), 1),
        ("healings", len(facts.all(Healed)), 1),
        ("acknowledged records", len(acks), seconds),
        ("reads", len(facts.all(Read)), seconds),
        ("committed transactions", len(committed), seconds / 10),
        ("records written and then aborted", sum(facts.must_be_hidden(acked.key) for acked in acks), seconds / 10),
        ("offsets observed", sum(len(observed.offsets) for observed in facts.all(Observed)), seconds / 2),
        ("partitions compared", len(settled & set(partitions(*TOPICS))), len(partitions(*TOPICS))),
    ):
        if count < least:
            yield Anomaly("too-little", f"{count} {what}, and at least {math.ceil(least)} are needed")
