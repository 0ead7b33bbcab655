"""Prebuilt one-record requests from `bobbin bench`, at a rate that leaves a broker part idle."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..meter import Meter
from ..rounds import Load, Round, Site
from ..scenarios import Sample
from ..tools import BenchError, bench
from ..topics import Topic


@dataclass(frozen=True)
class Prebuilt(Load):
    rate: int = 48_000
    """With 0, as fast as they are answered."""
    seconds: float = 3
    record_size: int = 100
    partitions: int = 100
    connections: int = 64
    in_flight: int = 5

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        topic, written = Topic(site.ports, self.partitions), 0
        args = f"""produce --quiet --bootstrap {site.bootstrap} --topic {topic.name} --batch-size 0
            --record-size {self.record_size} --connections {self.connections} --in-flight {self.in_flight}
            --duration {self.seconds}s {f"--rate {self.rate}" if self.rate else ""}"""

        def run_round(meter: Meter) -> Sample:
            nonlocal written
            with meter.window() as used:
                report = bench(site.nodes[0].bobbin, args)
            if report["retries"] or report["failures"]:
                raise BenchError(f"there was no fault, yet {report['retries']} batches had to be sent again")
            written += report["records"]
            topic.check_holds(written)
            return {
                "cpu_us_per_request": 1e6 * used.cpu_seconds / report["requests"],
                "requests_per_cpu_second": report["requests"] / used.cpu_seconds,
                "requests_per_second": report["requests_per_second"],
                **{f"{percentile}_us": value for percentile, value in report["latency_us"].items()},
            }

        yield run_round
