"""A steady load on a cluster while its nodes are killed, frozen or restarted."""

import json
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import interruption
from .cluster import Cluster
from .requests import PATIENCE_SECONDS, partitions_of, quorum_leader
from .scenarios import Fault, Sample, Scenario
from .tools import BenchError, PreconditionError, polls

TOPIC = "bobbin-bench"
"""What `bobbin bench` writes to unless it is told otherwise."""
POLL_SECONDS = 0.1


class Load:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def await_progress(self) -> None:
        """Until it has run for a second."""
        assert self.process.stderr
        if "records/s" not in (line := self.process.stderr.readline()):
            raise BenchError(f"the load ended too soon: {line}{self.process.communicate()[1]}")

    def interrupt(self) -> None:
        if self.process.poll() is not None:
            raise BenchError(f"the load ended too soon: {self.process.communicate()[1]}")
        self.process.send_signal(signal.SIGINT)

    def report(self) -> Any:
        output, errors = self.process.communicate()
        if self.process.returncode != 0:
            raise BenchError(f"the load failed: {errors[-1000:]}")
        return json.loads(output)


def measure_failover(scenario: Scenario, fault: Fault, cluster: Cluster, home: Path) -> Sample:
    prepared, trace = _prepare(scenario, cluster), home / "trace"
    with loading(
        cluster.bobbin, f"{scenario.args} --bootstrap {cluster.bootstrap} --trace {shlex.quote(str(trace))}"
    ) as load:
        port = cluster.nodes[1].port
        controller = quorum_leader(port)
        victim = controller if fault.leads_quorum else max(cluster.nodes.keys() - {controller})
        led = sum(partition.leader == victim for partition in partitions_of(port, TOPIC))
        if quorum_leader(port) != controller:
            raise PreconditionError("the quorum changed its leader with no fault")
        struck = time.time()
        cluster.nodes[victim].process.send_signal(signal.Signals[fault.signal])
        report = load.report()
    cluster.kill(victim)
    _check_stored(cluster, prepared, report)
    return {
        "milliseconds": (_all_written_at(trace, struck, report["partitions"]) - struck) * 1e3,
        "partitions_led": led,
        **_figures(report),
    }


def measure_rolling_restart(scenario: Scenario, cluster: Cluster) -> Sample:
    prepared = _prepare(scenario, cluster)
    with loading(cluster.bobbin, f"{scenario.args} --bootstrap {cluster.bootstrap}") as load:
        began = time.monotonic()
        for node_id in sorted(cluster.nodes):
            cluster.stop(node_id)
            cluster.start()
            _await_in_sync(cluster.nodes[node_id].port)
        seconds = time.monotonic() - began
        load.interrupt()
        report = load.report()
    _check_stored(cluster, prepared, report)
    return {"restart_seconds": seconds, **_figures(report)}


def _prepare(scenario: Scenario, cluster: Cluster) -> int:
    """How many records it left in the topic."""
    reports = [cluster.bench(command) for command in scenario.prepare]
    return sum(_acknowledged(report) for report in reports if report["topic"] == TOPIC)


@contextmanager
def loading(bobbin: Path, args: str) -> Iterator[Load]:
    command = [str(bobbin), "bench", *shlex.split(args), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            with interruption.calling(process.kill):
                load = Load(process)
                load.await_progress()
                yield load
        finally:
            process.kill()


def _await_in_sync(port: int) -> None:
    for _ in polls(PATIENCE_SECONDS, POLL_SECONDS):
        if not (behind := sum(len(p.in_sync) < len(p.replicas) for p in partitions_of(port, TOPIC))):
            return
    raise BenchError(f"{behind} partitions still lack a replica {PATIENCE_SECONDS} s after a restart")


def _all_written_at(trace: Path, struck: float, partitions: int) -> float:
    """When every partition had acknowledged a batch that was due after the fault, in Unix time."""
    first: dict[int, int] = {}
    for line in trace.read_text().splitlines():
        due, latency, partition = map(int, line.split())
        if due > struck * 1e6:
            first[partition] = min(due + latency, first.get(partition, due + latency))
    if len(first) < partitions:
        raise BenchError(f"{partitions - len(first)} partitions took no write between the fault and the load's end")
    return max(first.values()) / 1e6


def _check_stored(cluster: Cluster, prepared: int, report: Any) -> None:
    """The load must be idempotent, or a batch that was sent twice could hide one that was lost."""
    acknowledged, stored = prepared + _acknowledged(report), cluster.bench("consume")["records"]
    # A batch that was given up may have been stored all the same.
    if stored < acknowledged or (stored > acknowledged and not report["failures"]):
        raise BenchError(f"{acknowledged} records were acknowledged, but the topic holds {stored}")


def _acknowledged(report: Any) -> int:
    return int(report["records"] + report["warm_up_records"])


def _figures(report: Any) -> Sample:
    return {
        **{name: report[name] for name in ("failures", "retries", "longest_silence_ms", "requests")},
        **{f"{percentile}_us": value for percentile, value in report["latency_us"].items()},
    }
