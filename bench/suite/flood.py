"""A load's latency while other clients ask for all metadata as fast as they are answered, and just before they do."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .broker import Broker
from .requests import ALL_TOPICS, HOST, METADATA, PATIENCE_SECONDS
from .scenarios import Sample, Scenario
from .scratch import settle
from .tools import BenchError

VERSION, NO_CLIENT_ID = 1, -1
REQUEST = struct.pack(">ihhihi", 14, METADATA, VERSION, 1, NO_CLIENT_ID, ALL_TOPICS)


def measure_flooded(scenario: Scenario, broker: Broker, home: Path) -> Sample:
    settle(home)
    quiet, stop = broker.bench(scenario.args), threading.Event()
    with ThreadPoolExecutor(scenario.flooders) as pool:
        floods = [pool.submit(_flood, broker.port, scenario.reconnects, stop) for _ in range(scenario.flooders)]
        try:
            flooded = broker.bench(scenario.args)
        finally:
            stop.set()
    answers = [flood.result() for flood in floods]
    if min(answers) == 0:
        raise BenchError("a connection of the flood got no answer")
    return {
        "p99_us": flooded["latency_us"]["p99"],
        "undisturbed_p99_us": quiet["latency_us"]["p99"],
        "metadata_answers": sum(answers),
    }


def _flood(port: int, reconnects: bool, stop: threading.Event) -> int:
    answers, nowhere = 0, bytearray(1 << 20)
    while not stop.is_set():
        with socket.create_connection((HOST, port), PATIENCE_SECONDS) as link:
            while not stop.is_set():
                _ask(link, nowhere)
                answers += 1
                if reconnects:
                    break
    return answers


def _ask(link: socket.socket, nowhere: bytearray) -> None:
    """The kernel discards the answer, so that the flood costs this machine little but the broker's own work."""
    link.sendall(REQUEST)
    left = int.from_bytes(link.recv(4, socket.MSG_WAITALL))
    while left and (got := link.recv_into(nowhere, min(left, len(nowhere)), socket.MSG_TRUNC)):
        left -= got
    if left:
        raise BenchError("the broker closed a connection of the flood")
