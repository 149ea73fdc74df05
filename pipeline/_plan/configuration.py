"""A grid expanded into configurations, each of which is a few fold-solves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from marginbench._config.grids import Grid
from marginbench._plan import expansion
from marginbench._plan.expansion import KernelsAtSize
from marginbench._plan.inputs import Source
from marginbench._plan.user_code import UserCode
from marginbench._store.ledger import Entry
from marginbench.tasks._data.folds import Split
from marginbench.tasks._families._base.axes import KAPPA
from marginbench.tasks._families.registry import AXES, label_blind_defaults, without_new_defaults
from marginbench.tasks._worker.job import Fold, InnerFold, Job, Protocol, SweepMethod
from marginbench.tasks._worker.keys import digest, formulation_identity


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
        data: The name of its dataset's payload.
        entries: A hash of the content of each dataset, kernel and formulation that it names.
        supersedes: The id that it would have if ``select`` also chose among values without effect, as it did in
            release 0.1.0. A folder's rows under that id give way to this one's.
    """

    id: str
    labels: Mapping[str, Any]
    protocol: Protocol
    folds: Sequence[Fold]
    methods: Sequence[SweepMethod]
    choices: Sequence[Mapping[str, Any]]
    inner_folds: int
    data: str
    shape: Shape
    entries: Mapping[str, str]
    supersedes: str | None = None

    @property
    def selects(self) -> bool:
        return len(self.methods) > 1

    @property
    def timed(self) -> bool:
        """Whether it belongs to a scaling sweep, so that its times are fitted."""
        return self.protocol.size is not None

    @cached_property
    def inner_methods(self) -> Sequence[SweepMethod]:
        """The candidates as inner cross-validation scores them: by no rule that looks at the true label."""
        if not (blind := label_blind_defaults(self.labels)):
            return self.methods
        return [replace(method, settings={**method.settings, **blind}) for method in self.methods]

    def job(self, fold: Fold, candidate: int = 0) -> Job:
        return Job(protocol=self.protocol, fold=fold, method=self.methods[candidate], data=self.data)

    def inner_jobs(self, fold: Fold, candidate: int) -> list[Job]:
        inner = [InnerFold(self.inner_folds, index) for index in range(self.inner_folds)]
        method = self.inner_methods[candidate]
        return [
            Job(protocol=self.protocol, fold=replace(fold, inner=part), method=method, data=self.data) for part in inner
        ]

    @cached_property
    def content(self) -> str:
        """A hash of what it computes on a fold, whatever its parts are called."""
        methods = list(self.methods)
        if self.selects and self.inner_methods is not self.methods:
            methods += self.inner_methods  # so that a folder keeps no choice that was scored by another rule
        return digest(
            self.protocol.identity, [method.identity for method in methods], self.selects and self.inner_folds
        )

    def entry(self) -> Entry:
        """As the ledger stores it."""
        kernels = self.methods[0].kernels
        return Entry(
            id=self.id,
            labels=self.labels,
            content=self.content,
            keys={(fold.repeat, fold.index or 0): None if self.selects else self.job(fold).key for fold in self.folds},
            entries=self.entries,
            kernel_names=[member.name for member in kernels.members] if kernels else (),
            supersedes=self.supersedes,
        )


def configurations_of(grid: Grid, source: Source, code: UserCode) -> Iterator[Configuration]:
    formulation = code.with_revision(grid.formulation)
    for point in expansion.kernels_at_sizes(grid):
        kernels = point.kernels and source.bound[point.kernels]
        kernel_code = code.revision(kernels.targets) if kernels else ""
        bare = SweepMethod(formulation=formulation, kernels=kernels, kernel_code=kernel_code, settings={})
        yield from _configurations_at(grid, point, source, bare)


