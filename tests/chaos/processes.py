"""The nodes and the clients, as processes on their hosts."""

import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import network
from .layout import (
    ADDRESSES,
    ADMIN_PORT,
    BROKER_PORT,
    CONTROLLER_PORT,
    MEMORY_BUDGET,
    NAMES,
    NODE_HOSTS,
    REPLICAS,
    VOTERS,
    Client,
)
from .tools import Stalled

SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "controller.quorum.voters": ",".join(f"{n}@{NAMES[NODE_HOSTS[n]]}:{CONTROLLER_PORT}" for n in VOTERS),
    "memory.budget.bytes": MEMORY_BUDGET,
    "auto.create.topics.enable": "false",
    "default.replication.factor": REPLICAS,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    # Short, so that most faults outlast them.
    "broker.heartbeat.interval.ms": 1000,
    "broker.session.timeout.ms": 4000,
    "replica.lag.time.max.ms": 5000,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.heartbeat.interval.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 1000,
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.session.timeout.ms": 6000,
    # So that segments roll, the internal topics are compacted and leaders move back amid the faults.
    "log.roll.ms": 20000,
    "log.initial.task.delay.ms": 1000,
    "log.cleaner.backoff.ms": 5000,
    "leader.imbalance.check.interval.seconds": 15,
}


class Process:
    def __init__(self, name: str, host: str, log: Path, command: Sequence[str | Path]) -> None:
        self.name, self.host, self.log = name, host, log
        self._command = [*network.on(host), *command]
        self._running: subprocess.Popen[bytes] | None = None
        self._told_to_stop = False

    def start(self, *arguments: str) -> None:
        assert self._running is None, f"{self.name} is running"
        with self.log.open("a") as log:
            command = [*self._command, *arguments]
            self._running = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._told_to_stop = False

    def signal(self, number: signal.Signals) -> None:
        if self._running:
            self._told_to_stop |= number == signal.SIGTERM
            self._running.send_signal(number)

    def kill(self) -> None:
        self.check()
        if self._running:
            self._running.kill()
            if self._running.wait() == -signal.SIGKILL:
                self._running = None
        self.check()

    def await_stop(self, seconds: float) -> None:
        if self._running:
            try:
                self._running.wait(seconds)
            except subprocess.TimeoutExpired:
                raise Stalled(f"{self.name} has not stopped {seconds} s after SIGTERM") from None
        self.check()

    def check(self) -> None:
        """Raises `Death` if the process has ended in any way but the one that it was told to."""
        if self._running and (status := self._running.poll()) is not None:
            self._running = None
            if status != 0 or not self._told_to_stop:
                last_words = self.log.read_text(errors="replace").splitlines()[-3:]
                raise Death(self.name, f"exit status {status}; its log ends: {' | '.join(last_words)}")

    def peak_memory(self) -> int:
        """The most bytes that were resident since its start, less the code, of which a debug build has much."""
        assert self._running, f"{self.name} is not running"
        status = Path(f"/proc/{self._running.pid}/status").read_text()
        # One that has ended has no such lines.
        if not (kib := dict(re.findall(r"(VmHWM|RssFile):\s+(\d+)", status))):
            self._running.wait()
            self.check()
        return (int(kib["VmHWM"]) - int(kib["RssFile"])) << 10

    def abandon(self) -> None:
        if self._running:
            self._running.kill()
            self._running.wait()


class Death(Exception):
    def __init__(self, name: str, how: str) -> None:
        self.name, self.how = name, how


class Node(Process):
    def __init__(self, node_id: int, bobbin: Path, home: Path) -> None:
        host = NODE_HOSTS[node_id]
        self.id, self.data, address = node_id, data_directory(home, node_id), ADDRESSES[host]
        listeners = {"PLAINTEXT": BROKER_PORT} | ({"CONTROLLER": CONTROLLER_PORT} if node_id in VOTERS else {})
        own = {
            "node.id": node_id,
            "process.roles": "broker,controller" if node_id in VOTERS else "broker",
            "listeners": ",".join(f"{name}://{NAMES[host]}:{port}" for name, port in listeners.items()),
            "admin.listener": f"{address}:{ADMIN_PORT}",
            "log.dirs": self.data,
        }
        file = home / f"{host}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in (own | SETTINGS).items()))
        super().__init__(host, host, home / f"{host}.log", [bobbin, "serve", file])

    def start_with(self, shards: int) -> None:
        self.start("--override", f"shard.count={shards}")


def client_process(client: Client, history: Path, seed: int) -> Process:
    command: list[str | Path] = [sys.executable, "-P", "-m", "chaos.clients", client.name, history, str(seed)]
    return Process(client.name, client.host, history.with_name(f"{client.name}.log"), command)


def data_directory(home: Path, node_id: int) -> Path:
    return home / f"{NODE_HOSTS[node_id]}-data"
