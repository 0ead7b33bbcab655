"""How a run starts and ends, with stand-ins for bobbin."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from ..layout import ADDRESSES, NAMES, NODES
from ..network import NOWHERE
from ..tools import await_none
from .test_files import SCRIPT, chaos

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")


def stand_in(directory: Path, script: str) -> Path:
    file = directory / "bobbin"
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)
    return file


def nodes_running(bobbin: Path) -> int:
    count = 0
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            count += file.read_bytes().startswith(f"tail\0-f\0{bobbin}\0".encode())
    return count


def test_a_node_that_exits_by_itself_fails_the_run(tmp_path: Path) -> None:
    status, output = chaos("--bobbin", stand_in(tmp_path, "echo farewell"), "--dir", tmp_path / "run")
    assert status == 1
    assert "died: 1" in output
    assert "exit status 0; its log ends: farewell" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_run(tmp_path: Path, number: signal.Signals) -> None:
    bobbin = stand_in(tmp_path, 'exec tail -f "$0"')
    with subprocess.Popen([SCRIPT, "--bobbin", bobbin, "--dir", tmp_path / "run"]) as run:
        try:
            await_none(lambda: None if nodes_running(bobbin) == len(NODES) else "the nodes have not started", 120)
            assert not Path("/run/netns/node1").exists()
            assert not Path("/sys/class/net/bridge0").exists()
        finally:
            run.send_signal(number)
    assert run.returncode == (-number if number == signal.SIGKILL else 130)
    await_none(lambda: "nodes are left" if nodes_running(bobbin) else None, 30)


def test_only_the_run_knows_the_names_of_its_nodes(tmp_path: Path) -> None:
    files = [Path("/etc", name) for name in ("hosts", "resolv.conf", "nsswitch.conf")]
    before = [file.read_bytes() for file in files]
    script = f"echo $(getent ahostsv4 {NAMES['node2']} | head -1) $(grep nameserver /etc/resolv.conf)"
    _, output = chaos("--bobbin", stand_in(tmp_path, script), "--dir", tmp_path / "run")
    assert f"{ADDRESSES['node2']} STREAM {NAMES['node2']} nameserver {NOWHERE}" in output
    assert [file.read_bytes() for file in files] == before


def test_a_run_says_which_rights_it_lacks(tmp_path: Path) -> None:
    command: list[str | Path] = ["setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin", SCRIPT]
    done = subprocess.run([*command, "--dir", tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "needs root, or CAP_NET_ADMIN and CAP_SYS_ADMIN" in done.stderr
