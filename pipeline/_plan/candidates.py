"""The methods of one configuration: a single one, or the candidates that ``select`` chooses among."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from marginbench._config.argument_grids import arguments_label, spelt
from marginbench._config.grids import KERNELS, Grid
from marginbench._plan import expansion
from marginbench._plan.expansion import AxisValues
from marginbench.tasks._declarations.axes import KAPPA
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import AXES, FOLLOWED_AXES
from marginbench.tasks._worker.job import SweepMethod

# A grid's formulation with each combination of its arguments, by `arguments_label`.
Variants = Mapping[str | None, Formulation]


@dataclass(frozen=True, kw_only=True, eq=False, slots=True)
class Candidate:
    """What sets one method apart from its configuration's others.

    Attributes:
        selected: Its value of each name that ``select`` chooses.
        labels: The columns that those values fill in a row of the results.
    """

    selected: Mapping[str, Any]
    labels: Mapping[str, Any]


_ONLY = Candidate(selected={}, labels={})


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """A configuration's candidates and their methods, in the order in which they win a tie.

    Attributes:
        labels: The settings that they share, and the label ``select``.
        released_labels: The same as the first release had them, if it also chose among values without effect.
    """

    each: Sequence[Candidate]
    methods: Sequence[SweepMethod]
    labels: Mapping[str, Any]
    released_labels: Mapping[str, Any] | None


class MethodGrid:
    """A grid's methods at one size. ``bare`` has a method without settings for each kernel that they may use."""

    def __init__(self, grid: Grid, bare: Sequence[SweepMethod], variants: Variants) -> None:
        self._grid, self._bare, self._variants = grid, bare, variants
        self._followed = list(dict.fromkeys(FOLLOWED_AXES.values()))
        self._axes: dict[Hashable, tuple[list[AxisValues], AxisValues]] = {}
        self._unset: dict[Hashable, SweepMethod] = {}

    def case(self, fold_values: Mapping[str, Any]) -> Hashable:
        """Equal for values of the fold axes that have the same candidates, as all seeds do."""
        followed = self._followed_values(fold_values)
        return (followed, repr(self._distinct(fold_values))) if self._grid.select else followed

    def candidates(self, fold_values: Mapping[str, Any]) -> Iterator[Candidates]:
        """Those of each configuration with these fold axes."""
        grid, bare = self._grid, self._bare
        (by_kernel, listed), distinct = self._method_axes(fold_values), self._distinct(fold_values)
        values = max(by_kernel, key=len)
        tuned = expansion.argument_candidates(grid)
        untuned = list(expansion.combinations({name: own for name, own in grid.arguments.items() if name not in tuned}))
        for fixed in expansion.combinations({name: values[name] for name in values if name not in listed}):
            given = {**fold_values, **expansion.without_overridden(fixed, fixed)}
            remaining = [expansion.without_overridden(own, fixed) for own in distinct]
            used = {
                name: [one for one in listed[name] if any(one in own.get(name, ()) for own in remaining)]
                for name in listed
            }
            chosen = {name: own for name, own in used.items() if len(own) > 1}
            settings = {**given, **{name: own[0] for name, own in used.items() if len(own) == 1}}
            select = _select_label(bare, chosen, tuned)
            for arguments in untuned:
                found = [
                    self._candidate(method, settings, arguments, axes, trial)
                    for method, own in zip(bare, remaining, strict=True)
                    for axes in expansion.combinations({name: own[name] for name in chosen if name in own})
                    for trial in expansion.combinations(tuned)
                ]
                each, methods = zip(*found, strict=True)
                labels, released = {**settings, "arguments": arguments_label(arguments), "select": select}, None
                if chosen != listed:
                    released = {**given, "arguments": labels["arguments"], "select": _select_label(bare, listed, tuned)}
                yield Candidates(each=each, methods=methods, labels=labels, released_labels=released)

    def _followed_values(self, fold_values: Mapping[str, Any]) -> Hashable:
        return tuple(map(fold_values.get, self._followed))

    def _method_axes(self, fold_values: Mapping[str, Any]) -> tuple[list[AxisValues], AxisValues]:
        """The values of the axes for each kernel, and those of the axes that ``select`` chooses."""
        if (followed := self._followed_values(fold_values)) not in self._axes:
            by_kernel = [expansion.method_axes(self._grid, method.kernels, fold_values) for method in self._bare]
            values = max(by_kernel, key=len)  # they differ only in whether they have kappa
            self._axes[followed] = by_kernel, expansion.candidates(self._grid, values)
        return self._axes[followed]

    def _distinct(self, fold_values: Mapping[str, Any]) -> list[AxisValues]:
        """For each kernel, the values to choose among that differ in effect."""
        by_kernel, listed = self._method_axes(fold_values)
        return [
            {
                name: expansion.with_distinct_effects(name, listed[name], fold_values, method.kernels)
                for name in listed
                if name in own
            }
            for method, own in zip(self._bare, by_kernel, strict=True)
        ]

    def _candidate(
        self,
        bare: SweepMethod,
        settings: Mapping[str, Any],
        arguments: Mapping[str, Any],
        axes: Mapping[str, Any],
        trial: Mapping[str, Any],
    ) -> tuple[Candidate, SweepMethod]:
        """The one with its configuration's ``settings`` and ``arguments``, and its own ``axes`` and ``trial`` ones."""
        settings, label = {**settings, **axes}, arguments_label({**arguments, **trial})
        kappa = settings.get(KAPPA.name)
        if (unset := self._unset.get((bare, label, kappa))) is None:
            kernels = bare.kernels.with_kappa(kappa) if bare.kernels and kappa is not None else bare.kernels
            unset = self._unset[bare, label, kappa] = replace(bare, formulation=self._variants[label], kernels=kernels)
        selected, labels = {**axes, **trial}, {**axes, "arguments": label} if trial else dict(axes)
        if len(self._bare) > 1 and unset.kernels:
            selected[KERNELS] = labels["kernel"] = unset.kernels.name
        return Candidate(selected=selected, labels=labels) if selected else _ONLY, unset.with_settings(settings)


def _select_label(bare: Sequence[SweepMethod], axes: AxisValues, arguments: AxisValues) -> str | None:
    """Such as ``c=0.1|1|10 kappa=scale|2``."""

    def axis_value(name: str, value: Any) -> str:
        if value is None:
            return AXES[name].default or "null"
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    texts = {
        **{name: [axis_value(name, value) for value in values] for name, values in axes.items()},
        **({KERNELS: [spelt(own.kernels.name) for own in bare if own.kernels]} if len(bare) > 1 else {}),
        **{name: list(map(spelt, values)) for name, values in arguments.items()},
    }
    return " ".join(f"{name}={'|'.join(values)}" for name, values in texts.items()) or None
