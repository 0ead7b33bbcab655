"""A mixed load of any length on one broker, with figures for each interval so that drift shows."""

import sys
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .broker import Broker, serving
from .requests import configure_topic
from .scenarios import Sample, Soak
from .scratch import scratch, settle
from .tools import BenchError

MIN_INTERVALS = 12
MAX_INTERVAL_SECONDS = 60


def soak(plan: Soak, seconds: float, bobbin: Path, directory: Path, overrides: Mapping[str, str]) -> Iterator[Sample]:
    """Each interval starts the loads anew, and each load checks what it reads back."""
    count = max(min(MIN_INTERVALS, round(seconds)), round(seconds / MAX_INTERVAL_SECONDS), 1)
    with scratch(directory) as home, serving(bobbin, home, {**plan.settings, **overrides}) as broker:
        began = time.monotonic()
        for number in range(1, count + 1):
            sample = _interval(plan, seconds / count, broker)
            sample = {"elapsed_seconds": time.monotonic() - began, **sample}
            print(f"{number}/{count}", ", ".join(f"{k} {v:,.0f}" for k, v in sample.items()), file=sys.stderr)
            yield sample
            if sample["stored_mib"] > plan.max_stored_mib:
                raise BenchError(f"retention has fallen behind: the broker holds {sample['stored_mib']:,.0f} MiB")
        for topic in plan.read_back:
            configure_topic(broker.port, topic, {"retention.bytes": -1})
            settle(home)
            broker.bench(f"consume --topic {topic}")


def _interval(plan: Soak, seconds: float, broker: Broker) -> Sample:
    cpu_before, began = broker.cpu_seconds(), time.monotonic()
    with ThreadPoolExecutor(len(plan.loads)) as pool:
        loads = {name: pool.submit(broker.bench, f"{args} --duration {seconds:f}") for name, args in plan.loads.items()}
    sample = {}
    for name, load in loads.items():
        report = load.result()
        if report["failures"]:
            raise BenchError(f"{report['failures']} batches of the load {name} failed")
        if "--rate" not in plan.loads[name]:
            sample[f"{name}_mib_per_second"] = report["mib_per_second"]
        sample[f"{name}_p99_us"] = (report["end_to_end_latency_us"] or report["latency_us"])["p99"]
    return {
        **sample,
        "core_percent": 100 * (broker.cpu_seconds() - cpu_before) / (time.monotonic() - began),
        "resident_mib": broker.resident_mib(),
        "open_files": broker.open_files(),
        "stored_mib": _stored_bytes(broker.data) / 2**20,
    }


def _stored_bytes(data: Path) -> int:
    total = 0
    for path in data.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total
