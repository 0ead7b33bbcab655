"""A produce and a consume by librdkafka, through kcat, so that not every figure rests on our own client."""

from functools import partial
from pathlib import Path

from . import kcat
from .broker import Broker
from .faults import TOPIC
from .meter import Meter
from .requests import HOST
from .scenarios import Sample, Scenario
from .scratch import settle
from .tools import output_of

RECORD_BYTES = 1024
PARTITIONS = 8


def measure_librdkafka(scenario: Scenario, broker: Broker, home: Path) -> Sample:
    """The times include kcat's start, and the sizes count only the records' values."""
    address, lines = f"{HOST}:{broker.port}", home / "records"
    output_of(broker.bobbin, "topic", "create", TOPIC, "--partitions", str(PARTITIONS), "--bootstrap-server", address)
    kcat.write_lines(lines, scenario.records, RECORD_BYTES)
    mib, sample = scenario.records * RECORD_BYTES / 2**20, {}
    for name, run in {
        "produce": partial(kcat.produce, address, TOPIC, lines, scenario.args),
        "consume": partial(kcat.consume, address, TOPIC, scenario.records, RECORD_BYTES, scenario.consumer),
    }.items():
        settle(home)
        with Meter([broker]).window() as used:
            run()
        sample[f"{name}_mib_per_second"] = mib / used.seconds
        sample[f"{name}_cpu_seconds_per_gib"] = used.cpu_seconds * 1024 / mib
    return sample
