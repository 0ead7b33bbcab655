"""A load at full speed, and what it makes the broker write."""

import shlex
from pathlib import Path
from typing import Any

from .broker import Broker
from .cluster import Cluster
from .scenarios import Sample, Scenario
from .scratch import check_from_memory, device_bytes_written, settle
from .tools import BenchError


def measure_load(scenario: Scenario, broker: Broker | Cluster, home: Path, rate: int = 0) -> Sample:
    settle(home)
    read_before, checkpoints_before = broker.disk_bytes_read(), broker.checkpoints()
    report = broker.bench(f"{scenario.args} --rate {rate}" if rate else scenario.args)
    if scenario.from_memory:
        check_from_memory(broker.disk_bytes_read() - read_before, report["bytes"])
    if report["retries"] or report["failures"]:
        raise BenchError(f"{scenario.name} had no fault, yet {report['retries']} batches had to be sent again")
    if report["broker_cpu_seconds"] == 0:
        raise BenchError(f"{broker.bobbin} used no CPU; a wrapper must exec the broker")
    checkpoints = broker.checkpoints()
    return _figures(report) | ({} if checkpoints is None else {"checkpoints": checkpoints - (checkpoints_before or 0)})


def measure_amplification(scenario: Scenario, broker: Broker, home: Path) -> Sample:
    """The count starts with one new topic and ends with a stop, so it has all deferred writes, and no older ones."""
    broker.delete_topics()
    # Making the topic is no part of writing to it.
    broker.bench(f"{scenario.args} --records 1")
    settle(home)
    process_before, device_before = broker.disk_bytes_written(), device_bytes_written(home)
    produced = broker.bench(scenario.args)["bytes"]
    by_process = broker.finish_writing()
    settle(home)
    sample = {"produced_mib": produced / 2**20}
    if by_process is not None:
        sample["broker_bytes_per_byte"] = (by_process - process_before) / produced
    if by_device := device_bytes_written(home) - device_before:
        sample["device_bytes_per_byte"] = by_device / produced
    return sample


def at_rate(args: str, rate: int, trace: Path) -> str:
    return f"{args} --rate {rate} --trace {shlex.quote(str(trace))}"


def _figures(report: Any) -> Sample:
    broker_cpu, generator_cpu = report["broker_cpu_seconds"], report["generator_cpu_seconds"]
    latency = report["end_to_end_latency_us"] or report["latency_us"] or {}
    return {
        **{name: report[name] for name in ("mib_per_second", "records_per_second", "requests_per_second", "seconds")},
        "requests_per_cpu_second": report["requests"] / broker_cpu,
        "cpu_us_per_request": 1e6 * broker_cpu / report["requests"],
        "broker_cpu_seconds": broker_cpu,
        "broker_cores": broker_cpu / report["seconds"],
        "broker_cpu_seconds_per_gib": broker_cpu / report["bytes"] * 2**30,
        "generator_cpu_seconds": generator_cpu,
        "generator_cores": generator_cpu / report["seconds"],
        **{f"{percentile}_us": value for percentile, value in latency.items()},
    }
