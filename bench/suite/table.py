"""Results as tables, and those as Markdown."""

from dataclasses import dataclass
from statistics import median

from .results import Results, ScenarioResult, Spread, Verdict
from .scenarios import Sample

MET, MISSED = "met", "**missed**"
AGAINST_KAFKA = "Against Kafka: at disk both sync, at memory neither does, and with the defaults only bobbin"
SPELLINGS = {"cpu": "CPU", "kib": "KiB", "mib": "MiB", "gib": "GiB", "us": "µs"}
UNITS = {
    "mib_per_second": "MiB/s",
    "p50_us": "µs",
    "p99_us": "µs",
    "p99.9_us": "µs at p99.9",
    "broker_bytes_per_byte": "bytes written/byte",
    "requests_per_second": "requests/s",
    "requests_per_cpu_second": "requests/CPU-s",
    "cpu_us_per_request": "CPU-µs/request",
    "cpu_us_per_record": "CPU-µs/record",
    "cpu_us_per_member": "CPU-µs/member",
    "cpu_seconds_per_million": "CPU-s/million",
    "broker_cpu_seconds_per_gib": "CPU-s/GiB",
    "cpu_seconds_per_gib": "CPU-s/GiB",
    "failures": "failed batches",
    "milliseconds": "ms",
    "resident_mib": "MiB resident",
    "core_percent": "% of a core",
    "create_seconds": "s to create",
    "kib_each": "KiB each",
    "busy_restart_seconds": "s to restart after writes",
    "idle_restart_seconds": "s to restart when idle",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def render(results: Results) -> str:
    return "\n\n".join(map(_markdown, tables(results)))


def tables(results: Results) -> list[Table]:
    header = ["scenario", "median", "spread", "limit", "ratio", "target", "result", "broker CPU", "generator CPU"]
    rows = [_row(scenario, verdict) for scenario in results.scenarios.values() for verdict in scenario.verdicts]
    limits = [
        [limit.name, limit.title, _amount(limit.measured.median, limit.metric), _range(limit.measured)]
        for limit in results.limits.values()
    ]
    others = [
        [scenario.name, metric, number(spread.median), _range(spread)]
        for scenario in results.scenarios.values()
        for metric, spread in scenario.also.items()
    ]
    versus = [
        [scenario.name, c.metric, c.durability, *_with_range(c.bobbin), *_with_range(c.kafka), _ratio(c.ratio)]
        for scenario in results.scenarios.values()
        for c in scenario.comparisons
    ]
    versus_header = ["scenario", "metric", "durability", "bobbin", "spread", "Kafka", "spread", "bobbin / Kafka"]
    failures = [[name, " ".join(error.splitlines()[:2])] for name, error in results.failures.items()]
    every = [
        Table("Failures", ["failed", "why"], failures),
        Table("Preconditions that failed", ["left out", "why"], [list(mark) for mark in results.marks.items()]),
        Table("Targets", header, rows),
        Table(AGAINST_KAFKA, versus_header, versus),
        Table("Also measured", ["scenario", "also measured", "median", "spread"], others),
        Table("The machine's limits", ["limit", "measured by", "median", "spread"], limits),
        Table("Soak", ["soak", "first third", "last third", "ratio", "spread"], _drift(results.soak)),
    ]
    return [table for table in every if table.rows]


def _drift(intervals: list[Sample]) -> list[list[str]]:
    third, rows = max(1, len(intervals) // 3), []
    for metric in intervals[0] if intervals else []:
        if metric != "elapsed_seconds":
            first, last = (median(each[metric] for each in part) for part in (intervals[:third], intervals[-third:]))
            spread = _range(Spread.of(intervals, metric))
            rows.append([metric, number(first), number(last), _ratio(last / first if first else None), spread])
    return rows


def _with_range(spread: Spread) -> list[str]:
    return [number(spread.median), _range(spread)]


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}"


def _row(scenario: ScenarioResult, verdict: Verdict) -> list[str]:
    target = verdict.target
    bounds = [(sign, bound) for sign, bound in [("≥", target.at_least), ("≤", target.at_most)] if bound is not None]
    source = " + ".join(verdict.limited_by) + (f" / {target.shared_by}" if target.shared_by > 1 else "")
    return [
        scenario.title,
        _amount(verdict.measured.median, target.metric),
        _range(verdict.measured),
        "" if verdict.limit is None else f"{_amount(verdict.limit, target.metric)} ({source})",
        _ratio(verdict.ratio),
        ", ".join(f"{sign} {bound:,}" for sign, bound in bounds) + " at worst" * target.worst,
        _result(verdict) if bounds else "",
        _cpu(scenario, "broker"),
        _cpu(scenario, "generator"),
    ]


def _result(verdict: Verdict) -> str:
    if verdict.met is None:
        return "not compared"
    return MET if verdict.met else "missed, but its alternative is met" if verdict.excused else MISSED


def _cpu(scenario: ScenarioResult, who: str) -> str:
    medians = scenario.medians
    if f"{who}_cores" not in medians:
        return ""
    return f"{medians[f'{who}_cpu_seconds']:.2f} s, {medians[f'{who}_cores']:.2f} cores"


def _amount(value: float, metric: str) -> str:
    return f"{number(value)} {unit(metric)}"


def unit(metric: str) -> str:
    return UNITS.get(metric, in_words(metric))


def in_words(metric: str) -> str:
    return " ".join(SPELLINGS.get(word, word) for word in metric.split("_"))


def _range(spread: Spread) -> str:
    return f"{number(spread.lowest)} to {number(spread.highest)}"


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _markdown(table: Table) -> str:
    header, rows = table.header, table.rows
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
