"""One record at a time, and its delivery to a fetch session that is waiting for it."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from .. import interruption, wire
from ..meter import Meter
from ..rounds import Load, Round, Site
from ..scenarios import Sample
from ..tools import BenchError, PreconditionError
from ..topics import Topic


@dataclass(frozen=True)
class Delivery(Load):
    partitions: int = 10
    """The session watches them all."""
    written: int = 10
    """How many of them take a record in turn."""
    record_size: int = 100
    seconds: float = 2
    rate: int = 0
    """Records a second. With 0, each follows as soon as the last has been delivered."""

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        topic, batch = Topic(site.ports, self.partitions), wire.batch([os.urandom(self.record_size)])
        written = range(min(self.written, self.partitions))
        turns = itertools.cycle([(partition, wire.produce(topic.name, partition, batch)) for partition in written])
        with wire.Link(site.ports[0]) as producer, wire.Link(site.ports[0]) as consumer:
            session = _Session(consumer, topic)

            def deliver() -> float:
                partition, request = next(turns)
                session.ask()
                began = time.monotonic()
                producer.send(request)
                session.expect(partition, producer.receive_produce(), batch)
                return time.monotonic() - began

            def run_round(meter: Meter) -> Sample:
                times: list[float] = []
                with meter.window() as used:
                    began = time.monotonic()
                    while (now := time.monotonic()) < began + self.seconds:
                        interruption.pause(self.rate and began + len(times) / self.rate - now)
                        times.append(deliver())
                return {
                    "cpu_us_per_record": 1e6 * used.cpu_seconds / len(times),
                    "records_per_second": len(times) / used.seconds,
                    "p50_us": 1e6 * median(times),
                }

            yield run_round


class _Session:
    """As in Kafka's Java client, a fetch names only the partitions whose offsets have moved."""

    def __init__(self, link: wire.Link, topic: Topic) -> None:
        self._link, self._topic, self._epochs = link, topic.name, itertools.count(1)
        self._offsets = dict.fromkeys(range(topic.partitions), 0)
        self._moved: dict[int, int] = {}
        link.send(wire.fetch(topic.name, self._offsets, (0, 0), max_wait_ms=0))
        self._id = link.receive_fetch().session
        if not self._id:
            raise PreconditionError("the broker gave no fetch session")

    def ask(self) -> None:
        self._link.send(wire.fetch(self._topic, self._moved, (self._id, next(self._epochs))))
        self._moved = {}

    def expect(self, partition: int, offset: int, batch: bytes) -> None:
        # A disk that stalls can outlast a fetch.
        if not (records := self._link.receive_fetch().records):
            self.ask()
            records = self._link.receive_fetch().records
        got = records.pop(partition, b"")
        is_next = offset == self._offsets[partition] == int.from_bytes(got[:8])
        if records or not is_next or got[wire.CHECKED_FROM :] != batch[wire.CHECKED_FROM :]:
            raise BenchError(f"the record at offset {offset} of partition {partition} was not delivered as written")
        self._offsets[partition] = self._moved[partition] = offset + 1
