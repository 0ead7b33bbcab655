import subprocess
import sys
from pathlib import Path

HANGS_ONCE = """
import os, threading
from chaos.clients.watchdog import Watchdog

if Watchdog(lambda: print("hung", flush=True), 60 if "CHAOS_CLIENT_LIFE" in os.environ else 1).life == 0:
    threading.Event().wait()
print("again")
"""


def test_a_client_that_hangs_starts_again() -> None:
    root = Path(__file__).resolve().parents[2]
    done = subprocess.run([sys.executable, "-c", HANGS_ONCE], cwd=root, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["hung", "again"]
    assert "in wait" in done.stderr
