"""Our robust and ordinary configurations, paired like those in Zhong and Fukushima's tables and set beside them."""

import pandas as pd

from marginbench._analysis.summary import summarize
from marginbench._outputs import cells
from marginbench._outputs.studies.configurations import folds_of
from marginbench._outputs.studies.paired import pair_up
from marginbench._outputs.studies.shipped import published_figures, shipped_datasets, shipped_kernels
from marginbench._outputs.text_table import Row
from marginbench._store.columns import LABELS
from marginbench._store.results import Results

_NUMERALS = {"robust": "I", "ordinary": "II"}  # what the paper calls each model
_KERNEL, _KAPPA, _NU = "rbf", 2, 0.05  # the settings of both tables
_CELL_LABELS = ["noise", "r_a", "n_components"]  # with the dataset, these name one of the paper's cells
_ROUNDING = 0.005  # the paper gives percentages to two decimals


def paper_cells(results: Results) -> pd.DataFrame:
    """Two rows of the summary for each cell: a robust configuration, and the same one with radius 0.

    The index numbers the cells, and ``model`` is "robust" or "ordinary". Where the paper has the cell, ``in_paper`` is
    true and its figures are added. ``published`` is its accuracy for that model, ``excess`` is ours less that in
    points, and ``covered`` says whether our 95% interval holds it.
    """
    summary = summarize(results).query("family == 'robust' and axis.isna()")
    labels = [name for name in LABELS if name != "radius"]
    pairs = pair_up(summary[summary["radius"] > 0], summary[summary["radius"] == 0], labels)
    ordinary = summary.set_index("configuration").loc[pairs["configuration_rival"].tolist()].reset_index()
    sides = {"robust": pairs[[*summary, "configuration_rival"]], "ordinary": ordinary}
    paper = _published(results, pairs)
    table = pd.concat(sides[model].assign(model=model, published=paper[f"paper_{model}"], **paper) for model in sides)
    low, high = 100 * table["accuracy_low"] - _ROUNDING, 100 * table["accuracy_high"] + _ROUNDING
    excess = 100 * table["accuracy"] - table["published"]
    return table.assign(excess=excess, covered=table["published"].between(low, high))


def _published(results: Results, robust: pd.DataFrame) -> pd.DataFrame:
    """The paper's figures for each robust configuration, if it has the paper's data, kernel, kappa, nu and radius."""
    paper = published_figures("zhong_fukushima").assign(in_paper=True)
    at_settings = robust["kernel"].isin(shipped_kernels(results, _KERNEL)) & (robust["radius"] == robust["noise"])
    at_settings &= (robust["kappa"] == _KAPPA) & (robust["nu"] == _NU)
    datasets = robust["dataset"].map(shipped_datasets(results, set(paper["dataset"]))).where(at_settings)
    found = robust[_CELL_LABELS].astype(float).assign(dataset=datasets.astype(object)).merge(paper, how="left")
    return found.filter(like="paper").assign(in_paper=found["in_paper"].notna())


def model_rows(table: pd.DataFrame, model: str) -> pd.DataFrame:
    """One model's row of each cell."""
    return table[table["model"] == model]


def sides_of_cells(table: pd.DataFrame) -> list[list[Row]]:
    """Each cell's robust row and ordinary row."""
    return [list(cell.to_dict("records")) for _, cell in table.groupby(level=0)]


def components_agree(table: pd.DataFrame) -> pd.Series:
    """For each published S that we have a mean for, whether that mean rounds to it."""
    known = model_rows(table, "robust").dropna(subset=["components", "paper_s"])
    return known["components"].round() == known["paper_s"]


def accuracy_cells(results: Results, sides: list[Row]) -> dict[str, str]:
    """Our accuracy and the paper's for both models of a cell. A dash is where the paper ran out of memory."""
    shown = {}
    for row in sides:
        shown[row["model"]] = _over_repeats(results, row)
        shown[f"paper {_NUMERALS[row['model']]}"] = cells.number(row["published"]) or "-" * row["in_paper"]
    return shown


def _over_repeats(results: Results, row: Row) -> str:
    """The mean accuracy, and the standard deviation of the repeats' means. A repeat that lacks folds has none."""
    repeats = folds_of(results, row["configuration"]).groupby("repeat")["accuracy"].agg(["mean", "size"])
    whole = repeats.loc[repeats["size"] == repeats["size"].max(), "mean"]
    return cells.mean_score({**row, "accuracy_std": whole.std()})
