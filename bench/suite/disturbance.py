"""Produce latency at a fixed rate during background work, and over the same stretch of the same load without it.

A disk slows down the longer it is written to, so the start of one load is no baseline for its end.
"""

import math
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .broker import Broker, serving
from .load import at_rate
from .requests import configure_topic
from .scenarios import Sample, Work
from .scratch import scratch, settle
from .tools import BenchError
from .watch import TopicWatch

AFTERMATH_SECONDS = 0.5
"""A file system frees and discards blocks after their file's name has gone."""
MIN_REQUESTS = 20

Trace = list[tuple[float, int]]
"""When each request was due, in Unix seconds, and its latency in microseconds."""


def peak_rate(work: Work, bobbin: Path, directory: Path, settings: Mapping[str, object]) -> int:
    """In records a second. Its data is deleted, which leaves the disk to the load."""
    with scratch(directory) as home, serving(bobbin, home, settings) as broker:
        for command in work.peak:
            settle(home)
            report = broker.bench(command)
    return int(report["records_per_second"])


def trace_undisturbed(args: str, rate: int, broker: Broker, home: Path) -> Trace:
    settle(home)
    broker.bench(at_rate(args, rate, home / "trace"))
    return read_trace(home / "trace")


def measure_disturbed(args: str, rate: int, work: Work, control: Trace, broker: Broker, home: Path) -> Sample:
    settle(home)
    trace, watch = home / "trace", TopicWatch(home / "data", work.topic)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(broker.bench, at_rate(args, rate, trace))
        switch_at = time.monotonic() + work.after_seconds
        while time.monotonic() < switch_at and not load.done():
            watch.poll()
        size_before, switched = watch.size, time.time()
        watch.changes.clear()
        configure_topic(broker.port, work.topic, work.switch)
        while not load.done():
            watch.poll()
    report, requests = load.result(), read_trace(trace)

    last_due = requests[-1][0]
    # A compaction only reads at first, so its start shows in the log alone.
    has_begun = bool(work.logged_at_start and re.search(work.logged_at_start, broker.output()))
    if not has_begun and (not watch.changes or watch.changes[0] > last_due):
        raise BenchError(f"the files of topic {work.topic} did not change while the load ran, so nothing disturbed it")

    def is_done() -> bool:
        return watch.size <= work.shrinks_to * size_before and bool(re.search(work.logged, broker.output()))

    watch.await_end(is_done, work.patience_seconds)
    finished = watch.changes[-1]

    # The rest of the load is left out, or short work would vanish among undisturbed requests.
    start, end = switched - requests[0][0], finished + AFTERMATH_SECONDS - requests[0][0]
    return {
        **latency_figures("", _between(requests, start, end)),
        **latency_figures("undisturbed_", _between(control, start, end)),
        "offered_mib_per_second": rate * report["bytes"] / report["records"] / 2**20,
        "mib_per_second": report["mib_per_second"],
        "work_seconds": finished - switched,
        "first_change_seconds": watch.changes[0] - switched,
        "share_of_work_covered": (min(last_due, finished) - switched) / (finished - switched),
        "freed_mib": (size_before - watch.size) / 2**20,
    }


def _between(trace: Trace, start: float, end: float) -> list[int]:
    """The latencies of the requests that were due in these seconds after the first."""
    return [latency for due, latency in trace if start <= due - trace[0][0] <= end]


def read_trace(path: Path) -> Trace:
    return [(int(due) / 1e6, int(latency)) for due, latency, *_ in map(str.split, path.read_text().splitlines())]


def latency_figures(prefix: str, latencies: list[int]) -> Sample:
    if len(latencies) < MIN_REQUESTS:
        raise BenchError(f"only {len(latencies)} requests are left for {prefix}p99_us")
    ordered = sorted(latencies)
    ranks = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1}
    figures = {f"{prefix}{name}_us": ordered[math.ceil(rank * len(ordered)) - 1] for name, rank in ranks.items()}
    return {**figures, f"{prefix}requests": len(ordered)}
