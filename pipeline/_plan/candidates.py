"""The methods of one configuration: a single one, or the candidates that inner cross-validation chooses among."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from marginbench._config.argument_grids import ArgumentSpace, all_values, arguments_label, value_label
from marginbench._config.grids import KERNELS, Grid
from marginbench._config.spaces import Search, combinations, covering, size_of, varies
from marginbench._plan import expansion
from marginbench._plan.expansion import AxisValues
from marginbench._plan.samplers import Point, Spaces, identity_of
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import ATTACK_RADIUS, KAPPA, NOISE, PROBABILITIES, SCALER, WIDTH, Axis
from marginbench.tasks._declarations.measures import LOSSES, WORST_CASE, Measure
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import AXES, label_blind_defaults
from marginbench.tasks._worker.job import SweepMethod

# In a space, a setting is an `Axis`, an argument's name, or this for the position of the kernels among the grid's.
_KERNEL = None


@dataclass(frozen=True, kw_only=True, eq=False, slots=True)
class Candidate:
    """One of a configuration's methods.

    Attributes:
        selected: Its value of each setting that is chosen.
        labels: The columns that those values fill in a row of the results.
        inner_method: The method as inner cross-validation scores it. Unless they differ, it is the same object.
    """

    selected: Mapping[str, Any]
    labels: Mapping[str, Any]
    method: SweepMethod
    inner_method: SweepMethod

    def on_fold(self, fold_values: Mapping[str, Any]) -> Self:
        method = self.method.on_fold(fold_values)
        inner = method if self.inner_method is self.method else self.inner_method.on_fold(fold_values)
        return replace(self, method=method, inner_method=inner)


@dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    """The methods of configurations that differ only in ``seed``. Its labels and methods have the first one's seed.

    Attributes:
        labels: With None for those that do not apply.
        listed: The values and ranges to choose from, by the name of the axis or argument, or "kernels".
        search: What draws each fold's candidates from the ``spaces``. It is None if every point is tried.
        candidates: Those points, in the order in which they win a tie. With a ``search``, a few that span the spaces.
        make: Gives the candidate at a point.
    """

    labels: Mapping[str, Any]
    listed: AxisValues
    spaces: Spaces
    search: Search | None
    candidates: Sequence[Candidate]
    make: Callable[[Point], Candidate]

    @property
    def first_method(self) -> SweepMethod:
        """Its only method, or one that stands for all in what they share."""
        return self.candidates[0].method

    @property
    def methods(self) -> list[SweepMethod]:
        return [candidate.method for candidate in self.candidates]


class MethodGrid:
    """A grid's methods at one size.

    ``by_kernel`` has a method without settings for each kernel that they may use, and ``variant`` gives the formulation
    with some values for the arguments under its ``_grid_``.
    """

    def __init__(
        self,
        grid: Grid,
        by_kernel: Sequence[SweepMethod],
        variant: Callable[[Mapping[str, Any]], Formulation],
        metric: Measure,
    ) -> None:
        self._grid, self._by_kernel, self._variant, self._metric = grid, by_kernel, variant, metric
        self._argument_rows = list(expansion.argument_rows(grid))
        self._without_settings: dict[tuple[Any, ...], SweepMethod] = {}

    def templates(self, fold_values: Mapping[str, Any], common_labels: Mapping[str, Any]) -> Iterator[Template]:
        """That of each configuration with these fold axes."""
        grid, by_kernel = self._grid, self._by_kernel
        axes_by_kernel = [expansion.method_axes(grid, method.kernels, fold_values) for method in by_kernel]
        axes = max(axes_by_kernel, key=len)  # they differ only in whether they have kappa and width
        selected = expansion.candidates(grid, axes)
        distinct = [
            {
                name: expansion.with_distinct_effects(name, values, fold_values, method.kernels)
                for name, values in selected.items()
                if name in its_axes
            }
            for method, its_axes in zip(by_kernel, axes_by_kernel, strict=True)
        ]
        kernel_names = [method.kernels.name for method in by_kernel if method.kernels]
        for fixed in combinations({name: values for name, values in axes.items() if name not in selected}):
            remaining = [expansion.without_overridden(its_axes, fixed) for its_axes in distinct]
            used = {name: _used(values, [its.get(name, ()) for its in remaining]) for name, values in selected.items()}
            chosen = {name: values for name, values in used.items() if varies(values)}
            single = {name: values[0] for name, values in used.items() if values and name not in chosen}
            settings = {**fold_values, **expansion.without_overridden(fixed, fixed), **single}
            if SCALER.name in chosen and (settings[NOISE.name] or settings[ATTACK_RADIUS.name]):
                raise InputError(
                    "select cannot choose the scaler under noise or an attack_radius, since each scaler measures those "
                    "in its own units; take scaler out of select, and each gets its own rows"
                )
            of_axes = [
                {_KERNEL: [position], **{AXES[name]: its_axes[name] for name in chosen if name in its_axes}}
                for position, its_axes in enumerate(remaining)
            ]
            listed = {**chosen, **({KERNELS: kernel_names} if len(by_kernel) > 1 else {})}
            for arguments, of_arguments in self._argument_rows:
                spaces = [{**first, **second} for first in of_axes for second in of_arguments]
                select = _select_label(listed, of_arguments)
                search = grid.search if select else None
                labels = {**common_labels, **settings, "arguments": arguments_label(arguments), "select": select}
                is_drawn = search is not None and sum(map(size_of, spaces)) > search.budget
                points = (point for space in spaces for point in (covering if is_drawn else combinations)(space))
                make = partial(self._candidate, settings, arguments, self._inner_changes(settings))
                yield Template(
                    labels={**labels, "sampler": search and search.sampler},
                    listed={**listed, **all_values(of_arguments)},
                    spaces=spaces,
                    search=search if is_drawn else None,
                    candidates=list(map(make, _distinct(points) if len(of_arguments) > 1 else points)),
                    make=make,
                )

    def _inner_changes(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """How inner cross-validation scores a method otherwise. It goes by no rule that looks at the true label.

        Unless the metric depends on them, ``attack_radius`` and ``probabilities`` are at their defaults, so that all
        their values share one choice.
        """
        changed = label_blind_defaults(settings)
        if self._metric not in WORST_CASE and settings[ATTACK_RADIUS.name] != settings[NOISE.name]:
            changed[ATTACK_RADIUS.name] = settings[NOISE.name]
        if self._metric not in LOSSES and settings[PROBABILITIES.name]:
            changed[PROBABILITIES.name] = None
        return changed

    def _candidate(
        self, settings: Mapping[str, Any], arguments: Mapping[str, Any], inner_changes: Mapping[str, Any], point: Point
    ) -> Candidate:
        """The one at that point, with its configuration's ``settings`` and ``arguments``."""
        axes = {key.name: value for key, value in point.items() if isinstance(key, Axis)}
        tuned = {key: value for key, value in point.items() if isinstance(key, str)}
        settings, label = {**settings, **axes}, arguments_label(arguments := {**arguments, **tuned})
        kappa, width = settings.get(KAPPA.name), settings.get(WIDTH.name)
        if (
            case := (point[_KERNEL], label, kappa, width)
        ) not in self._without_settings:  # so that each is hashed only once
            method = self._by_kernel[point[_KERNEL]]
            kernels = method.kernels and method.kernels.with_kappa(kappa, width or 1.0)
            self._without_settings[case] = replace(method, formulation=self._variant(arguments), kernels=kernels)
        method = self._without_settings[case].with_settings(settings)
        selected, labels = {**axes, **tuned}, {**axes, "arguments": label} if tuned else dict(axes)
        if len(self._by_kernel) > 1 and method.kernels:
            selected[KERNELS] = labels["kernel"] = method.kernels.name
        inner = method.with_settings({**settings, **inner_changes}) if inner_changes else method
        return Candidate(selected=selected, labels=labels, method=method, inner_method=inner)


