"""Requests sent by hand: at a known moment, and with no process started to disturb a load."""

import io
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from .tools import BenchError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60
METADATA, INCREMENTAL_ALTER_CONFIGS, DESCRIBE_QUORUM = 3, 44, 55
METADATA_LOG = b"__cluster_metadata"
TOPIC_RESOURCE = b"\2"
SET = FOR_REAL = NO_TAGS = b"\0"
COMPACT_ARRAY_OF_ONE = b"\2"


@dataclass(frozen=True)
class Partition:
    leader: int
    replicas: list[int]
    in_sync: list[int]


class _Answer(io.BytesIO):
    def number(self, size: int) -> int:
        if len(field := self.read(size)) < size:
            raise BenchError("the broker's answer is cut short")
        return int.from_bytes(field, signed=True)

    def numbers(self) -> list[int]:
        return [self.number(4) for _ in range(self.number(4))]

    def string(self) -> str:
        return self.read(max(self.number(2), 0)).decode()


def count_brokers(port: int) -> int:
    """0 if nothing answers."""
    try:
        return _call(port, METADATA, 1, _count(0)).number(4)
    except (OSError, BenchError):
        return 0


def partitions_of(port: int, topic: str) -> list[Partition]:
    answer = _call(port, METADATA, 1, _count(1) + _string(topic))
    for _ in range(answer.number(4)):
        _id, _host, _port, _rack = answer.number(4), answer.string(), answer.number(4), answer.string()
    _controller, _topics = answer.number(4), answer.number(4)
    code, _name, _is_internal = answer.number(2), answer.string(), answer.number(1)
    if code:
        raise BenchError(f"cannot describe topic {topic}: error {code}")
    partitions = []
    for _ in range(answer.number(4)):
        _code, _index = answer.number(2), answer.number(4)
        partitions.append(Partition(answer.number(4), answer.numbers(), answer.numbers()))
    return partitions


def quorum_leader(port: int) -> int:
    wanted = bytes([len(METADATA_LOG) + 1]) + METADATA_LOG + COMPACT_ARRAY_OF_ONE + _count(0)
    answer = _call(port, DESCRIBE_QUORUM, 0, NO_TAGS + COMPACT_ARRAY_OF_ONE + wanted + NO_TAGS * 3)
    _tags, code, _topics = answer.number(1), answer.number(2), answer.number(1)
    # The answer names the log and its one partition as the request did.
    if code or answer.read(len(wanted)) != wanted or (code := answer.number(2)):
        raise BenchError(f"cannot describe the quorum: error {code}")
    return answer.number(4)


def configure_topic(port: int, topic: str, settings: Mapping[str, object]) -> None:
    changes = b"".join(_string(key) + SET + _string(str(value)) for key, value in settings.items())
    resource = TOPIC_RESOURCE + _string(topic) + _count(len(settings)) + changes
    answer = _call(port, INCREMENTAL_ALTER_CONFIGS, 0, _count(1) + resource + FOR_REAL)
    _throttle_time, _resources, code = answer.number(4), answer.number(4), answer.number(2)
    if code:
        raise BenchError(f"cannot change topic {topic}: error {code} {answer.string()}")


def _call(port: int, api_key: int, version: int, body: bytes) -> _Answer:
    """What follows the answer's correlation id."""
    correlation_id, no_client_id = 1, -1
    request = struct.pack(">hhih", api_key, version, correlation_id, no_client_id) + body
    with socket.create_connection((HOST, port), PATIENCE_SECONDS) as link, link.makefile("rb") as stream:
        link.sendall(_count(len(request)) + request)
        answer = _Answer(stream.read(int.from_bytes(stream.read(4))))
    if answer.number(4) != correlation_id:
        raise BenchError("the broker's answer belongs to another request")
    return answer


def _count(number: int) -> bytes:
    return number.to_bytes(4)


def _string(text: str) -> bytes:
    return len(text.encode()).to_bytes(2) + text.encode()
