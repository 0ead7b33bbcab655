"""Results as SVG. This is the only module that needs a library: see requirements.txt."""

import io
from collections.abc import Iterator, Mapping

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from .results import CONTENDERS, Results, ScenarioResult, Spread
from .scenarios import Sample
from .table import in_words, number, unit

PERCENTILES = ["p50", "p90", "p99", "p99.9", "p99.99", "max"]
COLOURS = dict(zip(CONTENDERS.values(), ["#0b62a4", "#777777", "#c8501e", "#6fb1e0", "#f0a868"], strict=True))
REFERENCE = "#777777"
COSTS = ("cpu_seconds_per_gib", "cpu_seconds_per_million", "cpu_us_per_record", "cpu_us_per_request", "core_percent")
RATES = ("mib_per_second", "requests_per_second", "requests_per_cpu_second", *COSTS)
TICKS = FuncFormatter(lambda value, _: f"{value:,.10g}")

matplotlib.rcParams.update(
    {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
)


def throughput(results: Results) -> Iterator[tuple[str, str]]:
    """A caption and a plot for each rate or cost that a scenario shows."""
    for scenario in results.scenarios.values():
        for metric in scenario.shown:
            bars = {name: Spread.of(runs, metric) for name, runs in _runs(scenario).items() if metric in runs[0]}
            for verdict in scenario.verdicts:
                if verdict.target.metric == metric and verdict.limit is not None and verdict.limited_by[0] not in bars:
                    bars[" + ".join(verdict.limited_by)] = Spread(verdict.limit, verdict.limit, verdict.limit)
            if metric.endswith(RATES) and (len(bars) > 1 or metric not in scenario.also):
                yield scenario.title, _bars(bars, metric)


def latency(results: Results) -> Iterator[tuple[str, str]]:
    for scenario in results.scenarios.values():
        if any(metric.removesuffix("_us") in PERCENTILES for metric in scenario.shown):
            curves = {name: _curve(runs, "") for name, runs in _runs(scenario).items()}
            curves |= {prefix: _curve(scenario.samples, f"{prefix}_") for prefix in ("fio", "undisturbed")}
            yield scenario.title, _curves({name: curve for name, curve in curves.items() if curve})


def drift(intervals: list[Sample]) -> Iterator[tuple[str, str]]:
    for metric in intervals[0] if intervals else []:
        if metric != "elapsed_seconds":
            figure = Figure((5.4, 2.2), layout="constrained")
            axes = figure.subplots()
            values = [interval[metric] for interval in intervals]
            axes.plot([interval["elapsed_seconds"] for interval in intervals], values, ".-", color=COLOURS["bobbin"])
            axes.set(xlabel="seconds", ylabel=unit(metric), ylim=(0, 1.1 * max(values) or 1))
            axes.yaxis.set_major_formatter(TICKS)
            yield in_words(metric), _svg(figure)


def _runs(scenario: ScenarioResult) -> dict[str, list[Sample]]:
    others = {CONTENDERS[name]: samples for name, samples in scenario.contenders.items()}
    return {"bobbin": scenario.samples, **others}


def _curve(samples: list[Sample], prefix: str) -> dict[int, Spread]:
    metrics = enumerate(f"{prefix}{name}_us" for name in PERCENTILES)
    return {place: Spread.of(samples, metric) for place, metric in metrics if metric in samples[0]}


def _bars(bars: Mapping[str, Spread], metric: str) -> str:
    figure = Figure((5.4, 0.7 + 0.3 * len(bars)), layout="constrained")
    axes, spreads = figure.subplots(), bars.values()
    ranges = [[s.median - s.lowest for s in spreads], [s.highest - s.median for s in spreads]]
    colours = [COLOURS.get(name, REFERENCE) for name in bars]
    drawn = axes.barh(list(bars), [s.median for s in spreads], xerr=ranges, color=colours)
    axes.bar_label(drawn, [number(s.median) for s in spreads], padding=4)
    axes.set_xlabel(f"{in_words(metric)} ({'less' if metric.endswith(COSTS) else 'more'} is better)")
    axes.xaxis.set_major_formatter(TICKS)
    axes.locator_params(axis="x", nbins=5)
    axes.margins(x=0.18)
    axes.invert_yaxis()
    return _svg(figure)


def _curves(curves: Mapping[str, Mapping[int, Spread]]) -> str:
    figure = Figure((5.4, 3), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        colour, places, spreads = COLOURS.get(name, REFERENCE), list(curve), curve.values()
        axes.plot(places, [s.median for s in spreads], ".-", color=colour, label=name)
        axes.fill_between(places, [s.lowest for s in spreads], [s.highest for s in spreads], color=colour, alpha=0.15)
    axes.set(yscale="log", ylabel="µs", xticks=range(len(PERCENTILES)), xticklabels=PERCENTILES)
    axes.locator_params(axis="y", subs=(1, 2, 5))
    axes.yaxis.set_major_formatter(TICKS)
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg")
    return text.getvalue()
