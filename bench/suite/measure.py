"""Measuring a scenario once."""

from collections.abc import Mapping
from pathlib import Path

from . import acls, interruption, scale
from .broker import Broker, serving
from .cluster import Cluster, clustered, nodes_of
from .disturbance import Trace, measure_disturbed, peak_rate, trace_undisturbed
from .faults import measure_failover, measure_rolling_restart
from .flood import measure_flooded
from .librdkafka import measure_librdkafka
from .limits import measure_paced_writes
from .load import measure_amplification, measure_load
from .paced import measure_catch_up, measure_tail
from .requests import HOST
from .rounds import Site, measure_rounds
from .scenarios import Sample, Scenario, profile_settings
from .scratch import scratch, settle
from .tools import BenchError, bench

START_UP_SECONDS = 1
"""What a new broker gets for its background work before it counts as idle."""


def measure_scenario(
    scenario: Scenario, bobbin: Path, directory: Path, overrides: Mapping[str, str], rate: int, profiles: Path | None
) -> Sample:
    """The rate is in records a second, for a scenario that has `half_of`."""
    settings = _settings(scenario, overrides)
    if scenario.kind == "rounds":
        return _in_rounds(scenario, bobbin, directory, settings, profiles and profiles / scenario.name)
    sample = _on_new_broker(scenario, bobbin, directory, settings, rate)
    if scenario.fio:
        sample |= measure_paced_writes(scenario.fio, sample["offered_mib_per_second"], sample["seconds"], directory)
    return sample


def measure_running(scenario: Scenario, broker: Broker | Cluster, home: Path, rate: int) -> Sample:
    """The kinds that any broker can take, once it has been prepared."""
    if scenario.kind == "load":
        return measure_load(scenario, broker, home, rate)
    if scenario.kind == "rounds":
        return measure_rounds(scenario, Site(nodes_of(broker), home))
    if isinstance(broker, Broker):
        match scenario.kind:
            case "tail":
                return measure_tail(scenario, rate, broker, home)
            case "catch-up":
                return measure_catch_up(scenario, rate, broker, home)
            case "amplification":
                return measure_amplification(scenario, broker, home)
            case "librdkafka":
                return measure_librdkafka(scenario, broker, home)
    raise BenchError(f"{scenario.name}: these brokers cannot take a scenario of kind {scenario.kind}")


def _settings(scenario: Scenario, overrides: Mapping[str, str]) -> dict[str, object]:
    profile = profile_settings(scenario.profile) if scenario.profile else {}
    settings: dict[str, object] = {
        **profile,
        **(acls.SETTINGS if scenario.acls else {}),
        **scenario.settings,
        **overrides,
    }
    if scenario.shards:
        settings["shard.count"] = scenario.shards
    return settings


def _in_rounds(
    scenario: Scenario, bobbin: Path, directory: Path, settings: Mapping[str, object], profiles: Path | None
) -> Sample:
    nodes = scenario.nodes
    with (
        scratch(directory) as home,
        clustered(bobbin, home, settings, nodes) if nodes > 1 else serving(bobbin, home, settings) as brokers,
    ):
        return measure_rounds(scenario, Site(nodes_of(brokers), home), profiles)


def _on_new_broker(
    scenario: Scenario, bobbin: Path, directory: Path, settings: Mapping[str, object], rate: int
) -> Sample:
    if scenario.kind == "scale":
        return scale.MEASURES[scenario.name](scenario, bobbin, directory, settings)
    if scenario.kind == "assign":
        return {"milliseconds": bench(bobbin, scenario.args)["slowest_ms"]}
    if scenario.nodes > 1:
        with scratch(directory) as home, clustered(bobbin, home, settings, scenario.nodes) as cluster:
            return _on_cluster(scenario, cluster, home, rate)
    rate = peak_rate(scenario.work, bobbin, directory, settings) // 2 if scenario.work else rate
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
        return measure_running(scenario, broker, home, rate)

    with scratch(directory) as home:
        with serving(bobbin, home, settings, scenario.tls) as broker:
            if scenario.kind in ("start", "idle"):
                return measure_idle(scenario, broker)
            if scenario.acls:
                acls.add_acls(broker, scenario.acls)
            for command in scenario.prepare:
                broker.bench(command)
            if not scenario.restart:
                return measure(broker, home)
        settle(home)
        with serving(bobbin, home, settings, scenario.tls) as broker:
            return measure(broker, home)


def _on_cluster(scenario: Scenario, cluster: Cluster, home: Path, rate: int) -> Sample:
    if scenario.fault:
        return measure_failover(scenario, scenario.fault, cluster, home)
    if scenario.kind == "rolling-restart":
        return measure_rolling_restart(scenario, cluster)
    for command in scenario.prepare:
        cluster.bench(command)
    return measure_running(scenario, cluster, home, rate)


def measure_idle(scenario: Scenario, broker: Broker) -> Sample:
    if scenario.kind == "start":
        return {"milliseconds": broker.start_seconds * 1e3}
    seconds = scenario.seconds
    interruption.pause(START_UP_SECONDS)
    before = broker.cpu_seconds()
    interruption.pause(seconds)
    return {"core_percent": 100 * (broker.cpu_seconds() - before) / seconds, "resident_mib": broker.resident_mib()}


def _reload(scenario: Scenario, broker: Broker) -> Sample:
    report = bench(broker.bobbin, f"{scenario.args} --bootstrap {HOST}:{broker.port}")
    return {
        "milliseconds": (report["ready_at_unix_seconds"] - broker.spawned_at) * 1e3,
        "first_answer_milliseconds": broker.start_seconds * 1e3,
        "resident_mib": broker.resident_mib(),
    }
