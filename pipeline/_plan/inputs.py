"""The datasets that a sweep names, each read once and checked against its grids and kernels before any solve."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marginbench._config.grids import Grid
from marginbench._plan.expansion import distinct_method_axes, kernels_at_sizes, scalers
from marginbench._store.model import LAYOUT
from marginbench._store.saved import POSITIONS
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.answers import UnsettledError
from marginbench.tasks._data.content import content_digest
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.file_layout import FileLayout
from marginbench.tasks._data.folds import check_split, inner_rows, share_of_rows, split_rows
from marginbench.tasks._data.preparation import check_noise
from marginbench.tasks._data.raw import RawFeatures
from marginbench.tasks._data.sampling import check_sized
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._declarations.axes import FEATURE_SCALING, NOISE, PROBABILITIES, TRAIN_SHARE
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._kernels.binding import bind
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worker.job import DataPayload

_LEAST_PER_CLASS = 3  # for auto sizes. With hardly more examples than classes, a problem gets easier as it grows


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A dataset with its kernels. For synthetic data, ``dataset`` is one draw that stands for all.

    Attributes:
        notes: What the user should know about it.
        bound: Each set of kernels, with its views, column names and files resolved for this dataset.
        matrices: The precomputed kernels among them, by digest.
        alias: What its results' keys gain: see ``Protocol``.
    """

    spec: DatasetSpec
    dataset: Dataset
    notes: Sequence[str]
    bound: Mapping[KernelSet, KernelSet]
    matrices: Mapping[str, Floats]
    alias: str = ""

    @property
    def rows(self) -> Dataset | None:
        """The rows that travel to workers. Workers draw synthetic rows themselves."""
        return None if self.spec.synthetic is not None else self.dataset

    @cached_property
    def digest(self) -> str:
        """A hash of the rows, and of their copies if those are among the rows that are tested."""
        if self.rows is None:
            return digest(self.spec.synthetic)
        tested = np.arange(len(self.dataset.labels))[-self.dataset.n_test :]
        return self._tied_digest if self.dataset.ties_any(tested) else self.dataset.digest

    @cached_property
    def _tied_digest(self) -> str:
        """A hash of the rows and of all their copies, those among a fixed test set's training rows too."""
        return self.digest if (tied := self.dataset.tied) is None else digest(self.dataset.digest, tied.tolist())

    def key_part(self, grid: Grid) -> str | None:
        """What the keys of a grid hold of the rows. Copies are left out where they change none of its splits."""
        if self.rows is None:
            return None
        takes_parts = grid.select or any(grid.axes[PROBABILITIES.name]) or min(grid.axes[TRAIN_SHARE.name]) < 1
        splits_training_rows = takes_parts or self.dataset.groups is not None  # as a user's search by groups does
        return self.dataset.digest if grid.sizes else self._tied_digest if splits_training_rows else self.digest

    @cached_property
    def positions(self) -> str:
        """A hash of where its rows stand among the file's. It is empty if the entry lets none be left out."""
        kept = self.dataset.sampled_from
        if kept is None:
            return "all" if self.spec.rows or self.spec.unlabelled == "drop" else ""
        return digest(kept.tolist())

    @cached_property
    def names(self) -> list[Any]:
        """What its classes, columns and categories are called. No result depends on that, but a model carries it."""
        dataset = self.dataset
        names: list[Any] = [dataset.class_names, dataset.feature_names, list(dataset.categories.items())]
        if dataset.markers or dataset.date_spellings:  # only then, since a refit's key holds these
            names += [list(dataset.markers.items()), list(dataset.date_spellings.items())]
        if RawFeatures.of(dataset).exact_spelling:
            names.append("exact spelling")
        return names

    @cached_property
    def payload_name(self) -> str:
        """Identifies the payload: first all that a refitted model depends on, and then any ``positions``."""
        content = digest(self._tied_digest, self.names, sorted(self.matrices))
        return f"data-{content}{self.positions and '+'}{self.positions}"

    def payload(self) -> bytes:
        return pickle.dumps(DataPayload(dataset=self.rows, matrices=self.matrices))

    def description(self) -> dict[str, Any]:
        return {
            "digest": self.digest,
            "content": (self.rows and content_digest(self.rows)) or digest(self.digest, sorted(self.matrices)),
            "payload": self.payload_name,
            "rows": len(self.dataset.labels),
            "features": self.dataset.features.shape[1],
            **RawFeatures.of(self.dataset).description(),
            LAYOUT: FileLayout.of(self.dataset, self.spec).description(),
            "class_names": list(self.dataset.class_names),
            "class_counts": np.bincount(self.dataset.labels).tolist(),
            POSITIONS: self.positions,
            "source": self.dataset.source,
            "notes": list(self.notes),
        }


