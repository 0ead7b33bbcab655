"""Holds Ctrl-C back until a tool is ready for it. bench/suite and tests/chaos link to this file.

Python raises KeyboardInterrupt anywhere. In `Popen.poll` or `Future.done` it can leave a lock held that the clean-up
needs, just after a start it loses the process, and a second one cuts the clean-up short. After `defer`, only the
functions below raise it, in any thread. So every long wait must go through one of them.
"""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_UNDER_NOHUP = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM} | (set() if _UNDER_NOHUP else {signal.SIGHUP})
NAP_SECONDS = 0.1

_has_come = False
_actions: list[Callable[[], object]] = []


def defer() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _note)


def check() -> None:
    if _has_come:
        raise KeyboardInterrupt


def pause(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not _has_come and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, NAP_SECONDS))
    check()


@contextmanager
def calling(action: Callable[[], object]) -> Iterator[None]:
    """The action ends what the block waits for. It runs in a signal handler, maybe twice, and must not wait."""
    _actions.append(action)
    try:
        if _has_come:
            action()
        yield
    finally:
        _actions.remove(action)
        # In place of any error, which the action is likely to have caused.
        check()


def _note(*_: object) -> None:
    global _has_come
    _has_come = True
    for action in _actions.copy():
        action()
