"""What a history holds. A record is known by its key, which is unique, and a partition is named like `plain-0`."""

import time
from dataclasses import dataclass, field
from typing import Literal

VERSION = 1
END_OF_LOG = "the end of the log"
"""What is observed, beside the offsets of each group."""


@dataclass(slots=True)
class Event:
    at: float = field(default_factory=lambda: round(time.time(), 3), kw_only=True)


@dataclass(slots=True)
class Began(Event):
    seed: int
    seconds: int
    patience: int
    version: int = VERSION


@dataclass(slots=True)
class Fault(Event):
    kind: str
    detail: str
    silent: bool
    """Whether it can leave a deposed leader answering, unaware."""


@dataclass(slots=True)
class Undone(Event):
    kind: str


@dataclass(slots=True)
class Healed(Event):
    """Every fault of the round is undone."""


@dataclass(slots=True)
class Recovered(Event):
    """Every node is ready, every voter votes and every replica is in sync."""


@dataclass(slots=True)
class Crowded(Event):
    """A crowd has left a node. Memory is in bytes."""

    node: str
    visitors: int
    fetchers: int
    idle: int
    peak: int
    budget: int


@dataclass(slots=True)
class Died(Event):
    process: str
    how: str


@dataclass(slots=True)
class Hung(Event):
    """A client that starts again, since its library kept a call for far longer than any request's timeout."""

    client: str


@dataclass(slots=True)
class GaveUp(Event):
    why: str


@dataclass(slots=True)
class Sent(Event):
    writer: str
    key: str
    partition: str
    transaction: str | None = None
    source: str | None = None
    """The key of the record that this is a copy of."""


@dataclass(slots=True)
class Acked(Event):
    key: str
    partition: str
    offset: int | None


@dataclass(slots=True)
class Decided(Event):
    writer: str
    transaction: str
    state: Literal["committing", "committed", "aborted"]


@dataclass(slots=True)
class Assigned(Event):
    member: str
    group: str
    partitions: list[str]


@dataclass(slots=True)
class Rewound(Event):
    member: str
    partition: str
    offset: int


@dataclass(slots=True)
class Read(Event):
    member: str
    group: str
    partition: str
    offset: int
    key: str


@dataclass(slots=True)
class Committed(Event):
    group: str
    offsets: dict[str, int]


@dataclass(slots=True)
class Straggling(Event):
    """A commit that was slow, or failed and was not fenced, so that a copy of its request may yet arrive."""

    group: str
    offsets: dict[str, int]


@dataclass(slots=True)
class Asking(Event):
    subject: str


@dataclass(slots=True)
class Observed(Event):
    """The answer to the last `Asking` about a group or END_OF_LOG. -1 stands for no commit."""

    subject: str
    offsets: dict[str, int]


@dataclass(slots=True)
class Stored(Event):
    """A record of the last, complete `read_committed` read."""

    partition: str
    offset: int
    key: str


@dataclass(slots=True)
class Settled(Event):
    """A partition as its leader described it once all clients had stopped."""

    partition: str
    replicas: list[int]
    end: int


@dataclass(slots=True)
class Replica(Event):
    """What the segment files of a stopped node hold."""

    node: int
    partition: str
    end: int
    digests: list[list[int]]
    """The offset and checksum of each batch, or of each record if the log is compacted."""
    compacted: bool = False
    damage: str | None = None
    lasting: list[int] = field(default_factory=list)
    """The offsets of a compacted log's records that no compaction may drop."""


@dataclass(slots=True)
class Finished(Event):
    cpu_seconds: float
