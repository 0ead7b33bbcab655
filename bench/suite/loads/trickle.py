"""Records one by one at a steady rate, with consumers waiting at the end of every partition. All are librdkafka."""

import os
import random
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from statistics import quantiles

from confluent_kafka import Consumer

from .. import interruption
from ..clients import POLL_SECONDS, Producer, consuming, value_of
from ..meter import Meter
from ..requests import PATIENCE_SECONDS
from ..rounds import Load, Round, Site
from ..scenarios import Sample
from ..tools import BenchError, polls
from ..topics import Topic

STAMP = struct.Struct(">qd")
"""How a record begins: its number, and when it was sent."""


@dataclass(frozen=True)
class Trickle(Load):
    rate: int = 1000
    seconds: float = 4
    record_size: int = 100
    partitions: int = 100
    consumers: int = 4
    groups: int = 4
    """The consumers form this many groups, each of which shares out all partitions."""
    min_bytes: int = 1
    """The consumers' fetch.min.bytes."""

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        if self.groups < 1 or self.consumers % self.groups or self.record_size < STAMP.size:
            raise BenchError(f"groups must divide consumers, and record_size be at least {STAMP.size}")
        topic, stop = Topic(site.ports, self.partitions), threading.Event()
        arrivals: list[tuple[int, float]] = []
        padding, choose = os.urandom(self.record_size - STAMP.size), random.Random(0).randrange
        count, copies, rounds = int(self.rate * self.seconds), self.groups if self.consumers else 0, 0

        def run_round(meter: Meter) -> Sample:
            nonlocal rounds
            arrivals.clear()
            with meter.window() as used:
                began = time.monotonic()
                for number in range(count):
                    interruption.pause(began + number / self.rate - time.monotonic())
                    producer.send(STAMP.pack(number, time.monotonic()) + padding, partition=choose(self.partitions))
                producer.flush()
            _await_arrivals(arrivals, count * copies, readers)
            if sorted(number for number, _ in arrivals) != sorted([*range(count)] * copies):
                raise BenchError("the consumers did not get each record once")
            rounds += 1
            topic.check_holds(rounds * count)
            ranks = quantiles((latency for _, latency in arrivals), n=100) if len(arrivals) > 1 else []
            return {
                "core_percent": 100 * used.cpu_seconds / used.seconds,
                "cpu_us_per_record": 1e6 * used.cpu_seconds / count,
                "records_per_second": count / used.seconds,
                **{f"p{rank}_us": 1e6 * ranks[rank - 1] for rank in (50, 90, 99) if ranks},
            }

        with ExitStack() as stack:
            producer = stack.enter_context(closing(Producer(site.bootstrap, topic.name, {"linger.ms": 0})))
            members, settings = self.consumers // self.groups, {"fetch.min.bytes": self.min_bytes}
            shares = [range(n % members, self.partitions, members) for n in range(self.consumers)]
            clients = [stack.enter_context(consuming(site.bootstrap, topic.name, s, settings)) for s in shares]
            pool = stack.enter_context(ThreadPoolExecutor(self.consumers or 1))
            stack.callback(stop.set)
            readers = [pool.submit(_read, client, arrivals, stop) for client in clients]
            yield run_round


def _read(client: Consumer, arrivals: list[tuple[int, float]], stop: threading.Event) -> None:
    while not stop.is_set():
        if (message := client.poll(POLL_SECONDS)) is not None:
            number, sent = STAMP.unpack_from(value_of(message))
            arrivals.append((number, time.monotonic() - sent))


def _await_arrivals(arrivals: list[tuple[int, float]], count: int, readers: list[Future[None]]) -> None:
    for _ in polls(PATIENCE_SECONDS, 0.005):
        if len(arrivals) >= count:
            return
        for failed in filter(Future.done, readers):
            failed.result()
    raise BenchError(f"only {len(arrivals)} of {count} records reached the consumers")
