"""A history, indexed for the checks."""

from collections import defaultdict
from typing import Literal, NamedTuple, TypeVar

from ..events import Began, Decided, Event, Finished, Sent, Stored

Kind = Literal[
    "lost",
    "duplicated",
    "reordered",
    "phantom",
    "aborted-read",
    "partial-transaction",
    "offset-backwards",
    "position-backwards",
    "diverged",
    "stall",
    "died",
    "over-budget",
    "too-little",
]
E = TypeVar("E", bound=Event)


class Anomaly(NamedTuple):
    kind: Kind
    detail: str


class Facts:
    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self.began = self.all(Began)[0]
        self.finished = bool(self.all(Finished))
        self.sent = {sent.key: sent for sent in self.all(Sent)}
        self.states = {decided.transaction: decided.state for decided in self.all(Decided)}
        """The last that is known of each transaction whose end was asked for."""
        self.logs: dict[str, dict[int, str]] = defaultdict(dict)
        """The last read: each partition's keys by offset."""
        self.places: dict[str, list[Stored]] = defaultdict(list)
        """Where the last read found each key."""
        for stored in self.all(Stored):
            self.logs[stored.partition][stored.offset] = stored.key
            self.places[stored.key].append(stored)

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def is_stored(self, key: str) -> bool:
        return bool(self.places.get(key))

    def must_be_hidden(self, key: str) -> bool:
        sent = self.sent.get(key)
        return bool(sent and sent.transaction and self.states.get(sent.transaction, "aborted") == "aborted")
