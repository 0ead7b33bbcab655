"""Run five nodes and real clients under faults, in network namespaces, and check what the clients saw."""

import argparse
import os
import random
import sys
import time
from pathlib import Path

from . import history, sandbox
from .checks import check
from .report import report
from .run import HISTORY, Options, discard_data, run
from .tools import ChaosError

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "target/release/bobbin"
NOTES = """A run needs root, or CAP_NET_ADMIN and CAP_SYS_ADMIN, and iproute2.
The exit code is 0 if all is well, 1 for anomalies, and 2 if the run or the check could not be made."""


def main() -> int:
    args = arguments()
    try:
        return judge(args.check) if args.check else run_and_judge(args)
    except (ChaosError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__, epilog=NOTES)
    add = parser.add_argument
    add("--seconds", type=int, default=120, help="for how long new rounds of faults begin (default: 120)")
    add("--seed", type=int, default=random.randrange(10**6), help="picks the faults and the load (default: any)")
    add("--bobbin", type=Path, default=ROOT / RELEASE, metavar="FILE", help=f"the binary to run (default: {RELEASE})")
    add("--dir", type=Path, help="a new or empty directory for the history and the logs (default: in target/chaos)")
    add("--patience", type=int, default=90, metavar="SECONDS", help="a longer wait is a stall (default: 90)")
    add("--check", type=Path, metavar="HISTORY", help="run nothing, and check the history of an earlier run")
    args = parser.parse_args()
    if args.seconds < 1 or args.patience < 1:
        parser.error("--seconds and --patience must be at least 1")
    return args


def run_and_judge(args: argparse.Namespace) -> int:
    home: Path = (args.dir or ROOT / "target/chaos" / time.strftime(f"%Y%m%d-%H%M%S-{args.seed}")).resolve()
    if home.exists() and any(home.iterdir()):
        raise ChaosError(f"{home} is not empty; choose another --dir")
    sandbox.check_needs()
    bobbin: Path = args.bobbin.resolve()
    if not bobbin.is_file() or not os.access(bobbin, os.X_OK):
        raise ChaosError(f"{bobbin} is not a program; build it, or name another with --bobbin")
    home.mkdir(parents=True, exist_ok=True)
    print(f"seed {args.seed}; the history and the logs are in {home}", flush=True)
    sandbox.call(lambda: run(Options(bobbin, home, args.seconds, args.seed, args.patience)))
    if (status := judge(home / HISTORY)) == 0:
        discard_data(home)
    return status


def judge(file: Path) -> int:
    events = history.load(file)
    anomalies = check(events)
    print(report(events, anomalies))
    return 1 if anomalies else 0


sys.exit(main())
