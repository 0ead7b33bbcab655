"""Running other programs to their end."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import Any


class BenchError(Exception):
    """Something that makes the figures worthless, told in words for the user."""


FAILURES = (BenchError, OSError, subprocess.TimeoutExpired)
"""What a measurement can end in without a bug in the suite."""


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise BenchError(f"`{shlex.join(words)}` failed:\n{(done.stderr or done.stdout).strip()}")
    return done.stdout


def bench(bobbin: Path, args: str) -> Any:
    """The report of `bobbin bench`."""
    return json.loads(output_of(bobbin, "bench", *shlex.split(args), "--json"))


def build_release(root: Path) -> Path:
    messages = output_of(
        "cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics", cwd=root
    )
    return Path(next(path for line in messages.splitlines() if (path := json.loads(line).get("executable"))))
