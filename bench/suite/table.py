"""Results as Markdown."""

from .results import Results, ScenarioResult, Spread, Verdict

UNITS = {
    "mib_per_second": "MiB/s",
    "p50_us": "µs",
    "p99_us": "µs",
    "requests_per_second": "requests/s",
    "requests_per_cpu_second": "requests/CPU-s",
    "cpu_us_per_request": "CPU-µs/request",
    "broker_cpu_seconds_per_gib": "CPU-s/GiB",
    "cpu_seconds_per_gib": "CPU-s/GiB",
    "failures": "failed batches",
    "milliseconds": "ms",
    "resident_mib": "MiB resident",
    "core_percent": "% of a core",
}


def render(results: Results) -> str:
    header = ["scenario", "median", "spread", "limit", "ratio", "target", "result", "broker CPU", "generator CPU"]
    rows = [_row(scenario, verdict) for scenario in results.scenarios.values() for verdict in scenario.verdicts]
    limits = [
        [limit.name, limit.title, _amount(limit.measured.median, limit.metric), _range(limit.measured)]
        for limit in results.limits.values()
    ]
    others = [
        [scenario.name, metric, _number(spread.median), _range(spread)]
        for scenario in results.scenarios.values()
        for metric, spread in scenario.also.items()
    ]
    tables = [
        (header, rows),
        (["scenario", "also measured", "median", "spread"], others),
        (["limit", "measured by", "median", "spread"], limits),
    ]
    return "\n\n".join(_table(*table) for table in tables if table[1])


def _row(scenario: ScenarioResult, verdict: Verdict) -> list[str]:
    target = verdict.target
    bounds = [(sign, bound) for sign, bound in [("≥", target.at_least), ("≤", target.at_most)] if bound is not None]
    source = " + ".join(verdict.limited_by) + (f" / {target.shared_by}" if target.shared_by > 1 else "")
    return [
        scenario.title,
        _amount(verdict.measured.median, target.metric),
        _range(verdict.measured),
        "" if verdict.limit is None else f"{_amount(verdict.limit, target.metric)} ({source})",
        "" if verdict.ratio is None else f"{verdict.ratio:.2f}",
        ", ".join(f"{sign} {bound:,}" for sign, bound in bounds),
        "" if not bounds else "met" if verdict.met else "**missed**",
        _cpu(scenario, "broker"),
        _cpu(scenario, "generator"),
    ]


def _cpu(scenario: ScenarioResult, who: str) -> str:
    medians = scenario.medians
    if f"{who}_cores" not in medians:
        return ""
    return f"{medians[f'{who}_cpu_seconds']:.2f} s, {medians[f'{who}_cores']:.2f} cores"


def _amount(value: float, metric: str) -> str:
    return f"{_number(value)} {UNITS.get(metric, metric)}"


def _range(spread: Spread) -> str:
    return f"{_number(spread.lowest)} to {_number(spread.highest)}"


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
