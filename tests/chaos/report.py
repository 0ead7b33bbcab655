"""The counts of a run and its verdict, in words."""

import math
import statistics
from collections import Counter

from .checks.facts import Anomaly, Facts
from .checks.liveness import recoveries
from .events import (
    Acked,
    Assigned,
    Committed,
    Crowded,
    Event,
    Fault,
    Finished,
    Healed,
    Hung,
    Observed,
    Read,
    Replica,
    Stored,
)

EXAMPLES = 5


def report(events: list[Event], anomalies: list[Anomaly]) -> str:
    lines = [f"{name:<28}{value}" for name, value in _counts(Facts(events)).items()]
    for kind, count in Counter(anomaly.kind for anomaly in anomalies).items():
        lines.append(f"\n{kind}: {count}")
        lines += [f"  {anomaly.detail}" for anomaly in anomalies if anomaly.kind == kind][:EXAMPLES]
    return "\n".join([*lines, "\nFAILED" if anomalies else "\nno anomalies"])


def _counts(facts: Facts) -> dict[str, object]:
    faults = Counter(sorted(fault.kind for fault in facts.all(Fault)))
    begun = {sent.transaction for sent in facts.sent.values() if sent.transaction}
    states = Counter(facts.states.values())
    unknown = len(begun) - states["committed"] - states["aborted"]
    seconds = facts.events[-1].at - facts.began.at
    counts: dict[str, object] = {
        "seed": facts.began.seed,
        "seconds": round(seconds),
        "rounds": len(facts.all(Healed)),
        "faults": f"{faults.total()}: {', '.join(f'{count} {kind}' for kind, count in faults.items())}",
        "records acknowledged": len(facts.all(Acked)),
        "records visible at the end": len(facts.all(Stored)),
        "transactions": f"{states['committed']} committed, {states['aborted']} aborted, {unknown} cut short",
        "records read in groups": len(facts.all(Read)),
        "assignments": len(facts.all(Assigned)),
        "offset commits": len(facts.all(Committed)),
        "offsets observed": sum(len(observed.offsets) for observed in facts.all(Observed)),
        "clients that hung": len(facts.all(Hung)),
        "replicas compared": len(facts.all(Replica)),
    }
    if waits := [wait for _, wait, _ in recoveries(facts.events) if wait < math.inf]:
        counts["from healing to full work"] = f"median {statistics.median(waits):.1f} s, at most {max(waits):.1f} s"
    if crowds := facts.all(Crowded):
        visitors, fetchers = sum(crowd.visitors for crowd in crowds), sum(crowd.fetchers for crowd in crowds)
        counts["connections in crowds"] = f"{visitors} short-lived, {fetchers} that never read"
        counts["memory in crowds"] = f"at most {max(crowd.peak - crowd.idle for crowd in crowds) >> 20} MiB above idle"
    for finished in facts.all(Finished):
        counts["CPU time"] = f"{finished.cpu_seconds} s"
    return counts
