"""The figures that Zhong and Fukushima publish, and our configurations paired as theirs are."""

from dataclasses import dataclass

import pandas as pd

from marginbench._analysis.labels import groups
from marginbench._outputs.studies.paired import Row
from marginbench._store.columns import LABELS

CITATION = (
    'P. Zhong and M. Fukushima, "Second Order Cone Programming Formulations for Robust Multi-class Classification"'
)
MODELS = ("robust", "ordinary")


@dataclass(frozen=True, kw_only=True)
class Printed:
    """A cell of the paper. Accuracies are percentages: ``robust`` is its model I, and ``ordinary`` its model II."""

    robust: float
    ordinary: float
    components: int | None = None
    r_t: float | None = None


# At noise 0.3, by dataset and R_a: S, R_t, I, II. None is where the paper ran out of memory.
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
# By dataset and S, then by noise: I, II.
_NOISES = (0.1, 0.2, 0.3, 0.4, 0.5)
_TABLE_3 = {
    ("iris", 2): ((88.67, 87.33), (88.0, 87.33), (89.33, 87.33), (91.33, 86.67), (90.0, 85.33)),
    ("wine", 5): ((91.11, 88.89), (90.0, 88.83), (90.0, 88.89), (87.78, 85.56), (84.44, 82.22)),
    ("glass", 4): ((66.19, 46.19), (65.71, 45.71), (66.67, 45.24), (66.67, 49.05), (66.67, 49.52)),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Pair:
    """The rows of the summary that differ only in radius, and the paper's cell for them. Any may be missing."""

    labels: Row
    robust: Row | None
    ordinary: Row | None
    printed: Printed | None
    paper_out_of_memory: bool


def pairs(summary: pd.DataFrame) -> list[Pair]:
    """A pair for each positive radius, in grid order."""
    found = []
    own = summary[(summary["family"] == "robust") & summary["axis"].isna()]
    for alike in groups(own, [name for name in LABELS if name != "radius"]):
        guarded = alike["radius"] > 0
        ordinary = next(iter(alike[~guarded].to_dict("records")), None)
        for robust in alike[guarded].to_dict("records") or [None]:
            labels = robust or ordinary
            assert labels is not None
            printed, out_of_memory = _in_paper(labels)
            found.append(
                Pair(
                    labels=labels, robust=robust, ordinary=ordinary, printed=printed, paper_out_of_memory=out_of_memory
                )
            )
    return found


def _in_paper(labels: Row) -> tuple[Printed | None, bool]:
    """The paper's cell for these settings, and whether it left that cell empty."""
    dataset, noise = labels["dataset"], labels["noise"]
    other_radius = labels["radius"] > 0 and labels["radius"] != noise
    if (labels["kernel"], labels["kappa"], labels["nu"]) != ("rbf", 2, 0.05) or other_radius:
        return None, False
    if noise == 0.3 and labels["r_a"] in _TABLE_2.get(dataset, {}):
        if (cell := _TABLE_2[dataset][labels["r_a"]]) is None:
            return None, True
        return Printed(components=cell[0], r_t=cell[1], robust=cell[2], ordinary=cell[3]), False
    if noise in _NOISES and (row := _TABLE_3.get((dataset, labels["n_components"]))):
        robust, ordinary = row[_NOISES.index(noise)]
        return Printed(robust=robust, ordinary=ordinary), False
    return None, False


def figures(found: list[Pair]) -> pd.DataFrame:
    """A row for each published accuracy that we have a mean for, with ``excess``, ours less theirs in points.

    ``covered`` says whether our 95% interval holds the published figure, which is rounded to two decimals.
    """
    records = [
        {**ours, "model": model, "printed": getattr(pair.printed, model)}
        for pair in found
        for model in MODELS
        if pair.printed and (ours := getattr(pair, model)) and ours["models"]
    ]
    columns = ["dataset", "model", "printed", "accuracy", "accuracy_low", "accuracy_high"]
    table = pd.DataFrame(records, columns=columns).astype(dict.fromkeys(columns[2:], float))
    return table.assign(
        excess=100 * table["accuracy"] - table["printed"],
        covered=table["printed"].between(100 * table["accuracy_low"] - 0.005, 100 * table["accuracy_high"] + 0.005),
    )


def components_agree(found: list[Pair]) -> list[bool]:
    """For each published S that we have a mean for, whether that mean rounds to it."""
    return [
        round(pair.labels["components"]) == pair.printed.components
        for pair in found
        if pair.printed and pair.printed.components and pair.labels["models"]
    ]
