"""Measure bobbin beside this machine's limits, over interleaved repeats, and print ratios of medians."""

import argparse
import json
import re
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from . import interruption, machine, report, scenarios
from .kafka import Kafka
from .results import Results, summarise
from .rounds import find_load
from .scenarios import Limit, Parameters, Scenario, Suite
from .session import Session
from .soak import soak
from .table import render
from .tools import FAILURES, BenchError, build_release

ROOT = Path(__file__).resolve().parents[2]


def main() -> int:
    args, results, status = _arguments(), Results(), 0
    interruption.defer()
    try:
        _run(args, results)
    except FAILURES as error:
        print(f"error: {error}", file=sys.stderr)
        results.failures["the run"], status = str(error), 1
    except KeyboardInterrupt:
        results.failures["the run"], status = "interrupted", 130
    # A run that ends early keeps what it has measured.
    if results.limits or results.scenarios or results.soak:
        if not status:
            print(report.as_json(results) if args.json else render(results), flush=True)
        report.write(results, args.report)
        print(f"wrote results.json and report.html to {args.report}", file=sys.stderr)
    return status or int(bool(results.failures))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("--bobbin", type=Path, metavar="FILE", help="the binary to measure (default: build a release)")
    add("--dir", type=Path, default=ROOT / "target", help="a directory on the disk to measure (default: target)")
    add("--repeats", type=_positive, default=5, metavar="N", help="how often to measure everything (default: 5)")
    add("--only", action="extend", type=lambda text: text.split(","), metavar="NAME,...", help="scenarios or groups")
    add("--alone", action="store_true", help="leave out the limits, bare brokers and scenarios that they bring")
    add("--set", action="append", type=_parameter, default=[], metavar="KEY=VALUE", help="a parameter of their loads")
    add("--perf", type=Path, metavar="DIR", help="record bobbin with perf while a load in rounds is measured")
    add("--shards", type=_positive, metavar="N", help="the broker's shard.count")
    add("--override", action="append", type=_setting, default=[], metavar="KEY=VALUE", help="a setting of the broker")
    add("--scenarios", type=Path, default=ROOT / "bench/scenarios.toml", metavar="FILE", help="other scenarios")
    add("--json", action="store_true", help="print JSON, with every sample, instead of Markdown")
    add("--kafka-home", type=Path, metavar="DIR", help="also measure the Apache Kafka that is unpacked there")
    add(
        "--report", type=Path, metavar="DIR", help="for results.json and report.html (default: in target/bench-reports)"
    )
    add("--keep-going", action="store_true", help="go on after a scenario fails, and report the failure")
    add("--soak", type=_seconds, metavar="TIME", help="instead of scenarios, a mixed load for this long, such as 12h")
    args = parser.parse_args()
    if args.soak and (args.only or args.kafka_home):
        parser.error("--soak goes with neither --only nor --kafka-home")
    args.report = args.report or ROOT / "target/bench-reports" / time.strftime("%Y%m%d-%H%M%S")
    return args


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", text)
    if not found or float(found[1]) == 0:
        raise argparse.ArgumentTypeError("expected a time above zero, such as 90s, 30m, 12h or 7d")
    return float(found[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}[found[2]]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a number from 1 up")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    key, found, value = text.partition("=")
    if not found:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def _parameter(text: str) -> tuple[str, int | float | str]:
    key, value = _setting(text)
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _run(args: argparse.Namespace, results: Results) -> None:
    suite = scenarios.load(args.scenarios)
    steps = [] if args.soak else _steps(suite.limits, suite.scenarios, args.only, args.alone)
    steps = _with_parameters(steps, dict(args.set))
    _check_tools(steps)
    if not args.bobbin:
        print("building a release", file=sys.stderr)
    bobbin = args.bobbin.resolve(strict=True) if args.bobbin else build_release(ROOT)
    overrides = dict(args.override) | ({"shard.count": str(args.shards)} if args.shards else {})
    args.dir = args.dir.resolve()
    args.dir.mkdir(parents=True, exist_ok=True)
    args.report.mkdir(parents=True, exist_ok=True)
    results.machine.update(machine.describe(bobbin, args.dir, args.kafka_home))
    results.machine["overrides"] = " ".join(f"{key}={value}" for key, value in overrides.items()) or "none"
    if args.set:
        results.machine["parameters"] = " ".join(f"{key}={value}" for key, value in args.set)
    if args.perf:
        args.perf.mkdir(parents=True, exist_ok=True)
    if not args.soak:
        results.machine["repeats"] = str(args.repeats)
        _repeat(args, suite, steps, bobbin, overrides, results)
    elif suite.soak:
        for interval in soak(suite.soak, args.soak, bobbin, args.dir, overrides):
            results.soak.append(interval)
    else:
        raise BenchError(f"{args.scenarios} has no [soak]")


def _repeat(
    args: argparse.Namespace,
    suite: Suite,
    steps: list[Limit | Scenario],
    bobbin: Path,
    overrides: Mapping[str, str],
    results: Results,
) -> None:
    with Kafka(args.kafka_home, bobbin, args.dir, suite.kafka) if args.kafka_home else nullcontext() as kafka:
        session = Session(
            bobbin,
            args.dir,
            overrides,
            kafka,
            args.keep_going,
            args.perf,
            failures=results.failures,
            marks=results.marks,
        )
        try:
            for repeat in range(1, args.repeats + 1):
                session.repeat(steps, f"{repeat}/{args.repeats}")
        finally:
            summarise(session.measured.values(), results)


def _with_parameters(steps: list[Limit | Scenario], changes: Parameters) -> list[Limit | Scenario]:
    """Also finds a bad parameter or a missing library before anything is measured."""
    changed: list[Limit | Scenario] = []
    for step in steps:
        if isinstance(step, Scenario) and step.load:
            step = replace(step, parameters=step.parameters | changes)
            find_load(step.load, step.parameters)
        elif isinstance(step, Scenario) and changes:
            raise BenchError(f"--set does not apply to {step.name}, whose load has no parameters")
        changed.append(step)
    return changed


def _check_tools(steps: list[Limit | Scenario]) -> None:
    if any(step.tool == "fio" if isinstance(step, Limit) else step.fio for step in steps) and not shutil.which("fio"):
        raise BenchError("fio measures the disk's limits; install it")
    if any(isinstance(step, Scenario) and step.kind == "librdkafka" for step in steps) and not shutil.which("kcat"):
        raise BenchError("kcat drives the scenario with librdkafka; install it")
    if not report.CAN_PLOT:
        print(report.NO_PLOTS, file=sys.stderr)


def _steps(
    limits: Mapping[str, Limit], known: Mapping[str, Scenario], only: list[str] | None, alone: bool
) -> list[Limit | Scenario]:
    """One repeat. A limit comes just before the first scenario that needs it, since disks drift within minutes."""
    names = [*known, *sorted({scenario.group for scenario in known.values() if scenario.group})]
    if unknown := set(only or []) - set(names):
        raise BenchError(f"no scenario is called {', '.join(sorted(unknown))}; there are {', '.join(names)}")
    chosen = {name for name, scenario in known.items() if not only or name in only or scenario.group in only}
    for scenario in reversed(list(known.values())):
        if scenario.name in chosen:
            chosen |= {scenario.half_of, *(target.versus for target in scenario.targets if not alone)}
    steps: list[Limit | Scenario] = []
    for scenario in known.values():
        if scenario.name in chosen:
            needed = [] if alone else dict.fromkeys(scenario.limits)
            steps += [limits[name] for name in needed if limits[name] not in steps]
            steps.append(replace(scenario, bare="") if alone else scenario)
    return steps
