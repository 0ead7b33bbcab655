"""One run: each step in turn, beside its contenders, again and again."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .bare import measure_bare
from .kafka import Kafka
from .limits import measure_limit
from .measure import measure_scenario
from .results import Measured
from .scenarios import Limit, Sample, Scenario
from .tools import FAILURES, PreconditionError

ATTEMPTS = 2
"""At a measurement whose precondition fails, in each repeat."""


@dataclass
class Session:
    bobbin: Path
    directory: Path
    overrides: Mapping[str, str]
    kafka: Kafka | None
    keep_going: bool
    profiles: Path | None = None
    """A directory for perf's recordings."""
    measured: dict[str, Measured] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """The last error of each measurement that has failed."""
    marks: dict[str, str] = field(default_factory=dict)

    def repeat(self, steps: list[Limit | Scenario], label: str) -> None:
        for step in steps:
            key = f"limit {step.name}" if isinstance(step, Limit) else step.name
            measured = self.measured.setdefault(key, Measured(step))
            runs = step.runs if isinstance(step, Scenario) else 1
            for contender, measure in [*self._measures(step).items()] * runs:
                name, began = f"{step.name} {contender}".strip(), time.monotonic()
                try:
                    sample = _retrying(measure, f"{label} {name}")
                except PreconditionError as error:
                    self.marks[f"{name}, repeat {label}"] = str(error)
                    print(f"{label} {name} is left out: {error}", file=sys.stderr)
                    continue
                except FAILURES as error:
                    self.failures[name] = str(error)
                    if not self.keep_going:
                        raise
                    print(f"{label} {name} failed: {error}", file=sys.stderr)
                    continue
                (measured.contenders.setdefault(contender, []) if contender else measured.samples).append(sample)
                metrics = [step.metric] if isinstance(step, Limit) else step.metrics
                figures = ", ".join(f"{metric} {sample[metric]:,.2f}" for metric in metrics if metric in sample)
                print(f"{label} {name}: {figures} ({time.monotonic() - began:.0f} s)", file=sys.stderr)

    def _measures(self, step: Limit | Scenario) -> dict[str, Callable[[], Sample]]:
        """By the names of results.CONTENDERS."""
        if isinstance(step, Limit):
            return {"": lambda: measure_limit(step, self.bobbin, self.directory)}
        measures: dict[str, Callable[[], Sample]] = {"": lambda: self._on_bobbin(step, {})}
        if step.bare:
            measures["bare"] = lambda: measure_bare(step, self.bobbin, self.directory)
        if (kafka := self.kafka) and "disk" in step.kafka:
            measures["kafka-disk"] = lambda: kafka.measure(step, "disk", self._rate(step))
        if kafka and "memory" in step.kafka:
            measures["bobbin-memory"] = lambda: self._on_bobbin(replace(step, fio=""), {"log.ack.durability": "memory"})
        if kafka and {"memory", "defaults"} & set(step.kafka):
            measures["kafka-memory"] = lambda: kafka.measure(step, "memory", self._rate(step))
        return measures

    def _on_bobbin(self, scenario: Scenario, settings: Mapping[str, str]) -> Sample:
        overrides = {**self.overrides, **settings}
        return measure_scenario(scenario, self.bobbin, self.directory, overrides, self._rate(scenario), self.profiles)

    def _rate(self, scenario: Scenario) -> int:
        """From bobbin's latest peak, whichever broker takes the load."""
        if not scenario.half_of:
            return 0
        if not (peaks := self.measured[scenario.half_of].samples):
            raise PreconditionError(f"{scenario.half_of} has failed, so there is no peak to halve")
        return max(1, int(peaks[-1]["records_per_second"] / 2))


def _retrying(measure: Callable[[], Sample], title: str) -> Sample:
    for _ in range(ATTEMPTS - 1):
        try:
            return measure()
        except PreconditionError as error:
            print(f"{title} is tried again: {error}", file=sys.stderr)
    return measure()
