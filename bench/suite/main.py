"""Measure bobbin beside this machine's limits, over interleaved repeats, and print ratios of medians."""

import argparse
import json
import shutil
import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from . import scenarios
from .limits import measure_limit
from .measure import measure_scenario
from .results import Results, summarise
from .scenarios import Limit, Sample, Scenario
from .table import render
from .tools import BenchError, build_release

ROOT = Path(__file__).resolve().parents[2]


def main() -> int:
    args = _arguments()
    # As an exception, it lets brokers be stopped and their data deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        results = _run(args)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(json.dumps(asdict(results), indent=2) if args.json else render(results))
    return 0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("--bobbin", type=Path, metavar="FILE", help="the binary to measure (default: build a release)")
    add("--dir", type=Path, default=ROOT / "target", help="a directory on the disk to measure (default: target)")
    add("--repeats", type=_positive, default=5, metavar="N", help="how often to measure everything (default: 5)")
    add("--only", action="extend", type=lambda text: text.split(","), metavar="NAME,...", help="scenarios or groups")
    add("--shards", type=_positive, metavar="N", help="the broker's shard.count")
    add("--override", action="append", type=_setting, default=[], metavar="KEY=VALUE", help="a setting of the broker")
    add("--scenarios", type=Path, default=ROOT / "bench/scenarios.toml", metavar="FILE", help="other scenarios")
    add("--json", action="store_true", help="print JSON, with every sample, instead of Markdown")
    return parser.parse_args()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a number from 1 up")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    key, found, value = text.partition("=")
    if not found:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def _run(args: argparse.Namespace) -> Results:
    steps = _steps(*scenarios.load(args.scenarios), args.only)
    if any(isinstance(step, Limit) and step.tool == "fio" for step in steps) and not shutil.which("fio"):
        raise BenchError("fio measures the disk's limits; install it")
    if not args.bobbin:
        print("building a release", file=sys.stderr)
    bobbin = args.bobbin.resolve(strict=True) if args.bobbin else build_release(ROOT)
    overrides = dict(args.override) | ({"shard.count": str(args.shards)} if args.shards else {})
    args.dir.mkdir(parents=True, exist_ok=True)

    measured: list[tuple[Limit | Scenario, list[Sample]]] = [(step, []) for step in steps]
    for repeat in range(1, args.repeats + 1):
        for step, samples in measured:
            if isinstance(step, Limit):
                sample, metrics = measure_limit(step, bobbin, args.dir), [step.metric]
            else:
                sample = measure_scenario(step, bobbin, args.dir, overrides)
                metrics = [target.metric for target in step.targets]
            samples.append(sample)
            figures = ", ".join(f"{metric} {sample[metric]:,.1f}" for metric in metrics)
            print(f"{repeat}/{args.repeats} {step.name}: {figures}", file=sys.stderr)
    return summarise(measured)


def _steps(
    limits: Mapping[str, Limit], known: Mapping[str, Scenario], only: list[str] | None
) -> list[Limit | Scenario]:
    """One repeat. A limit comes just before the first scenario that needs it, since disks drift within minutes."""
    names = [*known, *sorted({scenario.group for scenario in known.values() if scenario.group})]
    if unknown := set(only or []) - set(names):
        raise BenchError(f"no scenario is called {', '.join(sorted(unknown))}; there are {', '.join(names)}")
    chosen = {name for name, scenario in known.items() if not only or name in only or scenario.group in only}
    chosen |= {target.versus for name in chosen for target in known[name].targets}
    steps: list[Limit | Scenario] = []
    for scenario in known.values():
        if scenario.name in chosen:
            steps += [limits[name] for name in dict.fromkeys(scenario.limits) if limits[name] not in steps]
            steps.append(scenario)
    return steps
