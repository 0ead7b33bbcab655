"""Measuring the machine: its disk with fio, TCP over loopback, and the CPU that bare programs need."""

import json
import shlex
from pathlib import Path
from typing import Any

from .scenarios import Limit, Sample
from .scratch import scratch, settle
from .tools import bench, output_of


def measure_limit(limit: Limit, bobbin: Path, directory: Path) -> Sample:
    if limit.tool == "loopback":
        report = bench(bobbin, f"loopback {limit.args}")
        return {"mib_per_second": report["mib_per_second"], "p50_us": report["round_trip_us"]["p50"]}
    with scratch(directory) as home:
        if limit.tool == "bare":
            report = bench(bobbin, f"{limit.args} --dir {shlex.quote(str(home))}")
            return {metric: report[metric] for metric in ("cpu_seconds_per_gib", "mib_per_second")}
        if limit.prepare:
            _fio(limit.prepare, home)
            settle(home)
        moved = _fio(limit.args, home)
    return {"mib_per_second": moved["bw_bytes"] / 2**20, "p50_us": moved["lat_ns"]["percentile"]["50.000000"] / 1e3}


def measure_paced_writes(args: str, mib_per_second: float, seconds: float, directory: Path) -> Sample:
    """fio counts from when it submits a write, not from when that was due, so a stall costs it less than a broker."""
    rate = int(mib_per_second * 2**20)
    with scratch(directory) as home:
        moved = _fio(f"{args} --rate={rate} --size={int(rate * seconds)}", home)
    times, ranks = moved["lat_ns"], (50, 90, 99, 99.9, 99.99)
    return {
        **{f"fio_p{rank}_us": times["percentile"][f"{rank:f}"] / 1e3 for rank in ranks},
        "fio_max_us": times["max"] / 1e3,
        "fio_mib_per_second": moved["bw_bytes"] / 2**20,
    }


def _fio(args: str, home: Path) -> Any:
    """The figures for reads or for writes, whichever the job did."""
    fixed = ["--name=limit", "--filename=file", "--ioengine=io_uring", "--direct=1", "--output-format=json"]
    # By default fio's percentiles leave out the time that submission takes.
    output = output_of("fio", *fixed, "--lat_percentiles=1", *shlex.split(args), cwd=home)
    job = json.loads(output[output.index("{") :])["jobs"][0]
    return max(job["read"], job["write"], key=lambda direction: direction["io_bytes"])
