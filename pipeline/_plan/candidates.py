"""The methods of one configuration: a single one, or the candidates that ``select`` chooses among."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from marginbench._config.argument_grids import arguments_label, value_label
from marginbench._config.grids import KERNELS, Grid
from marginbench._plan import expansion
from marginbench._plan.expansion import AxisValues
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import ATTACK_RADIUS, KAPPA, NOISE, SCALER
from marginbench.tasks._declarations.measures import WORST_CASE, Measure
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import AXES, label_blind_defaults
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    """The methods of configurations that differ only in ``seed``. Its labels and methods have the first one's seed.

    Attributes:
        labels: With None for those that do not apply.
        listed: The values that ``select`` chooses among, by the name of the axis or argument, or "kernels".
        candidates: One, or those that inner cross-validation chooses among, in the order in which they win a tie.
        methods: Each candidate's.
        inner_methods: Those as inner cross-validation scores them. Unless they differ, it is the same object.
    """

    labels: Mapping[str, Any]
    listed: AxisValues
    candidates: Sequence[Candidate]
    methods: Sequence[SweepMethod]
    inner_methods: Sequence[SweepMethod]


class MethodGrid:
    """A grid's methods at one size. ``by_kernel`` has a method without settings for each kernel that they may use."""

    def __init__(self, grid: Grid, by_kernel: Sequence[SweepMethod], variants: Variants, metric: Measure) -> None:
        self._grid, self._by_kernel, self._variants, self._metric = grid, by_kernel, variants, metric
        self._variant = cache(self._make_variant)  # so that its code and its kernels are hashed once

    def templates(self, fold_values: Mapping[str, Any], common_labels: Mapping[str, Any]) -> Iterator[Template]:
        """That of each configuration with these fold axes."""
        grid, by_kernel = self._grid, self._by_kernel
        axes_by_kernel = [expansion.method_axes(grid, method.kernels, fold_values) for method in by_kernel]
        axes = max(axes_by_kernel, key=len)  # they differ only in whether they have kappa
        selected = expansion.candidates(grid, axes)
        distinct = [
            {
                name: expansion.with_distinct_effects(name, values, fold_values, method.kernels)
                for name, values in selected.items()
                if name in its_axes
            }
            for method, its_axes in zip(by_kernel, axes_by_kernel, strict=True)
        ]
        tuned = expansion.argument_candidates(grid)
        untuned = {name: values for name, values in grid.arguments.items() if name not in tuned}
        kernel_names = [method.kernels.name for method in by_kernel if method.kernels]
        for fixed in expansion.combinations({name: values for name, values in axes.items() if name not in selected}):
            remaining = [expansion.without_overridden(its_axes, fixed) for its_axes in distinct]
            used = {
                name: [value for value in values if any(value in its_axes.get(name, ()) for its_axes in remaining)]
                for name, values in selected.items()
            }
            chosen = {name: values for name, values in used.items() if len(values) > 1}
            single = {name: values[0] for name, values in used.items() if len(values) == 1}
            settings = {**fold_values, **expansion.without_overridden(fixed, fixed), **single}
            if SCALER.name in chosen and (settings[NOISE.name] or settings[ATTACK_RADIUS.name]):
                raise InputError(
                    "select cannot choose the scaler under noise or an attack_radius, since each scaler measures those "
                    "in its own units; take scaler out of select, and each gets its own rows"
                )
            listed = {**chosen, **({KERNELS: kernel_names} if len(by_kernel) > 1 else {}), **tuned}
            select = _select_label(listed, chosen)
            for arguments in expansion.combinations(untuned):
                found = [
                    self._candidate(method, settings, arguments, axis_values, trial)
                    for method, its_axes in zip(by_kernel, remaining, strict=True)
                    for axis_values in expansion.combinations({n: its_axes[n] for n in chosen if n in its_axes})
                    for trial in expansion.combinations(tuned)
                ]
                candidates, methods = zip(*found, strict=True)
                labels = {**common_labels, **settings, "arguments": arguments_label(arguments), "select": select}
                inner = self._inner_methods(methods, labels)
                yield Template(
                    labels=labels, listed=listed, candidates=candidates, methods=methods, inner_methods=inner
                )

    def _inner_methods(self, methods: Sequence[SweepMethod], labels: Mapping[str, Any]) -> Sequence[SweepMethod]:
        """The methods as inner cross-validation scores them: by no rule that looks at the true label.

        Unless the metric depends on it, ``attack_radius`` is at its default, so that all its values share one choice.
        """
        changed, noise = label_blind_defaults(labels), labels[NOISE.name]
        if self._metric not in WORST_CASE and methods[0].attack_radius != noise:
            changed[ATTACK_RADIUS.name] = noise
        return [method.with_settings({**method.settings, **changed}) for method in methods] if changed else methods

    def _candidate(
        self,
        method: SweepMethod,
        settings: Mapping[str, Any],
        arguments: Mapping[str, Any],
        axes: Mapping[str, Any],
        trial: Mapping[str, Any],
    ) -> tuple[Candidate, SweepMethod]:
        """The one with its configuration's ``settings`` and ``arguments``, and its own ``axes`` and ``trial`` ones."""
        settings, label = {**settings, **axes}, arguments_label({**arguments, **trial})
        variant = self._variant(method, label, settings.get(KAPPA.name))
        selected, labels = {**axes, **trial}, {**axes, "arguments": label} if trial else dict(axes)
        if len(self._by_kernel) > 1 and variant.kernels:
            selected[KERNELS] = labels["kernel"] = variant.kernels.name
        return Candidate(selected=selected, labels=labels), variant.with_settings(settings)

    def _make_variant(self, method: SweepMethod, arguments: str | None, kappa: float | None) -> SweepMethod:
        """The method with the arguments of that label, and with that width in its kernels."""
        kernels = method.kernels.with_kappa(kappa) if method.kernels and kappa is not None else method.kernels
        return replace(method, formulation=self._variants[arguments], kernels=kernels)


def _select_label(listed: AxisValues, axes: Container[str]) -> str | None:
    """Such as ``c=0.1|1|10 kappa=scale|2``. The names that are no ``axes`` are a user's arguments, or the kernels."""

    def text(name: str, value: Any) -> str:
        if name not in axes:
            return value_label(value)
        if value is None:
            return AXES[name].default or "null"
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    return " ".join(f"{name}={'|'.join(text(name, value) for value in listed[name])}" for name in listed) or None
