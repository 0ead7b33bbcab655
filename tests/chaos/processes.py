"""The nodes and the clients, as processes on their hosts."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

from . import launcher, network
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


class Process(launcher.Process):
    """One on a host, whose end is a failure unless it was asked for."""

    def __init__(self, name: str, host: str, log: Path, command: Sequence[str | Path]) -> None:
        super().__init__(log)
        self.name, self.host = name, host
        self._command = [*network.on(host), *command]
        self._told_to_stop = False

    def start(self, *arguments: str) -> None:
        assert self.process is None, f"{self.name} is running"
        self.spawn([*self._command, *arguments])
        self._told_to_stop = False

    def signal(self, number: Signals) -> None:
        self._told_to_stop |= number == SIGTERM
        super().signal(number)

    def kill(self) -> None:
        self.check()
        self.abandon()
        if self.process and self.wait() == -SIGKILL:
            self.process = None
        self.check()

    def await_stop(self, seconds: float) -> None:
        if self.process:
            try:
                self.wait(seconds)
            except subprocess.TimeoutExpired:
                raise Stalled(f"{self.name} has not stopped {seconds} s after SIGTERM") from None
        self.check()

    def check(self) -> None:
        """Raises `Death` if the process has ended in any way but the one that it was told to."""
        if self.process and not self.running:
            status, self.process = self.wait(), None
            if status != 0 or not self._told_to_stop:
                raise Death(self.name, f"exit status {status}; its log ends: {' | '.join(self.last_lines(3))}")

    def peak_memory(self) -> int:
        """The most bytes that were resident since its start, less the code, of which a debug build has much."""
        if "VmHWM" not in (kib := self.counters("status")):
            self.wait()
            self.check()
        return (kib["VmHWM"] - kib["RssFile"]) << 10

    def abandon(self) -> None:
        super().kill()


class Death(Exception):
    def __init__(self, name: str, how: str) -> None:
        self.name, self.how = name, how


class Node(Process):
    def __init__(self, node_id: int, bobbin: Path, home: Path) -> None:
        host = NODE_HOSTS[node_id]
        self.id, self.data = node_id, data_directory(home, node_id)
        voters = {voter: f"{NAMES[NODE_HOSTS[voter]]}:{CONTROLLER_PORT}" for voter in VOTERS}
        own = launcher.member_settings(node_id, f"{NAMES[host]}:{BROKER_PORT}", voters)
        own |= {"admin.listener": f"{ADDRESSES[host]}:{ADMIN_PORT}", "log.dirs": self.data}
        file = launcher.write_properties(home / f"{host}.properties", own | SETTINGS)
        super().__init__(host, host, home / f"{host}.log", [bobbin, "serve", file])

    def start_with(self, shards: int) -> None:
        self.start("--override", f"shard.count={shards}")


def client_process(client: Client, history: Path, seed: int) -> Process:
    command: list[str | Path] = [sys.executable, "-P", "-m", "chaos.clients", client.name, history, str(seed)]
    return Process(client.name, client.host, history.with_name(f"{client.name}.log"), command)


def data_directory(home: Path, node_id: int) -> Path:
    return home / f"{NODE_HOSTS[node_id]}-data"
