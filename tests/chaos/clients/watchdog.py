"""Starts a client again when a call into librdkafka never returns, as a few do after an outage."""

import faulthandler
import os
import sys
import threading
import time
from collections.abc import Callable

HUNG_SECONDS = 45
LIFE_VARIABLE = "CHAOS_CLIENT_LIFE"


class Watchdog:
    def __init__(self, on_hang: Callable[[], None], seconds: int = HUNG_SECONDS) -> None:
        self.life = int(os.environ.get(LIFE_VARIABLE, 0))
        """How often this client has been started again."""
        self._on_hang, self._seconds, self._silent = on_hang, seconds, 0
        threading.Thread(target=self._watch, daemon=True).start()

    def feed(self) -> None:
        self._silent = 0

    def _watch(self) -> None:
        # Counted and not timed, so that a pause of the whole process is no hang.
        while self._silent < self._seconds:
            time.sleep(1)
            self._silent += 1
        faulthandler.dump_traceback()
        self._on_hang()
        os.execve(sys.executable, sys.orig_argv, {**os.environ, LIFE_VARIABLE: str(self.life + 1)})
