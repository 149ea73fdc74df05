"""Signs that a sweep's scores may mislead: collapsed models, failed inner solves, and choices at a grid's edge."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.frames import once_per_sweep, records
from marginbench._analysis.labels import SOLVER_LABELS, groups
from marginbench._analysis.summary import once_for_all_attacks, summarize_for_metric
from marginbench._store.inner_solves import inner_failures
from marginbench._store.results import Results
from marginbench._store.row_table import rows_where
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families.registry import AXES, FAMILIES


def distinct_models(results: Results) -> pd.DataFrame:
    """The rows of the summary that have models, outside scaling series, with each model once."""
    summary = summarize_for_metric(results)
    return once_for_all_attacks(summary[summary["axis"].isna() & (summary["models"] > 0)], results.metric)


@once_per_sweep
def failed_inner_solves(results: Results) -> pd.DataFrame:
    """A row for each inner solve of ``select`` that gave nothing to choose by, with the labels of its outer fold."""
    return inner_failures(results.table, ["configuration", "repeat", "fold", "dataset", *SOLVER_LABELS])


@once_per_sweep
def collapses(results: Results) -> pd.DataFrame:
    """A row for each ``configuration`` and kind of ``collapse``: in how many ``folds`` of its ``models``.

    ``advice`` is the family's, for the settings of the first such fold.
    """
    rows, keys = results.table, ["configuration", "collapse"]
    models = rows.loc[rows["has_model"], keys]
    collapsed = models.dropna()
    counts, totals = collapsed.groupby(keys).size().to_dict(), models["configuration"].value_counts().to_dict()
    found = []
    for row in records(rows.loc[rows.index.isin(collapsed.drop_duplicates().index), [*keys, "family", *AXES]]):
        id_, kind, family = row["configuration"], row["collapse"], FAMILIES.get(row["family"])
        advice = family.collapse_advice({name: row[name] for name in AXES if pd.notna(row[name])}) if family else ""
        found.append((id_, kind, counts[id_, kind], totals[id_], advice))
    return pd.DataFrame(found, columns=[*keys, "folds", "models", "advice"], dtype=object)


def grid_edges(results: Results) -> Iterator[dict[str, Any]]:
    """Each value at an end of its candidates that ``select`` keeps choosing, where a better one may lie beyond.

    A ``formulation`` chose it for ``name`` in ``count`` of the ``folds`` of a ``dataset``. ``end`` is 1 at the top.
    """
    rows, candidates = results.table, results.candidates
    counted = once_for_all_attacks(summarize_for_metric(results), results.metric)["configuration"]
    has_choice = rows_where(rows, "selected", lambda choice: isinstance(choice, dict) and bool(choice))
    columns = ["configuration", "dataset", "formulation", "family", "select", "selected"]
    chosen = rows.loc[has_choice & rows["configuration"].isin(counted), columns]
    for alike in groups(chosen, ["dataset", "formulation"]):
        grids = [candidates.get(id_, {}) for id_ in alike.drop_duplicates("select")["configuration"]]
        for grid, folds in zip(grids, groups(alike, ["select"]), strict=True):
            first = folds.iloc[0][["formulation", "dataset", "family"]].to_dict()
            for name, offered in grid.items():
                # No warning is needed if the sweep also has a grid with these candidates and more.
                if any(_is_within(offered, other.get(name, ())) for other in grids):
                    continue
                values = [choice[name] for choice in folds["selected"] if name in choice]
                value, count = _usual_choice(values, offered)
                if count and (end := _open_end(name, value, offered, first["family"])):
                    yield {**first, "name": name, "value": value, "end": end, "count": count, "folds": len(values)}


def _is_within(offered: Sequence[Any], wider: Sequence[Any]) -> bool:
    return len(offered) < len(wider) and all(value in wider for value in offered)


def _numbers(values: Sequence[Any]) -> list[float]:
    """The values that are numbers, without the rounding errors that would keep equal ones apart."""
    return [float(f"{value:.12g}") for value in values if type(value) in (int, float)]


def _usual_choice(values: Sequence[Any], offered: Sequence[Any]) -> tuple[float, int]:
    """The number that most folds chose and how many did, or a count of 0. Of two candidates, all must agree."""
    ((value, count),) = Counter(_numbers(values)).most_common(1) or [(np.nan, 0)]
    needed = len(values) // 2 + 1 if len(offered) > 2 else len(values)
    return value, count if count >= max(2, needed) else 0


def _open_end(name: str, value: float, offered: Sequence[Any], family_name: str) -> int:
    """1 if the value is the largest candidate and a larger one is possible, -1 likewise for the smallest, else 0."""
    numbers = _numbers(offered)
    if len(numbers) < 2 or np.isinf(value) or value not in (min(numbers), max(numbers)):
        return 0
    end, family = 1 if value == max(numbers) else -1, FAMILIES.get(family_name)
    if not family or name not in (axis.name for axis in (*family.axes, *family.optional_axes)):
        # An argument seldom goes below 0, and null usually stands for no limit.
        return 0 if value == 0 or (end > 0 and None in offered) else end
    with suppress(InputError):  # nothing lies beyond the end of an axis's range, such as a radius of 0
        AXES[name].check(name, float(np.nextafter(value, end * np.inf)))
        return end
    return 0
