"""The history file: a line of JSON for each event.

All processes append to it, each line in one write. So if one thing ended before another began, its line comes first.
"""

import json
import os
from dataclasses import asdict
from pathlib import Path

from . import events
from .events import VERSION, Began, Event
from .tools import ChaosError

KINDS = {name: kind for name, kind in vars(events).items() if isinstance(kind, type) and issubclass(kind, Event)}


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        self._followed = 0

    def add(self, event: Event) -> None:
        line = json.dumps({"event": type(event).__name__, **asdict(event)}).encode() + b"\n"
        if os.write(self._file, line) != len(line):
            raise ChaosError(f"a write to {self.path} was cut short; is the disk full?")

    def news(self) -> list[Event]:
        """What any process has added since the last call."""
        with self.path.open("rb") as file:
            file.seek(self._followed)
            lines = [line for line in file if line.endswith(b"\n")]
        self._followed += sum(map(len, lines))
        return [_parse(line) for line in lines]


def load(path: Path) -> list[Event]:
    loaded: list[Event] = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                event = _parse(line)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise ChaosError(f"line {number} of {path} is not an event: {error!r}") from error
            if isinstance(event, Began) and event.version != VERSION:
                raise ChaosError(f"{path} is of version {event.version}, and this checker reads version {VERSION}")
            loaded.append(event)
    if not loaded or not isinstance(loaded[0], Began):
        raise ChaosError(f"{path} does not start as a history does")
    return loaded


def _parse(line: bytes) -> Event:
    fields = json.loads(line)
    return KINDS[fields.pop("event")](**fields)
