"""The inner solves of ``select``, as the rows of the folds that they chose for record them."""

import sys
from collections.abc import Sequence

import pandas as pd

from marginbench._store.row_table import Rows, parts_of, rows_where

NO_WORST_CASE = "gave no worst case"  # the status of one whose attack met a limit or an error
NO_SCORE = "gave no score"  # of any other whose model lacks the metric
_FIELDS = ["key", "candidate", "inner_fold", "status", "message"]


def selecting_folds(rows: Rows, names: Sequence[str]) -> pd.DataFrame:
    """Those columns and ``inner_solves`` of the folds that ``select`` chose for, once for each set of inner solves.

    Their number is empty where the ledger does not have it.
    """
    folds = rows.loc[rows["select"].notna(), [*names, "inner_id", "inner_solves"]]
    return folds[folds["inner_id"].isna() | ~folds["inner_id"].duplicated()]


def inner_failures(rows: Rows, names: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each inner solve that gave nothing to choose by, with those columns of its fold's row."""
    failing = rows_where(rows, "inner_failures", lambda failures: isinstance(failures, list))
    columns, seen, found = [*names, "inner_id", "inner_failures"], set(), []
    for part in parts_of(rows, columns, failing):
        for *labels, inner_id, failures in part.itertuples(index=False):
            if inner_id not in seen:
                seen.add(inner_id)
                found += [(*labels, *(_shared(failure.get(name)) for name in _FIELDS)) for failure in failures]
    return pd.DataFrame(found, columns=[*names, *_FIELDS], dtype=object).astype({"inner_fold": "Int64"})


def _shared(value: object) -> object:
    """One object for equal texts, since a million failures may have the same cause."""
    return sys.intern(value) if isinstance(value, str) else value
