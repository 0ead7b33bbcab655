"""Small produces beside consumers that wait for fetch.min.bytes: some, and then ten times as many."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .. import interruption, wire
from ..meter import Meter
from ..rounds import Load, Round, Site
from ..tools import BenchError
from ..topics import Topic

MAX_WAIT_MS = 3_600_000


@dataclass(frozen=True)
class Waiting(Load):
    warm_up_rounds: int = 0
    consumers: int = 20
    produces: int = 5000
    """In the longer wait."""

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        batch, names = wire.batch([b"small"]), itertools.count()

        def cost(meter: Meter, name: str, consumers: int, produces: int) -> float:
            """In microseconds for each produce. One more, which is not measured, ends the wait."""
            topic, size = Topic(site.ports, 1, name=f"load{next(names)}"), (produces + 1) * len(batch)
            fetch = wire.fetch(topic.name, {0: 0}, max_wait_ms=MAX_WAIT_MS, min_bytes=size, partition_bytes=2 * size)
            produce = wire.produce(topic.name, 0, batch)
            with ExitStack() as stack:
                producer, *readers = (stack.enter_context(wire.Link(site.ports[0])) for _ in range(1 + consumers))
                for reader in readers:
                    reader.send(fetch)
                with meter.window(name) as used:
                    for _ in range(produces):
                        interruption.check()
                        producer.send(produce)
                        producer.receive_produce()
                producer.send(produce)
                producer.receive_produce()
                if any(len(reader.receive_fetch().records.get(0, b"")) != size for reader in readers):
                    raise BenchError(f"a fetch did not bring the {size} bytes that it was waiting for")
            topic.check_holds(produces + 1)
            return 1e6 * used.cpu_seconds / produces

        yield lambda meter: {
            "alone_cpu_us_per_record": cost(meter, "alone", 0, self.produces),
            "tenth_cpu_us_per_record": cost(meter, "tenth", self.consumers, max(self.produces // 10, 1)),
            "cpu_us_per_record": cost(meter, "", self.consumers, self.produces),
        }
