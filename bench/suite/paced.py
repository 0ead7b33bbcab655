"""Latency at a fixed rate while the broker has other things to do."""

import time
from pathlib import Path

from . import interruption
from .broker import Broker
from .disturbance import AFTERMATH_SECONDS, latency_figures, read_trace
from .faults import TOPIC, loading
from .load import at_rate, measure_load
from .requests import count_deleted_records
from .scenarios import Sample, Scenario
from .scratch import evict, settle


def measure_tail(scenario: Scenario, rate: int, broker: Broker, home: Path) -> Sample:
    sample = measure_load(scenario, broker, home, rate)
    return {
        **sample,
        "offered_mib_per_second": rate * sample["mib_per_second"] / sample["records_per_second"],
        "deleted_records": count_deleted_records(broker.port, TOPIC),
    }


def measure_catch_up(scenario: Scenario, rate: int, broker: Broker, home: Path) -> Sample:
    """The same load gives both figures: first with no consumer, and then until the consumer has caught up."""
    evict(broker.data)
    settle(home)
    trace, read_before = home / "trace", broker.disk_bytes_read()
    with loading(broker.bobbin, f"{at_rate(scenario.args, rate, trace)} {broker.load_flags}") as load:
        interruption.pause(scenario.seconds)
        began = time.time()
        read = broker.bench(scenario.consumer)
        ended = time.time()
        time.sleep(AFTERMATH_SECONDS)
        # A consumer that outlasted the load has only shown that it can read a topic that stands still.
        if caught_up := load.process.poll() is None:
            load.interrupt()
        written = load.report()
    requests = read_trace(trace)
    # A broker that has fallen behind is still answering requests that were due before the consumer began.
    during = [latency for due, latency in requests if began - latency / 1e6 <= due <= ended + AFTERMATH_SECONDS]
    return {
        **latency_figures("", during),
        **latency_figures("undisturbed_", [latency for due, latency in requests if due < began]),
        "caught_up": int(caught_up),
        "catch_up_seconds": ended - began,
        "consumed_mib_per_second": read["mib_per_second"],
        "read_from_disk_mib": (broker.disk_bytes_read() - read_before) / 2**20,
        "offered_mib_per_second": rate * written["bytes"] / written["records"] / 2**20,
        "mib_per_second": written["mib_per_second"],
    }
