"""What brokers use while a load runs, and a profile of it on request."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from . import interruption
from .broker import Broker
from .scenarios import Sample
from .tools import BenchError, PreconditionError

PERF_START_SECONDS = 0.5
WARM_COMPILER_SHARE = 0.05
"""A JVM is warm once its compiler takes less of its CPU."""
COLD_COMPILER_SHARE = 0.2
"""With more, its figures would flatter bobbin."""


@dataclass
class Usage:
    """Of all nodes together."""

    seconds: float = 0
    cpu_seconds: float = 0
    """Without the compiler's."""
    compiler_seconds: float = 0
    """What a JVM spent on compiling, which one that had run for days would not."""
    disk_bytes_read: int = 0


class Meter:
    def __init__(self, nodes: Sequence[Broker], profiles: Path | None = None) -> None:
        """With `profiles`, each window is recorded by perf into a file whose path begins so."""
        self._nodes, self._profiles = nodes, profiles
        self.windows: list[Usage] = []

    @property
    def compiler_share(self) -> float:
        """Of all the CPU that was used in the windows so far."""
        compiling = sum(window.compiler_seconds for window in self.windows)
        return compiling and compiling / (compiling + sum(window.cpu_seconds for window in self.windows))

    @contextmanager
    def window(self, name: str = "") -> Iterator[Usage]:
        """The usage is filled in when the block ends."""
        used = Usage()
        with self._profiling(f"{self._profiles}{name and '-'}{name}.data") if self._profiles else nullcontext():
            before = self._read()
            yield used
            vars(used).update({key: value - vars(before)[key] for key, value in vars(self._read()).items()})
        self.windows.append(used)

    def _read(self) -> Usage:
        compiling = sum(node.compiler_seconds() for node in self._nodes)
        cpu_seconds = sum(node.cpu_seconds() for node in self._nodes) - compiling
        return Usage(time.monotonic(), cpu_seconds, compiling, sum(node.disk_bytes_read() for node in self._nodes))

    @contextmanager
    def _profiling(self, file: str) -> Iterator[None]:
        pids = ",".join(str(node.process.pid) for node in self._nodes)
        command = ["perf", "record", "--quiet", "--no-buildid", "--no-bpf-event", "-g", "-p", pids, "-o", file]
        with subprocess.Popen(command) as perf:
            try:
                interruption.pause(PERF_START_SECONDS)
                if perf.poll() is not None:
                    raise BenchError(f"perf ended with status {perf.returncode}")
                yield
            finally:
                perf.send_signal(signal.SIGINT)


def until_warm(measure: Callable[[], tuple[Sample, Meter]], seconds: float) -> Sample:
    """Measures again while a JVM is still compiling the load's code, for that long. With 0 it is taken as it is."""
    deadline = time.monotonic() + seconds
    while True:
        sample, meter = measure()
        if meter.compiler_share < WARM_COMPILER_SHARE or time.monotonic() > deadline:
            break
    if seconds and meter.compiler_share > COLD_COMPILER_SHARE:
        raise PreconditionError(f"the JVM is not warm: compiling still took {meter.compiler_share:.0%} of its CPU")
    return sample | {"compiler_percent": 100 * meter.compiler_share}
