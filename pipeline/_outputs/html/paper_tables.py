"""The tables that papers print: datasets down, methods across, the best in bold, and mean ranks below."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from marginbench._analysis.comparisons import PairedComparison, comparable, paired_comparisons, with_conditions
from marginbench._analysis.exponents import COST_NAMES, close_to_lowest, series_names
from marginbench._analysis.labels import DATA_LABELS, groups, method, settings, text
from marginbench._analysis.ranks import ranking_scores, shared_scores
from marginbench._analysis.statistics import mean_ranks
from marginbench._analysis.summary import summarize_for
from marginbench._outputs import cells
from marginbench._outputs.annotations import FIGURES, NO_FIGURE, annotated_exponents
from marginbench._outputs.html.figures import Section
from marginbench._outputs.text_table import Bold, Table, only_first
from marginbench._store.columns import FIXED_TEST
from marginbench._store.results import Results
from marginbench.tasks._declarations.measures import ATTACKED_ACCURACY, CERTIFIED_ACCURACY, Measure

_MOST_CONDITIONS = 40  # for each measure
_MOST_DATASETS = _MOST_METHODS = 200
_MOST_NAME_CHARACTERS = 80
_ABSENT, _CLOSE = "-", "†"
_BOUNDS = {
    CERTIFIED_ACCURACY: "Worst-case accuracy is at least this.",
    ATTACKED_ACCURACY: "Worst-case accuracy is at most this.",
}

# The cells of one table, by dataset and method.
_Cells = dict[tuple[str, str], str]


def paper_section(results: Results, compared: pd.DataFrame, comparisons: Sequence[PairedComparison]) -> Section:
    """The tables of the metric, the worst cases and the exponents. ``comparisons`` are those of ``compared``."""
    tables = list(_score_tables(compared, comparisons, results.metric))
    for bound in _BOUNDS:
        if bound is not results.metric and (results.configurations["attack_radius"] > 0).any():
            summary = _attacked(comparable(summarize_for(results, bound), bound), bound)
            shown = summary[summary["condition"].isin(_conditions(summary, bound)[:_MOST_CONDITIONS])]
            tables += _score_tables(summary, paired_comparisons(shown, results.table, bound), bound)
    exponents = annotated_exponents(results)
    for measure, name in (("solve_seconds", "exponents"), ("fit_seconds", "fit_exponents")):
        tables += _exponent_tables(exponents[exponents["measure"] == measure], name)
    return Section(title="Tables for a paper", blocks=list(_with_distinct_names(tables)))


def _attacked(summary: pd.DataFrame, bound: Measure) -> pd.DataFrame:
    """The rows with an attack, in conditions that always state its radius."""
    summary = with_conditions(summary, bound)
    summary = summary[summary["attack_radius"] > 0]
    named = [
        condition if "attack_radius=" in condition else f"{condition} attack_radius={text(radius)}".strip()
        for condition, radius in zip(summary["condition"], summary["attack_radius"], strict=True)
    ]
    return summary.assign(condition=named)


def _conditions(summary: pd.DataFrame, measure: Measure) -> list[str]:
    """The conditions under which any method has a score."""
    counts = summary.groupby("condition", sort=False)[measure.name].count()
    return list(counts.index[counts > 0])


def _score_tables(summary: pd.DataFrame, comparisons: Iterable[PairedComparison], measure: Measure) -> Iterator[Table]:
    every, best, close = _conditions(summary, measure), set(), set()
    for comparison in comparisons:
        best |= {row["configuration"] for row in comparison.best if comparison.others}
        close |= {other.summary["configuration"] for other in comparison.others if not other.significantly_worse}
    for condition in every[:_MOST_CONDITIONS]:
        rows = summary[summary["condition"] == condition]
        found: _Cells = {}
        for row in rows.to_dict("records"):
            is_best, is_close = (row["configuration"] in chosen for chosen in (best, close))
            cell = cells.mean_score(row, measure, spread=" ± {}")
            found[row["data"], row["method"]] = Bold(cell) if is_best else cell + _CLOSE * is_close
        largest = cells.largest_class_by(rows, "data", measure)
        has_mean, lost = rows[measure.name].notna(), rows["models"] < rows["recorded"]
        notes = [
            "Mean ± standard deviation over folds.",
            "On a fixed test set that is only over the repeats, and far less than the error of its rows."
            * bool((rows["split"] == FIXED_TEST).any()),
            _BOUNDS.get(measure, ""),
            _legend(found, "highest mean" if measure.sign > 0 else "lowest mean", "worse by a paired test"),
            cells.largest_class_legend(measure) * any(largest.values()),
            cells.legend(rows, measure=measure),
            "A mean over only some folds is never bold beside one over all."
            * bool((~rows["complete"] & has_mean).any()),
            "A word in place of a mean says why there is none." * (not has_mean.all()),
            f"In the ranks, a fold that gave no score counts as {measure.worst:.3g}." * bool(lost.any()),
            only_first(_MOST_CONDITIONS, len(every), "conditions").strip(),
        ]
        title = cells.capitalised(cells.title_with_unit(measure))
        scores = ranking_scores(rows.assign(dataset=rows["data"]), measure)
        table = _table(measure.name, title, condition, "dataset", found, scores, notes)
        for line, data in zip(
            [*table.rows, *table.footer], [*rows["data"].unique()[:_MOST_DATASETS], ""], strict=False
        ):
            line.setdefault(cells.LARGEST_CLASS, largest.get(data, ""))  # unless a method has that name
        yield table


def _exponent_tables(exponents: pd.DataFrame, table_name: str) -> Iterator[Table]:
    names = series_names(exponents)
    conditions = [name for name in names if name in DATA_LABELS and name != "dataset"]
    of_methods = [name for name in names if name not in (*DATA_LABELS, "base")]
    rows = exponents.to_dict("records")
    exponents = exponents.assign(
        data=[f"{text(row['dataset'])}: {row['axis']} {settings(row, set(names) & {'base'})}".strip() for row in rows],
        method=[method(row, of_methods) for row in rows],
    )
    every = [fits for fits in groups(exponents, conditions) if fits["exponent"].notna().any()]
    for fits in every[:_MOST_CONDITIONS]:
        found: _Cells = {}
        for line in groups(fits, ["data"]):
            found |= _exponent_cells(line)
        notes = [
            f"{FIGURES} Those sizes follow it. Bounds are not ranked.",
            _legend(found, "lowest settled one", "higher by Welch's test"),
            "? marks one with a note in the tables of exponents." * any("?" in cell for cell in found.values()),
            only_first(_MOST_CONDITIONS, len(every), "conditions").strip(),
        ]
        scores = -fits["exponent"].mask(fits["rough"]).groupby([fits["data"], fits["method"]]).mean().unstack()
        condition = settings(fits.iloc[0].to_dict(), conditions)
        title = f"Exponents of {COST_NAMES[fits['measure'].iloc[0]]}"
        yield _table(table_name, title, condition, "dataset: axis", found, scores, notes)


def _exponent_cells(line: pd.DataFrame) -> _Cells:
    """The cells of the methods that were fitted along one axis of one dataset."""
    found = {
        (row["data"], row["method"]): row["figure"]
        + f" ({row['smallest']} to {row['largest']})" * (row["figure"] != NO_FIGURE)
        for row in line.to_dict("records")
    }
    if (settled := line[~line["rough"]].sort_values("exponent", kind="stable")).empty:
        return found
    for row, is_close in zip(settled.to_dict("records"), close_to_lowest(settled), strict=True):
        cell = found[row["data"], row["method"]] + "?" * bool(row["notes"])
        if len(settled) > 1:
            cell = Bold(cell) if row["exponent"] == settled["exponent"].min() else cell + _CLOSE * bool(is_close)
        found[row["data"], row["method"]] = cell
    return found


def _legend(found: _Cells, best: str, test: str) -> str:
    if not any(isinstance(cell, Bold) for cell in found.values()):
        return ""
    return (
        f"The {best} of each row is in bold. {_CLOSE} marks those that are not significantly {test}, at 5% with "
        f"Holm's correction, or that have too little data for a test. {cells.CLOSE_PROMISE}"
    )


def _table(
    measure: str, title: str, condition: str, corner: str, found: _Cells, scores: pd.DataFrame, notes: list[str]
) -> Table:
    """``scores`` has what the methods are ranked by, higher being better, with the table's rows and columns."""
    datasets, methods = (list(dict.fromkeys(names)) for names in zip(*found, strict=True))
    notes += [only_first(_MOST_DATASETS, len(datasets), "rows"), only_first(_MOST_METHODS, len(methods), "methods")]
    corner, methods = "" if corner in methods else corner, methods[:_MOST_METHODS]
    rows = [
        {corner: text(data), **{name: found.get((data, name), _ABSENT) for name in methods}}
        for data in datasets[:_MOST_DATASETS]
    ]
    notes.append(f"{_ABSENT} marks what was not run." * (len(found) < len(datasets) * len(methods)))
    shared, footer = shared_scores(scores), []
    if len(shared) and shared.shape[1] > 1:
        ranks = dict(zip(shared.columns, mean_ranks(shared.to_numpy(dtype=float)), strict=True))
        shown = {name: (Bold if rank == min(ranks.values()) else str)(f"{rank:.2f}") for name, rank in ranks.items()}
        footer = [{corner: "mean rank", **{name: shown.get(name, _ABSENT) for name in methods}}]
        left_out = [data for data in datasets if data not in shared.index] + [
            name for name in methods if name not in ranks
        ]
        notes.append(cells.left_out_of_ranks(left_out))
    slug = re.sub(r"[^A-Za-z0-9.]+", "_", condition).strip("_.")[:_MOST_NAME_CHARACTERS]
    return Table(
        name="_".join(filter(None, ("paper", measure, slug))),
        title=f"{title}, at {condition}" if condition else title,
        caption=" ".join(note.strip() for note in notes if note),
        rows=rows,
        footer=footer,
        words=(corner,),
    )


def _with_distinct_names(tables: list[Table]) -> Iterator[Table]:
    """Number the tables whose conditions give one file name. Some file systems ignore letter case."""
    seen: Counter[str] = Counter()
    for table in tables:
        seen[name := table.name.lower()] += 1
        yield replace(table, name=f"{table.name}-{seen[name]}") if seen[name] > 1 else table
