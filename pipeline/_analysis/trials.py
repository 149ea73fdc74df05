"""The trials of inner cross-validation: their table, and the methods' budgets."""

from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.comparisons import competitors
from marginbench._analysis.frames import once_per_sweep
from marginbench._analysis.labels import COMPARISON_LABELS, varying
from marginbench._config.spaces import Range, is_range
from marginbench._store.results import Results
from marginbench._store.row_table import rows_where

PARAMETER = "param_"  # before a setting's name in a column's, as in scikit-learn's `cv_results_`
_OF_A_TRIAL = {"trial": int, "chosen": bool, "score": float, "seconds": float, "failed": int}


@once_per_sweep
def trials_of(results: Results) -> pd.DataFrame:
    """A row for each candidate of each fold that has a row in the results, as docs/tuning.md describes it."""
    rows, configurations = results.table, results.configurations
    tuned = rows_where(rows, "trials", bool)
    found = []
    for part in rows.parts(["configuration", "repeat", "fold", "selected", "trials"], tuned):
        lines = []
        for *place, selected, trials in part.itertuples(index=False):
            candidates = [repr(trial["candidate"]) for trial in trials]  # as text, since 1 equals 1.0 and True
            chosen = candidates.index(repr(selected)) if repr(selected) in candidates else None
            lines += [
                (*place, at, at == chosen, trial["score"], trial["seconds"], trial["failed"], trial["candidate"])
                for at, trial in enumerate(trials)
            ]
        found.append(pd.DataFrame(lines, columns=["configuration", "repeat", "fold", *_OF_A_TRIAL, "candidate"]))
    trials = pd.concat(found, ignore_index=True).astype({"configuration": object, **_OF_A_TRIAL})
    candidates, settings = trials["candidate"].tolist(), pd.DataFrame(index=trials.index)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        kinds = {type(candidate[name]) for candidate in candidates if name in candidate}
        kind = float if kinds == {float} else "Int64" if kinds == {int} else object  # 1 and 1.0 stay apart
        settings[PARAMETER + name] = pd.Series([candidate.get(name, np.nan) for candidate in candidates], dtype=kind)
    names = [name for name in varying(configurations) if name not in ("select", "selected_by")]
    labels = configurations[["configuration", "dataset", "formulation", *names, "selected_by"]]
    return pd.concat([labels.merge(trials, on="configuration", how="right"), settings], axis=1)


def offered(results: Results, configuration: str) -> dict[str, list[Any]]:
    """The values and ranges that a configuration chooses among, by the name of the setting."""
    return {
        name: [
            Range(**value) if is_range(value) and value.keys() == {"low", "high", "log"} else value for value in values
        ]
        for name, values in results.candidates.get(configuration, {}).items()
    }


def is_tuned(results: Results) -> bool:
    """Whether any configuration chooses its settings. It is quick, as ``budgets`` of a large sweep is not."""
    return bool(results.configurations["select"].notna().any())


@once_per_sweep
def budgets(results: Results) -> pd.DataFrame:
    """The ``competitors`` that have run, where ``budget`` is 1 for those that choose nothing, and empty if unknown."""
    summary = competitors(results).query("models > 0")
    return summary.assign(budget=summary["budget"].mask(summary["select"].isna(), 1))


def unequal_budgets(results: Results) -> pd.DataFrame:
    """The rows of ``budgets`` that are compared with a method whose budget is another."""
    summary = budgets(results).dropna(subset="budget")
    return summary[summary.groupby(list(COMPARISON_LABELS), dropna=False)["budget"].transform("nunique") > 1]
