"""Converting a user's new rows to the columns and category codes of the dataset that a model was fitted on."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Features, Floats
from marginbench.tasks._common.wording import counted, listing
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.dates import ISO, checked_days
from marginbench.tasks._data.examples import dense_rows
from marginbench.tasks._data.formats.cells import as_column, infer_notation
from marginbench.tasks._data.formats.table import QUOTED_LENGTH, DataTable, column_positions, quoted_list, unique_names
from marginbench.tasks._data.kinds import ColumnContent
from marginbench.tasks._data.spelling import matches


@dataclass(frozen=True, kw_only=True, eq=False)
class NewRows:
    """Rows as in ``Dataset.features``.

    Attributes:
        categories: For each categorical column, the text of each of its codes: the dataset's, and then any new ones.
    """

    features: Features
    categories: Mapping[int, tuple[str, ...]]

    def unseen(self, trained: Mapping[int, Collection[int]], names: Sequence[str]) -> list[str]:
        """A remark on each column that has codes other than the ``trained`` ones. The code -1 is a missing cell."""
        remarks = []
        for at, words in self.categories.items():
            counts = Counter(np.nan_to_num(self.features[:, at], nan=-1).astype(int).tolist())
            seen, shown = set(trained[at]), [*(repr(word[:QUOTED_LENGTH]) for word in words), "a missing cell"]
            found = [f"{shown[code]} ({counted(n, 'row')})" for code, n in counts.most_common() if code not in seen]
            if found:
                remarks.append(
                    f"column {names[at]!r} has categories that the model never saw, and takes as none of those "
                    f"that it knows: {listing(found)}"
                )
        return remarks


@dataclass(frozen=True, kw_only=True)
class RawFeatures:
    """A dataset's column names and how it read their cells, without its rows. The fields are as in ``Dataset``."""

    names: tuple[str, ...]
    categories: Mapping[int, tuple[str, ...]]
    # A stored pickle that lacks these reads them from the class.
    markers: Mapping[int, tuple[str, ...]] | None = None
    date_spellings: Mapping[int, str] | None = None
    exact_spelling: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(
            names=dataset.feature_names,
            categories=dict(dataset.categories),
            markers=dict(dataset.markers),
            date_spellings=dict(dataset.date_spellings),
            exact_spelling=dataset.exact_spelling and bool(dataset.categories),
        )

    def description(self) -> dict[str, Any]:
        """As JSON can hold it, for the ledger."""
        by_column = {"categories": self.categories, "markers": self.markers, "date_spellings": self.date_spellings}
        return {
            "feature_names": list(self.names),
            **{key: {str(at): value for at, value in (values or {}).items()} for key, values in by_column.items()},
            "exact_spelling": self.exact_spelling,
        }

    @classmethod
    def from_description(cls, about: Mapping[str, Any]) -> Self:
        return cls(
            names=tuple(about["feature_names"]),
            categories={int(at): tuple(words) for at, words in about.get("categories", {}).items()},
            markers={int(at): tuple(words) for at, words in about.get("markers", {}).items()},
            date_spellings={int(at): spelling for at, spelling in about.get("date_spellings", {}).items()},
            exact_spelling=about.get("exact_spelling", False),
        )

    def read(self, rows: Any) -> NewRows:
        """Named columns, of a DataFrame, a dict or records, are taken by name, and an array's by position."""
        if sparse.issparse(rows):
            if not (self.categories or self.markers or self.date_spellings):
                return NewRows(features=sparse.csr_array(rows, dtype=np.float64), categories={})
            rows = dense_rows(rows)
        frame = self._select(rows)
        if not frame.size:
            return NewRows(features=np.empty(frame.shape), categories={})
        columns = tuple(as_column(column) for _, column in frame.items())
        notation = infer_notation(columns, None)
        table = DataTable(source="the input", names=self.names, columns=columns, notation=notation, from_file=False)
        return self.read_columns(table, {at: at for at in range(len(columns))})

    def read_columns(self, table: DataTable, columns: Mapping[int, int]) -> NewRows:
        """The features whose positions are the keys of ``columns``, each from that column of the table."""
        table = table.with_markers({columns[at]: marks for at, marks in (self.markers or {}).items() if at in columns})
        features, categories = np.empty((len(table), len(columns))), {}
        for place, (at, column) in enumerate(columns.items()):
            if at in self.categories:
                features[:, place], categories[at] = self._codes(table, column, self.categories[at])
            elif self.date_spellings and at in self.date_spellings:
                # A column of pandas' own dates arrives in the ISO spelling.
                features[:, place] = checked_days(table, column, [self.date_spellings[at], ISO])
            else:
                features[:, place] = ColumnContent(table, column).checked_numbers(is_new=True)
        return NewRows(features=features, categories=categories)

    def _select(self, rows: Any) -> pd.DataFrame:
        if (frame := _named_columns(rows)) is None:
            array = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
            if array.ndim != 2 or array.shape[1] != len(self.names):
                raise InputError(f"expected rows of {len(self.names)} features, received shape {array.shape}")
            return pd.DataFrame(array)
        if frame is rows and list(frame.columns) == list(range(frame.shape[1])):  # pandas' default names: by position
            return self._select(frame.to_numpy(dtype=object))
        positions = column_positions(self.names, unique_names(map(str, frame.columns)))
        if absent := [name for name in self.names if name not in positions]:
            raise InputError(f"the input lacks the columns {quoted_list(absent)}")
        return frame.iloc[:, [positions[name] for name in self.names]]

    def _codes(self, table: DataTable, column: int, known: tuple[str, ...]) -> tuple[Floats, tuple[str, ...]]:
        """The cells' codes, and each code's text. A new category gets a new code, which sets no indicator."""
        words = table.words(column)
        filled = dict.fromkeys(filter(None, table.words_without_markers(column)))
        # A marker such as NA can be a declared category, but never another spelling of one such as Na.
        same = matches(set(words), known, exact=True) | matches(filled, known, exact=self.exact_spelling)
        categories = (*known, *(word for word in filled if word not in same))
        codes = {word: code for code, word in enumerate(categories)}
        return np.array([codes.get(same.get(word, word), np.nan) for word in words]), categories


def _named_columns(rows: Any) -> pd.DataFrame | None:
    """The rows as a DataFrame, if they name their columns: in a dict of columns, in records or in a single record."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, pd.Series | Mapping) and not any(map(pd.api.types.is_list_like, dict(rows).values())):
        rows = [dict(rows)]
    are_records = isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows)
    if are_records or isinstance(rows, Mapping) or (isinstance(rows, np.ndarray) and rows.dtype.names):
        try:
            return pd.DataFrame(rows)
        except ValueError as error:
            raise InputError(f"the input's columns make no table: {error}") from None
    return None


def names_in(description: Mapping[str, Any]) -> tuple[RawFeatures, tuple[str, ...]]:
    """What a dataset's description calls its columns, categories and classes."""
    return RawFeatures.from_description(description), tuple(description["class_names"])
