"""The time and memory of fold-solves not yet run, as ranges, from the exponents of those that were."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from marginbench._analysis.exponents import fit_exponents
from marginbench._analysis.labels import group_numbers, groups, method
from marginbench._analysis.large_end import LEAST_SLOPE, LargeEnd
from marginbench._store.results import Results
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.memory import FLOAT_BYTES, STORED_BYTES
from marginbench.tasks._common.types import Floats
from marginbench.tasks._families.registry import FAMILIES

SIZE_COLUMNS = {"examples": "n_train", "classes": "n_classes", "kernels": "n_kernels", "features": "n_features"}
_SIZES = [*SIZE_COLUMNS.values(), "n_test"]
_FITTING = ["solve_seconds", "build_seconds", "prepare_seconds", "certify_seconds"]
_COSTS = [*_FITTING, "score_seconds", "peak_mb", "rise_mb"]
_PREDICTED = ["seconds_low", "seconds_high", "attack_low", "attack_high", "peak_low", "peak_high", "beyond"]
# Distances are in log size, summed over the axes.
_SAME_SIZE = np.log(1.05)  # sizes this close need no exponent: the folds of a dataset differ by a row or two
_NEAR = np.log(1.7)  # measurements this much further than the nearest count too, since the largest sizes have few
# The factors by which a time may be off either way, whatever the size. They are judgements.
_DRIFT = 1.25  # for the machine's load, and for the few problems that were measured
_OTHER_DATASET = 2.0  # for data that is easier or harder. It adds to the distance too
# The most that is allowed for a slope that overhead still hides. Kernel matrices grow so.
_HIDDEN = {"examples": 2, "classes": 2, "kernels": 1, "features": 1}
_CREEP = 0.35  # how far any slope may move beyond the measured sizes, as when data leaves a cache or has left it
_MOST_SLOPE = 4  # what a bend or an error may raise a slope to
# The least and the most exponent of an attack in each of _SIZES. It works on the kernel values of each test row.
_ATTACK_SLOPES = np.array([[0.5, 0, 0.5, 0, 0.5], [1, 1.5, 1, 1, 1]])


def forecast(results: Results, planned: pd.DataFrame) -> pd.DataFrame:
    """``planned`` with the ``_low`` and ``_high`` ends of three ranges, and with how far they extrapolate.

    ``seconds`` is the CPU time of a row's ``planned`` fits, ``attack`` that of its ``attacks``, and ``peak`` the MB of
    one solve. ``beyond`` is the largest factor by which a size exceeds the nearest measurement's. ``planned`` also has
    the LABELS, the fields of ``Shape``, and ``train_least``, the training rows of its smallest solves.
    A range is NaN where it needs a measurement or an exponent that is not known.
    """
    columns = ["dataset", "formulation", "family", "solver", "attack_radius", *_SIZES, *_COSTS]
    rows = results.table.loc[results.table["has_model"], columns]
    exponents = _by_method(fit_exponents(results).dropna(subset="exponent"))
    costs = {name: _CostModel(measured, exponents.get(name)) for name, measured in _by_method(rows).items()}
    cases = group_numbers(planned, ["formulation", "solver", "dataset", "train_least", *_SIZES]).to_numpy(dtype=int)
    distinct = planned.iloc[np.unique(cases, return_index=True)[1]].to_dict("records")
    each = np.full((len(distinct), len(_PREDICTED)), np.nan)
    for place, row in enumerate(distinct):
        if method(row) in costs:
            each[place] = costs[method(row)].predict(row)
    each, counts = each[cases], planned[["planned", "planned", "attacks", "attacks"]].to_numpy(dtype=float)
    each[:, :4] = np.where(counts > 0, counts * each[:, :4], 0)
    return planned.assign(**dict(zip(_PREDICTED, each.T, strict=True)))


def _by_method(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {method(rows.iloc[0]): rows for rows in groups(frame, ["formulation", "solver"])}


class _CostModel:
    """The measured costs and the exponents of one formulation on one solver."""

    def __init__(self, rows: pd.DataFrame, exponents: pd.DataFrame | None) -> None:
        lacking = {**dict.fromkeys([*_FITTING, "rise_mb"], 0), "n_kernels": 1}
        numbers = rows[[*_SIZES, *_COSTS]].astype(float).fillna(lacking)
        numbers["score_seconds"] = numbers["score_seconds"].where(rows["attack_radius"] > 0)
        numbers["log_time"] = np.log(numbers[_FITTING].sum(axis=1).where(lambda time: time > 0))
        by_size = numbers.assign(dataset=rows["dataset"]).groupby(["dataset", *_SIZES], dropna=False)
        self._measured = by_size.mean().reset_index()
        self._drift = np.fmax(_DRIFT, np.exp(np.sqrt(by_size["log_time"].var().mean())))  # or the repeats' spread
        entry = catalog("formulations").get(rows["formulation"].iloc[0], {})
        family = FAMILIES.get(rows["family"].iloc[0])
        self._one_kernel = not (family and family.learns_kernel_weights) or entry.get("mean_kernel", False)
        self._no_kernel = not (family and family.default_kernels)
        self._slopes = {"score_seconds": _ATTACK_SLOPES}
        for name in (*_FITTING, "rise_mb"):
            self._slopes[name] = self._slopes_of(name, exponents)

    def _slopes_of(self, measure: str, exponents: pd.DataFrame | None) -> Floats:
        """The least and the most exponent of a measure in each of _SIZES."""
        slopes = dict.fromkeys(SIZE_COLUMNS, (np.nan, np.nan))
        if measure in _FITTING[1:]:  # a step too short for an exponent of its own grows as the solve does
            slopes = dict(zip(SIZE_COLUMNS, self._slopes["solve_seconds"].T, strict=False))
        # The solver may see only the mean kernel, or only kernel values. Preparation makes those in linear time.
        is_preparing = measure == "prepare_seconds"
        slopes["features"] = 0, float(is_preparing or self._no_kernel)
        if self._one_kernel:
            slopes["kernels"] = (float(is_preparing),) * 2
        for axis, fits in () if exponents is None else exponents[exponents["measure"] == measure].groupby("axis"):
            ranges = [_slope_range(remarks.end, str(axis)) for remarks in fits["remarks"]]
            slopes[str(axis)] = tuple(np.median(ranges, axis=0))
        return np.array([*slopes.values(), (0, 0)]).T

    def predict(self, row: Mapping[Any, Any]) -> list[float]:
        """The values of _PREDICTED for one fold-solve."""
        most = np.array([max(row[name], 1) for name in _SIZES], dtype=float)  # a classifier has no kernels
        sizes = np.array([[row["train_least"], *most[1:]], most])
        # Of shape (2, measured, sizes). Stored rows may lack their number of features.
        steps = np.nan_to_num(np.log(sizes[:, None] / self._measured[_SIZES].to_numpy(dtype=float).clip(min=1)))
        scaled = {name: self._measured[name].to_numpy() * self._growth(name, steps) for name in self._slopes}
        is_other = (self._measured["dataset"] != row["dataset"]).to_numpy()
        distance = np.abs(steps[1, :, :-1]).sum(axis=1) + np.log(_OTHER_DATASET) * is_other
        doubt = (self._drift * _OTHER_DATASET**is_other) ** np.array([[-1], [1]])
        seconds, nearest = _from_nearest(sum(scaled[name] for name in _FITTING) * doubt, distance)
        attack, _ = _from_nearest(scaled["score_seconds"] * doubt, distance + np.abs(steps[1, :, -1]))
        fixed = self._measured["peak_mb"] - self._measured["rise_mb"] - self._kernels_mb(self._measured)
        peak, _ = _from_nearest(scaled["rise_mb"] + fixed.to_numpy() + self._kernels_mb(row), distance)
        beyond = np.exp(steps[1, nearest, :-1].max()) if np.isfinite(seconds).all() else np.nan
        return [*seconds, *attack, *peak, beyond]

    def _kernels_mb(self, sizes: Any) -> Any:
        """The memory of the kernel matrices. They are computed before the solve, so ``rise_mb`` leaves them out."""
        matrices = 0 if self._no_kernel else 1 if self._one_kernel else sizes["n_kernels"]
        return np.minimum(FLOAT_BYTES * matrices * sizes["n_train"] ** 2, STORED_BYTES) / 1e6

    def _growth(self, measure: str, steps: Floats) -> Floats:
        """The least and the most factor by which a measure grows from each measured size."""
        low, high = self._slopes[measure]
        # Overhead flattens a line towards smaller sizes.
        slopes = np.array([np.where(steps[0] > 0, low, high), np.where(steps[1] > 0, high, low / 2)])
        slopes = np.where(np.isnan(slopes) & (np.abs(steps) < _SAME_SIZE), 0, slopes)
        return np.exp((slopes * steps).sum(axis=-1))


def _from_nearest(ranges: Floats, distance: Floats) -> tuple[Floats, int]:
    """The mean of the known (2, measured) ranges that come from the nearest measurements, and the nearest's place."""
    distance = np.where(np.isnan(ranges).any(axis=0), np.inf, distance)
    if np.isinf(least := distance.min()):
        return np.full(2, np.nan), 0
    return ranges[:, distance <= least + min(_NEAR, least)].mean(axis=1), int(distance.argmin())


def _slope_range(end: LargeEnd, axis: str) -> tuple[float, float]:
    """The least and the most that the slope may be beyond the largest size."""
    error = np.nan_to_num(end.slope.error, nan=1)  # one standard error, since the other allowances add to it
    slope, (lower, upper) = end.slope.value, end.line.half_slopes
    grows = slope >= LEAST_SLOPE  # if the cost hardly grows, its shortfall and its bend are only noise
    ends = [slope, slope + grows * end.shortfall]
    if "bend" in end.doubts:  # it may bend as much again
        ends += [upper, upper + grows * (upper - lower)]
    high = min(max(ends) + error, max(slope, _MOST_SLOPE)) + _CREEP
    return max(min(ends) - error - _CREEP, 0), max(high, _HIDDEN[axis] * ("flat" in end.doubts))
