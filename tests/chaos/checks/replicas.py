"""The segment files of a partition's replicas hold the same."""

from collections.abc import Iterator
from itertools import combinations

from ..events import Replica, Settled
from .facts import Anomaly, Facts


def agreement(facts: Facts) -> Iterator[Anomaly]:
    found = {(replica.partition, replica.node): replica for replica in facts.all(Replica)}
    for settled in facts.all(Settled):
        whole = []
        for node in settled.replicas:
            replica = found.get((settled.partition, node))
            if replica is None or replica.damage:
                problem = f"is damaged: {replica.damage}" if replica else "is missing"
                yield Anomaly("diverged", f"{settled.partition} on node {node} {problem}")
            elif replica.end < settled.end:
                yield Anomaly("diverged", f"{settled.partition} on node {node} ends at {replica.end} of {settled.end}")
            else:
                whole.append(replica)
        for one, other in combinations(whole, 2):
            if (offset := _first_difference(one, other, settled.end)) is not None:
                detail = f"{settled.partition} differs at offset {offset} between nodes {one.node} and {other.node}"
                yield Anomaly("diverged", detail)


def _first_difference(one: Replica, other: Replica, end: int) -> int | None:
    """A coordinator may write past `end` while the nodes stop."""
    these, those = ({offset: digest for offset, digest in r.digests if offset < end} for r in (one, other))
    offsets = these.keys() | those.keys()
    if one.compacted:
        offsets &= (these.keys() & those.keys()) | {*one.lasting, *other.lasting}
    return min((offset for offset in offsets if these.get(offset) != those.get(offset)), default=None)
