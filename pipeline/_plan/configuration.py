"""A grid expanded into configurations, each of which is a few fold-solves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from marginbench._config.argument_grids import arguments_label, with_values
from marginbench._config.grids import Grid
from marginbench._config.settings import Settings
from marginbench._plan import expansion
from marginbench._plan.candidates import Candidate, Variants, candidates_on_fold
from marginbench._plan.expansion import KernelsAtSize
from marginbench._plan.inputs import Source
from marginbench._plan.user_code import UserCode, variants_of
from marginbench._store.choices import stored_choice
from marginbench._store.columns import SELECTED_BY
from marginbench._store.ledger import Entry
from marginbench.tasks._data.folds import Split
from marginbench.tasks._data.sampling import TEST_ROWS
from marginbench.tasks._families._base.axes import ATTACK_RADIUS, NOISE
from marginbench.tasks._families._base.measure import Measure
from marginbench.tasks._families.registry import label_blind_defaults, without_new_defaults
from marginbench.tasks._worker.job import Fold, InnerFold, Job, Protocol, SweepMethod
from marginbench.tasks._worker.keys import digest, formulation_identity
from marginbench.tasks._worker.measures import ACCURACY, WORST_CASE

_NOTHING: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Shape:
    """About how large each of a configuration's problems is. ``n_features`` counts one for each category."""

    n_train: int
    n_test: int
    n_features: int
    n_classes: int
    n_kernels: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Configuration:
    """One row of the summary.

    Attributes:
        candidates: One, or those that inner cross-validation chooses among, by ``metric``.
        save: What its fold-solves send back besides their measures.
        data: The name of its dataset's payload.
        entries: A hash of the content of each dataset, kernel and formulation that it names.
        supersedes: The id that it would have if ``select`` also chose among values without effect, as it did in
            release 0.1.0. A folder's rows under that id give way to this one's.
    """

    id: str
    labels: Mapping[str, Any]
    protocol: Protocol
    folds: Sequence[Fold]
    candidates: Sequence[Candidate]
    metric: Measure[Any]
    inner_folds: int
    save: frozenset[str]
    data: str
    shape: Shape
    entries: Mapping[str, str]
    supersedes: str | None = None

    @cached_property
    def methods(self) -> Sequence[SweepMethod]:
        return [candidate.method for candidate in self.candidates]

    @property
    def selects(self) -> bool:
        return len(self.candidates) > 1

    @property
    def timed(self) -> bool:
        """Whether it belongs to a scaling sweep, so that its times are fitted."""
        return self.protocol.size is not None

    @cached_property
    def inner_methods(self) -> Sequence[SweepMethod]:
        """The candidates as inner cross-validation scores them: by no rule that looks at the true label.

        Unless the metric depends on it, ``attack_radius`` is at its default, so that all its values share one choice.
        """
        changed = label_blind_defaults(self.labels)
        if self.metric not in WORST_CASE and self.methods[0].attack_radius != self.protocol[NOISE]:
            changed[ATTACK_RADIUS.name] = self.protocol[NOISE]
        if not changed:
            return self.methods
        return [replace(method, settings={**method.settings, **changed}) for method in self.methods]

    def job(self, fold: Fold, candidate: int = 0) -> Job:
        return Job(protocol=self.protocol, fold=fold, method=self.methods[candidate], data=self.data, save=self.save)

    def inner_jobs(self, fold: Fold, candidate: int) -> list[Job]:
        inner = [InnerFold(self.inner_folds, index) for index in range(self.inner_folds)]
        method, attacks = self.inner_methods[candidate], self.metric in WORST_CASE
        return [
            Job(
                protocol=self.protocol,
                fold=replace(fold, inner=part),
                method=method,
                data=self.data,
                worst_case=attacks,
            )
            for part in inner
        ]

    def stored_choice(self, candidate: int) -> dict[str, Any]:
        """What the ledger keeps of a fold for which this candidate was chosen."""
        own = self.candidates[candidate]
        return stored_choice(own.selected, own.labels, _kernel_names(own.method))

    @cached_property
    def content(self) -> str:
        """A hash of what it computes on a fold, whatever its parts are called."""
        methods = list(self.methods)
        if self.selects and self.inner_methods is not self.methods:
            methods += self.inner_methods  # so that a folder keeps no choice that was scored by another rule
        identities, inner_folds = [method.identity for method in methods], self.selects and self.inner_folds
        return digest(self.protocol.identity, identities, inner_folds, *self._other_metric.values())

    @property
    def _other_metric(self) -> dict[str, str]:
        """The label of the metric that it selects by. Stored configurations have none for accuracy."""
        return {SELECTED_BY: self.metric.name} if self.selects and self.metric is not ACCURACY else {}

    def entry(self) -> Entry:
        """As the ledger stores it."""
        return Entry(
            id=self.id,
            labels={**self.labels, **self._other_metric},
            content=self.content,
            keys={(fold.repeat, fold.index or 0): None if self.selects else self.job(fold).key for fold in self.folds},
            entries=self.entries,
            kernel_names=_kernel_names(self.methods[0]) if "kernel" in self.labels else (),
            supersedes=self.supersedes,
        )


