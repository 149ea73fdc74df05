"""What a plan tells the user before any solve, because it could make them misread the results."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from marginbench._config.grids import Grid
from marginbench._plan.configuration import Configuration, Template
from marginbench.tasks._data.imbalance import imbalance
from marginbench.tasks._declarations.axes import FEATURE_SCALING, NORM
from marginbench.tasks._declarations.measure import Measure
from marginbench.tasks._declarations.measures import ACCURACY, WORST_CASE
from marginbench.tasks._families.registry import AXES, label_blind_defaults, learns_kernel_weights

_EVEN_NORM = 1000  # from this norm on the kernel weights are all but equal, so the plain mean is in the sweep


def plan_notes(grids: Sequence[Grid], configurations: Sequence[Configuration]) -> Iterator[str]:
    for grid in grids:
        for axis in grid.family.fixed_axes(grid.formulation):
            if grid.axes[axis.name] != (axis.default,):
                yield f"{grid.formulation.name} has no axis {axis.name}: it solves with {axis.name}={axis.default}."
        if "global" in grid.axes[FEATURE_SCALING.name]:
            yield "feature_scaling=global fits the scaling on test rows too."
        if grid.select and (fixed := [n for n, own in grid.arguments.items() if len(own) > 1 and n not in grid.select]):
            yield f"select does not name {', '.join(fixed)} of {grid.formulation.name}, so each value has its own row."
    templates = dict.fromkeys(own.template for own in configurations)
    chosen = {name for template in templates for own in template.candidates for name in own.selected}
    for name in sorted({name for grid in grids for name in grid.select} - chosen):
        yield f"select names {name}, but no formulation here has several values of it that differ in effect."
    yield from _label_aware_notes(templates)
    yield from _repeated_problem_notes(configurations)
    on_several = [own.methods[0] for own in templates if own.shape.n_kernels > 1 and "axis" not in own.labels]
    if on_several and all(
        learns_kernel_weights(own.formulation) and (own.get(NORM) or 1) < _EVEN_NORM for own in on_several
    ):
        yield "Learned kernel weights often lose to the plain mean; add svc or qp_unfolded to formulations to see."


def imbalance_notes(
    datasets: Mapping[str, Mapping[str, Any]], configurations: Sequence[Configuration], metric: Measure[Any]
) -> Iterator[str]:
    for name in dict.fromkeys(own.label("dataset") for own in configurations) if metric is ACCURACY else ():
        if cause := imbalance(datasets[name]["class_counts"]):
            remedy = "Consider metric=balanced_accuracy and class_weight=balanced."
            yield f"Accuracy can mislead on {name}: {cause}. {remedy}"


def attack_notes(configurations: Sequence[Configuration], metric: Measure[Any]) -> Iterator[str]:
    radii = (own.template.methods[0].attack_radius for own in configurations)
    if metric in WORST_CASE and configurations and not any(radii):
        yield f"attack_radius is 0, so {metric.name} says no more than accuracy; set attack_radius, such as to 0.1."


def _label_aware_notes(templates: Iterable[Template]) -> Iterator[str]:
    for template in templates:
        for name, default in label_blind_defaults(template.labels).items():
            yield (
                f"{name}={template.labels[name]} looks at the true label, so its accuracy is a bound and not a "
                f"model's. select and refit go by {name}={default}."
            )


def _repeated_problem_notes(configurations: Sequence[Configuration]) -> Iterator[str]:
    """Name each axis whose values give some configurations different labels and the same problem."""
    for name, axis in AXES.items():
        if axis.effect is None or len({own.label(name) for own in configurations} - {None}) < 2:
            continue
        effects = [
            (own, value, axis.effect(value, own.protocol.settings, own.template.methods[0].kernels))
            for own in configurations
            if (value := own.label(name)) is not None
        ]
        values_with = Counter(effect for _, effect in {(value, effect) for _, value, effect in effects})
        first: dict[Hashable, Any] = {}
        for own, value, effect in effects:
            if values_with[effect] < 2:
                continue
            others = frozenset(item for item in own.labels.items() if item[0] != name)
            if (earlier := first.setdefault((others, effect), value)) != value:
                yield (
                    f"{name}={earlier} and {name}={value} pose the same problem in some configurations, such as "
                    f"{own.labels['formulation']} on {own.labels['dataset']}, so those rows repeat each other."
                )
                break
