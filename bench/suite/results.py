"""From samples to medians, ratios and verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from .scenarios import Limit, Sample, Scenario, Target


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
class ScenarioResult:
    name: str
    title: str
    verdicts: list[Verdict]
    also: dict[str, Spread]
    medians: Sample
    samples: list[Sample]


@dataclass(frozen=True)
class Results:
    limits: dict[str, LimitResult]
    scenarios: dict[str, ScenarioResult]


def summarise(measured: Iterable[tuple[Limit | Scenario, list[Sample]]]) -> Results:
    """Each scenario must come after the limits and scenarios that it names."""
    results = Results({}, {})
    for step, samples in measured:
        if isinstance(step, Limit):
            spread = Spread.of(samples, step.metric)
            results.limits[step.name] = LimitResult(step.name, step.title, step.metric, spread, samples)
        else:
            verdicts = [_judge(target, samples, results) for target in step.targets]
            medians = {metric: Spread.of(samples, metric).median for metric in samples[0]}
            also = {metric: Spread.of(samples, metric) for metric in step.also}
            results.scenarios[step.name] = ScenarioResult(step.name, step.title, verdicts, also, medians, samples)
    return results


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
