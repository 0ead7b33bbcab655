"""Following background work by what it does to a topic's files."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import interruption
from .tools import BenchError

POLL_SECONDS = 0.02
STILL_SECONDS = 1.5
"""Work that looks done is over once nothing has changed for this long."""
MIN_FILE_BYTES = 64 << 10
"""Smaller files, and the sizes of indexes, change at checkpoints too, so they prove nothing."""


class TopicWatch:
    def __init__(self, data: Path, topic: str) -> None:
        self.topic = topic
        self.directories = list(data.glob(f"{topic}-[0-9]*"))
        # A deleted segment's blocks are freed after its name has gone, and its indexes go only then.
        self.indexes = {str(path) for directory in self.directories for path in directory.glob("*index")}
        self.files = self._list()
        self.changes: list[float] = []
        """In Unix time."""

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def poll(self) -> None:
        interruption.pause(POLL_SECONDS)
        if (files := self._list()) != self.files:
            self.files = files
            self.changes.append(time.time())

    def await_end(self, is_done: Callable[[], bool], patience_seconds: float) -> None:
        deadline = time.monotonic() + patience_seconds
        while not self.changes or time.time() - self.changes[-1] < STILL_SECONDS or not is_done():
            if time.monotonic() > deadline:
                raise BenchError(f"the work on topic {self.topic} has not finished; it holds {self.size >> 20} MiB")
            self.poll()

    def _list(self) -> dict[str, int]:
        files = {}
        for entry in (entry for directory in self.directories for entry in os.scandir(directory)):
            with suppress(FileNotFoundError):
                if entry.path in self.indexes:
                    files[entry.path] = 0
                elif "index" not in entry.name and (size := entry.stat().st_size) >= MIN_FILE_BYTES:
                    files[entry.path] = size
        return files
