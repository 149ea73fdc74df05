"""The rows of a sweep of any size, of which only the columns in use are in memory.

As one DataFrame a million rows take several gigabytes. So they come in parts, and all parts but the last are kept
compressed, column by column.
"""

import pickle
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd

from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._common.types import Bools

_MEMORY_BYTES = 32_000_000  # beyond this, the compressed columns move to a temporary file

Mask: TypeAlias = pd.Series | Bools


class RowTable:
    """Read like a DataFrame, as ``rows[name]``, ``rows[names]`` or ``rows.loc[mask, names]``. Each read unpacks anew.

    ``parts`` must give at least one DataFrame, and all with the same columns and types.
    """

    def __init__(self, parts: Iterable[pd.DataFrame]) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._packed: list[dict[str, tuple[int, int]]] = []  # each column's offset and length in the file
        self._starts = [0]
        remaining = iter(parts)
        self._last = next(remaining)
        for part in remaining:
            self._packed.append({name: self._pack(self._last[name]) for name in self._last.columns})
            self._starts.append(self._starts[-1] + len(self._last))
            self._last = part
        self.index = pd.RangeIndex(self._starts[-1] + len(self._last))
        self.columns = self._last.columns

    def __len__(self) -> int:
        return len(self.index)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowTable, (list(self.parts(list(self.columns))),)

    @overload
    def __getitem__(self, names: str) -> pd.Series: ...

    @overload
    def __getitem__(self, names: list[str]) -> pd.DataFrame: ...

    def __getitem__(self, names: str | list[str]) -> pd.Series | pd.DataFrame:
        return self.read([names])[names] if isinstance(names, str) else self.read(names)

    @property
    def loc(self) -> "_Selector":
        return _Selector(self)

    @cached_property
    def whole(self) -> pd.DataFrame:
        """Every row and column. It stays in memory from then on."""
        return self.read(list(self.columns)) if self._packed else self._last

    def read(self, names: Sequence[str], mask: Mask | None = None) -> pd.DataFrame:
        """These columns of the rows where ``mask`` is true, indexed by their positions in the table."""
        chosen = None if mask is None else _as_array(mask)
        if not self._packed:
            return self._last[list(names)] if chosen is None else self._last.loc[chosen, list(names)]
        index = self.index if chosen is None or chosen.all() else self.index[chosen]
        numbers = self._parts_with(chosen)
        columns = {
            name: pd.concat([self._column(number, name, chosen) for number in numbers], ignore_index=True).set_axis(
                index
            )
            for name in names
        }
        return pd.DataFrame(columns, copy=False)

    def parts(self, names: Sequence[str], mask: Mask | None = None) -> Iterator[pd.DataFrame]:
        """The rows of ``read``, a few thousand at a time. There is at least one part, which may be empty."""
        chosen = None if mask is None else _as_array(mask)
        for number in self._parts_with(chosen):
            span = self._span(number)
            index = self.index[span] if chosen is None else self.index[span][chosen[span]]
            part = pd.DataFrame({name: self._column(number, name, chosen) for name in names}, copy=False)
            yield part.set_axis(index)

    def _span(self, number: int) -> slice:
        return slice(self._starts[number], self._starts[number + 1] if number < len(self._packed) else None)

    def _parts_with(self, chosen: Bools | None) -> list[int]:
        numbers = range(len(self._starts))
        return [number for number in numbers if chosen is None or chosen[self._span(number)].any()] or [numbers[-1]]

    def _column(self, number: int, name: str, chosen: Bools | None) -> pd.Series:
        column = self._unpack(*self._packed[number][name]) if number < len(self._packed) else self._last[name]
        return column if chosen is None else column[chosen[self._span(number)]]

    def _pack(self, column: pd.Series) -> tuple[int, int]:
        values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        content, offset = zlib.compress(pickle.dumps(values), 1), self._file.tell()
        try:
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise MarginbenchError(
                f"cannot keep the rows of this large sweep in {tempfile.gettempdir()}: {error}. No result is lost. "
                "Set TMPDIR to a folder with more room, and run `marginbench report` on the sweep's folder"
            ) from error
        return offset, len(content)

    def _unpack(self, offset: int, length: int) -> pd.Series:
        with self._lock:
            self._file.seek(offset)
            content = self._file.read(length)
        values = pickle.loads(zlib.decompress(content))
        return pd.Series(values, dtype=values.dtype, copy=False)


class _Selector:
    def __init__(self, table: RowTable) -> None:
        self._table = table

    def __getitem__(self, selection: tuple[Mask, list[str]]) -> pd.DataFrame:
        mask, names = selection
        return self._table.read(names, mask)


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


def _as_array(mask: Mask) -> Bools:
    """A missing value counts as false, as in pandas."""
    return mask.to_numpy(dtype=bool, na_value=False) if isinstance(mask, pd.Series) else mask