def read_sources(grids: Sequence[Grid], load: Callable[[DatasetSpec], Dataset]) -> dict[str, Source]:
    """Each dataset by name. All are read before any is checked, so that the doubts about all are reported at once."""
    by_name: dict[str, list[Grid]] = {}
    for grid in grids:
        by_name.setdefault(grid.dataset.name, []).append(grid)
    datasets, doubts = {}, []
    for name, (first, *_) in by_name.items():
        spec = first.dataset
        try:
            datasets[name] = load(spec) if spec.synthetic is None else synthetic(**spec.synthetic, seed=0)
        except UnsettledError as error:
            doubts.append(str(error))
    if doubts:
        raise InputError("\n\n".join(doubts))
    return {name: _source(by_name[name], dataset) for name, dataset in datasets.items()}


def with_aliases(sources: Mapping[str, Source]) -> dict[str, Source]:
    """The sources, with an alias for each that has the rows of an earlier one under other names or positions."""
    first: dict[str, str] = {}
    distinct = {}
    for name, source in sources.items():
        alias = digest(source.names, source.positions)
        distinct[name] = source if first.setdefault(source.digest, alias) == alias else replace(source, alias=alias)
    return distinct


def _source(grids: Sequence[Grid], dataset: Dataset) -> Source:
    spec = grids[0].dataset
    notes = list(dataset.notes)
    bound: dict[KernelSet, KernelSet] = {}
    matrices: dict[str, Floats] = {}
    for asked in grids:
        grid = with_reachable_sizes(asked, dataset)
        notes += _notes_on_sizes(asked, grid, dataset)
        notes += _check_rows(grid, dataset, drawn=spec.synthetic is not None)
        for point in kernels_at_sizes(grid):
            if (size := point.size) is not None:
                check_sized(
                    _rows_of(grid, dataset), examples=size.examples, classes=size.classes, features=size.features
                )
            if (kernels := point.kernels) is None:
                continue
            _check_kernels(grid, kernels)
            if kernels not in bound:
                scaler = None if grid.axes[FEATURE_SCALING.name] == ("none",) else scalers(grid, dataset)[0]
                bound[kernels], stored = bind(kernels, dataset, scaler=scaler)
                matrices |= stored
    return Source(spec=spec, dataset=dataset, notes=list(dict.fromkeys(notes)), bound=bound, matrices=matrices)


def _rows_of(grid: Grid, dataset: Dataset) -> Dataset | None:
    return dataset if grid.dataset.synthetic is None else None