def configurations_of(grid: Grid, source: Source, code: UserCode, settings: Settings) -> Iterator[Configuration]:
    # A wider `_grid_` must not look like an edit, so the entry itself is known by its other arguments and their code.
    formulation = code.with_revision(replace(grid.formulation, arguments=with_values(grid.formulation.arguments, {})))
    variants = {arguments_label(values): code.with_revision(own) for values, own in variants_of(grid)}
    for points in expansion.kernel_choices(grid):
        bare = []
        for point in points:
            kernels = point.kernels and source.bound[point.kernels]
            kernel_code = code.revision(kernels.targets) if kernels else ""
            bare.append(SweepMethod(formulation=formulation, kernels=kernels, kernel_code=kernel_code, settings={}))
        yield from _configurations_at(grid, points[0], source, bare, variants, settings, code.of_values(grid.arguments))


def _configurations_at(
    grid: Grid,
    point: KernelsAtSize,
    source: Source,
    bare: Sequence[SweepMethod],
    variants: Variants,
    settings: Settings,
    grid_code: dict[str, str],
) -> Iterator[Configuration]:
    """The configurations at one size. ``bare`` has their method without settings, for each kernel that they may use."""
    common, shape = _common_labels(grid, point, chooses_kernel=len(bare) > 1), _shape(grid, point, source, bare)
    entries, folds = _entries(grid, point, source, bare) | grid_code, _folds(grid.repeats, expansion.fold_count(grid))
    for fold_values in expansion.combinations(expansion.fold_axes(grid)):
        protocol = _protocol(grid, point, source, fold_values)
        for candidates in candidates_on_fold(grid, bare, variants, fold_values):
            labels, released = _labels(common, candidates.labels), candidates.released_labels
            yield Configuration(
                id=_id(labels),
                labels=labels,
                protocol=protocol,
                folds=folds,
                candidates=candidates.each,
                metric=settings.metric,
                inner_folds=grid.inner_folds,
                save=_NOTHING if point.size else settings.save,  # a scaling sweep's few test rows show nothing
                data=source.payload_name,
                shape=shape,
                entries=entries,
                supersedes=None if released is None else _id(_labels(common, released)),
            )


def _labels(common: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**common, **own}.items() if value is not None}


def _id(labels: Mapping[str, Any]) -> str:
    return digest(without_new_defaults(labels))


@cache
def _folds(repeats: int, count: int) -> list[Fold]:
    return [Fold(repeat=repeat, index=index) for repeat in range(repeats) for index in range(count)]


def _kernel_names(method: SweepMethod) -> list[str]:
    return [member.name for member in method.kernels.members] if method.kernels else []


def _entries(grid: Grid, point: KernelsAtSize, source: Source, bare: Sequence[SweepMethod]) -> dict[str, str]:
    entries = {
        f"dataset {grid.dataset.name}": source.digest,
        f"formulation {grid.formulation.name}": formulation_identity(bare[0].formulation),
    }
    # A bank that is generated for each size differs between sizes, which must not look like an edit.
    if point.size is None or (grid.kernels and point.size.axis != "kernels"):
        entries |= {f"kernel {m.kernels.name} on {grid.dataset.name}": m.kernels_identity for m in bare if m.kernels}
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


def _common_labels(grid: Grid, point: KernelsAtSize, *, chooses_kernel: bool) -> dict[str, Any]:
    labels = {
        "dataset": grid.dataset.name,
        "formulation": grid.formulation.name,
        "family": grid.formulation.family,
        "kernel": None if chooses_kernel else point.kernels and point.kernels.name,
    }
    if point.size is not None:
        return {**labels, "axis": point.size.axis, "size": getattr(point.size, point.size.axis), "base": point.base}
    split = f"holdout {grid.split.holdout:g}" if grid.split.holdout else f"{grid.split.folds} folds"
    return {**labels, "split": "fixed test" if grid.dataset.test else split}


def _shape(grid: Grid, point: KernelsAtSize, source: Source, bare: Sequence[SweepMethod]) -> Shape:
    dataset, size = source.dataset, point.size
    rows = len(dataset.labels)
    n_train = int(np.round(rows - (dataset.n_test or rows * (grid.split.holdout or 1 / grid.split.folds))))
    return Shape(
        n_train=size.examples if size else n_train,
        n_test=TEST_ROWS if size else rows - n_train,
        n_features=dataset.features.shape[1] + sum(len(words) - 1 for words in dataset.categories.values()),
        n_classes=size.classes if size else len(dataset.class_names),
        n_kernels=max(len(_kernel_names(method)) for method in bare),
    )
