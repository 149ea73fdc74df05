"""Converting a user's new rows to the columns and category codes of the dataset that a model was fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Features
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.dates import ISO, checked_days
from marginbench.tasks._data.examples import dense_rows
from marginbench.tasks._data.formats.cells import as_column, infer_notation
from marginbench.tasks._data.formats.table import DataTable, quoted_list, unique_names
from marginbench.tasks._data.kinds import checked_numbers
from marginbench.tasks._data.spelling import canonical


@dataclass(frozen=True, kw_only=True)
class RawFeatures:
    """A dataset's column names and how it read their cells, without its rows. The fields are as in ``Dataset``."""

    names: tuple[str, ...]
    categories: Mapping[int, tuple[str, ...]]
    # A stored pickle that lacks these reads them from the class.
    markers: Mapping[int, tuple[str, ...]] | None = None
    date_spellings: Mapping[int, str] | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(
            names=dataset.feature_names,
            categories=dict(dataset.categories),
            markers=dict(dataset.markers),
            date_spellings=dict(dataset.date_spellings),
        )

    def description(self) -> dict[str, Any]:
        """As JSON can hold it, for the ledger."""
        by_column = {"categories": self.categories, "markers": self.markers, "date_spellings": self.date_spellings}
        return {
            "feature_names": list(self.names),
            **{key: {str(at): value for at, value in (values or {}).items()} for key, values in by_column.items()},
        }

    @classmethod
    def from_description(cls, about: Mapping[str, Any]) -> Self:
        return cls(
            names=tuple(about["feature_names"]),
            categories={int(at): tuple(words) for at, words in about.get("categories", {}).items()},
            markers={int(at): tuple(words) for at, words in about.get("markers", {}).items()},
            date_spellings={int(at): spelling for at, spelling in about.get("date_spellings", {}).items()},
        )

    def transform(self, rows: pd.DataFrame | ArrayLike) -> Features:
        """Rows as in ``Dataset.features``: a DataFrame's columns are taken by name, and an array's by position."""
        if sparse.issparse(rows):
            if not (self.categories or self.markers):
                return sparse.csr_array(rows, dtype=np.float64)
            rows = dense_rows(rows)
        frame = self._select(rows)
        features = np.empty(frame.shape)
        if not features.size:
            return features
        columns = tuple(as_column(column) for _, column in frame.items())
        notation = infer_notation(columns, None)
        table = DataTable(source="the input", names=self.names, columns=columns, notation=notation, from_file=False)
        table = table.with_markers(self.markers or {})
        for at in range(len(columns)):
            if at in self.categories:
                features[:, at] = self._codes(table, at)
            elif self.date_spellings and at in self.date_spellings:
                # A column of pandas' own dates arrives in the ISO spelling.
                features[:, at] = checked_days(table, at, [self.date_spellings[at], ISO])
            else:
                features[:, at] = checked_numbers(table, at)
        return features

    def _select(self, rows: pd.DataFrame | ArrayLike) -> pd.DataFrame:
        if not isinstance(rows, pd.DataFrame):
            array = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object)
            if array.ndim != 2 or array.shape[1] != len(self.names):
                raise InputError(f"expected rows of {len(self.names)} features, received shape {array.shape}")
            return pd.DataFrame(array)
        if list(rows.columns) == list(range(rows.shape[1])):  # pandas' default column names, so match by position
            return self._select(rows.to_numpy(dtype=object))
        positions = {name: at for at, name in enumerate(unique_names(map(str, rows.columns)))}
        if absent := [name for name in self.names if name not in positions]:
            raise InputError(f"the input lacks the columns {quoted_list(absent)}")
        return rows.iloc[:, [positions[name] for name in self.names]]

    def _codes(self, table: DataTable, column: int) -> list[float]:
        """A category that the dataset never had gets a code of its own, which the encoder treats as unseen."""
        known = {canonical(word): code for code, word in enumerate(self.categories[column])}
        cells = zip(table.words(column), table.words_without_markers(column), strict=True)
        return [known.get(canonical(word), len(known) if value else np.nan) for word, value in cells]


def names_in(description: Mapping[str, Any]) -> tuple[RawFeatures, tuple[str, ...]]:
    """What a dataset's description calls its columns, categories and classes."""
    return RawFeatures.from_description(description), tuple(description["class_names"])
