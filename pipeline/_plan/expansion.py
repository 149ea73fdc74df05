"""Which axes a formulation uses and the values that they take: all that is needed to count a grid."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from marginbench._config.settings import Grid
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._kernels.spec import KernelSet, bank, parse_kernels
from marginbench.tasks._worker.job import Size

MAX_FOLD_SOLVES = 1_000_000
PROTOCOL_AXES = ("noise", "seed", "feature_scaling", "noise_on")
_TRUNCATION = ("kappa", "r_a", "n_components")
_FAMILY_AXES = {
    "robust": (*_TRUNCATION, "nu", "tol", "components_from", "ties"),
    "mkl": (*_TRUNCATION, "c", "tol"),
    "baseline": (*_TRUNCATION, "c"),
    "classifier": (),
}
# What null means. These are the estimators' defaults too, but for the robust family's tol.
_ROBUST_DEFAULTS: dict[str, Any] = {"r_a": 0.99, "tol": 1e-4, "kernels": "rbf"}
_OTHER_DEFAULTS: dict[str, Any] = {"r_a": 1.0, "tol": 1e-3, "kernels": "rbf_bank"}


@dataclass(frozen=True, kw_only=True)
class Point:
    """A set of kernels, at one size if the grid has sizes."""

    kernels: KernelSet | None
    size: Size | None = None
    base: str | None = None


def learns_weights(formulation: Formulation) -> bool:
    return formulation.family == "mkl" and not formulation.mean_kernel


def points(grid: Grid) -> Iterator[Point]:
    family = grid.formulation.family
    given: tuple[KernelSet | None, ...] = (None,)
    if family != "classifier":
        given = grid.kernels or (parse_kernels(_defaults(grid)["kernels"]),)
    if not grid.sizes:
        yield from (Point(kernels=kernels) for kernels in given)
    for axis, values in grid.sizes.items():
        if axis == "kernels" and not learns_weights(grid.formulation):
            continue
        banked = axis == "kernels" or (grid.kernels is None and family in ("mkl", "baseline"))
        fixed = [name for name in grid.base if name != axis and (banked or name != "kernels")]
        base = " ".join(f"{name}={grid.base[name]}" for name in fixed)
        for value in values:
            size = Size(axis=axis, **{**grid.base, axis: value})
            sets = (KernelSet("rbf_bank", bank(size.kernels).members),) if banked else given
            yield from (Point(kernels=kernels, size=size, base=base) for kernels in sets)


def method_axes(grid: Grid, kernels: KernelSet | None, noise: float) -> dict[str, tuple[Any, ...]]:
    """The distinct values of each axis that applies, with words such as ``noise`` resolved."""
    meanings: dict[str, dict[Any, Any]] = {"radius": {"noise": noise}, "kappa": {"scale": None}}
    meanings.update({axis: {None: _defaults(grid)[axis]} for axis in ("r_a", "tol")})
    axes = {
        axis: tuple(dict.fromkeys(meanings.get(axis, {}).get(value, value) for value in grid.axes[axis]))
        for axis in (*_FAMILY_AXES[grid.formulation.family], *grid.formulation.axes)
    }
    if kernels is not None and not kernels.has_kappa:
        del axes["kappa"]
    if "r_a" in axes and None not in axes["n_components"]:
        del axes["r_a"]
    return axes


def selected(grid: Grid, axes: Mapping[str, tuple[Any, ...]]) -> dict[str, list[Any]]:
    """The axes to choose by inner cross-validation, each with its candidates from the smallest."""
    return {axis: sorted(axes[axis], key=lambda x: x or 0) for axis in grid.select if len(axes.get(axis, ())) > 1}


def folds(grid: Grid) -> int:
    return 1 if grid.sizes or grid.dataset.test or grid.split.holdout else grid.split.folds


def check_count(grids: tuple[Grid, ...]) -> None:
    """Refuse too large a sweep by arithmetic, before any data is read or any cell is made."""
    total = 0
    for grid in grids:
        each = grid.repeats * folds(grid) * math.prod(len(grid.axes[axis]) for axis in PROTOCOL_AXES[1:])
        for point in points(grid):
            for noise in grid.axes["noise"]:
                axes = method_axes(grid, point.kernels, noise)
                cells = math.prod(map(len, axes.values()))
                candidates = math.prod(map(len, selected(grid, axes).values()))
                total += each * (cells * grid.inner_folds + cells // candidates if candidates > 1 else cells)
    if total > MAX_FOLD_SOLVES:
        raise InputError(f"this grid has {total:,} fold-solves, and the limit is {MAX_FOLD_SOLVES:,}; split the sweep")


def _defaults(grid: Grid) -> dict[str, Any]:
    return _ROBUST_DEFAULTS if grid.formulation.family == "robust" else _OTHER_DEFAULTS
