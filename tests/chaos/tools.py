"""Errors and waiting."""

import time
from collections.abc import Callable

POLL_SECONDS = 0.5


class ChaosError(Exception):
    """The run or the check could not be made. Told in words for the user."""


class Stalled(Exception):
    """The cluster or a client did not do in time what it must."""


def await_none(obstacle: Callable[[], str | None], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while found := obstacle():
        if time.monotonic() > deadline:
            raise Stalled(f"after {seconds} s, {found}")
        time.sleep(POLL_SECONDS)
