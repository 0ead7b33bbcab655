"""A bobbin process on loopback."""

import ctypes
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .tools import BenchError, bench

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60
# Metadata version 1 for no topics: size, API key, version, correlation id, null client id, empty array.
METADATA_REQUEST = struct.pack(">ihhihi", 14, 3, 1, 1, -1, 0)


class Broker:
    def __init__(self, process: subprocess.Popen[bytes], bobbin: Path, log: Path, port: int, spawned_at: float) -> None:
        self.process = process
        self.bobbin = bobbin
        self.log = log
        self.port = port
        self.spawned_at = spawned_at
        """In Unix time."""
        self.start_seconds = 0.0

    def bench(self, args: str) -> Any:
        """The report of a load on this broker."""
        return bench(self.bobbin, f"{args} --quiet --bootstrap {HOST}:{self.port} --broker-pid {self.process.pid}")

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def cpu_seconds(self) -> float:
        """From the process's clock, since /proc counts only in ticks of 10 ms."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) != 0:
            raise BenchError("the broker has gone")
        return time.clock_gettime(clock.value)

    def resident_mib(self) -> float:
        return self._counter("status", "VmRSS") / 1024

    def disk_bytes_read(self) -> int:
        return self._counter("io", "read_bytes")

    def _counter(self, file: str, name: str) -> int:
        _, found, rest = Path(f"/proc/{self.process.pid}/{file}").read_text().partition(f"\n{name}:")
        if not found:
            raise BenchError("the broker has gone")
        return int(rest.split()[0])


@contextmanager
def serving(bobbin: Path, home: Path, settings: Mapping[str, object]) -> Iterator[Broker]:
    """A broker that has answered once. It must stop cleanly afterwards."""
    port, log = _free_port(), home / "broker.log"
    settings = {**settings, "listeners": f"PLAINTEXT://{HOST}:{port}", "log.dirs": home / "data"}
    overrides = [word for key, value in settings.items() for word in ("--override", f"{key}={value}")]
    with log.open("w") as output:
        spawned, spawned_at = time.perf_counter(), time.time()
        process = subprocess.Popen([bobbin, "serve", *overrides], stdout=output, stderr=output)
    try:
        broker = Broker(process, bobbin, log, port, spawned_at)
        _await_answer(broker)
        broker.start_seconds = time.perf_counter() - spawned
        yield broker
        process.terminate()
        if process.wait(PATIENCE_SECONDS) != 0:
            raise BenchError(f"the broker stopped with status {process.returncode}")
    except (BenchError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"{error}\nThe broker's output ends:\n{log.read_text(errors='replace')[-2000:]}") from error
    finally:
        process.kill()
        process.wait()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _await_answer(broker: Broker) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not _lists_a_broker(broker.port):
        if broker.process.poll() is not None:
            raise BenchError(f"the broker exited with status {broker.process.returncode}")
        if time.monotonic() > deadline:
            raise BenchError(f"the broker gave no answer in {PATIENCE_SECONDS} s")
        time.sleep(0.001)


def _lists_a_broker(port: int) -> bool:
    try:
        with socket.create_connection((HOST, port), PATIENCE_SECONDS) as link, link.makefile("rb") as answer:
            link.sendall(METADATA_REQUEST)
            size = int.from_bytes(answer.read(4))
            correlation_id, brokers = struct.unpack_from(">ii", answer.read(size))
            return bool(correlation_id == 1 and brokers > 0)
    except (OSError, struct.error):
        return False
