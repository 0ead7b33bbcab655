"""Several bobbin processes on loopback, each a broker and a controller."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import interruption, launcher
from .broker import Broker, Launch, free_ports
from .requests import HOST
from .tools import FAILURES, BenchError, PreconditionError, bench


class Cluster:
    def __init__(self, bobbin: Path, home: Path, settings: Mapping[str, object], size: int, launch: Launch) -> None:
        self._launch = launch
        self.bobbin = bobbin
        self.nodes: dict[int, Broker] = {}
        """Those that should be running, by node id."""
        self._home, self._settings, ports = home, settings, free_ports(2 * size)
        self._ports = dict(enumerate(ports[:size], 1))
        self._controller_ports = dict(enumerate(ports[size:], 1))

    @property
    def bootstrap(self) -> str:
        return ",".join(f"{HOST}:{node.port}" for node in self.nodes.values())

    def bench(self, args: str) -> Any:
        """The report of a load, with the CPU time of all nodes together."""
        pids = ",".join(str(node.process.pid) for node in self.nodes.values())
        return bench(self.bobbin, f"{args} --quiet --bootstrap {self.bootstrap} --broker-pid {pids}")

    def disk_bytes_read(self) -> int:
        return sum(node.disk_bytes_read() for node in self.nodes.values())

    def checkpoints(self) -> int | None:
        counts = [count for node in self.nodes.values() if (count := node.checkpoints()) is not None]
        return sum(counts) if counts else None

    def start(self) -> None:
        """Starts the nodes that are down, and waits until each node lists them all."""
        for node_id in sorted(self._ports.keys() - self.nodes.keys()):
            self.nodes[node_id] = self._spawn(node_id)
        for node in self.nodes.values():
            node.await_brokers(len(self.nodes))

    def stop(self, *node_ids: int) -> None:
        for node_id in node_ids:
            self.nodes[node_id].process.terminate()
        for node_id in node_ids:
            self.nodes[node_id].await_clean_exit()
            del self.nodes[node_id]

    def kill(self, *node_ids: int) -> None:
        for node_id in node_ids:
            self.nodes.pop(node_id).kill()

    def cut_short(self) -> None:
        """Kills every node, and waits for none."""
        for node in self.nodes.values():
            node.process.kill()

    def _spawn(self, node_id: int) -> Broker:
        port, home = self._ports[node_id], self._home / f"node{node_id}"
        voters = {voter: f"{HOST}:{at}" for voter, at in self._controller_ports.items()}
        own = launcher.member_settings(node_id, f"{HOST}:{port}", voters)
        home.mkdir(exist_ok=True)
        return self._launch(self.bobbin, home, port, {**self._settings, **own})


def nodes_of(brokers: Broker | Cluster) -> list[Broker]:
    return list(brokers.nodes.values()) if isinstance(brokers, Cluster) else [brokers]


@contextmanager
def clustered(
    bobbin: Path, home: Path, settings: Mapping[str, object], size: int, launch: Launch = Broker
) -> Iterator[Cluster]:
    """A cluster whose brokers have all registered. Those that are left afterwards must stop cleanly."""
    cluster = Cluster(bobbin, home, settings, size, launch)
    try:
        with interruption.calling(cluster.cut_short):
            cluster.start()
            yield cluster
            cluster.stop(*cluster.nodes)
    except FAILURES as error:
        if isinstance(error, PreconditionError):
            raise
        ends = [f"The output of node {n} ends:\n{node.output()[-1000:]}" for n, node in cluster.nodes.items()]
        raise BenchError("\n".join([str(error), *ends])) from error
    finally:
        cluster.kill(*cluster.nodes)
