"""Runs the shell blocks of the manual as they are written, with each machine a directory and a loopback address."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from cluster import BOBBIN, free_port

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 150

# Each refuses a machine that the test has not made, so no command can reach a real one.
STAND_INS = {
    "ssh": r"""
        export HOST=${1#root@}
        cd "$MACHINES/$HOST"
        shift
        exec "${@/#\/etc\//etc/}"
    """,
    "scp": r"""
        target=${!#}
        host=${target#root@}
        host=${host%%:*}
        to=$MACHINES/$host${target#*:}
        cp "${@:1:$#-1}" "$to"
        sed -Ei "s#=/(etc|var)/#=$MACHINES/$host/\1/#; s#0\.0\.0\.0#$host#g" "$to/server.properties"
    """,
    # A node holds the lock `running` for as long as it lives.
    "systemctl": r"""
        cd "$MACHINES/$HOST"
        start() { flock --no-fork running bobbin serve etc/bobbin/server.properties >>log 2>&1 & echo $! >pid; }
        stop() { kill "$(cat pid)"; flock running true; rm pid; }
        case $* in
            "enable --now bobbin") start ;;
            "disable --now bobbin") stop ;;
            "restart bobbin") stop; start ;;
            *) exit 2 ;;
        esac
    """,
}


def blocks(page: str, heading: str) -> list[str]:
    """The shell blocks of one section."""
    sections = re.split(r"^## (.*)\n", (ROOT / "docs" / page).read_text(), flags=re.M)
    found = re.findall(r"^```sh\n(.*?)^```$", sections[sections.index(heading) + 1], flags=re.M | re.S)
    assert found, f"{page} has no commands under {heading}"
    return found


class Workstation:
    """A shell that keeps its working directory from one block to the next."""

    def __init__(self, home: Path) -> None:
        self.home = self.cwd = home
        self.ports = {port: free_port() for port in (9092, 9093, 9644)}
        self.machines = {node: home / "machines" / f"127.0.0.{node}" for node in (1, 2, 3, 4)}
        for machine in self.machines.values():
            (machine / "etc/bobbin").mkdir(parents=True)
        programs = home / "bin"
        programs.mkdir()
        (programs / "bobbin").symlink_to(BOBBIN)
        for name, body in STAND_INS.items():
            (programs / name).write_text(f"#!/usr/bin/env bash\nset -eu\n{body}")
            (programs / name).chmod(0o755)
        self.environment = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "MACHINES": str(home / "machines"),
            "KAFKA_SHARD_COUNT": os.environ.get("BOBBIN_SHARDS", "2"),
            "KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS": "4",
        }

    def follow(self, page: str, *headings: str) -> str:
        return "".join(self.run(block) for heading in headings for block in blocks(page, heading))

    def run(self, script: str) -> str:
        """Every command must succeed. Gives what they print."""
        script = re.sub(r"\b(9092|9093|9644)\b", lambda port: str(self.ports[int(port[0])]), script)
        script = re.sub(r"node(\$?\w)\.example\.com", r"127.0.0.\1", script).replace("DNS:127.", "IP:127.")
        assert "example.com" not in script, script
        out, err, cwd = (self.home / name for name in ("stdout", "stderr", "cwd"))
        with out.open("w") as stdout, err.open("w") as stderr:
            shell = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", f"{script}\npwd >'{cwd}'"],
                cwd=self.cwd,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(PATIENCE_SECONDS)
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGKILL)
        logs = "".join(f"\nnode {node}:\n{self.log(node)[-1500:]}" for node in self.machines)
        assert shell.wait() == 0, f"{script}\n{out.read_text()[-1500:]}\n{err.read_text()[-1500:]}{logs}"
        self.cwd = Path(cwd.read_text().strip())
        return out.read_text()

    def log(self, node: int) -> str:
        file = self.machines[node] / "log"
        return file.read_text(errors="replace") if file.exists() else ""

    def kill_nodes(self) -> None:
        for machine in self.machines.values():
            subprocess.run("flock -n running true || kill -9 $(cat pid); flock running true", shell=True, cwd=machine)
