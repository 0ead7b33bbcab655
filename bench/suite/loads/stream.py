"""An application's records, which librdkafka batches, spreads and compresses as fast as it can."""

import json
import os
import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from .. import kcat
from ..clients import Producer
from ..meter import Meter
from ..rounds import Load, Round, Site
from ..scenarios import Sample
from ..tools import BenchError
from ..topics import Topic

DISTINCT_RECORDS = 50_000
"""They then repeat, which is too far apart for a batch's compression to gain by it."""
EVENTS = ["view", "click", "search", "add_to_cart", "purchase", "log_out"]
COUNTRIES = ["BR", "DE", "FR", "GB", "IN", "JP", "NG", "US"]


@dataclass(frozen=True)
class Stream(Load):
    records: int = 1_000_000
    partitions: int = 8
    values: str = "random"
    """Or json."""
    record_size: int = 100
    """Of a random value. JSON has about 170 bytes."""
    keyed: bool = False
    idempotent: bool = False
    compression: str = "none"
    linger_ms: int = 5
    client: str = "python"
    """Or kcat, which is faster and so makes larger batches."""

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        if self.values not in ("random", "json") or self.client not in ("python", "kcat"):
            raise BenchError("values must be random or json, and client python or kcat")
        topic, rounds = Topic(site.ports, self.partitions), 0

        def run_round(meter: Meter) -> Sample:
            nonlocal rounds
            with meter.window() as used:
                send_all()
            rounds += 1
            topic.check_holds(rounds * self.records)
            return {
                "cpu_seconds_per_million": 1e6 * used.cpu_seconds / self.records,
                "records_per_second": self.records / used.seconds,
            }

        with self._sender(site, topic.name) as send_all:
            yield run_round

    @contextmanager
    def _sender(self, site: Site, topic: str) -> Iterator[Callable[[], None]]:
        dice = random.Random(0)
        distinct = [self._record(dice) for _ in range(min(self.records, DISTINCT_RECORDS))]
        records = (distinct * -(-self.records // len(distinct)))[: self.records]
        settings = {
            "enable.idempotence": str(bool(self.idempotent)).lower(),
            "compression.type": self.compression,
            "linger.ms": self.linger_ms,
        }
        if self.client == "kcat":
            with (lines := site.home / "records").open("wb") as file:
                file.writelines(b"%s\t%s\n" % (key, value) if key else value + b"\n" for key, value in records)
            flags = " ".join(f"-X {key}={value}" for key, value in settings.items()) + " -K '\t'" * self.keyed
            yield partial(kcat.produce, site.bootstrap, topic, lines, flags)
            return

        def send_all() -> None:
            for key, value in records:
                producer.send(value, key)
            producer.flush()

        with closing(Producer(site.bootstrap, topic, settings)) as producer:
            yield send_all

    def _record(self, dice: random.Random) -> tuple[bytes | None, bytes]:
        user = f"user-{dice.randrange(10**7)}"
        key = user.encode() if self.keyed else None
        if self.values == "random":
            return key, os.urandom(self.record_size).hex().encode()[: self.record_size]
        event = {
            "id": f"{dice.getrandbits(64):016x}",
            "time": 1_800_000_000_000 + dice.randrange(10**6),
            "user": user,
            "event": dice.choice(EVENTS),
            "page": f"/products/{dice.randrange(5000)}",
            "country": dice.choice(COUNTRIES),
            "amount": dice.randrange(50_000) / 100,
        }
        return key, json.dumps(event).encode()
