"""The nodes' names. The run has a hosts file and a name server of its own, and that server never answers."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import sandbox
from .layout import ADDRESSES, NAMES
from .network import NOWHERE
from .tools import ChaosError

FAILING_SECONDS = 10
CACHE_SOCKETS = Path("/var/run/nscd")
"""No network namespace keeps the C library from asking the machine's daemon there."""


class Names:
    def __init__(self, home: Path) -> None:
        self._hosts = home / "hosts"
        self._list(without=None)
        (home / "resolv.conf").write_text(f"nameserver {NOWHERE}\noptions timeout:{FAILING_SECONDS} attempts:1\n")
        (home / "nsswitch.conf").write_text("hosts: files dns\n")
        for file in ("hosts", "resolv.conf", "nsswitch.conf"):
            sandbox.cover(Path("/etc", file), home / file)
        if CACHE_SOCKETS.is_dir():
            (home / "empty").mkdir()
            sandbox.cover(CACHE_SOCKETS, home / "empty")

    @contextmanager
    def withdrawn(self, host: str) -> Iterator[None]:
        self._list(without=host)
        yield
        self._list(without=None)

    def _list(self, without: str | None) -> None:
        """In place, since the mount is of this very file, and at one length, so that no reader misses another name."""
        lines = [f"{'#' if host == without else ' '}{ADDRESSES[host]} {name}\n" for host, name in NAMES.items()]
        self._hosts.touch()
        with self._hosts.open("r+") as file:
            file.write("".join([*lines, f"127.0.0.1 localhost {socket.gethostname()}\n"]))


def await_failure(host: str) -> None:
    """Looks a withdrawn name up as the nodes do, which shows that the fault is real."""
    began = time.monotonic()
    with suppress(socket.gaierror):
        socket.getaddrinfo(NAMES[host], None)
    if (seconds := time.monotonic() - began) < FAILING_SECONDS / 2:
        raise ChaosError(f"looking up {NAMES[host]} took {seconds:.1f} s, and should fail after {FAILING_SECONDS} s")
