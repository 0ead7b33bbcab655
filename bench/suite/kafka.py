"""Apache Kafka, for the same loads.

A JVM is slow until it has compiled what it runs, so one that has been warmed up serves the whole run. Between its
scenarios its topics are deleted, and it is frozen so that it takes nothing from the others.
"""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import launcher
from .broker import Broker, free_ports, serving
from .cluster import Cluster, clustered, nodes_of
from .measure import measure_idle, measure_running
from .meter import Meter, until_warm
from .requests import HOST, configure_brokers
from .rounds import Site, measure_rounds
from .scenarios import Durability, KafkaWarmUp, Sample, Scenario
from .scratch import evict, scratch, settle
from .tools import BenchError, PreconditionError, output_of

CLUSTER_ID = "Ym9iYmluLWJlbmNobWFyaw"
FLUSH_MESSAGES: dict[Durability, int] = {"disk": 1, "memory": 2**63 - 1}
"""The second is Kafka's default."""
SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
    # Being frozen must not cost it its session, its quorum or its place in an ISR.
    "broker.session.timeout.ms": 86_400_000,
    "controller.quorum.fetch.timeout.ms": 86_400_000,
    "replica.lag.time.max.ms": 86_400_000,
    # Deleted data must go at once, as it does in bobbin's scenarios.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 200,
}
RETENTION_CHECK = "log.retention.check.interval.ms"
"""The one setting that it takes from a scenario. Frequent checks would cost it CPU in all the others."""
ALONE = {
    "node.id": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "ssl.keystore.type": "PEM",
}


class KafkaBroker(Broker):
    reads_from_page_cache = True
    _process_group = 0
    """One of its own. A group with a frozen member is sent SIGHUP when the shell that started it exits."""

    def __init__(self, kafka_home: Path, bobbin: Path, home: Path, port: int, settings: Mapping[str, object]) -> None:
        self._kafka_home = kafka_home
        super().__init__(bobbin, home, port, settings)

    def _command(self, home: Path, settings: Mapping[str, object]) -> list[str | Path]:
        settings = {**SETTINGS, **settings}
        if "controller.quorum.voters" not in settings:
            controller = f"{HOST}:{free_ports(1)[0]}"
            listeners = f"{settings['listeners']},CONTROLLER://{controller}"
            settings |= {**ALONE, "listeners": listeners, "controller.quorum.voters": f"1@{controller}"}
        file = launcher.write_properties(home / "server.properties", settings)
        formatting, running = launcher.kafka_commands(self._kafka_home, file, CLUSTER_ID)
        output_of(*formatting)
        return running

    def await_clean_exit(self) -> None:
        """Its stop is not under test."""
        self.kill()

    def compiler_seconds(self) -> float:
        nanoseconds = 0
        for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if "CompilerThre" in (thread / "comm").read_text():
                    nanoseconds += int((thread / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9

    def empty_cache(self) -> None:
        """A restart would leave its page cache warm and its JVM cold, which is the opposite of what is meant."""
        evict(self.data)

    def checkpoints(self) -> None:
        return None

    def finish_writing(self) -> None:
        """The kernel writes for it, and charges it for whole folios each time that it dirties one."""
        os.sync()


class Kafka(ExitStack):
    def __init__(self, kafka_home: Path, bobbin: Path, directory: Path, warm_up: KafkaWarmUp) -> None:
        super().__init__()
        if not (kafka_home / "bin/kafka-server-start.sh").is_file():
            raise BenchError(f"--kafka-home {kafka_home} has no bin/kafka-server-start.sh")
        self._launch = partial(KafkaBroker, kafka_home.resolve())
        self._bobbin, self._directory, self._warm_up = bobbin, directory, warm_up
        self._running: dict[tuple[int, bool, int | str | None], tuple[ExitStack, Broker | Cluster]] = {}
        """By the number of nodes, whether the load uses TLS, and how often retention is checked."""

    def measure(self, scenario: Scenario, durability: Durability, rate: int) -> Sample:
        if scenario.kind in ("start", "idle"):
            with scratch(self._directory) as home, serving(self._bobbin, home, {}, launch=self._launch) as broker:
                return measure_idle(scenario, broker)
        seconds = self._warm_up.rehearsal_seconds * scenario.nodes
        if scenario.kind == "rounds":
            with self._prepared(scenario, durability) as (kafka, home):
                return measure_rounds(scenario, Site(nodes_of(kafka), home), jvm_seconds=seconds)
        if scenario.kind != "librdkafka":
            # It makes a partition's files before it serves it, which takes a while for a thousand.
            scenario = replace(scenario, args=f"{scenario.args} --timeout 5m")

        def measure_once() -> tuple[Sample, Meter]:
            with self._prepared(scenario, durability) as (kafka, home), (meter := Meter(nodes_of(kafka))).window():
                return measure_running(scenario, kafka, home, rate), meter

        # The other kinds are long, and warm up as they prepare.
        return until_warm(measure_once, seconds if scenario.kind in ("load", "librdkafka") else 0)

    @contextmanager
    def _prepared(self, scenario: Scenario, durability: Durability) -> Iterator[tuple[Broker | Cluster, Path]]:
        with scratch(self._directory) as home, self._thawed(scenario) as kafka:
            configure_brokers(nodes_of(kafka)[0].port, {"log.flush.interval.messages": FLUSH_MESSAGES[durability]})
            for command in scenario.prepare:
                kafka.bench(command)
            for node in nodes_of(kafka) if scenario.restart else []:
                node.empty_cache()
            yield kafka, home

    @contextmanager
    def _thawed(self, scenario: Scenario) -> Iterator[Broker | Cluster]:
        key = (scenario.nodes, scenario.tls, scenario.settings.get(RETENTION_CHECK))
        is_new = key not in self._running
        owner, kafka = self._start(*key) if is_new else self._running.pop(key)
        unmet = None
        # After a failure it is stopped, and the next scenario gets a new one.
        with owner:
            _signal(kafka, signal.SIGCONT)
            if is_new:
                for command in self._warm_up.warm_up:
                    kafka.bench(command.format(nodes=scenario.nodes))
                self._empty(kafka)
            try:
                yield kafka
            except PreconditionError as error:
                unmet = error
            self._empty(kafka)
            _signal(kafka, signal.SIGSTOP)
            self._running[key] = (self.enter_context(owner.pop_all()), kafka)
        if unmet:
            raise unmet

    def _start(self, nodes: int, tls: bool, retention_check: int | str | None) -> tuple[ExitStack, Broker | Cluster]:
        print(f"starting and warming up Kafka on {nodes} node{'s' * (nodes > 1)}", file=sys.stderr)
        settings = {RETENTION_CHECK: retention_check} if retention_check else {}
        with ExitStack() as stack:
            home = stack.enter_context(scratch(self._directory))
            kafka: Broker | Cluster
            if nodes > 1:
                kafka = stack.enter_context(clustered(self._bobbin, home, settings, nodes, self._launch))
            else:
                kafka = stack.enter_context(serving(self._bobbin, home, settings, tls, self._launch))
            return stack.pop_all(), kafka

    def _empty(self, kafka: Broker | Cluster) -> None:
        for node in nodes_of(kafka):
            node.delete_topics()
        settle(self._directory)


def _signal(kafka: Broker | Cluster, number: signal.Signals) -> None:
    for node in nodes_of(kafka):
        node.process.send_signal(number)