def _configurations_at(grid: Grid, point: KernelsAtSize, source: Source, bare: SweepMethod) -> Iterator[Configuration]:
    """The configurations with one set of kernels at one size. ``bare`` is their method before it has any settings."""
    common, shape = _common_labels(grid, point), _shape(grid, point, source, bare)
    entries, folds = _entries(grid, point, source, bare), _folds(grid.repeats, expansion.fold_count(grid))
    for fold_values in expansion.combinations(expansion.fold_axes(grid)):
        protocol = _protocol(grid, point, source, fold_values)
        values = expansion.method_axes(grid, bare.kernels, fold_values)
        listed = expansion.candidates(grid, values)
        distinct = {
            name: expansion.with_distinct_effects(name, listed[name], fold_values, bare.kernels) for name in listed
        }
        for fixed in expansion.combinations({name: values[name] for name in values if name not in listed}):
            given = {**fold_values, **expansion.without_overridden(fixed, fixed)}
            remaining = expansion.without_overridden(distinct, fixed)
            candidates = {name: own for name, own in remaining.items() if len(own) > 1}
            settings = {**given, **{name: own[0] for name, own in remaining.items() if name not in candidates}}
            labels, choices = _labels(common, settings, candidates), list(expansion.combinations(candidates))
            yield Configuration(
                id=_id(labels),
                labels=labels,
                protocol=protocol,
                folds=folds,
                methods=[_with_settings(bare, {**settings, **choice}) for choice in choices],
                choices=choices,
                inner_folds=grid.inner_folds,
                data=source.payload_name,
                shape=shape,
                entries=entries,
                supersedes=None if candidates == listed else _id(_labels(common, given, listed)),
            )


def _labels(common: Mapping[str, Any], settings: Mapping[str, Any], candidates: expansion.AxisValues) -> dict[str, Any]:
    labels = {**common, **settings, "select": _select_label(candidates)}
    return {name: value for name, value in labels.items() if value is not None}


def _id(labels: Mapping[str, Any]) -> str:
    return digest(without_new_defaults(labels))


@cache
def _folds(repeats: int, count: int) -> list[Fold]:
    return [Fold(repeat=repeat, index=index) for repeat in range(repeats) for index in range(count)]


def _with_settings(bare: SweepMethod, settings: Mapping[str, Any]) -> SweepMethod:
    kappa = settings.get(KAPPA.name)
    kernels = bare.kernels.with_kappa(kappa) if bare.kernels and kappa is not None else bare.kernels
    return replace(bare, kernels=kernels, settings=settings)


def _entries(grid: Grid, point: KernelsAtSize, source: Source, bare: SweepMethod) -> dict[str, str]:
    entries = {
        f"dataset {grid.dataset.name}": source.digest,
        f"formulation {grid.formulation.name}": formulation_identity(bare.formulation),
    }
    # A bank that is generated for each size differs between sizes, which must not look like an edit.
    if bare.kernels is not None and (point.size is None or (grid.kernels and point.size.axis != "kernels")):
        entries[f"kernel {bare.kernels.name} on {grid.dataset.name}"] = bare.kernels_identity
    return entries


def _protocol(grid: Grid, point: KernelsAtSize, source: Source, fold_values: Mapping[str, Any]) -> Protocol:
    # Leave overridden settings out of the key, since they do not affect the result.
    if point.size is not None or grid.dataset.test:
        split = Split()
    else:
        split = Split(holdout=grid.split.holdout) if grid.split.holdout else grid.split
    return Protocol(
        dataset=None if source.rows is None else source.digest,
        synthetic=None if point.size else grid.dataset.synthetic,
        size=point.size,
        split=split,
        settings=fold_values,
    )


def _common_labels(grid: Grid, point: KernelsAtSize) -> dict[str, Any]:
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


def _select_label(candidates: expansion.AxisValues) -> str | None:
    """Such as ``c=0.1|1|10 kappa=scale|2``."""

    def spelt(name: str, value: Any) -> str:
        if value is None:
            return AXES[name].default or "null"
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    parts = [f"{name}={'|'.join(spelt(name, value) for value in values)}" for name, values in candidates.items()]
    return " ".join(parts) or None


def _shape(grid: Grid, point: KernelsAtSize, source: Source, bare: SweepMethod) -> Shape:
    n_kernels = len(bare.kernels.members) if bare.kernels else 0
    if point.size is not None:
        return Shape(n_train=point.size.examples, n_classes=point.size.classes, n_kernels=n_kernels)
    dataset = source.dataset
    rows = len(dataset.labels)
    n_test = dataset.n_test or rows * (grid.split.holdout or 1 / grid.split.folds)
    return Shape(n_train=int(np.round(rows - n_test)), n_classes=len(dataset.class_names), n_kernels=n_kernels)
