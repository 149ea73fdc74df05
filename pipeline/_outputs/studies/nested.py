"""The protocol of a study by nested cross-validation, for ``nested.md.jinja``."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from marginbench._analysis.labels import groups
from marginbench._outputs import cells
from marginbench._outputs.studies.configurations import grid_text
from marginbench._store.results import Results


def protocol(results: Results, summary: pd.DataFrame, roles: Mapping[str, str]) -> dict[str, Any]:
    """The splits, the datasets' sizes and the table of methods. ``roles`` says what each formulation is."""
    methods, candidates = [], results.candidates
    for alike in groups(summary, ["method", "select"]):
        first = alike.iloc[0]
        grid = candidates.get(first["configuration"], {})
        methods.append(
            {
                "method": first["method"],
                "what it is": roles.get(first["formulation"], ""),
                "combinations": str(math.prod(map(len, grid.values()))),
                "grid": grid_text(grid),
                "fit": cells.seconds(alike["fit_seconds"].mean()),
                "tuning": cells.seconds(alike["tune_seconds"].mean()),
            }
        )
    return {
        "splits": summary["split"].unique(),
        "selected_by": summary["selected_by"].dropna().unique(),
        "class_weights": summary["class_weight"].astype(object).fillna("none").unique(),
        "sizes": {name: results.datasets[name]["rows"] for name in summary["dataset"]},
        "methods": methods,
    }
