"""The accuracies that Zhong and Fukushima publish, and our robust and ordinary configurations paired like theirs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pandas as pd

from marginbench._analysis.labels import groups
from marginbench._outputs.studies.paired import Row
from marginbench._outputs.studies.shipped import shipped_datasets, shipped_kernels
from marginbench._store.columns import LABELS
from marginbench._store.results import Results

BACKGROUND = (
    "Zhong and Fukushima's robust multiclass SVM is trained so that each example stays on the right side when it "
    "moves within a small radius; the ordinary one has radius 0. Both work on the kernel's S leading components, "
    "which are enough to hold the share R_a of its trace. R_t is the share that they do hold."
)
CITATION = (
    'P. Zhong and M. Fukushima, "Second Order Cone Programming Formulations for Robust Multi-class Classification"'
)
MODELS = ("robust", "ordinary")
_KERNEL, _KAPPA_NU = "rbf", (2, 0.05)  # the settings of both tables
_TABLE_2_NOISE = 0.3
_ROUNDING = 0.005  # the paper gives percentages to two decimals


@dataclass(frozen=True, kw_only=True)
class PublishedCell:
    """One cell of the paper's Table 2 or 3.

    Attributes:
        robust: The accuracy in % of the robust M-SVM, the paper's model I.
        ordinary: That of the ordinary M-SVM, its model II.
        components: The number of kernel components kept, S. Only Table 2 gives it.
        r_t: The share of the kernel's trace that they hold, R_t. Only Table 2 gives it.
    """

    robust: float
    ordinary: float
    components: int | None = None
    r_t: float | None = None


# By dataset and R_a: S, R_t, and the robust and ordinary accuracies. None is where the paper ran out of memory.
_TABLE_2: dict[str, dict[float, tuple[int, float, float, float] | None]] = {
    "iris": {
        0.5: (1, 0.5364, 62.67, 60.67),
        0.6: (2, 0.7950, 89.33, 87.33),
        0.7: (2, 0.7950, 89.33, 87.33),
        0.8: (3, 0.8836, 85.33, 84.0),
        0.99: (12, 0.9911, 88.0, 86.67),
    },
    "wine": {
        0.5: (5, 0.5179, 90.0, 88.89),
        0.6: (9, 0.6102, 88.89, 80.0),
        0.7: (16, 0.7103, 87.78, 82.22),
        0.8: None,
        0.99: None,
    },
    "glass": {
        0.5: (1, 0.5737, 35.24, 31.43),
        0.6: (2, 0.6826, 66.67, 32.86),
        0.7: (3, 0.7523, 66.67, 38.57),
        0.8: (4, 0.8002, 66.67, 45.24),
        0.99: None,
    },
}
# By dataset and S, then by noise: the robust and ordinary accuracies.
_NOISES = (0.1, 0.2, 0.3, 0.4, 0.5)
_TABLE_3 = {
    ("iris", 2): ((88.67, 87.33), (88.0, 87.33), (89.33, 87.33), (91.33, 86.67), (90.0, 85.33)),
    ("wine", 5): ((91.11, 88.89), (90.0, 88.83), (90.0, 88.89), (87.78, 85.56), (84.44, 82.22)),
    ("glass", 4): ((66.19, 46.19), (65.71, 45.71), (66.67, 45.24), (66.67, 49.05), (66.67, 49.52)),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class RobustOrdinaryPair:
    """A robust configuration, the same one with radius 0, and the paper's cell for them. Any may be missing.

    Configurations are rows of the summary. ``labels`` is the robust one if there is one, and else the ordinary one.
    """

    labels: Row
    robust: Row | None
    ordinary: Row | None
    published: PublishedCell | None
    paper_out_of_memory: bool


def robust_ordinary_pairs(summary: pd.DataFrame, results: Results) -> list[RobustOrdinaryPair]:
    """A pair for each positive radius in these rows of the results' summary, in grid order."""
    datasets, kernels = shipped_datasets(results, _TABLE_2), shipped_kernels(results, _KERNEL)
    found = []
    own = summary[(summary["family"] == "robust") & summary["axis"].isna()]
    for alike in groups(own, [name for name in LABELS if name != "radius"]):
        is_robust = alike["radius"] > 0
        ordinary = next(iter(alike[~is_robust].to_dict("records")), None)
        for robust in alike[is_robust].to_dict("records") or [None]:
            labels = robust or ordinary
            assert labels is not None
            published, out_of_memory = _published_cell(labels, datasets, kernels)
            found.append(
                RobustOrdinaryPair(
                    labels=labels,
                    robust=robust,
                    ordinary=ordinary,
                    published=published,
                    paper_out_of_memory=out_of_memory,
                )
            )
    return found


def _published_cell(
    labels: Row, datasets: Mapping[str, str], kernels: Collection[str]
) -> tuple[PublishedCell | None, bool]:
    """The paper's cell for these settings, and whether it left that cell empty.

    ``datasets`` maps our names for its datasets to its own, and ``kernels`` holds our names for its kernel.
    """
    dataset, noise = datasets.get(labels["dataset"], ""), labels["noise"]
    other_radius = labels["radius"] > 0 and labels["radius"] != noise
    if labels["kernel"] not in kernels or (labels["kappa"], labels["nu"]) != _KAPPA_NU or other_radius:
        return None, False
    if noise == _TABLE_2_NOISE and labels["r_a"] in _TABLE_2.get(dataset, {}):
        if (cell := _TABLE_2[dataset][labels["r_a"]]) is None:
            return None, True
        components, r_t, robust, ordinary = cell
        return PublishedCell(components=components, r_t=r_t, robust=robust, ordinary=ordinary), False
    if noise in _NOISES and (row := _TABLE_3.get((dataset, labels["n_components"]))):
        robust, ordinary = row[_NOISES.index(noise)]
        return PublishedCell(robust=robust, ordinary=ordinary), False
    return None, False


def published_accuracies(found: list[RobustOrdinaryPair]) -> pd.DataFrame:
    """A row for each published accuracy that we have a mean for, with ``excess``, ours less theirs in points.

    ``covered`` says whether our 95% interval holds the published figure, which is rounded to two decimals.
    """
    records = [
        {**ours, "model": model, "published": getattr(pair.published, model)}
        for pair in found
        for model in MODELS
        if pair.published and (ours := getattr(pair, model)) and ours["models"]
    ]
    columns = ["dataset", "model", "published", "accuracy", "accuracy_low", "accuracy_high"]
    table = pd.DataFrame(records, columns=columns).astype(dict.fromkeys(columns[2:], float))
    return table.assign(
        excess=100 * table["accuracy"] - table["published"],
        covered=table["published"].between(
            100 * table["accuracy_low"] - _ROUNDING, 100 * table["accuracy_high"] + _ROUNDING
        ),
    )


def components_agree(found: list[RobustOrdinaryPair]) -> list[bool]:
    """For each published S that we have a mean for, whether that mean rounds to it."""
    return [
        round(pair.labels["components"]) == pair.published.components
        for pair in found
        if pair.published and pair.published.components and pair.labels["models"]
    ]
