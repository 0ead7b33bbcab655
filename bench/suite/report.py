"""Results as files: JSON with every sample, and one HTML page that needs nothing else."""

import json
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import asdict
from html import escape
from importlib.util import find_spec
from pathlib import Path

from .results import Results
from .table import MET, MISSED, Table, tables

# At the start, so that a broken installation shows before a long run and not after it.
if CAN_PLOT := find_spec("matplotlib") is not None:
    from . import plots

NO_PLOTS = "The report has no plots without matplotlib: pip install -r bench/requirements.txt"
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 82rem; margin: 2rem auto;
  padding: 0 1rem }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid #ddd; white-space: pre-line }
.met { color: #17702e } .missed { color: #b3261e; font-weight: bold }
figure { display: inline-block; vertical-align: top; width: 34rem; max-width: 100%; margin: .5rem 1.5rem 1rem 0 }
figcaption { font-weight: 600 } img { width: 100% }
"""


def as_json(results: Results) -> str:
    return json.dumps(asdict(results), indent=2)


def write(results: Results, directory: Path) -> None:
    (directory / "results.json").write_text(as_json(results), encoding="utf-8")
    (directory / "report.html").write_text(_page(results), encoding="utf-8")


def _page(results: Results) -> str:
    every = (verdict for scenario in results.scenarios.values() for verdict in scenario.verdicts)
    verdicts = [v.met for v in every if v.target.is_bound and v.met is not None and not v.excused]
    machine = Table("Machine", [], [list(fact) for fact in results.machine.items()])
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>bobbin benchmarks</title><style>{STYLE}</style><h1>bobbin benchmarks</h1>",
        f"<p>{sum(verdicts)} of {len(verdicts)} targets met.</p>" if verdicts else "",
        *map(_table, [machine, *tables(results)]),
    ]
    if not CAN_PLOT:
        return "\n".join([*parts, f"<p>{NO_PLOTS}</p></html>"])
    parts += _figures("Throughput and CPU", "Bars are medians, and lines span the repeats.", plots.throughput(results))
    parts += _figures("Latency", "Lines are medians, and bands span the repeats.", plots.latency(results))
    parts += _figures("Soak, by interval", "Each point is one interval.", plots.drift(results.soak))
    return "\n".join([*parts, "</html>"])


def _table(table: Table) -> str:
    marks = {MET: '<td class="met">met</td>', MISSED: '<td class="missed">missed</td>'}
    rows = ["".join(f"<th>{escape(cell)}</th>" for cell in table.header)]
    rows += ["".join(marks.get(cell, f"<td>{escape(cell)}</td>") for cell in row) for row in table.rows]
    return f"<h2>{escape(table.title)}</h2><table>{''.join(f'<tr>{row}</tr>' for row in rows if row)}</table>"


def _figures(title: str, note: str, plots: Iterable[tuple[str, str]]) -> list[str]:
    """As images, since the ids of inline SVG would collide."""
    figures = [
        f'<figure><figcaption>{escape(caption)}</figcaption><img alt="{escape(caption)}" '
        f'src="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"></figure>'
        for caption, svg in plots
    ]
    return [f"<h2>{title}</h2><p>{note}</p>", *figures] if figures else []
