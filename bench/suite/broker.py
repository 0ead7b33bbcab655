"""A bobbin process on loopback."""

import ctypes
import http.client
import itertools
import os
import random
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from . import interruption, launcher
from .requests import HOST, PATIENCE_SECONDS, delete_topics
from .tls import make_credentials
from .tools import FAILURES, BenchError, PreconditionError, bench, polls

DELETION_SECONDS = 300
PORTS = range(28_000, 32_000)
"""Below those that the kernel gives to clients, one of which could otherwise take the port of a node that is down."""


class Broker(launcher.Process):
    process: subprocess.Popen[bytes]
    reads_from_page_cache = False
    _process_group: int | None = None

    def __init__(self, bobbin: Path, home: Path, port: int, settings: Mapping[str, object]) -> None:
        super().__init__(home / "broker.log")
        self.bobbin = bobbin
        self.data = home / "data"
        self.port = port
        self.load_flags = f"--bootstrap {HOST}:{port}"
        self._words = self._command(home, {**settings, "log.dirs": self.data})
        self._spawn()
        self.start_seconds = 0.0

    def _spawn(self) -> None:
        self.spawned_at = time.time()
        self.spawn(self._words, empties_log=True, process_group=self._process_group)

    def _command(self, home: Path, settings: Mapping[str, object]) -> list[str | Path]:
        return [self.bobbin, "serve", *launcher.as_overrides({"admin.listener": f"{HOST}:0", **settings})]

    def await_brokers(self, count: int) -> None:
        for _ in polls(PATIENCE_SECONDS, 0.001):
            if launcher.count_brokers(self.port, PATIENCE_SECONDS) >= count:
                return
            if not self.running:
                raise BenchError(f"the broker exited with status {self.process.returncode}")
        raise BenchError(f"the broker was not ready in {PATIENCE_SECONDS} s")

    def await_clean_exit(self) -> None:
        if self.process.wait(PATIENCE_SECONDS) != 0:
            raise BenchError(f"the broker stopped with status {self.process.returncode}")

    def empty_cache(self) -> None:
        """By a restart."""
        self.process.terminate()
        self.await_clean_exit()
        self._spawn()
        self.await_brokers(1)

    def bench(self, args: str) -> Any:
        """The report of a load on this broker."""
        return bench(self.bobbin, f"{args} --quiet {self.load_flags} --broker-pid {self.pid}")

    def cpu_seconds(self) -> float:
        """From the process's clock, since /proc counts only in ticks of 10 ms."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)) != 0:
            raise BenchError("the broker has gone")
        return time.clock_gettime(clock.value)

    def compiler_seconds(self) -> float:
        """The part of its CPU that went into compiling its own code."""
        return 0

    def resident_mib(self) -> float:
        return self._counter("status", "VmRSS") / 1024

    def disk_bytes_read(self) -> int:
        return self._counter("io", "read_bytes")

    def disk_bytes_written(self) -> int:
        return self._counter("io", "write_bytes")

    def finish_writing(self) -> int | None:
        """Stops it, and gives the bytes that it has written in all."""
        self.process.terminate()
        # Until it has been waited for, its counters are still there.
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        return self.disk_bytes_written()

    def open_files(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def checkpoints(self) -> int | None:
        """Of all shards, from its metrics. None if it serves none."""
        if not (listener := re.search(r"the admin listener is on ([\d.]+:\d+)", self.output())):
            return None
        with closing(http.client.HTTPConnection(listener[1], timeout=PATIENCE_SECONDS)) as link:
            link.request("GET", "/metrics")
            metrics = link.getresponse().read().decode()
        counts = re.findall(r"^bobbin_checkpoints_total.* (\d+)$", metrics, re.MULTILINE)
        return sum(map(int, counts)) if counts else None

    def delete_topics(self) -> None:
        """All but the internal ones. It returns once their files have gone."""

        def replicas() -> list[str]:
            return [path.name for path in self.data.glob("[!_]*-[0-9]*") if path.is_dir()]

        delete_topics(self.port)
        for _ in polls(DELETION_SECONDS, 0.05):
            if not (left := replicas()):
                return
        raise BenchError(f"{left[0]} is still there {DELETION_SECONDS} s after its topic was deleted")

    def _counter(self, file: str, name: str) -> int:
        if (value := self.counters(file).get(name)) is None:
            raise BenchError("the broker has gone")
        return value


Launch = Callable[[Path, Path, int, Mapping[str, object]], Broker]


@contextmanager
def until_killed(
    bobbin: Path, home: Path, settings: Mapping[str, object], tls: bool = False, launch: Launch = Broker
) -> Iterator[Broker]:
    """A broker that has answered once. It gets SIGKILL afterwards."""
    port, tls_port = free_ports(2)
    listeners = f"PLAINTEXT://{HOST}:{port}"
    if tls:
        stores, client = make_credentials(home)
        broker = launch(bobbin, home, port, {**settings, **stores, "listeners": f"{listeners},SSL://{HOST}:{tls_port}"})
        broker.load_flags = f"--bootstrap {HOST}:{tls_port} --command-config {shlex.quote(str(client))}"
    else:
        broker = launch(bobbin, home, port, {**settings, "listeners": listeners})
    try:
        with interruption.calling(lambda: broker.process.kill()):
            broker.await_brokers(1)
            broker.start_seconds = time.time() - broker.spawned_at
            yield broker
    except FAILURES as error:
        if isinstance(error, PreconditionError):
            raise
        raise BenchError(f"{error}\nThe broker's output ends:\n{broker.output()[-2000:]}") from error
    finally:
        broker.kill()


@contextmanager
def serving(
    bobbin: Path, home: Path, settings: Mapping[str, object], tls: bool = False, launch: Launch = Broker
) -> Iterator[Broker]:
    """A broker that has answered once. It must stop cleanly afterwards."""
    with until_killed(bobbin, home, settings, tls, launch) as broker:
        yield broker
        # An older broker only warns, and its figures would pass for those of memory.
        if 'unknown setting "log.ack.durability"' in broker.output():
            raise BenchError("this broker does not have log.ack.durability")
        broker.process.terminate()
        broker.await_clean_exit()


def free_ports(count: int) -> list[int]:
    return list(itertools.islice(itertools.filterfalse(launcher.why_taken, random.sample(PORTS, len(PORTS))), count))
