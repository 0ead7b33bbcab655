"""The contents of scenarios.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Sample = dict[str, float]
"""The figures of one measurement, by metric."""


@dataclass(frozen=True)
class Limit:
    """Something that the machine does with no broker."""

    name: str
    title: str
    tool: Literal["fio", "loopback"]
    args: str
    metric: str
    prepare: str = ""
    """An unmeasured fio job on the same file."""


@dataclass(frozen=True)
class Target:
    """A bound on a metric's median or, if it names limits, on the ratio of that median to theirs."""

    metric: str
    at_least: float | None = None
    at_most: float | None = None
    lowest_of: list[str] = field(default_factory=list)
    sum_of: list[str] = field(default_factory=list)

    @property
    def limits(self) -> list[str]:
        return self.lowest_of + self.sum_of

    def is_met_by(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)


@dataclass(frozen=True)
class Scenario:
    """Something that a new broker does on an empty directory."""

    name: str
    title: str
    kind: Literal["load", "start", "idle"]
    targets: list[Target]
    args: str = ""
    """The `bobbin bench` command that a load measures."""
    prepare: list[str] = field(default_factory=list)
    """Unmeasured `bobbin bench` commands before it."""
    restart: bool = False
    """Restart the broker after `prepare`, which empties its cache."""
    from_memory: bool = False
    """Fail if the broker reads the load from disk."""
    seconds: float = 0
    """How long to watch an idle broker."""
    shards: int | None = None
    """Fixed, whatever the command line says."""
    settings: dict[str, int | str] = field(default_factory=dict)

    @property
    def limits(self) -> list[str]:
        return [name for target in self.targets for name in target.limits]


def load(path: Path) -> tuple[dict[str, Limit], dict[str, Scenario]]:
    def scenario(name: str, targets: list[dict[str, Any]], **fields: Any) -> Scenario:
        return Scenario(name, targets=[Target(**target) for target in targets], **fields)

    data = tomllib.loads(path.read_text(encoding="utf-8"))
    return (
        {name: Limit(name, **fields) for name, fields in data.get("limits", {}).items()},
        {name: scenario(name, **fields) for name, fields in data["scenarios"].items()},
    )
