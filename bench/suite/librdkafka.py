"""A produce and a consume by librdkafka, through kcat, so that not every figure rests on our own client."""

import os
import shlex
import time
from pathlib import Path

from .broker import Broker
from .faults import TOPIC
from .requests import HOST
from .scenarios import Sample, Scenario
from .scratch import settle
from .tools import BenchError, output_of

RECORD_BYTES = 1024
PARTITIONS = 8


def measure_librdkafka(scenario: Scenario, broker: Broker, home: Path) -> Sample:
    """The times include kcat's start, and the sizes count only the records' values."""
    address, lines = f"{HOST}:{broker.port}", home / "records"
    output_of(broker.bobbin, "topic", "create", TOPIC, "--partitions", str(PARTITIONS), "--bootstrap-server", address)
    with lines.open("w") as file:
        file.writelines(f"{os.urandom(RECORD_BYTES // 2).hex()}\n" for _ in range(scenario.records))
    mib, sample = scenario.records * RECORD_BYTES / 2**20, {}

    def run(name: str, *flags: str | Path) -> str:
        settle(home)
        cpu_before, began = broker.cpu_seconds(), time.monotonic()
        output = output_of("kcat", "-q", "-b", address, "-t", TOPIC, *flags)
        sample[f"{name}_mib_per_second"] = mib / (time.monotonic() - began)
        sample[f"{name}_cpu_seconds_per_gib"] = (broker.cpu_seconds() - cpu_before) * 1024 / mib
        return output

    run("produce", "-P", *shlex.split(scenario.args), "-l", lines)
    count = str(scenario.records)
    sizes = run("consume", "-C", *shlex.split(scenario.consumer), "-o", "beginning", "-e", "-c", count, "-f", "%S\n")
    if (whole := sizes.split().count(str(RECORD_BYTES))) != scenario.records:
        raise BenchError(f"librdkafka wrote {count} records, and read {whole} of the right size")
    return sample
