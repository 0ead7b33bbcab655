"""Loads that are set up once and then run in equal rounds, of which the last is measured."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Self

from .broker import Broker
from .meter import Meter
from .requests import HOST
from .scenarios import Parameters, Sample
from .tools import BenchError, PreconditionError

Round = Callable[[Meter], Sample]
WARM_COMPILER_SHARE = 0.05
"""A JVM is warm once its compiler takes less of its CPU."""
COLD_COMPILER_SHARE = 0.25
"""With more, its figures would flatter bobbin, even though the compiler's own time is left out."""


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
    jvm_warm_up_seconds: float = 20
    """For how long a JVM gets further rounds while it is still compiling."""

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


def measure_rounds(load: Load, site: Site, profiles: Path | None = None) -> Sample:
    with load.set_up(site) as run_round:
        deadline = time.monotonic() + load.jvm_warm_up_seconds
        for _ in range(load.warm_up_rounds):
            run_round(Meter(site.nodes))
        while True:
            meter = Meter(site.nodes, profiles)
            sample = run_round(meter)
            if meter.compiler_share < WARM_COMPILER_SHARE or time.monotonic() > deadline:
                break
    if meter.compiler_share > COLD_COMPILER_SHARE:
        raise PreconditionError(f"the JVM is not warm: compiling still took {meter.compiler_share:.0%} of its CPU")
    return sample | {"compiler_percent": 100 * meter.compiler_share}
