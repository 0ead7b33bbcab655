"""Two network namespaces joined by a veth pair. They have no names, and go when nothing uses them."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest

CLONE_NEWNET = 0x40000000
NEAR, FAR = "192.0.2.1", "192.0.2.2"
_libc = ctypes.CDLL(None, use_errno=True)


def _open_current(stack: ExitStack) -> int:
    namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    stack.callback(os.close, namespace)
    return namespace


def _enter(namespace: int) -> None:
    assert _libc.setns(namespace, CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


def _enter_new(stack: ExitStack) -> int:
    if _libc.unshare(CLONE_NEWNET) != 0:
        pytest.skip("cannot make a network namespace")
    return _open_current(stack)


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@contextmanager
def inside(namespace: int) -> Iterator[None]:
    """Sockets and processes that this thread makes meanwhile stay in that namespace."""
    with ExitStack() as stack:
        stack.callback(_enter, _open_current(stack))
        _enter(namespace)
        yield


@contextmanager
def two_hosts() -> Iterator[int]:
    """Puts this thread on the host NEAR, and gives the namespace of FAR."""
    with ExitStack() as stack:
        home = _open_current(stack)
        far = _enter_new(stack)
        stack.callback(_enter, home)
        _enter_new(stack)
        pair = f"link add name near type veth peer name far netns /proc/{os.getpid()}/fd/{far}"
        _ip(pair, f"address add {NEAR}/24 dev near", "link set dev near up", "link set dev lo up")
        with inside(far):
            _ip(f"address add {FAR}/24 dev far", "link set dev far up")
        yield far
