"""Consumers that read a topic which is only on the disk, all at once and each from its start."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from ..meter import Meter
from ..rounds import Load, Round, Site
from ..scenarios import Sample
from ..scratch import settle
from ..tools import BenchError, PreconditionError, bench
from ..topics import Topic

MIN_SHARE_FROM_DISK = 0.9


@dataclass(frozen=True)
class Backlog(Load):
    warm_up_rounds: int = 0
    mib: int = 400
    partitions: int = 8
    batch_kib: int = 16
    consumers: int = 1
    fetch_kib: int = 1024
    """The most that a fetch asks of each partition."""

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        bobbin, topic = site.nodes[0].bobbin, Topic(site.ports, self.partitions)
        where = f"--quiet --bootstrap {site.bootstrap} --topic {topic.name}"
        written = bench(
            bobbin, f"produce {where} --batch-size {self.batch_kib}KiB --in-flight 64 --bytes {self.mib}MiB"
        )
        consume = f"consume {where} --connections 1 --in-flight 1 --fetch-size {self.fetch_kib}KiB --timeout 5m"

        def run_round(meter: Meter) -> Sample:
            for node in site.nodes:
                node.empty_cache()
            topic.check_holds(written["records"])
            settle(site.home)
            with meter.window() as used, ThreadPoolExecutor(self.consumers) as pool:
                reports = list(pool.map(bench, [bobbin] * self.consumers, [consume] * self.consumers))
            if any(report["records"] != written["records"] for report in reports):
                raise BenchError(f"a consumer did not get all {written['records']} records")
            if used.disk_bytes_read < MIN_SHARE_FROM_DISK * written["bytes"]:
                raise PreconditionError(f"the topic was not cold: only {used.disk_bytes_read >> 20} MiB came from disk")
            served = self.consumers * written["bytes"]
            return {
                "disk_bytes_per_byte_served": used.disk_bytes_read / served,
                "disk_bytes_per_byte_stored": used.disk_bytes_read / written["bytes"],
                "broker_cpu_seconds_per_gib": used.cpu_seconds / served * 2**30,
                "mib_per_second": served / 2**20 / used.seconds,
            }

        yield run_round
