"""Directories that last for one measurement."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .tools import PreconditionError

MAX_SHARE_FROM_DISK = 0.01
QUIET_SECONDS = 0.3
MAX_SETTLE_SECONDS = float(os.environ.get("BENCH_SETTLE_SECONDS", 5))
"""A disk that others use never goes quiet, so tests set 0."""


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
    if not MAX_SETTLE_SECONDS:
        return
    # Freed blocks are discarded only once the file system's journal has committed.
    os.sync()
    deadline = time.monotonic() + MAX_SETTLE_SECONDS
    while time.monotonic() < deadline:
        before = _activity(directory)
        time.sleep(QUIET_SECONDS)
        if before == _activity(directory) and not any(before[8:9]):
            return


def evict(directory: Path) -> None:
    """Drop its files from the page cache."""
    os.sync()
    for path in directory.rglob("*.log"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check_from_memory(from_disk: float, served: float) -> None:
    if from_disk > MAX_SHARE_FROM_DISK * served:
        raise PreconditionError(f"the load was not in the cache: the broker read {from_disk / 2**20:.0f} MiB from disk")


def device_bytes_written(directory: Path) -> int:
    """By anyone, to the directory's block device. 0 if it has none."""
    return 512 * sum(_activity(directory)[6:7])


def _activity(directory: Path) -> list[int]:
    """The counters of the directory's block device, if it has one; the ninth is the requests in flight."""
    device = directory.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return [int(word) for word in counters.read_text().split()] if counters.exists() else []
