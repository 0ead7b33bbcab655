"""The faults. Each is a generator that strikes, yields, and then undoes what it did."""

import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from . import network
from .admin import Admin, Refused
from .crowd import Crowd
from .events import Crowded, Event, Fault, Undone
from .layout import BROKER_PORT, CLIENT_HOSTS, CONTROLLER_PORT, MEMORY_BUDGET, NODE_HOSTS, NODES, REPLICAS
from .names import Names, await_failure
from .network import Link
from .processes import Node, Process

Steps = Iterator[None]
FAULTS_IN_A_ROUND = (2, 3, 3)
GAP_SECONDS = (0.0, 3.0)
HOLD_SECONDS = (1.0, 9.0)
CROWDING_SECONDS = 3
"""For a crowd to gather, before the next fault can keep the node from serving it."""
SETTLING_SECONDS = 0.3
"""For the writes that a stopped process has left with the kernel."""


@dataclass
class Stage:
    nodes: list[Node]
    clients: list[Process]
    admin: Admin
    names: Names
    note: Callable[[Event], None]
    await_writes: Callable[[str], None]
    idle_memory: int
    patience: int


class Round:
    """A few faults that overlap. It begins on a whole cluster, and each of its faults is of another kind."""

    def __init__(self, stage: Stage, seed: str) -> None:
        self._stage, self._random = stage, random.Random(seed)
        self._controller = stage.admin.controller(stage.patience)
        self._partitions = sorted(settled.partition for settled in stage.admin.partitions(stage.patience))
        self._untouched = list(stage.nodes)
        """No process is given two faults at once."""
        self._kind = ""
        self._has_lost_a_disk = False

    def play(self, kinds: list[str]) -> None:
        struck = []
        for self._kind in kinds:
            steps = KINDS[self._kind](self)
            if next(steps, "no node is left for it") is None:
                struck.append((self._kind, steps))
            time.sleep(self._random.uniform(*GAP_SECONDS))
        time.sleep(self._random.uniform(*HOLD_SECONDS))
        self._random.shuffle(struck)
        for kind, steps in struck:
            time.sleep(self._random.uniform(*GAP_SECONDS) / 2)
            next(steps, None)
            self._stage.note(Undone(kind))

    def kill(self) -> Steps:
        yield from self._kill(self._take(self._random.choice((1, 1, 2))))

    def kill_all(self) -> Steps:
        yield from self._kill(self._take(len(NODES)))

    def kill_repeatedly(self) -> Steps:
        """Again and again within a moment of its start, so also during recovery."""
        for node in self._take(1):
            self._announce(node.name)
            for _ in range(4):
                node.kill()
                self._start(node)
                time.sleep(self._random.uniform(0, 1) ** 2)
            yield

    def wipe(self) -> Steps:
        for node in self._take_disk():
            self._announce(node.name)
            node.kill()
            shutil.rmtree(node.data)
            if returns_at_once := self._random.random() < 0.5:
                self._start(node)
            yield
            if not returns_at_once:
                self._start(node)

    def restore(self) -> Steps:
        """The copy is a backup of the stopped node, or a snapshot of the running one. The node runs on in between."""
        for node in self._take_disk():
            is_snapshot, copy = self._random.random() < 0.5, node.data.with_suffix(".copy")
            self._announce(f"{node.name} from a {'snapshot' if is_snapshot else 'backup'}")
            node.signal(signal.SIGSTOP if is_snapshot else signal.SIGTERM)
            if is_snapshot:
                time.sleep(SETTLING_SECONDS)
            else:
                node.await_stop(self._stage.patience)
            subprocess.run(["cp", "--archive", node.data, copy], check=True)
            if is_snapshot:
                node.signal(signal.SIGCONT)
            else:
                self._start(node)
            yield
            node.kill()
            shutil.rmtree(node.data)
            copy.rename(node.data)
            self._start(node)

    def restart(self) -> Steps:
        for node in self._take(1):
            self._announce(node.name)
            node.signal(signal.SIGTERM)
            yield
            node.await_stop(self._stage.patience)
            self._start(node)

    def pause(self) -> Steps:
        for node in self._take(1):
            yield from self._pause([node], silent=True)

    def pause_clients(self) -> Steps:
        yield from self._pause(self._random.sample(self._stage.clients, 4), silent=False)

    def isolate(self) -> Steps:
        """Clients still reach the node."""
        host, others = self._one_and_others()
        yield from self._cut(host, _both_ways([host], others))

    def split(self) -> Steps:
        hosts = self._random.sample(list(NODE_HOSTS.values()), len(NODES))
        clients = self._random.sample(CLIENT_HOSTS, 2)
        few, many = [*hosts[:2], clients[0]], [*hosts[2:], clients[1]]
        yield from self._cut(f"{' '.join(few)} from {' '.join(many)}", _both_ways(few, many))

    def cut_one_way(self) -> Steps:
        host, others = self._one_and_others()
        others = self._random.sample([*others, *CLIENT_HOSTS], self._random.randint(2, 6))
        if self._random.random() < 0.5:
            yield from self._cut(f"{host} to {' '.join(others)}", [Link(host, other) for other in others])
        else:
            yield from self._cut(f"{' '.join(others)} to {host}", [Link(other, host) for other in others])

    def block_port(self) -> Steps:
        """The connections that one side opens are dead, and those that the other side opens work."""
        host, others = self._one_and_others()
        port = self._random.choice((BROKER_PORT, CONTROLLER_PORT))
        if self._random.random() < 0.5:
            yield from self._cut(f"{host} to port {port} of the others", [Link(host, o, port) for o in others])
        else:
            yield from self._cut(f"the others to port {port} of {host}", [Link(o, host, port) for o in others])

    def reassign(self) -> Steps:
        targets = {name: self._random.sample(NODES, REPLICAS) for name in self._random.sample(self._partitions, 5)}
        cancels = self._random.random() < 0.3
        try:
            self._stage.admin.reassign(targets)
        except Refused as error:
            print(f"  the reassignment may not have begun: {error}", flush=True)
            return
        self._announce(f"{targets}{', to be cancelled' if cancels else ''}")
        yield
        if cancels:
            with suppress(Refused):
                self._stage.admin.ask("reassign", "cancel", "--all")

    def slow_name(self) -> Steps:
        """The first of its round, so nothing else excuses the live nodes. By the wait's end look-ups have piled up."""
        for node in self._take(1):
            # Look-ups that are under way keep the others from the node after its return, and it may be the controller.
            self._announce(node.name, silent=True)
            with self._stage.names.withdrawn(node.host):
                node.kill()
                await_failure(node.host)
                self._stage.await_writes(f"while the name of {node.name} is slow")
                yield
            self._start(node)

    def crowd(self) -> Steps:
        for node in self._take(1):
            self._announce(node.name)
            crowd = Crowd(node.host)
            time.sleep(CROWDING_SECONDS)
            yield
            visitors, fetchers = crowd.disperse()
            idle, peak = self._stage.idle_memory, node.peak_memory()
            self._stage.note(Crowded(node.name, visitors, fetchers, idle, peak, MEMORY_BUDGET))

    def _kill(self, nodes: list[Node]) -> Steps:
        if nodes:
            self._announce(" ".join(node.name for node in nodes))
            for node in nodes:
                node.kill()
            yield
            for node in nodes:
                self._start(node)

    def _pause(self, processes: list[Process], silent: bool) -> Steps:
        self._announce(" ".join(process.name for process in processes), silent)
        for process in processes:
            process.signal(signal.SIGSTOP)
        yield
        for process in processes:
            process.signal(signal.SIGCONT)

    def _cut(self, detail: str, links: list[Link]) -> Steps:
        self._announce(detail, silent=True)
        with network.cut(links):
            yield

    def _announce(self, detail: str, silent: bool = False) -> None:
        self._stage.note(Fault(self._kind, detail, silent))

    def _start(self, node: Node) -> None:
        node.start_with(shard_count(self._random))

    def _take(self, count: int) -> list[Node]:
        ranked = self._ranked(self._untouched)
        self._untouched = ranked[count:]
        return ranked[:count]

    def _take_disk(self) -> list[Node]:
        """The guarantees allow for one at a time."""
        count, self._has_lost_a_disk = int(not self._has_lost_a_disk), True
        return self._take(count)

    def _one_and_others(self) -> tuple[str, list[str]]:
        first, *others = (node.host for node in self._ranked(self._stage.nodes))
        return first, others

    def _ranked(self, nodes: list[Node]) -> list[Node]:
        """In a random order, but often with the active controller first."""
        ranked = self._random.sample(nodes, len(nodes))
        if self._random.random() < 0.3:
            ranked.sort(key=lambda node: node.id != self._controller)
        return ranked