def _used(values: Sequence[Any], by_kernel: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Those of an axis's values that any kernel has. Where a range has no effect, its kernel has only its low end."""
    kept = [value for its_values in by_kernel for value in its_values]
    return [value for value in values if value in kept] or kept[:1]


def _distinct(points: Iterator[Point]) -> list[Point]:
    """Each point once, though the spaces may overlap."""
    return list({identity_of(point): point for point in points}.values())


def _select_label(axes: AxisValues, of_arguments: Sequence[ArgumentSpace]) -> str | None:
    """Such as ``c=0.1|1|10 kappa=scale|2``, or ``(gamma=0.01..10.0(log) kernel=rbf) or (degree=2..4 kernel=poly)``."""

    def of_axis(name: str, value: Any) -> str:
        if value is None:
            return AXES[name].default or "null"
        return value_label(value) if name == KERNELS else f"{value:.12g}" if isinstance(value, float) else str(value)

    words = [f"{name}={'|'.join(of_axis(name, value) for value in values)}" for name, values in axes.items()]
    spaces = [
        " ".join(f"{name}={'|'.join(map(value_label, values))}" for name, values in space.items())
        for space in of_arguments
    ]
    words.append(" or ".join(f"({space})" for space in spaces) if len(spaces) > 1 else spaces[0])
    return " ".join(filter(None, words)) or None
