"""Measuring a scenario once."""

import time
from collections.abc import Mapping
from pathlib import Path

from . import acls, scale
from .broker import Broker, serving
from .cluster import Cluster, clustered
from .disturbance import Trace, measure_disturbed, peak_rate, trace_undisturbed
from .faults import measure_failover, measure_rolling_restart
from .flood import measure_flooded
from .requests import HOST
from .scenarios import Sample, Scenario, profile_settings
from .scratch import scratch, settle
from .tools import BenchError, bench

START_UP_SECONDS = 1
"""What a new broker gets for its background work before it counts as idle."""
MAX_SHARE_FROM_DISK = 0.01


def measure_scenario(scenario: Scenario, bobbin: Path, directory: Path, overrides: Mapping[str, str]) -> Sample:
    profile = profile_settings(scenario.profile) if scenario.profile else {}
    settings = {**profile, **(acls.SETTINGS if scenario.acls else {}), **scenario.settings, **overrides}
    if scenario.shards:
        settings["shard.count"] = scenario.shards
    if scenario.kind == "scale":
        return scale.MEASURES[scenario.name](scenario, bobbin, directory, settings)
    if scenario.kind == "assign":
        return {"milliseconds": bench(bobbin, scenario.args)["slowest_ms"]}
    if scenario.nodes > 1:
        with scratch(directory) as home, clustered(bobbin, home, settings, scenario.nodes) as cluster:
            return _on_cluster(scenario, cluster, home)
    rate = peak_rate(scenario.work, bobbin, directory, settings) // 2 if scenario.work else 0
    control: Trace = []
    if scenario.work:
        with scratch(directory) as home, serving(bobbin, home, settings) as broker:
            for command in scenario.prepare:
                broker.bench(command)
            control = trace_undisturbed(scenario.args, rate, broker, home)

    def measure(broker: Broker, home: Path) -> Sample:
        if scenario.kind == "reload":
            return _reload(scenario, broker)
        if scenario.kind == "flooded":
            return measure_flooded(scenario, broker, home)
        if scenario.work:
            return measure_disturbed(scenario.args, rate, scenario.work, control, broker, home)
        return _load(scenario, broker, home)

    with scratch(directory) as home:
        with serving(bobbin, home, settings, scenario.tls) as broker:
            if scenario.kind == "start":
                return {"milliseconds": broker.start_seconds * 1e3}
            if scenario.kind == "idle":
                return _idle(broker, scenario.seconds)
            if scenario.acls:
                acls.add_acls(broker, scenario.acls)
            for command in scenario.prepare:
                broker.bench(command)
            if not scenario.restart:
                return measure(broker, home)
        settle(home)
        with serving(bobbin, home, settings, scenario.tls) as broker:
            return measure(broker, home)


def _on_cluster(scenario: Scenario, cluster: Cluster, home: Path) -> Sample:
    if scenario.fault:
        return measure_failover(scenario, scenario.fault, cluster, home)
    if scenario.kind == "rolling-restart":
        return measure_rolling_restart(scenario, cluster)
    for command in scenario.prepare:
        cluster.bench(command)
    return _load(scenario, cluster, home)


def _idle(broker: Broker, seconds: float) -> Sample:
    time.sleep(START_UP_SECONDS)
    before = broker.cpu_seconds()
    time.sleep(seconds)
    return {"core_percent": 100 * (broker.cpu_seconds() - before) / seconds, "resident_mib": broker.resident_mib()}


def _reload(scenario: Scenario, broker: Broker) -> Sample:
    report = bench(broker.bobbin, f"{scenario.args} --bootstrap {HOST}:{broker.port}")
    return {
        "milliseconds": (report["ready_at_unix_seconds"] - broker.spawned_at) * 1e3,
        "first_answer_milliseconds": broker.start_seconds * 1e3,
        "resident_mib": broker.resident_mib(),
    }


def _load(scenario: Scenario, broker: Broker | Cluster, home: Path) -> Sample:
    settle(home)
    read_before = broker.disk_bytes_read() if scenario.from_memory else 0
    report = broker.bench(scenario.args)
    if (
        scenario.from_memory
        and (read := broker.disk_bytes_read() - read_before) > MAX_SHARE_FROM_DISK * report["bytes"]
    ):
        raise BenchError(f"{scenario.name} does not fit the cache: the broker read {read >> 20} MiB from disk")
    if report["retries"] or report["failures"]:
        raise BenchError(f"{scenario.name} had no fault, yet {report['retries']} batches had to be sent again")

    broker_cpu, generator_cpu = report["broker_cpu_seconds"], report["generator_cpu_seconds"]
    if broker_cpu == 0:
        raise BenchError(f"{broker.bobbin} used no CPU; a wrapper must exec the broker")
    latency = report["end_to_end_latency_us"] or report["latency_us"] or {}
    return {
        "mib_per_second": report["mib_per_second"],
        "requests_per_second": report["requests_per_second"],
        "requests_per_cpu_second": report["requests"] / broker_cpu,
        "cpu_us_per_request": 1e6 * broker_cpu / report["requests"],
        "seconds": report["seconds"],
        "broker_cpu_seconds": broker_cpu,
        "broker_cores": broker_cpu / report["seconds"],
        "broker_cpu_seconds_per_gib": broker_cpu / report["bytes"] * 2**30,
        "generator_cpu_seconds": generator_cpu,
        "generator_cores": generator_cpu / report["seconds"],
        **{f"{percentile}_us": value for percentile, value in latency.items()},
    }
