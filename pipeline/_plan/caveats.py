"""A plan's caveats: what the user should know before any solve, because it could make them misread the results."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from marginbench._config.grids import Grid
from marginbench._config.settings import Settings
from marginbench._plan.candidates import Template
from marginbench._plan.configuration import Configuration, id_of
from marginbench._plan.user_code import variants_of
from marginbench.tasks._common.catalog import locate, parameters_of
from marginbench.tasks._common.wording import listing
from marginbench.tasks._data.imbalance import imbalance
from marginbench.tasks._declarations.axes import FEATURE_SCALING, NORM, SCALER, SCALER_FOR_OWN_DATA
from marginbench.tasks._declarations.measures import ACCURACY, WORST_CASE
from marginbench.tasks._families._base.list_arguments import grid_advice, list_arguments
from marginbench.tasks._families.registry import AXES, label_blind_defaults, learns_kernel_weights

_EVEN_NORM = 1000  # from this norm on the kernel weights are all but equal, so the plain mean is in the sweep


def plan_caveats(
    settings: Settings,
    grids: Sequence[Grid],
    configurations: Sequence[Configuration],
    datasets: Mapping[str, Mapping[str, Any]],
) -> Iterator[str]:
    shapes = {configuration.template: configuration.shape for configuration in configurations}
    templates = list(shapes)
    scored = [template for template in templates if "axis" not in template.labels]
    for grid in grids:
        yield from _on_grid(grid)
    chosen = {name for template in templates for name in template.listed}
    for name in sorted({name for grid in grids if not grid.search for name in grid.select} - chosen):
        yield f"select names {name}, but no formulation here has several values of it that differ in effect."
    searching = {(grid.dataset.name, grid.formulation.name) for grid in grids if grid.search}
    untuned = [template.labels for template in templates if not template.listed]
    for name in (row["formulation"] for row in untuned if (row["dataset"], row["formulation"]) in searching):
        yield f"{name} has nothing to search, so it is not tuned. Give its axes or its _grid_ a range."
    for template in templates:
        for name, default in label_blind_defaults(template.labels).items():
            yield (
                f"{name}={template.labels[name]} looks at the true label, so its accuracy is a bound and not a "
                f"model's. select and refit go by {name}={default}."
            )
    yield from _on_repeated_problems(templates)
    on_several = [template.first_method for template in scored if shapes[template].n_kernels > 1]
    on_several = [] if any(grid.search for grid in grids) else on_several  # there svc has one kernel
    if on_several and all(
        learns_kernel_weights(method.formulation) and (method.get(NORM) or 1) < _EVEN_NORM for method in on_several
    ):
        yield "Learned kernel weights often lose to the plain mean; add svc or qp_unfolded to formulations to see."
    metric = settings.metric
    if metric in WORST_CASE and scored and not any(template.first_method.attack_radius for template in scored):
        yield f"attack_radius is 0, so {metric.name} says no more than accuracy; set attack_radius, such as to 0.1."
    if settings.save and len(scored) < len(templates):
        yield "save keeps nothing of the solves that measure exponents."
    for name in dict.fromkeys(template.labels["dataset"] for template in scored) if metric is ACCURACY else ():
        if cause := imbalance(datasets[name]["class_counts"]):
            remedy = "Consider metric=balanced_accuracy and class_weight=balanced."
            yield f"Accuracy can mislead on {name}: {cause}. {remedy}"


def changed_default(
    settings: Settings, configurations: Sequence[Configuration], stored: Mapping[str, str]
) -> Iterator[str]:
    """Say where the default scaler passes over a folder's results. ``stored`` has its configurations' contents."""
    unset = {grid.dataset.name for grid in settings.grids if grid.axes[SCALER.name] == (None,)}
    passed_over = []
    for new in configurations if stored else ():
        if new.label("dataset") in unset and new.id not in stored:
            earlier = stored.get(id_of(new.labels | {SCALER.name: SCALER.implied}))
            if earlier not in (None, new.content):
                passed_over.append(new.label("dataset"))
    if passed_over:
        yield (
            f"The folder has {listing(dict.fromkeys(passed_over))} under scaler=range. Your own data gets "
            f"{SCALER_FOR_OWN_DATA} by default, so it is solved anew. To resume the earlier results, set scaler=range "
            "and copies=apart."
        )


def _on_grid(grid: Grid) -> Iterator[str]:
    name = grid.formulation.name
    for axis in grid.family.fixed_axes(grid.formulation):
        if grid.axes[axis.name] != (axis.default,):
            yield f"{name} has no axis {axis.name}: it solves with {axis.name}={axis.default}."
    if "global" in grid.axes[FEATURE_SCALING.name]:
        yield "feature_scaling=global fits the scaling on test rows too."
    varied = [argument for argument, values in grid.arguments.items() if len(values) > 1]
    if grid.select and (unselected := [argument for argument in varied if argument not in grid.select]):
        yield f"select does not name {', '.join(unselected)} of {name}, so each value has its own row."
    for _, formulation in variants_of(grid) if not grid.formulation.shipped else ():
        for node, argument in list_arguments({"_target_": formulation.target, **formulation.arguments}):
            parameter = (parameters_of(locate(node["_target_"])) or {}).get(argument)
            if argument not in grid.arguments and parameter and type(parameter.default) in (int, float):
                yield f"{name} gets what is under {argument} as one value. {grid_advice(argument, node[argument])}"


def _on_repeated_problems(templates: Sequence[Template]) -> Iterator[str]:
    """Name each axis whose values give some configurations different labels and the same problem."""
    for name, axis in AXES.items():
        if axis.effect is None or len({template.labels.get(name) for template in templates} - {None}) < 2:
            continue
        first: dict[Hashable, Any] = {}
        for template in templates:
            labels = template.labels
            if (value := labels.get(name)) is None:
                continue
            others = frozenset(label for label in labels.items() if label[0] != name)
            earlier = first.setdefault((others, axis.effect(value, labels, template.first_method.kernels)), value)
            if earlier != value:
                yield (
                    f"{name}={earlier} and {name}={value} pose the same problem in some configurations, such as "
                    f"{labels['formulation']} on {labels['dataset']}, so those rows repeat each other."
                )
                break
