"""A sweep's settings expanded into configurations, each of which is a few fold-solves."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from marginbench._config.settings import Grid, Settings
from marginbench._plan import expansion
from marginbench._plan.inputs import Inputs, Source
from marginbench._store.ledger import Entry
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.folds import Split, check_split, inner_rows, split_rows
from marginbench.tasks._data.preparation import check_noise
from marginbench.tasks._data.sampling import check_sized
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worker.job import Fold, Job, Method, Protocol, digest, formulation_identity


@dataclass(frozen=True, kw_only=True)
class Shape:
    """About how large each of a configuration's problems is."""

    n_train: int
    n_classes: int
    n_kernels: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Configuration:
    """One row of the summary.

    Attributes:
        methods: One, or the candidates of inner cross-validation with their values in ``choices``.
        entries: The content behind each name that it uses.
    """

    id: str
    labels: Mapping[str, Any]
    protocol: Protocol
    folds: Sequence[Fold]
    methods: Sequence[Method]
    choices: Sequence[Mapping[str, Any]]
    inner_folds: int
    data: str
    shape: Shape
    entries: Mapping[str, str]

    @property
    def selects(self) -> bool:
        return len(self.methods) > 1

    def job(self, fold: Fold, candidate: int = 0) -> Job:
        return Job(protocol=self.protocol, fold=fold, method=self.methods[candidate], data=self.data)

    def inner_jobs(self, fold: Fold, candidate: int) -> list[Job]:
        inner = [(self.inner_folds, index) for index in range(self.inner_folds)]
        return [self.job(replace(fold, inner=part), candidate) for part in inner]

    def entry(self) -> Entry:
        kernels = self.methods[0].kernels
        methods = [method.identity for method in self.methods]
        return Entry(
            id=self.id,
            labels=self.labels,
            content=digest(self.protocol.identity, methods, self.selects and self.inner_folds),
            keys={(fold.repeat, fold.index or 0): None if self.selects else self.job(fold).key for fold in self.folds},
            entries=self.entries,
            kernel_names=[member.name for member in kernels.members] if kernels else (),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """All that a sweep will compute. ``payloads`` holds each dataset and, under the name ``code``, the user's files."""

    settings: Settings
    configurations: Sequence[Configuration]
    datasets: Mapping[str, Mapping[str, Any]]
    payloads: Mapping[str, bytes]
    code: str | None
    notes: Sequence[str]


def make_plan(settings: Settings) -> Plan:
    expansion.check_count(settings.grids)
    inputs = Inputs(settings.code_folders)
    # Every kernel is bound before any cell is made, because a dataset's payload is named after its matrices too.
    checked = [_checked(grid, inputs) for grid in settings.grids]
    configurations: dict[str, Configuration] = {}
    for grid, points in checked:
        for point in points:
            for configuration in _expand(grid, point, inputs):
                configurations.setdefault(configuration.id, configuration)
    if not configurations:
        raise InputError("nothing would run: only formulations that learn kernel weights have the axis sizes.kernels")
    if settings.refit:
        _check_refit(list(configurations.values()))
    payloads, code = inputs.payloads()
    datasets = {name: source.description() for name, source in inputs.sources.items()}
    planned = list(configurations.values())
    notes = list(dict.fromkeys(_notes(settings.grids, planned)))
    return Plan(settings=settings, configurations=planned, datasets=datasets, payloads=payloads, code=code, notes=notes)


def _notes(grids: Sequence[Grid], configurations: Sequence[Configuration]) -> Iterator[str]:
    """What could make the user misread the results."""
    for grid in grids:
        formulation = grid.formulation
        for axis, fixed in (("loss", "hinge"), ("norm", 1)):
            if formulation.family == "mkl" and axis not in formulation.axes and grid.axes[axis] != (fixed,):
                yield f"{formulation.name} has no axis {axis}: it solves with {axis}={fixed}."
        if "global" in grid.axes["feature_scaling"]:
            yield "feature_scaling=global fits the scaling on test rows too."
    chosen = {axis for configuration in configurations for axis in configuration.choices[0]}
    for axis in sorted({axis for grid in grids for axis in grid.select} - chosen):
        yield f"select names {axis}, but no formulation here has several values of it to choose from."
    several = {c.methods[0].formulation.name: c.methods[0].formulation for c in configurations if _mixes_kernels(c)}
    if several and all(map(expansion.learns_weights, several.values())):
        yield "Learned kernel weights often lose to the plain mean; add svc or qp_unfolded to formulations to see."


def _mixes_kernels(configuration: Configuration) -> bool:
    return configuration.shape.n_kernels > 1 and configuration.protocol.size is None


def _checked(grid: Grid, inputs: Inputs) -> tuple[Grid, list[expansion.Point]]:
    source = inputs.source(grid.dataset)
    check_noise(source.dataset, max(grid.axes["noise"]))
    if not grid.sizes:
        source.notes.update(dict.fromkeys(check_split(source.dataset, grid.split)))
    elif source.rows is None:
        source.notes["with sizes, each size and repeat draws its own rows and classes instead"] = None
    if grid.select:
        train, _ = min(split_rows(source.dataset, grid.split, seed=0, repeat=0), key=lambda pair: len(pair[0]))
        inner_rows(source.dataset, train, grid.inner_folds, seed=0, repeat=0)
    if grid.formulation.family == "classifier" and not source.dataset.features.shape[1]:
        raise InputError(f"{grid.formulation.name!r} needs features, and dataset {grid.dataset.name!r} has none")
    points = []
    for point in expansion.points(grid):
        if point.size is not None:
            check_sized(source.rows, examples=point.size.examples, classes=point.size.classes)
        if point.kernels is not None:
            _check_kernels(grid, point.kernels)
            point = replace(point, kernels=source.bound(point.kernels, scale=grid.axes["feature_scaling"] != ("none",)))
        points.append(point)
    return replace(grid, formulation=inputs.code.checked(grid.formulation)), points


def _check_kernels(grid: Grid, kernels: KernelSet) -> None:
    noise = max(grid.axes["noise"])
    stored = any(member.type == "precomputed" for member in kernels.members)
    if stored and noise:
        raise InputError(f"noise cannot reach the precomputed kernel {kernels.name!r}; set noise=0")
    if stored and (grid.sizes or grid.dataset.synthetic or grid.dataset.rows):
        raise InputError(
            f"the precomputed kernel {kernels.name!r} needs all of a dataset's rows, not a sample or a draw"
        )
    if not kernels.bounded and any(expansion.method_axes(grid, kernels, noise).get("radius", ())):
        raise InputError(
            f"kernel {kernels.name!r} gives no bound on a move in its feature space, which {grid.formulation.name!r} "
            "needs; give the kernel a feature_radius, or set radius=0"
        )


def _check_refit(configurations: Sequence[Configuration]) -> None:
    candidates = [configuration for configuration in configurations if configuration.protocol.size is None]
    if len(names := {configuration.labels["dataset"] for configuration in candidates}) != 1:
        raise InputError(f"refit needs a sweep over exactly one dataset, without sizes; this one has {len(names)}")
    for configuration in candidates:
        kernels = configuration.methods[0].kernels
        if kernels and not all(member.needs_features for member in kernels.members):
            raise InputError(f"refit makes a model that predicts from features, which kernel {kernels.name!r} cannot")


def _expand(grid: Grid, point: expansion.Point, inputs: Inputs) -> Iterator[Configuration]:
    source, formulation = inputs.source(grid.dataset), grid.formulation
    method = Method(formulation=formulation, kernels=point.kernels)
    entries = {f"dataset {grid.dataset.name}": source.digest}
    entries[f"formulation {formulation.name}"] = formulation_identity(formulation)
    if point.kernels is not None:
        method = replace(method, kernel_code=inputs.code.revision(point.kernels.targets))
        if point.size is None or (grid.kernels and point.size.axis != "kernels"):  # not a bank that the sizes made
            entries[f"kernel {point.kernels.name} on {grid.dataset.name}"] = method.kernels_identity
    common, data, shape = _common_labels(grid, point), source.payload_name, _shape(grid, point, source)
    for drawn in _product({axis: grid.axes[axis] for axis in expansion.PROTOCOL_AXES}):
        protocol = _protocol(grid, point, source, drawn)
        values = expansion.method_axes(grid, point.kernels, protocol.noise)
        selected = expansion.selected(grid, values)
        choices = list(_product(selected))
        for fixed in _product({axis: values[axis] for axis in values if axis not in selected}):
            if fixed.get("n_components") is not None:
                fixed.pop("r_a", None)
            labels = {**common, **drawn, **fixed, "select": _select_label(selected)}
            labels = {name: value for name, value in labels.items() if value is not None}
            yield Configuration(
                id=digest(labels),
                labels=labels,
                protocol=protocol,
                folds=_folds(grid.repeats, expansion.folds(grid)),
                methods=[_method(method, {**fixed, **choice}) for choice in choices],
                choices=choices,
                inner_folds=grid.inner_folds,
                data=data,
                shape=shape,
                entries=entries,
            )


def _product(values: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))


