"""Produce v9 and Fetch v12 for one topic, built by hand so that a load knows each byte that it sends."""

import socket
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import crc32c

from .requests import HOST, PATIENCE_SECONDS, Answer, compact, varint
from .tools import BenchError

PRODUCE, FETCH = 0, 1
NO_TAGS = NULL = b"\0"
EMPTY = b"\1"
ALL_REPLICAS = NONE = -1
NO_SESSION = (0, -1)
"""An id and an epoch."""
MAX_FETCH_BYTES = 50 << 20
CHECKED_FROM = 21
"""Where a batch's checksum begins to count. A broker changes only what comes before."""


@dataclass(frozen=True)
class Fetched:
    session: int
    records: dict[int, bytes]
    """Of the partitions that had any."""


class Link:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
        self._socket.close()

    def send(self, request: bytes) -> None:
        self._socket.sendall(request)

    def receive(self) -> Answer:
        """What follows the header of a flexible answer."""
        answer = Answer(self._stream.read(int.from_bytes(self._stream.read(4))))
        answer.number(4)
        answer.skip_tags()
        return answer

    def receive_produce(self) -> int:
        """The offset of a request's one batch."""
        answer = self.receive()
        _topics, _name, _partitions, _index = answer.varint(), answer.compact(), answer.varint(), answer.number(4)
        if code := answer.number(2):
            raise BenchError(f"a produce failed with error {code}")
        return answer.number(8)

    def receive_fetch(self) -> Fetched:
        answer, records = self.receive(), {}
        _throttle_time, code, session = answer.number(4), answer.number(2), answer.number(4)
        if code:
            raise BenchError(f"a fetch failed with error {code}")
        for _ in range(answer.varint() - 1):
            answer.compact()
            for _ in range(answer.varint() - 1):
                partition, code, _three_offsets = answer.number(4), answer.number(2), answer.read(24)
                if code or answer.varint() > 1:
                    raise BenchError(f"partition {partition} gave error {code}, or an aborted transaction")
                _preferred_replica = answer.number(4)
                if data := answer.compact():
                    records[partition] = data
                answer.skip_tags()
            answer.skip_tags()
        return Fetched(session, records)


def batch(values: Sequence[bytes]) -> bytes:
    """Of records with no keys, from no producer in particular."""
    bodies = (b"\0\0" + _signed(n) + _signed(NONE) + _signed(len(v)) + v + b"\0" for n, v in enumerate(values))
    now, count = int(time.time() * 1000), len(values)
    checked = struct.pack(">hiqqqhii", 0, count - 1, now, now, NONE, NONE, NONE, count)
    checked += b"".join(_signed(len(body)) + body for body in bodies)
    return struct.pack(">qiibI", 0, 9 + len(checked), NONE, 2, crc32c.crc32c(checked)) + checked


def produce(topic: str, partition: int, records: bytes) -> bytes:
    head = NULL + struct.pack(">hi", ALL_REPLICAS, PATIENCE_SECONDS * 1000)
    return frame(PRODUCE, 9, head + _one_topic(topic, [partition.to_bytes(4) + compact(records)]))


def fetch(
    topic: str,
    offsets: Mapping[int, int],
    session: tuple[int, int] = NO_SESSION,
    *,
    max_wait_ms: int = 500,
    min_bytes: int = 1,
    partition_bytes: int = 1 << 20,
) -> bytes:
    head = struct.pack(">iiiibii", NONE, max_wait_ms, min_bytes, MAX_FETCH_BYTES, 0, *session)
    wanted = [struct.pack(">iiqiqi", p, NONE, offset, NONE, NONE, partition_bytes) for p, offset in offsets.items()]
    forgotten = rack = EMPTY
    return frame(FETCH, 12, head + (_one_topic(topic, wanted) if wanted else EMPTY) + forgotten + rack)


def frame(api_key: int, version: int, fields: bytes) -> bytes:
    """Of a flexible request."""
    request = struct.pack(">hhih5s", api_key, version, 1, 5, b"bench") + NO_TAGS + fields + NO_TAGS
    return len(request).to_bytes(4) + request


def _one_topic(topic: str, partitions: Sequence[bytes]) -> bytes:
    listed = varint(len(partitions) + 1) + b"".join(partition + NO_TAGS for partition in partitions)
    return varint(2) + compact(topic.encode()) + listed + NO_TAGS


def _signed(number: int) -> bytes:
    return varint((number << 1) ^ (number >> 63))
