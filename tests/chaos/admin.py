"""The operator, who uses bobbin's commands and whom no fault cuts off."""

import http.client
import json
import subprocess
from pathlib import Path
from typing import Any

from .events import Settled
from .layout import ADDRESSES, ADMIN_PORT, BOOTSTRAP, NODE_HOSTS, VOTERS, split
from .tools import await_none

ANSWER_IS_NO = 3
TIMEOUT_SECONDS = 5


class Refused(Exception):
    """A command failed, as any may during a fault."""


class Admin:
    def __init__(self, bobbin: Path) -> None:
        self._bobbin = bobbin

    def ask(self, *words: str, stdin: str = "", seconds: int = TIMEOUT_SECONDS) -> Any:
        command = [str(self._bobbin), *words, "--json", "--bootstrap-server", BOOTSTRAP, "--timeout", f"{seconds}s"]
        try:
            done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=2 * seconds)
        except subprocess.TimeoutExpired:
            raise Refused(f"`{' '.join(words)}` got no answer") from None
        if done.returncode not in (0, ANSWER_IS_NO):
            raise Refused(f"`{' '.join(words)}` failed: {done.stderr.strip()}")
        return json.loads(done.stdout or "null")

    def controller(self, seconds: int) -> int:
        return int(self.ask("cluster", "voters", "list", seconds=seconds)["leader"])

    def partitions(self, seconds: int) -> list[Settled]:
        """Those of the internal topics too. On a busy machine a leader may change without any fault."""
        rows: list[Any] = []

        def obstacle() -> str | None:
            try:
                rows[:] = self.ask("topic", "describe")
            except Refused as error:
                return str(error)
            return next((f"a partition has no known end: {row}" for row in rows if row["end"] is None), None)

        await_none(obstacle, seconds)
        return [Settled(f"{row['topic']}-{row['partition']}", row["replicas"], row["end"]) for row in rows]

    def reassign(self, targets: dict[str, list[int]]) -> None:
        moves = [{"topic": split(p)[0], "partition": split(p)[1], "replicas": nodes} for p, nodes in targets.items()]
        self.ask("reassign", "execute", "-", "--additional", stdin=json.dumps({"version": 1, "partitions": moves}))

    def ailment(self) -> str | None:
        """None if the cluster is whole, so that it can afford to lose a disk."""
        for host in NODE_HOSTS.values():
            if reason := _not_ready(host):
                return f"{host} is not ready: {reason}"
        try:
            if problems := self.ask("cluster", "health")["problems"]:
                return f"the cluster has problems: {problems}"
            if moves := self.ask("reassign", "list"):
                return f"partitions are moving: {moves}"
            quorum = self.ask("cluster", "voters", "list")["controllers"]
        except Refused as error:
            return str(error)
        # A wiped voter is also an observer until it has replaced its old self.
        if any(member["node"] in VOTERS and member["role"] == "observer" for member in quorum):
            return f"the quorum is {quorum}"
        return None


def _not_ready(host: str) -> str | None:
    connection = http.client.HTTPConnection(ADDRESSES[host], ADMIN_PORT, timeout=TIMEOUT_SECONDS)
    try:
        connection.request("GET", "/readyz")
        answer = connection.getresponse()
        return None if answer.status == 200 else f"{answer.status} {answer.read().decode().strip()}"
    except (OSError, http.client.HTTPException) as error:
        return repr(error)
    finally:
        connection.close()
