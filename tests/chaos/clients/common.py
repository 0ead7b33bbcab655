"""What all clients share."""

import itertools
import random
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message, TopicPartition

from ..history import History
from ..layout import BOOTSTRAP, Client, split
from .watchdog import Watchdog

CONNECTING = {
    "bootstrap.servers": BOOTSTRAP,
    "socket.timeout.ms": 5000,
    "socket.connection.setup.timeout.ms": 3000,
    "reconnect.backoff.max.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,
}
READING = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "check.crcs": True,
}
SLOW_SECONDS = 3
"""In work that takes longer, the client may have given up on a request that is still on its way."""


@dataclass
class Context:
    client: Client
    history: History
    random: random.Random
    watchdog: Watchdog

    @property
    def running(self) -> bool:
        """Every loop asks, which shows that it is alive. SIGTERM is blocked, so that it outlasts a new start."""
        self.watchdog.feed()
        return signal.SIGTERM not in signal.sigpending()

    def numbers(self) -> Iterator[int]:
        """None of them was used before a new start."""
        return itertools.count(self.watchdog.life * 10**9)

    def settings(self) -> dict[str, Any]:
        return {**CONNECTING, "client.id": self.client.name}


def log(text: str) -> None:
    print(f"{time.time():.3f} {text}", file=sys.stderr, flush=True)


def place_of(message: Message) -> tuple[str, int]:
    offset = message.offset()
    assert offset is not None
    return f"{message.topic()}-{message.partition()}", offset


def key_of(message: Message) -> str:
    return (message.key() or b"").decode(errors="replace")


def name_of(partition: TopicPartition) -> str:
    return f"{partition.topic}-{partition.partition}"


def listed(offsets: dict[str, int]) -> list[TopicPartition]:
    return [TopicPartition(*split(partition), offset) for partition, offset in offsets.items()]
