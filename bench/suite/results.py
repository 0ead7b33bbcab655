"""From samples to medians, ratios and verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from .scenarios import Limit, Sample, Scenario, Target

CONTENDERS = {
    "": "bobbin",
    "kafka-disk": "Kafka, flush.messages=1",
    "bobbin-memory": "bobbin, memory",
    "kafka-memory": "Kafka, defaults",
}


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
    met: bool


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
            verdicts.append(_judge(target, samples, results))
        except KeyError as missing:
            results.failures[f"{scenario.name} {target.metric}"] = f"no verdict, since {missing} was not measured"
    medians = {metric: Spread.of(samples, metric).median for metric in samples[0]}
    also = {metric: Spread.of(samples, metric) for metric in scenario.also if metric in medians}
    result = ScenarioResult(scenario.name, scenario.title, verdicts, also, medians, samples, measured.contenders, [])
    for durability, ours in (("disk", samples), ("memory", measured.contenders.get("bobbin-memory"))):
        if ours and (theirs := measured.contenders.get(f"kafka-{durability}")):
            for metric in (metric for metric in result.shown if metric in ours[0] and metric in theirs[0]):
                bobbin, kafka = Spread.of(ours, metric), Spread.of(theirs, metric)
                ratio = bobbin.median / kafka.median if kafka.median else None
                result.comparisons.append(Comparison(metric, durability, bobbin, kafka, ratio))
    return result


def _judge(target: Target, samples: list[Sample], results: Results) -> Verdict:
    measured, limits = Spread.of(samples, target.metric), results.limits
    if target.baseline:
        names, limit = [target.baseline], Spread.of(samples, target.baseline).median
    elif target.versus:
        names, limit = [target.versus], results.scenarios[target.versus].medians[target.metric]
    elif target.limits:
        names = target.sum_of or [min(target.lowest_of, key=lambda name: limits[name].measured.median)]
        limit = sum(limits[name].measured.median for name in names) / target.shared_by
    else:
        return Verdict(target, measured, None, [], None, target.is_met_by(measured.median))
    ratio = measured.median / limit
    return Verdict(target, measured, limit, names, ratio, target.is_met_by(ratio))
