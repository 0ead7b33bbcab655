"""Starts and stops nodes for every tool here. bench/suite, tests/chaos and tests/clients link to this file.

It needs only Python's own library, since scripts/cluster must run without scripts/setup.
"""

import os
import signal
import socket
import struct
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
# Metadata version 1 for no topics: size, API key, version, correlation id, null client id, empty array.
METADATA_REQUEST = struct.pack(">ihhihi", 14, 3, 1, 1, -1, 0)

Settings = Mapping[str, object]
Command = list[str | Path]


class Process:
    """One that may be started again and again, with its output in a file."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.process: subprocess.Popen[bytes] | None = None

    def spawn(self, command: Sequence[str | Path], empties_log: bool = False, **options: Any) -> None:
        """The options are those of Popen."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("w" if empties_log else "a") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)

    @property
    def pid(self) -> int:
        assert self.process, "it has not been started"
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def signal(self, number: signal.Signals) -> None:
        """Does not wait, so a signal handler may call it."""
        if self.process:
            self.process.send_signal(number)

    def wait(self, seconds: float | None = None) -> int:
        """Gives its exit status, or raises `subprocess.TimeoutExpired`."""
        assert self.process, "it has not been started"
        return self.process.wait(seconds)

    def stop(self, seconds: float = 60) -> int:
        self.signal(signal.SIGTERM)
        return self.wait(seconds)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def pause(self) -> None:
        """Returns once every thread has stopped. They run on until the one that takes the signal gets a core."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def last_lines(self, count: int) -> list[str]:
        return self.output().splitlines()[-count:]

    def counters(self, file: str) -> dict[str, int]:
        """The numbers in its /proc/PID/status or io. One that has ended lacks those of memory."""
        lines = (line.replace(":", " ").split() for line in Path(f"/proc/{self.pid}/{file}").read_text().splitlines())
        return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdigit()}


def member_settings(node_id: int, address: str, voters: Mapping[int, str]) -> dict[str, object]:
    """Of a broker at `address`. If it is among the voters, it is also a controller at its address there."""
    is_voter = node_id in voters
    return {
        "node.id": node_id,
        "process.roles": "broker,controller" if is_voter else "broker",
        "listeners": f"PLAINTEXT://{address}" + (f",CONTROLLER://{voters[node_id]}" if is_voter else ""),
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(f"{voter}@{at}" for voter, at in voters.items()),
    }


def write_properties(file: Path, settings: Settings, head: str = "") -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(head + "".join(f"{key}={value}\n" for key, value in settings.items()), "utf-8")
    return file


def as_overrides(settings: Settings) -> Command:
    return [word for key, value in settings.items() for word in ("--override", f"{key}={value}")]


def kafka_commands(kafka_home: Path, file: Path, cluster_id: str) -> tuple[Command, Command]:
    """One that formats Apache Kafka's directories, and one that runs it."""
    # Otherwise it logs into its installation, and opens a JMX port to the network.
    env = ["env", f"LOG_DIR={file.parent}", f"KAFKA_JMX_OPTS={os.environ.get('KAFKA_JMX_OPTS', '-Dno.jmx')}"]
    storage, server = (kafka_home / "bin" / f"kafka-{name}.sh" for name in ("storage", "server-start"))
    return [*env, storage, "format", "-t", cluster_id, "-c", file], [*env, server, file]


def count_brokers(port: int, seconds: float) -> int:
    """How many the node on loopback lists, or 0 if it does not answer in time."""
    try:
        with socket.create_connection((HOST, port), seconds) as link, link.makefile("rb") as stream:
            link.sendall(METADATA_REQUEST)
            _correlation_id, count = struct.unpack_from(">ii", stream.read(int.from_bytes(stream.read(4), "big")))
            return int(count)
    except (OSError, struct.error):
        return 0


def why_taken(port: int) -> OSError | None:
    """None if a node could listen there, on loopback."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        return error
    return None
