"""Which reading of the robust paper's protocol comes nearest to its figures, and whether any explains them.

A reading is one choice of the settings that the paper does not state.
"""

from typing import Any

import pandas as pd

from marginbench._analysis.labels import groups, settings, text
from marginbench._outputs import cells
from marginbench._outputs.studies.configurations import repeats_text
from marginbench._outputs.studies.robust_paper import accuracy_cells, components_agree, paper_cells, sides_of_cells
from marginbench._outputs.text_table import Row
from marginbench._store.results import Results

_UNSTATED = {"noise_on": "noise on", "components_from": "basis", "ties": "ties"}  # each with its heading
# A reading explains the paper if our 95% intervals hold this share of the published accuracies.
_LEAST_COVERAGE = 0.9


def content(results: Results) -> dict[str, Any]:
    table = paper_cells(results).dropna(subset="published")
    readings = [_reading(alike) for alike in groups(table, list(_UNSTATED)) if alike["excess"].notna().any()]
    if not readings:
        return {}
    readings.sort(key=lambda reading: (not reading["complete"], reading["distance"]))
    nearest, finished = readings[0], pd.DataFrame(readings).query("complete")
    return {
        "summary": table,
        "nearest": nearest,
        "finished": finished,
        "n_unfinished": len(readings) - len(finished),
        "has_intervals": nearest["known"]["accuracy_low"].notna().all(),
        "least_coverage": _LEAST_COVERAGE,
        "explaining": finished.loc[finished["held"] / finished["count"] >= _LEAST_COVERAGE, "name"],
        "distance_rows": [_distance_row(reading, list(table["dataset"].unique())) for reading in readings],
        "nearest_rows": [
            {"dataset": sides[0]["dataset"], "noise": text(sides[0]["noise"]), "R_a": text(sides[0]["r_a"])}
            | accuracy_cells(results, sides)
            for sides in sides_of_cells(nearest["table"])
        ],
        "repeats": repeats_text(results.rows),
    }


def _reading(table: pd.DataFrame) -> dict[str, Any]:
    """How near one reading's cells come to the paper's. Distances and leads are in percentage points."""
    known, labels = table.dropna(subset="excess"), table.iloc[0][list(_UNSTATED)].to_dict()
    means = known.groupby("model")[["accuracy", "published"]].mean().reindex(["robust", "ordinary"])
    leads = means.loc["robust"] - means.loc["ordinary"]
    return labels | {
        "name": settings(labels, _UNSTATED),
        "table": table,
        "known": known,
        "complete": table["complete"].all(),
        "distance": known["excess"].abs().mean(),
        "count": len(known),
        "held": known["covered"].sum(),
        "lead": 100 * leads["accuracy"],
        "paper_lead": leads["published"],
    }


def _distance_row(reading: Row, datasets: list[str]) -> dict[str, str]:
    known, agreeing = reading["known"], components_agree(reading["table"])
    distances = known["excess"].abs()
    return {
        **{heading: reading[name] for name, heading in _UNSTATED.items()},
        "mean": f"{reading['distance']:.1f}" + "*" * (not reading["complete"]),
        **{name: cells.number(distances[known["dataset"] == name].mean(), ".1f") for name in datasets},
        "most": f"{distances.max():.1f}",
        "held": f"{reading['held']}/{reading['count']}",
        "lead": cells.number(reading["lead"], "+z.1f"),
        "S": f"{agreeing.sum()}/{len(agreeing)}" if len(agreeing) else "",
    }
