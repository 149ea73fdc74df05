"""Both families against tuned baselines, each with its settings chosen by inner cross-validation."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.caveats import grid_edges
from marginbench._analysis.comparisons import paired_comparisons, rank_comparisons, with_conditions
from marginbench._analysis.labels import dataset_title, groups, label_aware, listing, text
from marginbench._analysis.statistics import ALPHA, TIE_DECIMALS
from marginbench._analysis.summary import summarize_for_metric
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.html.significance import significance_section
from marginbench._outputs.html.style import Palette
from marginbench._store.results import Results
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._worker.measures import ACCURACY

TITLE = "Both families against tuned baselines"
_ROLES = {
    "robust_ipm": "the robust SVM on one RBF kernel; radius 0 is the ordinary M-SVM",
    "mkl_newton": "multiclass MKL on the seven RBF widths of rbf_bank",
    "svc": "LIBSVM on one RBF kernel",
    "mean_kernel": "mkl_newton with every weight fixed at 1: the mean kernel, with C scaled by 7",
    "logistic": "scikit-learn's LogisticRegression",
    "forest": "scikit-learn's RandomForestClassifier",
    "boosting": "scikit-learn's HistGradientBoostingClassifier",
}


def sections(results: Results) -> Iterator[Section]:
    summary, metric = summarize_for_metric(results), results.metric
    summary = summary[summary["axis"].isna() & ~label_aware(summary)]
    if not summary[metric.name].notna().any():
        yield Section(title="Findings", findings=[f"No {metric.title} has been measured."])
        return
    compared = with_conditions(summary)
    tests = significance_section(summary, results.rows, Palette(summary["formulation"]), metric)
    yield Section(
        title="Findings",
        findings=[*_ranks(compared, metric), *_leaders(compared, results), *tests.findings],
        blocks=[_table(compared, metric), *(block for block in tests.blocks if block.name != "paired")],
    )
    if metric is not ACCURACY:
        note = f"The same models, which were tuned for {metric.title} and not for this."
        yield Section(
            title="Accuracy", findings=[note, *_ranks(compared, ACCURACY)], blocks=[_table(compared, ACCURACY)]
        )
    yield Section(title="Protocol", findings=list(_protocol(results, summary)), blocks=[_methods(compared)])
    yield Section(title="Edges of the grids", findings=list(grid_edges(results.rows)))


def _ranks(compared: pd.DataFrame, metric: Measure[Any]) -> Iterator[str]:
    for own in rank_comparisons(compared, metric):
        ranking, order = own.ranking, own.ranking.ranks.argsort(kind="stable")
        ranks = ", ".join(f"{own.methods[at]} {ranking.ranks[at]:.2f}" for at in order)
        behind = [own.methods[at] for at in order if max(ranking.pairwise[order[0], at], ranking.p_value) < ALPHA]
        yield (
            f"Mean ranks by {metric.title} on {own.n_datasets} datasets{own.condition and f' at {own.condition}'}, "
            f"best first: {ranks}. Significantly behind the first: {listing(behind, most=len(order)) or 'none'}."
        )


def _leaders(compared: pd.DataFrame, results: Results) -> Iterator[str]:
    """How often each method has the highest mean, and how often it is significantly behind the one that does."""
    name = results.metric.name
    firsts: Counter[str] = Counter()
    behind: Counter[str] = Counter()
    comparisons = list(paired_comparisons(compared, results.rows, results.metric))
    for comparison in comparisons:
        best = round(comparison.leader[name], TIE_DECIMALS)
        rows = (comparison.leader, *(other.summary for other in comparison.others))
        firsts.update(row["method"] for row in rows if round(row[name], TIE_DECIMALS) == best)
        behind.update(other.summary["method"] for other in comparison.others if other.significantly_worse)
    if comparisons:
        yield f"The highest mean in {cells.counted(len(comparisons), 'comparison')}, ties included: {_counts(firsts)}."
        yield f"Significantly behind a comparison's leader, by the corrected paired t-test: {_counts(behind)}."


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} in {count}" for name, count in counts.most_common()) or "none"


def _table(compared: pd.DataFrame, metric: Measure[Any]) -> Table:
    methods, rows = compared["method"].unique(), []
    for own in groups(compared, ["dataset", "condition"]):
        scores = {row["method"]: cells.mean_score(row, metric) for row in own.to_dict("records")}
        title = f"{dataset_title(own.iloc[0], ())} {own['condition'].iloc[0]}".strip()
        rows.append({"dataset": title, **{name: scores.get(name, "not run") for name in methods}})
    caption = (
        f"{cells.capitalised(cells.title_with_unit(metric))}: the mean (standard deviation) over the outer "
        f"folds. {cells.legend(compared)}"
    )
    return Table(name=metric.name, caption=caption.strip(), rows=rows, words=("dataset",))


def _protocol(results: Results, summary: pd.DataFrame) -> Iterator[str]:
    weights = listing(summary["class_weight"].fillna("none").unique())
    chosen_by = listing(summary["selected_by"].dropna().unique()) or "nothing"
    yield (
        f"Nested cross-validation: {listing(summary['split'].unique())}, with {results.config['inner_folds']} inner "
        f"folds that choose each method's settings by {chosen_by}. "
        f"Class weights: {weights}. All methods get the same folds and the same scaled features."
    )
    sizes = (f"{text(name)} {results.datasets[name]['rows']:,}" for name in summary["dataset"].unique())
    yield f"Rows: {', '.join(sizes)}. Scores on a sample do not compare with published ones on all the rows."


def _methods(compared: pd.DataFrame) -> Table:
    rows = []
    for own in groups(compared, ["method", "select"]):
        first = own.iloc[0]
        grid = text(first["select"])
        rows.append(
            {
                "method": first["method"],
                "what it is": _ROLES.get(first["formulation"], ""),
                "combinations": str(math.prod(part.count("|") + 1 for part in grid.split())),
                "grid": "; ".join(grid.split()).replace("|", ", "),
                "fit": cells.seconds((own["prepare_seconds"] + own["solve_seconds"]).mean()),
            }
        )
    caption = (
        "The settings that each method chooses among, and the mean CPU time of its chosen fit on an outer fold. That "
        "includes its kernels, unless another method on the fold had just computed them."
    )
    return Table(name="methods", caption=caption, rows=rows, words=("method", "what it is", "grid"))
