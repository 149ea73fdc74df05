"""The top of the report: which method is best, and what to distrust."""

from collections.abc import Iterator, Sequence

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.caveats import caveats
from marginbench._analysis.comparisons import PairedComparison
from marginbench._analysis.doubts import failures_by_method, loose_exponents
from marginbench._analysis.exponents import fit_exponents
from marginbench._analysis.labels import data_name, label_aware, listing
from marginbench._analysis.leaders import answer_legend, leader_cells, leader_findings
from marginbench._analysis.setups import timing_warnings
from marginbench._analysis.summary import outdated_warnings
from marginbench._outputs.html.blocks import MOST_ROWS, Bold, Section, Table, only_first
from marginbench._store.results import Results


def best_section(results: Results, compared: pd.DataFrame, comparisons: Sequence[PairedComparison]) -> Section:
    """``comparisons`` are those of the summary ``compared``."""
    metric, shown = results.metric, comparisons[:MOST_ROWS]
    section = Section(title=f"Which method has the best {metric.title}?")
    if not comparisons:
        return section
    section.findings.extend(leader_findings(comparisons, metric))
    places = compared.groupby(["data", "condition"], sort=False)[metric.name].count()
    if len(unscored := places[places == 0].index.to_frame()):
        section.findings.append(f"No method has a score on {listing(map(data_name, unscored.to_dict('records')))}.")
    rows = [leader_cells(comparison) for comparison in shown]
    for row in rows:
        row["best"] = Bold(row["best"]) if row["verdict"] else row["best"]
        row["verdict"] = Bold(row["verdict"]) if row["verdict"] == "real" else row["verdict"]
    named = [own.leader["configuration"] for own in shown]
    named += [own.others[0].summary["configuration"] for own in shown if own.others]
    contested = any(comparison.others for comparison in shown)
    notes = [
        answer_legend(rows, metric, results.equivalence),
        f"Close rivals are not significantly worse. {cells.CLOSE_PROMISE}" * contested,
        "A method that lacks some folds cannot be the best, unless all do." * (not compared["complete"].all()),
        cells.legend(compared[compared["configuration"].isin(named)], measure=metric),
    ]
    caption = " ".join(filter(None, notes)) + only_first(MOST_ROWS, len(comparisons), "comparisons")
    section.blocks.append(
        Table(name="best", caption=caption, rows=rows, words=("data", "best", "runner-up", "verdict", "safest"))
    )
    return section


def distrust(results: Results, summary: pd.DataFrame) -> Iterator[str]:
    """Sentences on what a reader must know before quoting a number, the gravest first."""
    yield from failures_by_method(summary, results.table)
    yield from outdated_warnings(results)
    yield from caveats(results, summary, brief=True)
    if label_aware(summary[summary["models"] > 0]).any():
        yield "Accuracies whose rule for ties looks at the true label are only bounds, and are not ranked."
    exponents = fit_exponents(results)
    yield from loose_exponents(exponents[exponents["measure"] == "solve_seconds"])
    yield from timing_warnings(results.table)
