"""A namespace for each host, joined by a bridge in the sandbox's own namespace, from which the operator works."""

import itertools
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .layout import ADDRESSES, SUBNET
from .tools import ChaosError

# Packets are lost by routing them to a gateway that does not exist. Unlike with a blackhole route the sender gets no
# error, and unlike a firewall it needs only iproute2.
NOWHERE, NOWHERE_MAC, NOWHERE_TABLE = f"{SUBNET}.254", "02:00:00:00:00:fe", 100
OPERATOR = f"{SUBNET}.100"

# All below 32766, which is the priority of the main table.
_priorities = itertools.cycle(range(1, 30000))


class Link(NamedTuple):
    source: str
    target: str
    port: int | None = None
    """Only the connections that the source opens to this port."""


def create() -> None:
    assert os.getpid() == 1, "outside the sandbox this would change the machine's network"
    _ip("link add name bridge0 type bridge", f"address add {OPERATOR}/24 dev bridge0", "link set dev bridge0 up")
    _ip(f"neighbour add {NOWHERE} lladdr {NOWHERE_MAC} dev bridge0 nud permanent")
    for host, address in ADDRESSES.items():
        _ip(f"netns add {host}")
        _ip(f"link add name {host} type veth peer name eth0 netns {host}", f"link set dev {host} master bridge0 up")
        _ip(
            f"address add {address}/24 dev eth0",
            "link set dev lo up",
            "link set dev eth0 up",
            f"neighbour add {NOWHERE} lladdr {NOWHERE_MAC} dev eth0 nud permanent",
            f"route add default via {NOWHERE} table {NOWHERE_TABLE}",
            host=host,
        )


def on(host: str) -> list[str]:
    """The start of a command that runs on a host."""
    return ["ip", "netns", "exec", host]


@contextmanager
def cut(links: Iterable[Link]) -> Iterator[None]:
    """Cuts may overlap, since each adds rules of its own."""
    rules: dict[str, list[str]] = {}
    for source, target, port in links:
        only = f"ipproto tcp dport {port}" if port else ""
        rules.setdefault(source, []).append(f"to {ADDRESSES[target]} {only} lookup {NOWHERE_TABLE}")
    priority = next(_priorities)
    for host, own in rules.items():
        _ip(*(f"rule add priority {priority} {rule}" for rule in own), host=host)
    yield
    for host, own in rules.items():
        _ip(*(f"rule delete priority {priority} {rule}" for rule in own), host=host)


def _ip(*commands: str, host: str | None = None) -> None:
    command = ["ip", *(["-netns", host] if host else []), "-batch", "-"]
    done = subprocess.run(command, input="\n".join(commands) + "\n", capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ChaosError(f"ip failed on {'; '.join(commands)}: {done.stderr.strip()}")
