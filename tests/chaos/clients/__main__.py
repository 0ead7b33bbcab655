"""One client: NAME HISTORY SEED. It works until SIGTERM, and any error that it must never get ends it."""

import faulthandler
import os
import random
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from ..events import Hung
from ..history import History
from ..layout import CLIENTS, Role
from .auditor import audit
from .common import Context
from .members import copy, read
from .watchdog import Watchdog
from .writers import produce, transact

WORK: dict[Role, Callable[[Context], None]] = {
    "producer": produce,
    "transactor": transact,
    "reader": read,
    "copier": copy,
    "auditor": audit,
}

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
name, path, seed = sys.argv[1:]
history = History(Path(path))
watchdog = Watchdog(lambda: history.add(Hung(name)))
context = Context(CLIENTS[name], history, random.Random(f"{seed}/{name}"), watchdog)
faulthandler.register(signal.SIGUSR1)
# An orderly exit would have librdkafka wait for the cluster.
try:
    WORK[context.client.role](context)
except Exception:
    traceback.print_exc()
    os._exit(1)
os._exit(0)
