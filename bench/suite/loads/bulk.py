"""kcat writes a topic and reads it, and then does both again, now that a consumer has once caught up."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .. import kcat
from ..meter import Meter, Usage
from ..rounds import Load, Round, Site
from ..scenarios import Sample
from ..scratch import check_from_memory, settle
from ..topics import Topic

FILE_MIB = 256
"""kcat sends a file of this size as often as it takes, so that the load itself needs little of the page cache."""


@dataclass(frozen=True)
class Bulk(Load):
    # What a first catch-up does to a broker happens only once.
    warm_up_rounds: int = 0
    mib: int = 1024
    """In each of the two topics, counting only the records' values."""
    record_size: int = 1024
    partitions: int = 8
    producer: str = ""
    """kcat's flags."""
    # A full queue would make it pause for as long as a second.
    consumer: str = "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2097151 -X fetch.wait.max.ms=10"

    @contextmanager
    def set_up(self, site: Site) -> Iterator[Round]:
        lines, passes = site.home / "records", -(-self.mib // FILE_MIB)
        names, rounds = itertools.count(), itertools.count()
        in_file = (self.mib << 20) // passes // self.record_size
        kcat.write_lines(lines, in_file, self.record_size)
        mib = passes * in_file * self.record_size / 2**20

        def new_topic() -> Topic:
            return Topic(site.ports, self.partitions, name=f"load{next(names)}")

        def figures(name: str, used: Usage) -> Sample:
            cost, rate = used.cpu_seconds * 1024 / mib, mib / used.seconds
            return {f"{name}_cpu_seconds_per_gib": cost, f"{name}_mib_per_second": rate}

        def write_and_read(meter: Meter, prefix: str) -> Sample:
            topic = new_topic()
            settle(site.home)
            with meter.window(f"{prefix}produce") as writing:
                for _ in range(passes):
                    kcat.produce(site.bootstrap, topic.name, lines, self.producer)
            topic.check_holds(passes * in_file)
            settle(site.home)
            with meter.window(f"{prefix}consume") as reading:
                kcat.consume(site.bootstrap, topic.name, passes * in_file, self.record_size, self.consumer)
            if site.nodes[0].reads_from_page_cache:
                check_from_memory(reading.disk_bytes_read, mib * 2**20)
            from_disk = {f"{prefix}read_from_disk_mib": reading.disk_bytes_read / 2**20}
            return figures(f"{prefix}produce", writing) | figures(f"{prefix}consume", reading) | from_disk

        def run_round(meter: Meter) -> Sample:
            # Or a JVM's rounds would fill the page cache.
            for node in site.nodes if next(rounds) else []:
                node.delete_topics()
            return write_and_read(meter, "first_") | write_and_read(meter, "")

        # Otherwise the figure from before the consumer would include the first touch of the broker's buffers.
        kcat.produce(site.bootstrap, new_topic().name, lines, self.producer)
        yield run_round
