"""Requests sent by hand: at a known moment, and with no process started to disturb a load."""

import io
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from .launcher import HOST as HOST
from .tools import BenchError

PATIENCE_SECONDS = 60
LIST_OFFSETS, METADATA, CREATE_TOPICS, DELETE_TOPICS, INCREMENTAL_ALTER_CONFIGS, DESCRIBE_QUORUM = 2, 3, 19, 20, 44, 55
METADATA_LOG = b"__cluster_metadata"
TOPIC_RESOURCE, BROKER_RESOURCE = b"\2", b"\4"
ALL_TOPICS = NO_REPLICA = -1
EARLIEST, LATEST = -2, -1
SET = FOR_REAL = NO_TAGS = b"\0"
COMPACT_ARRAY_OF_ONE = b"\2"


@dataclass(frozen=True)
class Partition:
    leader: int
    replicas: list[int]
    in_sync: list[int]


class Answer(io.BytesIO):
    def number(self, size: int) -> int:
        if len(field := self.read(size)) < size:
            raise BenchError("the broker's answer is cut short")
        return int.from_bytes(field, signed=True)

    def numbers(self) -> list[int]:
        return [self.number(4) for _ in range(self.number(4))]

    def string(self) -> str:
        return self.read(max(self.number(2), 0)).decode()

    def varint(self) -> int:
        value = shift = 0
        while (byte := self.number(1)) < 0:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    def compact(self) -> bytes:
        return self.read(max(self.varint() - 1, 0))

    def skip_tags(self) -> None:
        for _ in range(self.varint()):
            self.varint()
            self.read(self.varint())


def partitions_of(port: int, topic: str) -> list[Partition]:
    return _describe(port, _count(1) + _string(topic))[topic]


def _describe(port: int, wanted: bytes) -> dict[str, list[Partition]]:
    answer = _call(port, METADATA, 1, wanted)
    for _ in range(answer.number(4)):
        _id, _host, _port, _rack = answer.number(4), answer.string(), answer.number(4), answer.string()
    _controller = answer.number(4)
    topics: dict[str, list[Partition]] = {}
    for _ in range(answer.number(4)):
        code, name, _is_internal = answer.number(2), answer.string(), answer.number(1)
        if code:
            raise BenchError(f"cannot describe topic {name}: error {code}")
        topics[name] = []
        for _ in range(answer.number(4)):
            _code, _index = answer.number(2), answer.number(4)
            topics[name].append(Partition(answer.number(4), answer.numbers(), answer.numbers()))
    return topics


def count_deleted_records(port: int, topic: str) -> int:
    """The sum of its partitions' first offsets. This broker must lead them all."""
    count = len(partitions_of(port, topic))
    if len(offsets := list_offsets(port, topic, count, EARLIEST)) < count:
        raise BenchError(f"cannot list the offsets of topic {topic}")
    return sum(offsets.values())


def list_offsets(port: int, topic: str, count: int, timestamp: int) -> dict[int, int]:
    """Of those of the first partitions that this broker serves."""
    wanted = b"".join(struct.pack(">iq", partition, timestamp) for partition in range(count))
    answer = _call(port, LIST_OFFSETS, 1, _count(NO_REPLICA) + _count(1) + _string(topic) + _count(count) + wanted)
    _topics, _name, offsets = answer.number(4), answer.string(), {}
    for _ in range(answer.number(4)):
        index, code, _time, offset = answer.number(4), answer.number(2), answer.number(8), answer.number(8)
        if not code:
            offsets[index] = offset
    return offsets


def create_topic(port: int, topic: str, partitions: int, replicas: int, settings: Mapping[str, object]) -> None:
    pairs = b"".join(_string(key) + _string(str(value)) for key, value in settings.items())
    wanted = _string(topic) + struct.pack(">ihii", partitions, replicas, 0, len(settings)) + pairs
    answer = _call(port, CREATE_TOPICS, 4, _count(1) + wanted + _count(PATIENCE_SECONDS * 1000) + FOR_REAL)
    _throttle_time, _topics, _name, code = answer.number(4), answer.number(4), answer.string(), answer.number(2)
    if code:
        raise BenchError(f"cannot create topic {topic}: error {code} {answer.string()}")


def delete_topics(port: int) -> None:
    """All but the internal ones. One that has gone meanwhile is no error, so the caller must look for the effect."""
    if names := [name for name in _describe(port, _count(ALL_TOPICS)) if not name.startswith("__")]:
        _call(
            port, DELETE_TOPICS, 1, _count(len(names)) + b"".join(map(_string, names)) + _count(PATIENCE_SECONDS * 1000)
        )


def quorum_leader(port: int) -> int:
    wanted = bytes([len(METADATA_LOG) + 1]) + METADATA_LOG + COMPACT_ARRAY_OF_ONE + _count(0)
    answer = _call(port, DESCRIBE_QUORUM, 0, NO_TAGS + COMPACT_ARRAY_OF_ONE + wanted + NO_TAGS * 3)
    _tags, code, _topics = answer.number(1), answer.number(2), answer.number(1)
    # The answer names the log and its one partition as the request did.
    if code or answer.read(len(wanted)) != wanted or (code := answer.number(2)):
        raise BenchError(f"cannot describe the quorum: error {code}")
    return answer.number(4)


def configure_topic(port: int, topic: str, settings: Mapping[str, object]) -> None:
    _configure(port, TOPIC_RESOURCE + _string(topic), f"topic {topic}", settings)


def configure_brokers(port: int, settings: Mapping[str, object]) -> None:
    _configure(port, BROKER_RESOURCE + _string(""), "the brokers", settings)


def _configure(port: int, resource: bytes, title: str, settings: Mapping[str, object]) -> None:
    changes = b"".join(_string(key) + SET + _string(str(value)) for key, value in settings.items())
    resource += _count(len(settings)) + changes
    answer = _call(port, INCREMENTAL_ALTER_CONFIGS, 0, _count(1) + resource + FOR_REAL)
    _throttle_time, _resources, code = answer.number(4), answer.number(4), answer.number(2)
    if code:
        raise BenchError(f"cannot change {title}: error {code} {answer.string()}")


def _call(port: int, api_key: int, version: int, body: bytes) -> Answer:
    """What follows the answer's correlation id."""
    correlation_id, no_client_id = 1, -1
    request = struct.pack(">hhih", api_key, version, correlation_id, no_client_id) + body
    with socket.create_connection((HOST, port), PATIENCE_SECONDS) as link, link.makefile("rb") as stream:
        link.sendall(_count(len(request)) + request)
        answer = Answer(stream.read(int.from_bytes(stream.read(4))))
    if answer.number(4) != correlation_id:
        raise BenchError("the broker's answer belongs to another request")
    return answer


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def compact(data: bytes) -> bytes:
    return varint(len(data) + 1) + data


def _count(number: int) -> bytes:
    return number.to_bytes(4, signed=True)


def _string(text: str) -> bytes:
    return len(text.encode()).to_bytes(2) + text.encode()
