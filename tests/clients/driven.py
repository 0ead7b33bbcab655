"""Clients in other languages, each a small program that answers one line of JSON with another."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest

HERE = Path(__file__).resolve().parent
SARAMA = HERE.parents[1] / ".venv/bin/sarama-client"


class ClientError(AssertionError):
    """The library reported a failure; `code` is Kafka's, if the failure was a broker's answer."""

    def __init__(self, message: str, code: int | None) -> None:
        super().__init__(message)
        self.code = code


def _command(library: str, bootstrap: str) -> list[str | Path]:
    if library == "kafkajs":
        assert (HERE / "kafkajs/node_modules").exists(), "kafkajs is not installed: run scripts/setup"
        return ["node", HERE / "kafkajs/main.js", bootstrap]
    if not SARAMA.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("sarama is not built: run scripts/setup")
    return [SARAMA, bootstrap, library.removeprefix("sarama-")]


class Driven:
    """One process of `kafkajs`, or of `sarama-VERSION` with the Kafka version that it is to assume.

    `client("offsets", group=g, topic=t)` asks it for one operation. Offsets are lists, in the order of the partitions.
    """

    def __init__(self, library: str, bootstrap: str) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(_command(library, bootstrap), stdin=pipe, stdout=pipe, text=True)

    def __call__(self, op: str, **fields: Any) -> Any:
        print(json.dumps({"op": op, **fields}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the client exited with status {self.process.wait()} during {op}")
        answer = json.loads(line)
        if "error" in answer:
            raise ClientError(answer["error"], answer["code"])
        return answer["result"]

    def refusal(self, op: str, **fields: Any) -> int | None:
        """The error code of an operation that must fail."""
        with pytest.raises(ClientError) as refused:
            self(op, **fields)
        return refused.value.code

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()
