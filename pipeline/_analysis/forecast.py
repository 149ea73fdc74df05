"""The time and memory of fold-solves not yet run, from the exponents of those that were."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.exponents import fit_exponents
from marginbench._analysis.labels import group_numbers, groups, method
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.memory import FLOAT_BYTES, STORED_BYTES
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.registry import FAMILIES

_AXES = {"examples": "n_train", "classes": "n_classes", "kernels": "n_kernels"}
_SIZES = list(_AXES.values())
_TIMES = ["solve_seconds", "build_seconds", "prepare_seconds"]
_SAME_SIZE = np.log(1.05)  # sizes this close need no exponent: the folds of a dataset differ by a row or two
_OTHER_DATASET = np.log(2)  # added to the distance in log size, to prefer measurements of the same dataset


def forecast(results: Results, planned: pd.DataFrame) -> pd.DataFrame:
    """``planned`` with ``seconds``, the CPU time of all a row's fold-solves, and ``peak_mb``, the memory of one.

    ``planned`` has the LABELS, ``n_train``, ``n_classes``, ``n_kernels`` and ``planned``. Each row is scaled from the
    nearest size measured for its formulation and solver. It is NaN where that needs an exponent that is not known.
    """
    columns = ["dataset", "formulation", "family", "solver", *_SIZES, *_TIMES, "peak_mb", "rise_mb"]
    measured = _by_method(results.table.loc[results.table["has_model"], columns])
    exponents = _by_method(fit_exponents(results).dropna(subset="exponent"))
    costs = {name: _CostModel(rows, exponents.get(name)) for name, rows in measured.items()}
    cases = group_numbers(planned, ["formulation", "solver", "dataset", *_SIZES]).to_numpy(dtype=int)
    distinct = planned.iloc[np.unique(cases, return_index=True)[1]].to_dict("records")
    predictions = [costs[method(row)].predict(row) if method(row) in costs else [np.nan, np.nan] for row in distinct]
    seconds, peak_mb = np.reshape(predictions, (-1, 2))[cases].T
    return planned.assign(seconds=seconds * planned["planned"].to_numpy(dtype=float), peak_mb=peak_mb)


def _by_method(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {method(rows.iloc[0]): rows for rows in groups(frame, ["formulation", "solver"])}


class _CostModel:
    """The measured costs and the exponents of one formulation on one solver."""

    def __init__(self, rows: pd.DataFrame, exponents: pd.DataFrame | None) -> None:
        numbers = rows[[*_SIZES, *_TIMES, "peak_mb", "rise_mb"]].astype(float)
        numbers = numbers.fillna({"n_kernels": 1, "build_seconds": 0, "prepare_seconds": 0, "rise_mb": 0})
        by_size = numbers.assign(dataset=rows["dataset"]).groupby(["dataset", *_SIZES])
        self._measured = by_size.mean().reset_index()
        entry = catalog("formulations").get(rows["formulation"].iloc[0], {})
        family = FAMILIES.get(rows["family"].iloc[0])
        one_kernel = not (family and family.learns_kernel_weights) or entry.get("mean_kernel", False)
        self._one_kernel, self._no_kernel = one_kernel, not (family and family.default_kernels)
        self._slopes = {name: _slopes(exponents, name, one_kernel=one_kernel) for name in (*_TIMES, "rise_mb")}
        for name in _TIMES:  # a step too short to have an exponent of its own is taken to grow as the solve does
            slopes = self._slopes[name]
            self._slopes[name] = np.where(np.isnan(slopes), self._slopes["solve_seconds"], slopes)

    def predict(self, row: Mapping[Any, Any]) -> list[float]:
        """The seconds and the peak memory in MB of one fold-solve, scaled from the nearest measured size."""
        # A classifier has no kernels.
        sizes = np.array([1 if pd.isna(row[name]) else max(row[name], 1) for name in _SIZES], dtype=float)
        steps = np.log(sizes / self._measured[_SIZES].to_numpy(dtype=float))
        distance = np.abs(steps).sum(axis=1) + _OTHER_DATASET * (self._measured["dataset"] != row["dataset"]).to_numpy()
        distance[np.isnan(self._growth("solve_seconds", steps))] = np.inf
        if not np.isfinite(distance).any():
            return [np.nan, np.nan]
        nearest = int(np.nanargmin(distance))
        reference, step = self._measured.iloc[nearest], steps[nearest]
        seconds = sum(reference[name] * self._growth(name, step) for name in _TIMES)
        extra_rise = reference["rise_mb"] * (self._growth("rise_mb", step) - 1)
        return [seconds, reference["peak_mb"] + extra_rise + self._kernels_mb(row) - self._kernels_mb(reference)]

    def _kernels_mb(self, sizes: Any) -> float:
        """The memory of the kernel matrices. They are computed before the solve, so ``rise_mb`` leaves them out."""
        matrices = 0 if self._no_kernel else 1 if self._one_kernel else sizes["n_kernels"]
        return min(FLOAT_BYTES * matrices * sizes["n_train"] ** 2, STORED_BYTES) / 1e6

    def _growth(self, measure: str, steps: Floats) -> Floats:
        """The factor by which a measure grows over (..., axes) steps in log size."""
        overall, tail = self._slopes[measure]
        slopes = np.where(steps > 0, tail, overall)
        slopes = np.where(np.isnan(slopes) & (np.abs(steps) < _SAME_SIZE), 0, slopes)
        return np.exp((slopes * steps).sum(axis=-1))


def _slopes(exponents: pd.DataFrame | None, measure: str, *, one_kernel: bool) -> Floats:
    """The exponents of a measure, of shape (2, axes): over all sizes, and over the larger half alone.

    The second row is for scaling up, because fixed overhead at small sizes makes the first too low.
    """
    slopes = np.full((2, len(_AXES)), np.nan)
    if exponents is not None:
        fits = exponents[exponents["measure"] == measure].groupby("axis")[["exponent", "tail_exponent"]].median()
        slopes = np.maximum(fits.reindex(list(_AXES)).to_numpy(dtype=float).T, 0)
    if one_kernel and np.isnan(slopes[0, -1]):
        # The solver sees only the mean kernel, so only preparation grows with the number of kernels, and linearly.
        slopes[:, -1] = measure == "prepare_seconds"
    return slopes
