"""Both families against tuned baselines, each with its settings chosen by inner cross-validation."""

from functools import partial
from typing import Any

import pandas as pd

from marginbench._analysis.comparisons import paired_comparisons
from marginbench._analysis.ranks import rank_comparisons
from marginbench._outputs import cells
from marginbench._outputs.answer import leader_findings
from marginbench._outputs.html.figures import Palette
from marginbench._outputs.html.significance import ranking_section
from marginbench._outputs.studies.configurations import competing, protocol
from marginbench._outputs.text_table import side_by_side
from marginbench._store.results import Results
from marginbench.tasks._declarations.measures import ACCURACY, Measure

_ROLES = {
    "robust_ipm": "the robust SVM on one RBF kernel; radius 0 is the ordinary M-SVM",
    "mkl_newton": "multiclass MKL on the seven RBF widths of rbf_bank",
    "svc": "LIBSVM on one RBF kernel",
    "mean_kernel": "mkl_newton with every weight fixed at 1: the mean kernel, with C scaled by 7",
    "logistic": "scikit-learn's LogisticRegression",
    "knn": "scikit-learn's KNeighborsClassifier, which takes no class weights",
    "forest": "scikit-learn's RandomForestClassifier",
    "boosting": "scikit-learn's HistGradientBoostingClassifier",
}


def content(results: Results) -> dict[str, Any]:
    metric = results.metric
    summary = competing(results, metric)
    if summary[metric.name].isna().all():
        return {}
    return {
        "summary": summary,
        "by_metric": _scores(summary, metric),
        "by_accuracy": None if metric is ACCURACY else _scores(summary, ACCURACY),
        "leaders": list(leader_findings(list(paired_comparisons(summary, results.rows, metric)), metric)),
        "ranking": ranking_section(summary, Palette(summary["formulation"]), metric),
        "protocol": protocol(results, summary, _ROLES),
    }


def _scores(summary: pd.DataFrame, metric: Measure) -> dict[str, Any]:
    """The ranks by one metric, and its table."""
    largest = summary["title"].map(cells.largest_class_by(summary, "title", metric))
    shown = summary.assign(dataset=summary["title"], **{cells.LARGEST_CLASS: largest})
    return {
        "metric": metric,
        "rankings": list(rank_comparisons(summary, metric)),
        "rows": side_by_side(shown, partial(cells.mean_score, metric=metric), ["dataset"], [cells.LARGEST_CLASS]),
        "title": cells.capitalised(cells.title_with_unit(metric)),
        "legend": cells.largest_class_legend(metric),
    }
