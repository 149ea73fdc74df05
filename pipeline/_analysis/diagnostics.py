"""Signs that a sweep's scores may mislead: collapsed models and failed inner solves."""

import pandas as pd

from marginbench._analysis.frames import once_per_sweep, records
from marginbench._analysis.labels import SOLVER_LABELS
from marginbench._analysis.summary import once_for_all_attacks, summarize_for_metric
from marginbench._store.inner_solves import inner_failures
from marginbench._store.results import Results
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
