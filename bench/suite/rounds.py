"""Loads that are set up once and then run in equal rounds, of which the last is measured."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Self

from .broker import Broker
from .meter import Meter, until_warm
from .requests import HOST
from .scenarios import Parameters, Sample, Scenario
from .tools import BenchError

Round = Callable[[Meter], Sample]


@dataclass(frozen=True)
class Site:
    """Where a load runs."""

    nodes: Sequence[Broker]
    home: Path
    """A directory for the load's own files."""

    @property
    def ports(self) -> list[int]:
        return [node.port for node in self.nodes]

    @property
    def bootstrap(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self.ports)


@dataclass(frozen=True)
class Load(ABC):
    """Its fields are a scenario's `parameters`."""

    warm_up_rounds: int = 1
    """Unmeasured ones, on any broker."""

    @classmethod
    def of(cls, parameters: Parameters) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := parameters.keys() - known:
            raise BenchError(f"the load has no parameter {', '.join(sorted(unknown))}; it has {', '.join(known)}")
        return cls(**parameters)  # type: ignore[arg-type]

    @abstractmethod
    def set_up(self, site: Site) -> AbstractContextManager[Round]:
        """A round fails unless all that it wrote has arrived."""


def find_load(name: str, parameters: Parameters) -> Load:
    """Imported only now, since the other scenarios need no client library."""
    try:
        kind: type[Load] = getattr(import_module(f".loads.{name}", __package__), name.title().replace("_", ""))
    except ImportError as error:
        raise BenchError(f"{error}: pip install -r bench/requirements.txt") from error
    return kind.of(parameters)


def measure_rounds(scenario: Scenario, site: Site, profiles: Path | None = None, jvm_seconds: float = 0) -> Sample:
    """A JVM gets further rounds for up to `jvm_seconds`, until it is warm."""
    load = find_load(scenario.load, scenario.parameters)
    with load.set_up(site) as run_round:
        for _ in range(load.warm_up_rounds):
            run_round(Meter(site.nodes))
        return until_warm(lambda: (run_round(meter := Meter(site.nodes, profiles)), meter), jvm_seconds)
