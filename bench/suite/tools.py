"""Running other programs to their end."""

import json
import shlex
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import interruption


class BenchError(Exception):
    """Something that makes the figures worthless, told in words for the user."""


class PreconditionError(BenchError):
    """The machine or the broker was not in the state that a scenario is about. Another try may find it so."""


FAILURES = (BenchError, OSError, subprocess.TimeoutExpired)
"""What a measurement can end in without a bug in the suite."""


def polls(patience_seconds: float, pause_seconds: float) -> Iterator[None]:
    """Yields at once, and then after each pause until the time is up."""
    deadline = time.monotonic() + patience_seconds
    yield
    while time.monotonic() <= deadline:
        interruption.pause(pause_seconds)
        yield


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    try:
        process = subprocess.Popen(words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from error
    # Not SIGKILL, which would leave fio's workers running.
    with process, interruption.calling(process.terminate):
        output, errors = process.communicate()
    if process.returncode != 0:
        raise BenchError(f"`{shlex.join(words)}` failed:\n{(errors or output).strip()}")
    return output


def bench(bobbin: Path, args: str) -> Any:
    """The report of `bobbin bench`."""
    return json.loads(output_of(bobbin, "bench", *shlex.split(args), "--json"))


def build_release(root: Path) -> Path:
    messages = output_of(
        "cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics", cwd=root
    )
    return Path(next(path for line in messages.splitlines() if (path := json.loads(line).get("executable"))))