@cache
def _folds(repeats: int, count: int) -> list[Fold]:
    return [Fold(repeat=repeat, index=index) for repeat in range(repeats) for index in range(count)]


def _method(method: Method, values: dict[str, Any]) -> Method:
    if (kappa := values.pop("kappa", None)) is not None and method.kernels is not None:
        values["kernels"] = method.kernels.with_kappa(kappa)
    return replace(method, **values)


def _protocol(grid: Grid, point: expansion.Point, source: Source, drawn: Mapping[str, Any]) -> Protocol:
    holdout = None if grid.dataset.test else grid.split.holdout
    split = grid.split if expansion.folds(grid) > 1 else Split(holdout=holdout)
    return Protocol(
        dataset=None if source.rows is None else source.digest,
        synthetic=None if point.size else grid.dataset.synthetic,
        size=point.size,
        split=Split() if point.size else split,
        **drawn,
    )


def _common_labels(grid: Grid, point: expansion.Point) -> dict[str, Any]:
    labels = {
        "dataset": grid.dataset.name,
        "formulation": grid.formulation.name,
        "family": grid.formulation.family,
        "kernel": point.kernels and point.kernels.name,
    }
    if point.size is not None:
        return {**labels, "axis": point.size.axis, "size": getattr(point.size, point.size.axis), "base": point.base}
    split = f"holdout {grid.split.holdout:g}" if grid.split.holdout else f"{grid.split.folds} folds"
    return {**labels, "split": "fixed test" if grid.dataset.test else split}


def _select_label(selected: Mapping[str, Sequence[float | None]]) -> str | None:
    spelt = {axis: "|".join("scale" if x is None else f"{x:.12g}" for x in values) for axis, values in selected.items()}
    return " ".join(f"{axis}={values}" for axis, values in spelt.items()) or None


def _shape(grid: Grid, point: expansion.Point, source: Source) -> Shape:
    n_kernels = len(point.kernels.members) if point.kernels else 0
    if point.size is not None:
        return Shape(n_train=point.size.examples, n_classes=point.size.classes, n_kernels=n_kernels)
    dataset = source.dataset
    rows = len(dataset.labels)
    n_test = dataset.n_test or rows * (grid.split.holdout or 1 / grid.split.folds)
    return Shape(n_train=int(np.round(rows - n_test)), n_classes=len(dataset.class_names), n_kernels=n_kernels)
