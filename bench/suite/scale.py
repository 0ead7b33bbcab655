"""What many partitions and much stored data cost: memory, idle CPU, and the time to come back after kill -9."""

import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from . import interruption
from .broker import Broker, until_killed
from .cluster import clustered
from .faults import TOPIC
from .requests import HOST, partitions_of
from .scenarios import Sample, Scenario
from .scratch import scratch, settle
from .tools import BenchError, output_of

Settings = Mapping[str, object]

OPEN_FILES = 20_000
ONE_RECORD_EACH = "produce --record-size 100 --batch-size 0 --connections 1 --in-flight 1000"
QUIET_CORE_SHARE = 0.1
MAX_BUSY_SECONDS = 120
"""A broker that is still at work after this long is measured as it is."""
RESTARTS = 3


def measure_partitions(scenario: Scenario, bobbin: Path, directory: Path, settings: Settings) -> Sample:
    """The first kill finds the partitions' files partly made, and the second finds them all there."""
    count = scenario.partitions
    with _scratch_for_many(directory) as home:
        limited = _with_file_limit(bobbin, home)
        with until_killed(limited, home, settings) as broker:
            empty_mib = broker.resident_mib()
            create_seconds = _timed(lambda: _create(broker, count, 1))
            unwritten_mib = broker.resident_mib()
            write_seconds = _timed(lambda: _write_each(broker, count))
        with until_killed(limited, home, settings) as broker:
            busy_restart_seconds = _seconds_to_first_write(broker)
            _write_each(broker, count)
            _read_all(broker, 2 * count)
            busy_seconds = _timed(lambda: _await_quiet([broker]))
            core_percent, idle_mib = _core_percent([broker], scenario.seconds), broker.resident_mib()
        with until_killed(limited, home, settings) as broker:
            idle_restart_seconds = _seconds_to_first_write(broker)
            read_seconds = _timed(lambda: _read_all(broker, 2 * count))
    return {
        "create_seconds": create_seconds,
        "write_seconds": write_seconds,
        "busy_seconds": busy_seconds,
        "read_seconds": read_seconds,
        "unwritten_kib_each": (unwritten_mib - empty_mib) * 1024 / count,
        "kib_each": (idle_mib - empty_mib) * 1024 / count,
        "core_percent": core_percent,
        "busy_restart_seconds": busy_restart_seconds,
        "idle_restart_seconds": idle_restart_seconds,
    }


def measure_idle_replicas(scenario: Scenario, bobbin: Path, directory: Path, settings: Settings) -> Sample:
    with scratch(directory) as home, clustered(bobbin, home, settings, scenario.nodes) as cluster:
        nodes = list(cluster.nodes.values())
        _create(nodes[0], scenario.partitions, scenario.nodes)
        _await_quiet(nodes)
        core_percent = _core_percent(nodes, scenario.seconds)
        in_sync = sum(len(partition.in_sync) for partition in partitions_of(nodes[0].port, TOPIC))
        if in_sync != scenario.partitions * scenario.nodes:
            raise BenchError(f"only {in_sync} replicas are in sync")
        return {"core_percent": core_percent, "resident_mib": sum(node.resident_mib() for node in nodes)}


def measure_stored(scenario: Scenario, bobbin: Path, directory: Path, settings: Settings) -> Sample:
    """One directory is measured with a GiB in it, and again once it holds ten."""
    with scratch(directory) as home:
        small = _grow(scenario, bobbin, home, settings, 1024)
        large = _grow(scenario, bobbin, home, settings, 9 * 1024)
    budget_mib = int(str(settings["memory.budget.bytes"])) / 2**20
    return {**large, **{f"small_{metric}": value for metric, value in small.items()}, "budget_mib": budget_mib}


MEASURES: dict[str, Callable[[Scenario, Path, Path, Settings], Sample]] = {
    "partitions": measure_partitions,
    "idle-replicas": measure_idle_replicas,
    "stored": measure_stored,
}


def _grow(scenario: Scenario, bobbin: Path, home: Path, settings: Settings, mib: int) -> Sample:
    """Recovery reads what came after the last checkpoint, so each kill comes the same number of bytes after one."""
    unchecked_mib, restarts, is_empty = 64, [], not (home / "data").exists()
    with until_killed(bobbin, home, settings) as broker:
        # Buffers take a GiB or two of traffic to reach their peak, whatever is stored.
        if is_empty:
            broker.bench(f"{scenario.args} --topic warm-up --bytes 2GiB")
            broker.delete_topics()
        broker.bench(f"{scenario.args} --bytes {mib - RESTARTS * unchecked_mib}MiB")
        resident_mib = broker.resident_mib()
    for kills_left in reversed(range(RESTARTS + 1)):
        settle(home)
        with until_killed(bobbin, home, settings) as broker:
            restarts.append(_seconds_to_first_write(broker))
            restarted_mib = broker.resident_mib()
            if kills_left:
                broker.bench(f"{scenario.args} --bytes {unchecked_mib}MiB")
    return {
        "milliseconds": median(restarts[1:]) * 1e3,
        "unaligned_milliseconds": restarts[0] * 1e3,
        "resident_mib": resident_mib,
        "restarted_mib": restarted_mib,
    }


@contextmanager
def _scratch_for_many(directory: Path) -> Iterator[Path]:
    """Some file systems discard each freed block before they return, so many threads remove the partitions."""
    with scratch(directory) as home:
        try:
            yield home
        finally:
            with ThreadPoolExecutor(32) as pool:
                list(pool.map(shutil.rmtree, home.glob(f"data/{TOPIC}-*")))


def _with_file_limit(bobbin: Path, home: Path) -> Path:
    wrapper = home / "bobbin"
    wrapper.write_text(f'#!/bin/sh\nulimit -n {OPEN_FILES} && exec {shlex.quote(str(bobbin))} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def _create(broker: Broker, partitions: int, factor: int) -> None:
    shape = ["--partitions", str(partitions), "--replication-factor", str(factor)]
    output_of(broker.bobbin, "topic", "create", TOPIC, *shape, "--bootstrap-server", f"{HOST}:{broker.port}")


def _write_each(broker: Broker, partitions: int) -> None:
    trace = broker.log.with_name("trace")
    broker.bench(f"{ONE_RECORD_EACH} --records {partitions} --trace {shlex.quote(str(trace))}")
    if (written := len({line.split()[2] for line in trace.read_text().splitlines()})) != partitions:
        raise BenchError(f"only {written} of {partitions} partitions were written")


def _read_all(broker: Broker, records: int) -> None:
    if (read := broker.bench("consume")["records"]) != records:
        raise BenchError(f"{records} records were acknowledged, but {read} were read")


def _seconds_to_first_write(broker: Broker) -> float:
    """A broker serves all its partitions or none, so the write goes to a topic of its own."""
    broker.bench("produce --topic probe --partitions 1 --connections 1 --record-size 100 --batch-size 0 --records 1")
    return time.time() - broker.spawned_at


def _await_quiet(brokers: Sequence[Broker]) -> None:
    deadline = time.monotonic() + MAX_BUSY_SECONDS
    while _core_percent(brokers, 1) > 100 * QUIET_CORE_SHARE and time.monotonic() < deadline:
        pass


def _core_percent(brokers: Sequence[Broker], seconds: float) -> float:
    before = sum(broker.cpu_seconds() for broker in brokers)
    interruption.pause(seconds)
    return 100 * (sum(broker.cpu_seconds() for broker in brokers) - before) / seconds


def _timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began
