"""A large sweep's tables without waste: each is computed once, and its groups and rows are made when looked at."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, overload

import numpy as np
import pandas as pd

from marginbench._store.results import Results

_BLOCK_ROWS = 500


def once_per_sweep(compute: Callable[[Results], pd.DataFrame]) -> Callable[[Results], pd.DataFrame]:
    """A decorator that keeps a table with the results that it was computed from."""
    return wraps(compute)(lambda results: results.derived(compute))


class Groups(Sequence[pd.DataFrame]):
    """The rows with each of the ``numbers``, which count from 0. Only a slice or an index copies any rows."""

    def __init__(self, frame: pd.DataFrame, numbers: pd.Series) -> None:
        codes = numbers.to_numpy(dtype=int)
        self._frame, self._order = frame, np.argsort(codes, kind="stable")
        self.sizes = np.bincount(codes)
        self._ends = np.cumsum(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, place: int) -> pd.DataFrame: ...

    @overload
    def __getitem__(self, place: slice) -> list[pd.DataFrame]: ...

    def __getitem__(self, place: int | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(place, slice):
            return [self[number] for number in range(len(self))[place]]
        end, size = self._ends[place], self.sizes[place]
        if size == len(self._frame):
            return self._frame.copy(deep=False)
        return self._frame.take(self._order[end - size : end])


def records(frame: pd.DataFrame) -> Iterator[Mapping[Any, Any]]:
    """The rows as ``frame.to_dict("records")`` has them. Only the values that are read become Python objects."""

    @lru_cache(maxsize=2 * frame.shape[1])
    def block(name: str, number: int) -> list[Any]:
        part = frame[name].iloc[number * _BLOCK_ROWS : (number + 1) * _BLOCK_ROWS]
        return [None if value is pd.NA else value for value in part.tolist()]

    names = list(frame.columns)
    return (_Record(names, block, position) for position in range(len(frame)))


class _Record(Mapping[Any, Any]):
    __slots__ = ("_block", "_names", "_position")

    def __init__(self, names: Sequence[str], block: Callable[[str, int], list[Any]], position: int) -> None:
        self._names, self._block, self._position = names, block, position

    def __getitem__(self, name: str) -> Any:
        number, offset = divmod(self._position, _BLOCK_ROWS)
        return self._block(name, number)[offset]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
