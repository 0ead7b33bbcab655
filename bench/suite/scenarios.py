"""The contents of scenarios.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

PROFILES = Path(__file__).resolve().parents[2] / "tuning"

Sample = dict[str, float]
"""The figures of one measurement, by metric."""
Durability = Literal["disk", "memory"]
Pairing = Durability | Literal["defaults"]
"""Both brokers at one durability, or Kafka with its defaults, which do not sync, beside bobbin with its own."""
Parameters = dict[str, int | float | str]


@dataclass(frozen=True)
class Limit:
    """Something that the machine does with no broker."""

    name: str
    title: str
    tool: Literal["fio", "loopback", "bare"]
    """The last runs one of the bare programs of `bobbin bench`, which `args` names."""
    args: str
    metric: str
    prepare: str = ""
    """An unmeasured fio job on the same file."""


@dataclass(frozen=True)
class Target:
    """A bound on a metric's median or, if it names something to compare with, on the ratio of that median to theirs.

    With no bound, the figure is only shown.
    """

    metric: str
    at_least: float | None = None
    at_most: float | None = None
    lowest_of: list[str] = field(default_factory=list)
    sum_of: list[str] = field(default_factory=list)
    baseline: str = ""
    """Another metric of the same scenario."""
    versus: str = ""
    """An earlier scenario, for the same metric. It runs whenever this one does."""
    kafka: Literal["disk", "defaults", ""] = ""
    """Kafka's figure in the same run, at that durability. Without --kafka-home there is no verdict."""
    bare: bool = False
    """The figure of the scenario's bare broker. With `versus`, that scenario's times the bare brokers' own ratio."""
    worst: bool = False
    """Judge the worst sample and not the median."""
    alternative: bool = False
    """It is enough that one of a scenario's alternatives is met."""
    shared_by: int = 1
    """The limit is divided by this, as when several nodes write to one disk."""

    @property
    def limits(self) -> list[str]:
        return self.lowest_of + self.sum_of

    @property
    def is_bound(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    def is_met_by(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)


@dataclass(frozen=True)
class Work:
    """Background work on a topic, switched on part of the way through a load at a fixed rate."""

    peak: list[str]
    """`bobbin bench` commands for a broker of their own. The load runs at half the rate of the last."""
    topic: str
    switch: dict[str, int | str]
    """The topic settings that start the work."""
    after_seconds: float
    """From the start of the load, its warm-up included."""
    shrinks_to: float
    """The most that the finished work leaves of the topic's size."""
    logged: str
    """A pattern that the broker's output must match before the work counts as finished."""
    logged_at_start: str = ""
    """A pattern in the broker's output that shows that the work has begun, before any file changes."""
    patience_seconds: float = 60
    """How long the work may go on after the load."""


@dataclass(frozen=True)
class Fault:
    """What befalls one node, a second into the load."""

    signal: Literal["SIGKILL", "SIGSTOP"]
    leads_quorum: bool
    """Whether that node is the active controller."""


@dataclass(frozen=True)
class Scenario:
    """Something that a new broker or cluster does on an empty directory."""

    name: str
    title: str
    kind: Literal[
        "load",
        "start",
        "idle",
        "assign",
        "reload",
        "disturbed",
        "flooded",
        "failover",
        "rolling-restart",
        "scale",
        "tail",
        "catch-up",
        "amplification",
        "librdkafka",
        "rounds",
    ]
    targets: list[Target]
    nodes: int = 1
    load: str = ""
    """For the kind `rounds`, a module in loads/."""
    parameters: Parameters = field(default_factory=dict)
    """The fields of that load. --set changes them."""
    runs: int = 1
    """How often it is measured in each repeat."""
    args: str = ""
    """The `bobbin bench` command that is measured, or kcat's flags for producing."""
    consumer: str = ""
    """The command of the consumer that catches up, or kcat's flags for consuming."""
    records: int = 0
    """How many kcat moves."""
    half_of: str = ""
    """An earlier scenario, at half of whose rate this one's load runs. It runs whenever this one does."""
    fio: str = ""
    """A job to set beside a tail, at the same rate and for as long."""
    kafka: list[Pairing] = field(default_factory=list)
    """With --kafka-home, compare at these durabilities. Kafka does not get `settings`."""
    bare: str = ""
    """A bare broker of `bobbin bench`, with its flags, which takes the same load straight after bobbin."""
    prepare: list[str] = field(default_factory=list)
    """Unmeasured `bobbin bench` commands before it."""
    restart: bool = False
    """Restart the broker after `prepare`, which empties its cache."""
    from_memory: bool = False
    """Fail if the broker reads the load from disk."""
    tls: bool = False
    """Send the load of a single broker, and what prepares it, over TLS."""
    acls: int = 0
    """Give a single broker an authorizer, and this many ACLs."""
    seconds: float = 0
    """How long to watch an idle broker, or to wait before catching up, beyond a first second."""
    partitions: int = 0
    """How many it has."""
    shards: int | None = None
    """Fixed, whatever the command line says."""
    settings: dict[str, int | str] = field(default_factory=dict)
    profile: str = ""
    """A properties file in tuning/, without its ending. `settings` win over it."""
    group: str = ""
    """A name by which --only chooses several scenarios."""
    work: Work | None = None
    """What disturbs the load."""
    fault: Fault | None = None
    flooders: int = 0
    """How many connections ask for all metadata, without pause."""
    reconnects: bool = False
    """Whether they open a new connection for each request."""
    also: list[str] = field(default_factory=list)
    """Metrics with no target that the tables show too."""

    @property
    def limits(self) -> list[str]:
        return [name for target in self.targets for name in target.limits]

    @property
    def metrics(self) -> list[str]:
        """All that it names."""
        judged = [metric for target in self.targets for metric in (target.metric, target.baseline) if metric]
        return list(dict.fromkeys([*judged, *self.also]))


@dataclass(frozen=True)
class Soak:
    loads: dict[str, str]
    """`bobbin bench` commands that run together in each interval, by name."""
    read_back: list[str]
    """Topics whose remains are read and checked at the end."""
    max_stored_mib: int
    """The soak fails if the broker holds more after an interval."""
    settings: dict[str, int | str] = field(default_factory=dict)


@dataclass(frozen=True)
class KafkaWarmUp:
    warm_up: list[str] = field(default_factory=list)
    """`bobbin bench` commands for a new JVM, in which {nodes} stands for the size of its cluster."""
    rehearsal_seconds: float = 0
    """For how long a load is repeated while a JVM is still compiling, for each of its nodes."""


@dataclass(frozen=True)
class Suite:
    limits: dict[str, Limit]
    scenarios: dict[str, Scenario]
    soak: Soak | None
    kafka: KafkaWarmUp


def profile_settings(name: str) -> dict[str, str]:
    """The profiles keep to one plain key=value on each line."""
    lines = (PROFILES / f"{name}.properties").read_text(encoding="utf-8").splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))


def load(path: Path) -> Suite:
    def scenario(name: str, targets: list[dict[str, Any]], **fields: Any) -> Scenario:
        work = Work(**fields.pop("work")) if "work" in fields else None
        fault = Fault(**fields.pop("fault")) if "fault" in fields else None
        return Scenario(name, targets=[Target(**target) for target in targets], work=work, fault=fault, **fields)

    data = tomllib.loads(path.read_text(encoding="utf-8"))
    return Suite(
        {name: Limit(name, **fields) for name, fields in data.get("limits", {}).items()},
        {name: scenario(name, **fields) for name, fields in data.get("scenarios", {}).items()},
        Soak(**data["soak"]) if "soak" in data else None,
        KafkaWarmUp(**data.get("kafka", {})),
    )
