"""Runs a function as the first process of new PID, mount and network namespaces.

When that process ends, in whatever way, the kernel kills all that it started. The network namespaces that it made go
with them, because their names are in a file system that nobody else sees.
"""

import ctypes
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from . import interruption
from .tools import ChaosError

NEW_MOUNTS, NEW_PIDS, NEW_NETWORK = 0x20000, 0x20000000, 0x40000000
BIND, RECURSIVE, PRIVATE = 1 << 12, 1 << 14, 1 << 18
SET_PARENT_DEATH_SIGNAL = 1
CAP_NET_ADMIN, CAP_SYS_ADMIN = 1 << 12, 1 << 21
NAMESPACE_NAMES = Path("/run/netns")
NEEDS = "making network namespaces needs root, or CAP_NET_ADMIN and CAP_SYS_ADMIN"

_libc = ctypes.CDLL(None, use_errno=True)


def check_needs() -> None:
    held = int(Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0], 16)
    if not (held & CAP_NET_ADMIN and held & CAP_SYS_ADMIN):
        raise ChaosError(NEEDS)
    if not shutil.which("ip"):
        raise ChaosError("`ip` is not on the PATH; scripts/setup installs iproute2")


def call(function: Callable[[], None]) -> None:
    """Can be called once, and the caller can start no process or thread afterwards."""
    interruption.defer()
    _must(_libc.unshare(NEW_PIDS))
    if (child := os.fork()) == 0:
        os._exit(_inside(function))
    try:
        with interruption.calling(lambda: os.kill(child, signal.SIGKILL)):
            # Not yet reaped, so that its id stays its own for as long as it may be killed.
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    finally:
        _, status = os.waitpid(child, 0)
    # No child is left, so the check of the history may be cut short anywhere.
    for number in interruption.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    interruption.check()
    if status != 0:
        raise ChaosError("the run broke off")


def cover(target: Path, source: Path) -> None:
    """Inside the sandbox, and only there, `target` shows `source` from now on."""
    assert os.getpid() == 1, "outside the sandbox this would change the machine's files"
    if _libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(BIND), None) != 0:
        raise ChaosError(f"cannot mount {source} on {target}: {os.strerror(ctypes.get_errno())}")


def _inside(function: Callable[[], None]) -> int:
    for number in interruption.STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(1))  # The kernel does the clean-up.
    try:
        _must(_libc.prctl(SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL)))
        os.setsid()
        _must(_libc.unshare(NEW_MOUNTS | NEW_NETWORK))
        _must(_libc.mount(None, b"/", None, ctypes.c_ulong(RECURSIVE | PRIVATE), None))
        _must(_libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(0), None))
        NAMESPACE_NAMES.mkdir(exist_ok=True)
        _must(_libc.mount(b"tmpfs", bytes(NAMESPACE_NAMES), b"tmpfs", ctypes.c_ulong(0), None))
        function()
        return 0
    except ChaosError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
    except BaseException:  # The child of a fork must not return into its parent's code.
        traceback.print_exc()
    return 1


def _must(result: int) -> None:
    if result != 0:
        raise ChaosError(f"{NEEDS}: {os.strerror(ctypes.get_errno())}")
