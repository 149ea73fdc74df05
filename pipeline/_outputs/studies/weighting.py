"""Ways of weighting a dataset's kernels, named by their role: learned weights, no weights, or the best kernel alone."""

import pandas as pd

from marginbench._analysis.labels import DATA_LABELS, groups, settings, varying
from marginbench._analysis.trials import offered
from marginbench._outputs import cells
from marginbench._outputs.studies.configurations import competing, grid_text
from marginbench._outputs.studies.paired import pair_up, with_leads
from marginbench._outputs.text_table import Row
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._declarations.measures import ACCURACY

# From this norm on, the weights of up to a thousand kernels are all within about 1% of one.
_FLAT_NORM = 1000
_ROLES = LEARNED, SUM, MEAN, SINGLE, OTHER = "learned", "sum", "mean", "best single", "other"
_VERDICTS = {1: "significantly better", 0: "no significant difference", -1: "significantly worse"}


def weightings(results: Results) -> pd.DataFrame:
    """The configurations that have begun, by dataset and ``role``, with a ``method`` that names the role.

    Of those on a single kernel only the best stays, and ``picked_from`` counts them. It is empty if none has a model.
    """
    n_kernels = results.rows.groupby("configuration", observed=True)["n_kernels"].max().fillna(0)
    summary = competing(results, ACCURACY).query("recorded > 0")
    if not summary["models"].any():
        return summary.head(0)
    summary = summary.assign(role=[_role(row, n_kernels[row["configuration"]]) for row in summary.to_dict("records")])
    parts = [data[data["role"] == role] for data in groups(summary, DATA_LABELS) for role in _ROLES]
    return pd.concat([_named(part) for part in parts if len(part)])


def _role(row: Row, n_kernels: int) -> str:
    """How a configuration weights its kernels. ``n_kernels`` is 0 if every fold-solve failed before recording it."""
    if row["family"] not in ("mkl", "baseline") or not n_kernels:
        return OTHER
    if n_kernels == 1:
        return SINGLE
    if row["family"] == "baseline" or catalog("formulations").get(row["formulation"], {}).get("mean_kernel"):
        return MEAN
    return SUM if row["norm"] >= _FLAT_NORM else LEARNED


def _named(alike: pd.DataFrame) -> pd.DataFrame:
    """One role's configurations on one dataset, each with a ``method`` such as ``learned norm=2`` or ``mean svc``."""
    if (role := alike["role"].iloc[0]) == SINGLE:
        # Prefer a complete configuration: a mean over only the folds that finished may be biased.
        best = alike.sort_values(["complete", "accuracy"], ascending=False, kind="stable").head(1)
        return best.assign(method=role, picked_from=len(alike))
    labels = dict.fromkeys(["norm"] * (role == LEARNED) + varying(alike))
    by_formulation = role in (MEAN, OTHER) or alike["formulation"].nunique() > 1
    names = [
        " ".join(filter(None, (role * (role != OTHER), row["formulation"] * by_formulation, settings(row, labels))))
        for row in alike.to_dict("records")
    ]
    return alike.assign(method=names, picked_from=1)


def learned_leads(results: Results, summary: pd.DataFrame) -> pd.DataFrame:
    """Each learned weighting's lead over each baseline on its data, with a ``verdict`` in words."""
    scored = summary[summary["models"] > 0]
    pairs = pair_up(scored[scored["role"] == LEARNED], scored[scored["role"].isin((SUM, MEAN, SINGLE))])
    leads = with_leads(results, pairs, per=DATA_LABELS)
    return leads.assign(verdict=leads["winner"].map(_VERDICTS).where(leads["p"].notna(), "untested"))


def lead_cells(lead: Row) -> dict[str, str]:
    return {"against": lead["method_rival"], "difference": lead["least_text"], "p": cells.p_value(lead["p"])}


def searches(results: Results, summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The configurations that chose by inner cross-validation, by their grid in words."""
    grids = summary["configuration"].map(lambda id_: grid_text(offered(results, id_)) or None)
    return {str(grid): alike for grid, alike in summary.groupby(grids.to_numpy(), sort=False)}
