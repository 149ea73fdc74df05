"""Both families against tuned baselines, each with its settings chosen by inner cross-validation."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from marginbench._analysis import cells
from marginbench._analysis.caveats import grid_edges
from marginbench._analysis.comparisons import comparable, paired_comparisons, with_conditions
from marginbench._analysis.labels import data_name, groups
from marginbench._analysis.summary import summarize_for_metric
from marginbench._outputs.html.blocks import Section, Table
from marginbench._outputs.html.significance import ranking_section
from marginbench._outputs.html.style import Palette
from marginbench._outputs.studies.nested import methods_table, protocol, rank_findings
from marginbench._store.results import Results
from marginbench.tasks._declarations.measure import Measure
from marginbench.tasks._declarations.measures import ACCURACY

TITLE = "The robust SVM and multiple kernel learning against tuned baselines"
INTRODUCTION = (
    "Are the two families of models in marginbench more accurate than standard classifiers? Every method chooses "
    "among equally many settings by cross-validation on the training rows. The table under Protocol says what each "
    "method is."
)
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
    metric = results.metric
    summary = comparable(summarize_for_metric(results), metric)
    if not summary[metric.name].notna().any():
        yield Section(title="Findings", findings=[f"No {metric.title} has been measured."])
        return
    compared = with_conditions(summary, metric)
    ranks = ranking_section(compared, Palette(summary["formulation"]), metric)
    yield Section(
        title="Findings",
        findings=[*rank_findings(compared, metric), *_leaders(compared, results), *ranks.findings],
        blocks=[_table(compared, metric), *ranks.blocks],
    )
    if metric is not ACCURACY:
        note = f"The same models, which were tuned for {metric.title} and not for this."
        yield Section(
            title="Accuracy", findings=[note, *rank_findings(compared, ACCURACY)], blocks=[_table(compared, ACCURACY)]
        )
    yield Section(title="Protocol", findings=list(protocol(results, summary)), blocks=[methods_table(compared, _ROLES)])
    yield Section(title="Edges of the grids", findings=list(grid_edges(results.rows)))


def _leaders(compared: pd.DataFrame, results: Results) -> Iterator[str]:
    """How often each method has the highest mean, and how often it is significantly behind the one that does."""
    firsts: Counter[str] = Counter()
    behind: Counter[str] = Counter()
    comparisons = [own for own in paired_comparisons(compared, results.rows, results.metric) if own.others]
    for comparison in comparisons:
        firsts.update(row["method"] for row in comparison.best)
        behind.update(other.summary["method"] for other in comparison.others if other.significantly_worse)
    if comparisons:
        yield f"The highest mean in {cells.counted(len(comparisons), 'comparison')}, ties included: {_counts(firsts)}."
        yield f"Significantly behind a comparison's leader, by a paired test: {_counts(behind)}."


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} in {count}" for name, count in counts.most_common()) or "none"


def _table(compared: pd.DataFrame, metric: Measure[Any]) -> Table:
    methods, rows = compared["method"].unique(), []
    for own in groups(compared, ["dataset", "condition"]):
        scores = {row["method"]: cells.mean_score(row, metric) for row in own.to_dict("records")}
        (largest,) = cells.largest_class_by(own, "dataset", metric).values()
        rows.append(
            {"dataset": data_name(own.iloc[0].to_dict())}
            | {name: scores.get(name, "not run") for name in methods}
            | {cells.LARGEST_CLASS: largest}
        )
    caption = (
        f"{cells.capitalised(cells.title_with_unit(metric))}: the score (standard deviation) over the outer "
        f"folds. {cells.largest_class_legend(metric)} {cells.legend(compared)}"
    )
    return Table(name=metric.name, caption=caption.strip(), rows=rows, words=("dataset",))
