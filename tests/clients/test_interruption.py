"""Ctrl-C at a bad moment neither hangs a tool nor leaves its processes behind."""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest

from cluster import BOBBIN, KAFKA_HOME, eventually, free_ports

pytestmark = pytest.mark.skipif(bool(KAFKA_HOME), reason="the tools start only bobbin")

ROOT = Path(__file__).parents[2]
# Runs a tool, and interrupts it the first time that a method of a broker's Popen is about to return.
INTERRUPT = """
import os, runpy, signal, subprocess, sys

_, method, *sys.argv = sys.argv
original = getattr(subprocess.Popen, method)

def interrupted(process, *args, **options):
    result = original(process, *args, **options)
    if "serve" in process.args:
        setattr(subprocess.Popen, method, original)
        signal.raise_signal(signal.SIGINT)
        print("it went on", flush=True)
    return result

setattr(subprocess.Popen, method, interrupted)
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""
SCENARIOS = """
[scenarios.start]
title = "start"
kind = "start"
targets = []

[scenarios.load]
title = "load"
kind = "load"
args = "produce --batch-size 0 --rate 10 --duration 10m"
targets = []

[scenarios.idle]
title = "idle"
kind = "idle"
seconds = 600
targets = []

[soak]
settings = {}
read_back = []
max_stored_mib = 1000
loads = { slow = "produce --batch-size 0 --rate 10" }
"""


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("BENCH_SETTLE_SECONDS", "0")


@pytest.fixture
def bobbin(tmp_path: Path) -> Iterator[Path]:
    """Under a name by which this test's processes can be told from others. None may be left."""
    wrapper = tmp_path / "bobbin"
    wrapper.write_text(f'#!/bin/bash\nexec -a "$0" {shlex.quote(BOBBIN)} "$@"\n')
    wrapper.chmod(0o755)
    yield wrapper
    left = processes(wrapper)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left


def processes(bobbin: Path, command: str = "") -> list[int]:
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_bytes().removeprefix(b"/bin/bash\0").startswith(f"{bobbin}\0{command}".encode()):
                found.append(int(file.parent.name))
    return found


def bench(bobbin: Path, *flags: str) -> list[str | Path]:
    home = bobbin.parent
    (home / "scenarios.toml").write_text(SCENARIOS)
    places = [f"--scenarios={home}/scenarios.toml", f"--dir={home}/data", f"--report={home}"]
    return [ROOT / "bench/run", "--bobbin", bobbin, "--shards=1", "--keep-going", *places, *flags]


def interrupt_in(method: str, *command: str | Path) -> int:
    words = [sys.executable, "-c", INTERRUPT, method, *command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert "it went on" in done.stdout and "Traceback" not in done.stderr, done
    return done.returncode


@pytest.mark.parametrize("method", ["__init__", "poll"])
class TestCtrlCDoesNotBreakIntoPopen:
    def test_cluster(self, method: str, bobbin: Path, tmp_path: Path) -> None:
        port = free_ports([*range(3), *range(100, 103)])
        interrupt_in(method, ROOT / "scripts/cluster", f"--bobbin={bobbin}", f"--dir={tmp_path}", f"--port={port}")

    def test_upgrade(self, method: str, bobbin: Path, tmp_path: Path) -> None:
        flags = [f"--dir={tmp_path}", f"--port={free_ports(range(6))}"]
        assert interrupt_in(method, ROOT / "scripts/upgrade-test", bobbin, bobbin, *flags) == 130

    def test_bench(self, method: str, bobbin: Path, tmp_path: Path) -> None:
        assert interrupt_in(method, *bench(bobbin, "--only=start")) == 130
        assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize(
    ("flag", "awaited"), [("--only=start,load", "bench"), ("--only=idle", "serve"), ("--soak=1d", "bench")]
)
def test_a_signal_ends_a_long_measurement(flag: str, awaited: str, bobbin: Path, tmp_path: Path) -> None:
    with subprocess.Popen([sys.executable, *bench(bobbin, flag)]) as run:
        try:
            eventually(lambda: processes(bobbin, awaited), 90)
        finally:
            run.terminate()
    assert run.returncode == 130 and not list((tmp_path / "data").iterdir())
    if "start" in flag:
        results = json.loads((tmp_path / "results.json").read_text())
        assert list(results["scenarios"]) == ["start"] and results["failures"] == {"the run": "interrupted"}
