"""From samples to medians, ratios and verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median

from .scenarios import Limit, Sample, Scenario, Target

CONTENDERS = {
    "": "bobbin",
    "bare": "bare broker",
    "kafka-disk": "Kafka, flush.messages=1",
    "bobbin-memory": "bobbin, memory",
    "kafka-memory": "Kafka, defaults",
}
KAFKA = {"disk": "kafka-disk", "memory": "kafka-memory", "defaults": "kafka-memory"}
"""The contender of each pairing."""


@dataclass(frozen=True)
class Measured:
    step: Limit | Scenario
    samples: list[Sample] = field(default_factory=list)
    contenders: dict[str, list[Sample]] = field(default_factory=dict)


@dataclass(frozen=True)
class Spread:
    median: float
    lowest: float
    highest: float

    @staticmethod
    def of(samples: list[Sample], metric: str) -> "Spread":
        values = [sample[metric] for sample in samples]
        return Spread(median(values), min(values), max(values))


@dataclass(frozen=True)
class LimitResult:
    name: str
    title: str
    metric: str
    measured: Spread
    samples: list[Sample]


@dataclass(frozen=True)
class Verdict:
    target: Target
    measured: Spread
    limit: float | None
    limited_by: list[str]
    ratio: float | None
    met: bool | None
    """None if what it is compared with was not measured."""
    excused: bool = False
    """An alternative to it was met."""


@dataclass(frozen=True)
class Comparison:
    metric: str
    durability: str
    bobbin: Spread
    kafka: Spread
    ratio: float | None
    """Of bobbin's median to Kafka's."""


@dataclass(frozen=True)
class ScenarioResult:
    name: str
    title: str
    verdicts: list[Verdict]
    also: dict[str, Spread]
    medians: Sample
    samples: list[Sample]
    contenders: dict[str, list[Sample]]
    comparisons: list[Comparison]

    @property
    def shown(self) -> list[str]:
        return list(dict.fromkeys([*(verdict.target.metric for verdict in self.verdicts), *self.also]))


@dataclass(frozen=True)
class Results:
    limits: dict[str, LimitResult] = field(default_factory=dict)
    scenarios: dict[str, ScenarioResult] = field(default_factory=dict)
    machine: dict[str, str] = field(default_factory=dict)
    soak: list[Sample] = field(default_factory=list)
    """One for each interval."""
    failures: dict[str, str] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    """Measurements that were left out of a repeat since their precondition failed each time, and why."""


def summarise(measurements: Iterable[Measured], results: Results) -> None:
    """Each scenario must come after the limits and scenarios that it names."""
    for measured in measurements:
        step, samples = measured.step, measured.samples
        if samples and isinstance(step, Limit):
            spread = Spread.of(samples, step.metric)
            results.limits[step.name] = LimitResult(step.name, step.title, step.metric, spread, samples)
        elif samples and isinstance(step, Scenario):
            results.scenarios[step.name] = _conclude(step, measured, results)


def _conclude(scenario: Scenario, measured: Measured, results: Results) -> ScenarioResult:
    samples, verdicts = measured.samples, []
    for target in scenario.targets:
        try:
            verdicts.append(_judge(target, measured, results))
        except KeyError as missing:
            results.failures[f"{scenario.name} {target.metric}"] = f"no verdict, since {missing} was not measured"
    if any(verdict.target.alternative and verdict.met for verdict in verdicts):
        verdicts = [replace(verdict, excused=verdict.target.alternative and not verdict.met) for verdict in verdicts]
    medians = {metric: Spread.of(samples, metric).median for metric in samples[0]}
    also = {metric: Spread.of(samples, metric) for metric in scenario.also if metric in medians}
    result = ScenarioResult(scenario.name, scenario.title, verdicts, also, medians, samples, measured.contenders, [])
    for durability in scenario.kafka:
        ours = measured.contenders.get("bobbin-memory") if durability == "memory" else samples
        if ours and (theirs := measured.contenders.get(KAFKA[durability])):
            for metric in (metric for metric in result.shown if metric in ours[0] and metric in theirs[0]):
                bobbin, kafka = Spread.of(ours, metric), Spread.of(theirs, metric)
                ratio = bobbin.median / kafka.median if kafka.median else None
                result.comparisons.append(Comparison(metric, durability, bobbin, kafka, ratio))
    return result


def _judge(target: Target, measured: Measured, results: Results) -> Verdict:
    spread = Spread.of(measured.samples, target.metric)
    worst = spread.lowest if target.at_most is None else spread.highest
    value = worst if target.worst else spread.median
    if not (target.baseline or target.versus or target.kafka or target.bare or target.limits):
        return Verdict(target, spread, None, [], None, target.is_met_by(value))
    if not (reference := _reference(target, measured, results)):
        return Verdict(target, spread, None, [], None, None)
    names, limit = reference
    return Verdict(target, spread, limit, names, value / limit, target.is_met_by(value / limit))


def _reference(target: Target, measured: Measured, results: Results) -> tuple[list[str], float] | None:
    """What the target compares with, and its figure, if the run has measured it."""
    if target.baseline:
        return [target.baseline], Spread.of(measured.samples, target.baseline).median
    other = results.scenarios.get(target.versus)
    if target.kafka or target.bare:
        contender = KAFKA[target.kafka] if target.kafka else "bare"
        if not (theirs := measured.contenders.get(contender)):
            return None
        figure = Spread.of(theirs, target.metric).median
        if not target.versus:
            return [CONTENDERS[contender]], figure
        if not other or not (theirs_before := other.contenders.get(contender)):
            return None
        ratio = figure / Spread.of(theirs_before, target.metric).median
        return [f"{other.name} × {ratio:.2f}, as for the {CONTENDERS[contender]}"], other.medians[target.metric] * ratio
    if target.versus:
        return ([other.name], other.medians[target.metric]) if other else None
    if not set(target.limits) <= results.limits.keys():
        return None
    medians = {name: results.limits[name].measured.median for name in target.limits}
    names = target.sum_of or [min(medians, key=medians.__getitem__)]
    return names, sum(medians[name] for name in names) / target.shared_by
