"""The bare brokers of `bobbin bench`, which take a scenario's own load and do only what it cannot do without."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from .broker import Broker, until_killed
from .measure import measure_running
from .scenarios import Sample, Scenario
from .scratch import scratch


class BareBroker(Broker):
    def __init__(self, args: str, bobbin: Path, home: Path, port: int, settings: Mapping[str, object]) -> None:
        self._args = args.split()
        self.reads_from_page_cache = self._args[0] == "bare-files"
        super().__init__(bobbin, home, port, settings)

    def _command(self, home: Path, settings: Mapping[str, object]) -> list[str | Path]:
        return [self.bobbin, "bench", *self._args, "--dir", home, "--port", str(self.port)]


def measure_bare(scenario: Scenario, bobbin: Path, directory: Path) -> Sample:
    launch = partial(BareBroker, scenario.bare)
    with scratch(directory) as home, until_killed(bobbin, home, {}, launch=launch) as broker:
        for command in scenario.prepare:
            broker.bench(command)
        return measure_running(scenario, broker, home, 0)