def with_reachable_sizes(grid: Grid, dataset: Dataset) -> Grid:
    """The grid on all the dataset's classes, unless it names a number, and without the sizes that cannot be filled.

    Listed sizes stay, to be refused later, if the rows are drawn or fewer than two others would remain.
    """
    if (sizes := grid.sizes) is None:
        return grid
    rows, values = _rows_of(grid, dataset), {}
    base = {**sizes.base, "classes": len(rows.class_names)} if rows and sizes.all_classes else sizes.base

    def point_at(axis: str, size: int) -> dict[str, int]:
        return {name: value for name, value in {**base, axis: size}.items() if name != "kernels"}

    def is_reachable(axis: str, size: int) -> bool:
        try:
            check_sized(rows, **(point := point_at(axis, size)))
        except InputError:
            return False
        return (
            axis not in sizes.auto
            or axis in ("kernels", "features")
            or point["examples"] >= _LEAST_PER_CLASS * point["classes"]
        )

    for axis, asked in sizes.values.items():
        kept = tuple(size for size in asked if is_reachable(axis, size))
        if axis in sizes.auto:
            check_sized(rows, **point_at(axis, (kept or asked)[0]))  # to say why, if none can be filled
            values[axis] = kept if len(kept) >= 2 else ()
        else:
            values[axis] = kept if rows and len(kept) >= 2 else asked
    return replace(grid, sizes=replace(sizes, values=values, base=base))


def _notes_on_sizes(asked: Grid, grid: Grid, dataset: Dataset) -> Iterator[str]:
    if asked.sizes is None or (sizes := grid.sizes) is None:
        return
    cause = "the dataset is too small, or has too many classes for an example of each"
    for axis, values in asked.sizes.values.items():
        if not sizes.values[axis]:
            yield f"sizes.{axis} is left out: auto finds fewer than two sizes that the data can fill"
        elif axis not in sizes.auto and (beyond := [f"{size:,}" for size in values if size not in sizes.values[axis]]):
            yield f"sizes.{axis} leaves out {' and '.join(beyond)}: {cause}"
    used, classes = sizes.base["classes"], len(dataset.class_names)
    if sizes.values.keys() - {"classes"} and grid.dataset.synthetic is None and used < classes:
        yield f"sizes.base.classes is {used}, so each problem has only {used} of the {classes} classes"


def _check_rows(grid: Grid, dataset: Dataset, *, drawn: bool) -> Iterator[str]:
    """Refuse a dataset that cannot serve the grid, and yield notes on how it will be split."""
    check_noise(dataset, max(grid.axes[NOISE.name]))
    if not grid.sizes:
        yield from check_split(dataset, grid.split)
    elif drawn:
        yield "with sizes, each size and repeat draws its own rows and classes instead"
    if grid.select:
        smallest = min((train for train, _ in split_rows(dataset, grid.split, seed=0, repeat=0)), key=len)
        share = min(grid.axes[TRAIN_SHARE.name])
        smallest = share_of_rows(dataset, smallest, share, seed=0, repeat=0, fold=0)
        try:
            inner_rows(dataset, smallest, grid.inner_folds, seed=0, repeat=0)
        except InputError as error:
            raise InputError(f"{error}. A larger train_share leaves more") if share < 1 else error from None
    if grid.family.default_kernels is None and not dataset.features.shape[1]:
        raise InputError(f"{grid.formulation.name!r} needs features, and dataset {grid.dataset.name!r} has none")


def _check_kernels(grid: Grid, kernels: KernelSet) -> None:
    stored = any(member.type == "precomputed" for member in kernels.members)
    if stored and any(grid.axes[NOISE.name]):
        raise InputError(f"noise cannot reach the precomputed kernel {kernels.name!r}; set noise=0")
    if stored and (grid.sizes or grid.dataset.synthetic or grid.dataset.rows):
        raise InputError(
            f"the precomputed kernel {kernels.name!r} needs all of a dataset's rows, not a sample or a draw"
        )
    varies_features = grid.sizes and "features" in (*grid.sizes.values, *grid.sizes.base)
    if varies_features and any(member.columns or member.view for member in kernels.members):
        raise InputError(f"kernel {kernels.name!r} names its columns, so sizes cannot set the number of features")
    for _, values in distinct_method_axes(grid, kernels):
        grid.family.check_kernels(grid.formulation, kernels, values)