KINDS: dict[str, Callable[[Round], Steps]] = {
    "kill": Round.kill,
    "kill-all": Round.kill_all,
    "kill-repeatedly": Round.kill_repeatedly,
    "wipe": Round.wipe,
    "restore": Round.restore,
    "restart": Round.restart,
    "pause": Round.pause,
    "pause-clients": Round.pause_clients,
    "isolate": Round.isolate,
    "split": Round.split,
    "cut-one-way": Round.cut_one_way,
    "block-port": Round.block_port,
    "reassign": Round.reassign,
    "slow-name": Round.slow_name,
    "crowd": Round.crowd,
}


def deal(seed: int) -> Iterator[list[str]]:
    """The kinds of each round. All come up once before any comes up again, so a short run has most of them."""
    dice = random.Random(seed)
    while True:
        deck = dice.sample(list(KINDS), len(KINDS))
        while deck:
            count = dice.choice(FAULTS_IN_A_ROUND)
            # slow-name needs a whole cluster, and kill-all would leave no node for the others.
            yield sorted(deck[:count], key=lambda kind: (kind != "slow-name", kind == "kill-all"))
            del deck[:count]


def shard_count(dice: random.Random) -> int:
    return min(dice.choice((1, 2)), len(os.sched_getaffinity(0)))


def _both_ways(these: list[str], those: list[str]) -> list[Link]:
    return [link for this in these for that in those for link in (Link(this, that), Link(that, this))]
