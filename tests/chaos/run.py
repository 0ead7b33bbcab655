"""One run, from the first start of the nodes to the reading of their files. It only records; `checks` judges."""

import os
import random
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import network
from .admin import Admin, Refused
from .events import Began, Committed, Died, Event, Fault, Finished, GaveUp, Healed, Recovered, Stored
from .faults import Round, Stage, deal, shard_count
from .history import History
from .layout import CLIENTS, COPIES, GROUPS, LEDGER, NODES, PARTITION_COUNT, PLAIN, TOPICS, WRITERS, partitions
from .names import Names
from .processes import Death, Node, Process, client_process, data_directory
from .progress import STREAMS, WRITES, moved_by
from .readback import read_back
from .segments import read_replica
from .tools import Stalled, await_none

HISTORY = "history.jsonl"


@dataclass(frozen=True)
class Options:
    bobbin: Path
    home: Path
    seconds: int
    seed: int
    patience: int


class Run:
    def __init__(self, options: Options) -> None:
        self._options, self._began = options, time.monotonic()
        self.history = History(options.home / HISTORY)
        self._admin = Admin(options.bobbin)
        self._names = Names(options.home)
        self._nodes = [Node(node_id, options.bobbin, options.home) for node_id in NODES]
        self._clients = [client_process(client, self.history.path, options.seed) for client in CLIENTS.values()]
        self.processes: list[Process] = [*self._nodes, *self._clients]
        self._still = set(STREAMS)
        self._committed: dict[tuple[str, str], int] = {}
        self._idle_memory = 0

    def start(self) -> None:
        dice = random.Random(self._options.seed)
        for node in self._nodes:
            node.start_with(shard_count(dice))
        self._await(self._admin.ailment)
        # The largest, since a node may start again with more shards.
        self._idle_memory = max(node.peak_memory() for node in self._nodes)
        for topic in TOPICS:
            create = ("topic", "create", topic, "--partitions", str(PARTITION_COUNT))
            self._admin.ask(*create, seconds=self._options.patience)
        for client in self._clients:
            client.start()
        self._await(self._standstill)
        self._await(self._admin.ailment)

    def strike(self) -> None:
        seed, deadline = self._options.seed, time.monotonic() + self._options.seconds
        stage = Stage(
            self._nodes,
            self._clients,
            self._admin,
            self._names,
            self._note,
            self._await_writes,
            self._idle_memory,
            self._options.patience,
        )
        for number, kinds in enumerate(deal(seed)):
            Round(stage, f"{seed}/{number}").play(kinds)
            self._note(Healed())
            self._await(self._admin.ailment)
            self._note(Recovered())
            self._await(self._standstill)
            if time.monotonic() > deadline:
                return

    def settle(self) -> None:
        self._stop([client for client in self._clients if client.name in WRITERS])
        ends = self._read_back(PLAIN, LEDGER)
        self._await(lambda: self._backlog(ends))
        self._stop(self._clients)
        self._read_back(COPIES)
        self._await(self._admin.ailment)
        settled = self._admin.partitions(self._options.patience)
        self._stop(self._nodes)
        for partition in settled:
            self.history.add(partition)
            for node in self._nodes:
                if node.id in partition.replicas:
                    self.history.add(read_replica(node.id, node.data / partition.partition))

    def log_client_stacks(self) -> None:
        """A stall may be a client's own."""
        for client in self._clients:
            client.signal(signal.SIGUSR1)
        time.sleep(1)

    def _note(self, event: Event) -> None:
        self.history.add(event)
        if isinstance(event, Fault | Healed | Recovered):
            words = f"{event.kind}: {event.detail}" if isinstance(event, Fault) else type(event).__name__.lower()
            print(f"{time.monotonic() - self._began:7.1f} s  {words}", flush=True)

    def _await(self, obstacle: Callable[[], str | None]) -> None:
        def watchful() -> str | None:
            for process in self.processes:
                process.check()
            return obstacle()

        await_none(watchful, self._options.patience)

    def _await_writes(self, circumstance: str) -> None:
        self._follow()
        self._still = set(WRITES)
        self._await(lambda: (still := self._standstill()) and f"{still} {circumstance}")

    def _follow(self) -> None:
        for event in self.history.news():
            self._still.difference_update(moved_by(event))
            if isinstance(event, Healed):
                self._still = set(STREAMS)
            elif isinstance(event, Committed):
                for partition, offset in event.offsets.items():
                    key = event.group, partition
                    self._committed[key] = max(offset, self._committed.get(key, 0))

    def _standstill(self) -> str | None:
        self._follow()
        return f"there is no sign of {', '.join(sorted(self._still))}" if self._still else None

    def _backlog(self, ends: dict[str, int]) -> str | None:
        self._follow()
        for group, topics in GROUPS.items():
            for partition in partitions(*topics):
                if (offset := self._committed.get((group, partition), 0)) < ends.get(partition, 0):
                    return f"{group} is at offset {offset} of {ends[partition]} in {partition}"
        return None

    def _read_back(self, *topics: str) -> dict[str, int]:
        """The offset after each partition's last visible record."""
        patience, after_last = self._options.patience, {}

        def keep(record: Stored) -> None:
            self.history.add(record)
            after_last[record.partition] = record.offset + 1

        ends = {settled.partition: settled.end for settled in self._admin.partitions(patience)}
        read_back({partition: ends[partition] for partition in partitions(*topics)}, patience, keep)
        return after_last

    def _stop(self, processes: Sequence[Process]) -> None:
        for process in processes:
            process.signal(signal.SIGTERM)
        for process in processes:
            process.await_stop(self._options.patience)


def run(options: Options) -> None:
    network.create()
    this = Run(options)
    this.history.add(Began(options.seed, options.seconds, options.patience))
    try:
        this.start()
        this.strike()
        this.settle()
    except Death as death:
        this.history.add(Died(death.name, death.how))
        return
    except (Stalled, Refused) as error:
        this.history.add(GaveUp(str(error)))
        this.log_client_stacks()
        return
    finally:
        for process in this.processes:
            process.abandon()
    this.history.add(Finished(round(sum(os.times()[:4]), 1)))


def discard_data(home: Path) -> None:
    for node_id in NODES:
        shutil.rmtree(data_directory(home, node_id))
