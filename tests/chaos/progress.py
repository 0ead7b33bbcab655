"""The streams of work that must all move again after a fault."""

from .events import Acked, Committed, Decided, Event
from .layout import CLIENTS, GROUPS, PLAIN, partitions

WRITES = frozenset(
    f"{name} writing to {p}" for name, c in CLIENTS.items() if c.role == "producer" for p in partitions(PLAIN)
)
STREAMS = WRITES.union(
    [f"{name} committing" for name, client in CLIENTS.items() if client.role == "transactor"]
    + [f"{group} consuming {p}" for group, topics in GROUPS.items() for p in partitions(*topics)]
)


def moved_by(event: Event) -> list[str]:
    match event:
        case Acked(key, partition):
            return [f"{key.partition(':')[0]} writing to {partition}"]
        case Decided(writer, _, "committed"):
            return [f"{writer} committing"]
        case Committed(group, offsets):
            return [f"{group} consuming {partition}" for partition in offsets]
    return []
