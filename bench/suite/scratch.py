"""Directories that last for one measurement."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

QUIET_SECONDS = 0.3
MAX_SETTLE_SECONDS = 5


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    home = Path(tempfile.mkdtemp(prefix="bobbin-bench-", dir=parent))
    try:
        yield home
    finally:
        shutil.rmtree(home)
        settle(parent)


def settle(directory: Path) -> None:
    """Wait for the disk to go quiet, so that one measurement's discards and late writes do not slow the next."""
    # Freed blocks are discarded only once the file system's journal has committed.
    os.sync()
    deadline = time.monotonic() + MAX_SETTLE_SECONDS
    while time.monotonic() < deadline:
        before = _activity(directory)
        time.sleep(QUIET_SECONDS)
        if before == _activity(directory) and not any(before[8:9]):
            return


def _activity(directory: Path) -> list[int]:
    """The counters of the directory's block device, if it has one; the ninth is the requests in flight."""
    device = directory.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return [int(word) for word in counters.read_text().split()] if counters.exists() else []
