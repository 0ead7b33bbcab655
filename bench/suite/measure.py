"""Measuring a scenario once."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .broker import HOST, Broker, serving
from .scenarios import Sample, Scenario
from .scratch import scratch, settle
from .tools import BenchError, bench

START_UP_SECONDS = 1
"""What a new broker gets for its background work before it counts as idle."""
MAX_SHARE_FROM_DISK = 0.01


def measure_scenario(scenario: Scenario, bobbin: Path, directory: Path, overrides: Mapping[str, str]) -> Sample:
    settings = {**scenario.settings, **overrides}
    if scenario.shards:
        settings["shard.count"] = scenario.shards
    with scratch(directory) as home:
        with serving(bobbin, home, settings) as broker:
            if scenario.kind == "start":
                return {"milliseconds": broker.start_seconds * 1e3}
            if scenario.kind == "idle":
                return _idle(broker, scenario.seconds)
            for command in scenario.prepare:
                _bench(bobbin, command, broker)
            if not scenario.restart:
                return _load(scenario, bobbin, broker, home)
        with serving(bobbin, home, settings) as broker:
            return _load(scenario, bobbin, broker, home)


def _idle(broker: Broker, seconds: float) -> Sample:
    time.sleep(START_UP_SECONDS)
    before = broker.cpu_seconds()
    time.sleep(seconds)
    return {"core_percent": 100 * (broker.cpu_seconds() - before) / seconds, "resident_mib": broker.resident_mib()}


def _load(scenario: Scenario, bobbin: Path, broker: Broker, home: Path) -> Sample:
    settle(home)
    read_before = broker.disk_bytes_read() if scenario.from_memory else 0
    report = _bench(bobbin, scenario.args, broker)
    if (
        scenario.from_memory
        and (read := broker.disk_bytes_read() - read_before) > MAX_SHARE_FROM_DISK * report["bytes"]
    ):
        raise BenchError(f"{scenario.name} does not fit the cache: the broker read {read >> 20} MiB from disk")

    broker_cpu, generator_cpu = report["broker_cpu_seconds"], report["generator_cpu_seconds"]
    if broker_cpu == 0:
        raise BenchError(f"{bobbin} used no CPU; a wrapper must exec the broker")
    latency = report["end_to_end_latency_us"] or report["latency_us"] or {}
    return {
        "mib_per_second": report["mib_per_second"],
        "requests_per_second": report["requests_per_second"],
        "requests_per_cpu_second": report["requests"] / broker_cpu,
        "seconds": report["seconds"],
        "broker_cpu_seconds": broker_cpu,
        "broker_cores": broker_cpu / report["seconds"],
        "broker_cpu_seconds_per_gib": broker_cpu / report["bytes"] * 2**30,
        "generator_cpu_seconds": generator_cpu,
        "generator_cores": generator_cpu / report["seconds"],
        **{f"{percentile}_us": value for percentile, value in latency.items()},
    }


def _bench(bobbin: Path, args: str, broker: Broker) -> Any:
    return bench(bobbin, f"{args} --quiet --bootstrap {HOST}:{broker.port} --broker-pid {broker.process.pid}")
