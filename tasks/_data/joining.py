"""Pairing the rows of two views' files."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.doubts import in_doubt
from marginbench.tasks._data.formats.table import DataTable
from marginbench.tasks._data.spelling import canonical


def paired_rows(view: DataTable, first: DataTable, ids: Mapping[DataTable, Sequence[int]], join: str | None) -> Ints:
    """The view's row for each of the first view's. ``ids`` under one name, or of the same values, must agree."""
    if len(view) != len(first):
        raise InputError(f"{view.source} has {len(view):,} rows, and {first.source} has {len(first):,}")
    for at, other in product(ids[first], ids[view]) if join != "position" and view is not first else ():
        ours, theirs = (pd.Index(map(canonical, words)) for words in (first.words(at), view.words(other)))
        can_join = theirs.is_unique and set(ours) == set(theirs)
        if ours.equals(theirs) or not (can_join or view.look_up(first.names[at]) == other):
            continue
        if can_join and join == "id":
            return theirs.get_indexer(ours)
        row = int((ours != theirs).argmax())
        by_id = "set join to id to pair the rows by their ids" if can_join else "give the views the same, unique ids"
        problem = (
            f"{view.place(row)}: the id is {theirs[row]!r}, and in {first.source} it is {ours[row]!r}; {by_id}, or set "
            "join to position if the rows are in the same order"
        )
        raise InputError(problem) if join else in_doubt(problem, join="id" if can_join else "position")
    return np.arange(len(view))
