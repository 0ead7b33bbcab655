"""A crowd at one node, from the operator's host. It is paced, so that it costs little CPU."""

import socket
import struct
import threading
from collections import deque
from contextlib import ExitStack, suppress

from .layout import ADDRESSES, BROKER_PORT, PARTITION_COUNT, TOPICS

PAUSE_SECONDS, TIMEOUT_SECONDS = 0.1, 2
VISITORS_AT_ONCE, FETCHERS_AT_ONCE = 15, 10
MAX_FETCHERS, FETCHES_EACH, FETCH_BYTES = 300, 10, 1 << 20
FETCH, METADATA, INIT_PRODUCER_ID = 1, 3, 22


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def _array(items: list[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def _request(key: int, version: int, body: bytes) -> bytes:
    message = struct.pack(">hhi", key, version, 0) + _string("crowd") + body
    return struct.pack(">i", len(message)) + message


def _fetch_everything() -> bytes:
    """From the start of each partition, in the first version that followers serve too."""
    partitions = _array([struct.pack(">iiqqi", index, -1, 0, -1, FETCH_BYTES) for index in range(PARTITION_COUNT)])
    replica, wait_ms, min_bytes, isolation, no_session = -1, 0, 0, 0, (0, -1)
    head = struct.pack(">iiiibii", replica, wait_ms, min_bytes, FETCH_BYTES, isolation, *no_session)
    topics, forgotten, rack = _array([_string(topic) + partitions for topic in TOPICS]), _array([]), _string("")
    return _request(FETCH, 11, head + topics + forgotten + rack)


# For all topics, and without a transactional id.
GREETING = [_request(METADATA, 1, struct.pack(">i", -1)), _request(INIT_PRODUCER_ID, 0, struct.pack(">hi", -1, 60_000))]
FETCHES = _fetch_everything() * FETCHES_EACH


class Crowd:
    def __init__(self, host: str) -> None:
        self._address = ADDRESSES[host], BROKER_PORT
        self._is_over = threading.Event()
        self._fetchers = deque[socket.socket]()
        self._visitor_count = self._fetcher_count = 0
        self._thread = threading.Thread(target=self._press, daemon=True)
        self._thread.start()

    def disperse(self) -> tuple[int, int]:
        """How many short-lived connections got both answers, and how many connections fetched."""
        self._is_over.set()
        self._thread.join()
        for fetcher in self._fetchers:
            fetcher.close()
        return self._visitor_count, self._fetcher_count

    def _press(self) -> None:
        # The node may refuse or close any of them, and other faults may keep it from answering.
        while not self._is_over.wait(PAUSE_SECONDS):
            with suppress(OSError):
                for _ in range(FETCHERS_AT_ONCE if len(self._fetchers) < MAX_FETCHERS else 1):
                    self._add_fetcher()
            with suppress(OSError):
                self._visit()

    def _add_fetcher(self) -> None:
        if len(self._fetchers) == MAX_FETCHERS:
            self._fetchers.popleft().close()
        self._fetchers.append(fetcher := socket.socket())
        # Or the kernel would take the answers off the node's hands.
        fetcher.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        fetcher.settimeout(TIMEOUT_SECONDS)
        fetcher.connect(self._address)
        fetcher.sendall(FETCHES)
        self._fetcher_count += 1

    def _visit(self) -> None:
        with ExitStack() as stack:
            streams = []
            for _ in range(VISITORS_AT_ONCE):
                visitor = stack.enter_context(socket.create_connection(self._address, TIMEOUT_SECONDS))
                visitor.sendall(b"".join(GREETING))
                streams.append(stack.enter_context(visitor.makefile("rb")))
            for stream in streams:
                self._visitor_count += all(stream.read(int.from_bytes(stream.read(4))) for _ in GREETING)
