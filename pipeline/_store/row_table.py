"""The rows of a sweep of any size, of which only the columns in use are unpacked.

As one DataFrame a million rows take several gigabytes. So they are kept as a compressed Parquet file in memory.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias, overload

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from marginbench.tasks._common.types import Bools

Mask: TypeAlias = pd.Series | Bools


class RowTable:
    """Read like a DataFrame, as ``rows[name]``, ``rows[names]`` or ``rows.loc[mask, names]``. Each read unpacks anew.

    ``parts`` must give at least one DataFrame, and all with the same columns and types. Each becomes a row group.
    """

    def __init__(self, parts: Iterable[pd.DataFrame]) -> None:
        first = next(remaining := iter(parts))
        self.columns, self._dtypes, self._starts = first.columns, dict(first.dtypes), [0]
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, _packed(first[:0]).schema, compression="zstd", write_statistics=False) as writer:
            for part in chain([first], remaining):
                writer.write_table(_packed(part), row_group_size=len(part) or None)
                self._starts.append(self._starts[-1] + len(part))
        self._file = sink.getvalue()
        self._metadata = pq.read_metadata(pa.BufferReader(self._file))
        self.index = pd.RangeIndex(self._starts[-1])

    def __len__(self) -> int:
        return len(self.index)

    @overload
    def __getitem__(self, selection: str) -> pd.Series: ...

    @overload
    def __getitem__(self, selection: list[str] | tuple[Mask, list[str]]) -> pd.DataFrame: ...

    def __getitem__(self, selection: str | list[str] | tuple[Mask, list[str]]) -> pd.Series | pd.DataFrame:
        if isinstance(selection, str):
            return self[[selection]][selection]
        mask, names = selection if isinstance(selection, tuple) else (None, selection)
        return pd.concat(self.parts(names, mask))

    @property
    def loc(self) -> Self:
        return self

    @cached_property
    def whole(self) -> pd.DataFrame:
        """Every row and column. It stays in memory from then on."""
        return self[list(self.columns)]

    def parts(self, names: Sequence[str], mask: Mask | None = None) -> Iterator[pd.DataFrame]:
        """These columns of the rows where ``mask`` is true, indexed by their positions, a few thousand at a time.

        There is at least one part, which may be empty.
        """
        if isinstance(mask, pd.Series):
            mask = mask.to_numpy(dtype=bool, na_value=False)
        spans = {group: slice(*ends) for group, ends in enumerate(pairwise(self._starts))}
        file = pq.ParquetFile(pa.BufferReader(self._file), metadata=self._metadata)
        for group in [group for group, span in spans.items() if mask is None or mask[span].any()] or [0]:
            table, index = file.read_row_group(group, list(names), use_threads=False), self.index[spans[group]]
            if mask is not None:
                table, index = table.filter(mask[spans[group]]), index[mask[spans[group]]]
            columns = {name: _unpacked(table[name].combine_chunks(), self._dtypes[name]) for name in names}
            yield pd.DataFrame(columns, index=range(len(index)), copy=False).set_axis(index)


def _packed(part: pd.DataFrame) -> pa.Table:
    """Objects are pickled: Arrow has no type for a column of any lists and dicts, or for text that is not Unicode."""

    def array(column: pd.Series) -> pa.Array:
        if column.dtype != object:
            return pa.array(column)
        return pa.array([None if value is None else pickle.dumps(value) for value in column.tolist()], pa.binary())

    return pa.table({name: array(column) for name, column in part.items()})


def _unpacked(array: pa.Array, dtype: Any) -> pd.Series:
    if dtype != np.dtype(object):
        return array.to_pandas(types_mapper=lambda _: None if isinstance(dtype, np.dtype) else dtype)
    encoded = array.dictionary_encode(null_encoding="encode")  # so that equal values become one object
    distinct = (None if value is None else pickle.loads(value) for value in encoded.dictionary.to_pylist())
    return pd.Series(np.fromiter(distinct, object)[encoded.indices.to_numpy()], dtype=object, copy=False)


# A function that takes this reads only the columns that it needs, and so serves a sweep of any size.
Rows: TypeAlias = pd.DataFrame | RowTable


def parts_of(rows: Rows, names: list[str], mask: Bools | None = None) -> Iterable[pd.DataFrame]:
    """These columns of the rows where ``mask`` is true, a few thousand at a time. A DataFrame is one part."""
    if isinstance(rows, RowTable):
        return rows.parts(names, mask)
    return [rows[names] if mask is None else rows.loc[mask, names]]


def rows_where(rows: Rows, name: str, holds: Callable[[Any], bool]) -> Bools:
    """Whether each value of a column passes a test. The values, such as traces, are never all in memory at once."""
    parts = parts_of(rows, [name])
    return np.concatenate([np.fromiter(map(holds, part[name].tolist()), bool, len(part)) for part in parts])
