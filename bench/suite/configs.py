"""Changing a topic's settings at a known moment, with no process started to disturb a load."""

import socket
import struct
from collections.abc import Mapping

from .broker import HOST, PATIENCE_SECONDS
from .tools import BenchError

# IncrementalAlterConfigs version 0: API key, version, correlation id, null client id, one resource, which is a topic.
HEAD = struct.pack(">hhihib", 44, 0, 1, -1, 1, 2)
SET = FOR_REAL = b"\0"


def configure_topic(port: int, topic: str, settings: Mapping[str, object]) -> None:
    changes = b"".join(_string(key) + SET + _string(str(value)) for key, value in settings.items())
    request = HEAD + _string(topic) + len(settings).to_bytes(4) + changes + FOR_REAL
    with socket.create_connection((HOST, port), PATIENCE_SECONDS) as link, link.makefile("rb") as stream:
        link.sendall(len(request).to_bytes(4) + request)
        answer = stream.read(int.from_bytes(stream.read(4)))
    if not answer:
        raise BenchError(f"the broker gave no answer to a change of topic {topic}")
    # After the correlation id, the throttle time and the count of resources.
    code, length = struct.unpack_from(">hh", answer, 12)
    if code:
        raise BenchError(f"cannot change topic {topic}: error {code} {answer[16 : 16 + length].decode()}")


def _string(text: str) -> bytes:
    return len(text.encode()).to_bytes(2) + text.encode()
