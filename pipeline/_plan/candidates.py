"""The methods of one configuration: a single one, or the candidates that ``select`` chooses among."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from marginbench._config.argument_grids import arguments_label, spelt
from marginbench._config.grids import KERNELS, Grid
from marginbench._plan import expansion
from marginbench._plan.expansion import AxisValues
from marginbench.tasks._families._base.axes import KAPPA
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import AXES
from marginbench.tasks._worker.job import SweepMethod

# A grid's formulation with each combination of its arguments, by `arguments_label`.
Variants = Mapping[str | None, Formulation]


@dataclass(frozen=True, kw_only=True, eq=False, slots=True)
class Candidate:
    """One method, with what sets it apart from its configuration's others.

    Attributes:
        selected: Its value of each name that ``select`` chooses.
        labels: The columns that those values fill in a row of the results.
    """

    method: SweepMethod
    selected: Mapping[str, Any]
    labels: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """A configuration's candidates, in the order in which they win a tie.

    Attributes:
        labels: The settings that they share, and the label ``select``.
        released_labels: The same as release 0.1.0 had them, if it also chose among values without effect.
    """

    each: Sequence[Candidate]
    labels: Mapping[str, Any]
    released_labels: Mapping[str, Any] | None


def candidates_on_fold(
    grid: Grid, bare: Sequence[SweepMethod], variants: Variants, fold_values: Mapping[str, Any]
) -> Iterator[Candidates]:
    """Those of each configuration with these fold axes. ``bare`` has a method without settings for each kernel."""
    by_kernel = [expansion.method_axes(grid, method.kernels, fold_values) for method in bare]
    values = max(by_kernel, key=len)  # they differ only in whether they have kappa
    listed, tuned = expansion.candidates(grid, values), expansion.argument_candidates(grid)
    distinct = [
        {
            name: expansion.with_distinct_effects(name, listed[name], fold_values, method.kernels)
            for name in listed
            if name in own
        }
        for method, own in zip(bare, by_kernel, strict=True)
    ]
    for fixed in expansion.combinations({name: values[name] for name in values if name not in listed}):
        given = {**fold_values, **expansion.without_overridden(fixed, fixed)}
        remaining = [expansion.without_overridden(own, fixed) for own in distinct]
        used = {
            name: [one for one in listed[name] if any(one in own.get(name, ()) for own in remaining)] for name in listed
        }
        chosen = {name: own for name, own in used.items() if len(own) > 1}
        settings = {**given, **{name: own[0] for name, own in used.items() if len(own) == 1}}
        for arguments in expansion.combinations({n: own for n, own in grid.arguments.items() if n not in tuned}):
            each = [
                _candidate(method, variants, settings, arguments, axes, trial, among_kernels=len(bare) > 1)
                for method, own in zip(bare, remaining, strict=True)
                for axes in expansion.combinations({name: own[name] for name in chosen if name in own})
                for trial in expansion.combinations(tuned)
            ]
            select, fixed_arguments = _select_label(bare, chosen, tuned), arguments_label(arguments)
            released = {**given, "arguments": fixed_arguments, "select": _select_label(bare, listed, tuned)}
            yield Candidates(
                each=each,
                labels={**settings, "arguments": fixed_arguments, "select": select},
                released_labels=None if chosen == listed else released,
            )


def _candidate(
    bare: SweepMethod,
    variants: Variants,
    settings: Mapping[str, Any],
    arguments: Mapping[str, Any],
    axes: Mapping[str, Any],
    trial: Mapping[str, Any],
    *,
    among_kernels: bool,
) -> Candidate:
    """The method with its configuration's ``settings`` and ``arguments``, and its own ``axes`` and ``trial`` ones."""
    settings, label = {**settings, **axes}, arguments_label({**arguments, **trial})
    kappa = settings.get(KAPPA.name)
    kernels = bare.kernels.with_kappa(kappa) if bare.kernels and kappa is not None else bare.kernels
    selected, labels = {**axes, **trial}, {**axes, "arguments": label} if trial else dict(axes)
    if among_kernels and kernels:
        selected[KERNELS] = labels["kernel"] = kernels.name
    method = replace(bare, formulation=variants[label], kernels=kernels, settings=settings)
    return Candidate(method=method, selected=selected, labels=labels)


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
