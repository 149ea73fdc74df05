"""A configuration: one row of the summary, and the few fold-solves behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from marginbench._plan.candidates import Candidate, Template
from marginbench._store.choices import stored_choice
from marginbench._store.columns import SELECTED_BY
from marginbench._store.entries import Entry
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._declarations.measures import ACCURACY, WORST_CASE, Measure
from marginbench.tasks._families.registry import without_implied
from marginbench.tasks._worker.job import Fold, InnerFold, Job, Protocol, SweepMethod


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
    """One row of the summary. A plan may hold 100,000, so each field is shared with others.

    Attributes:
        metric: What inner cross-validation chooses by.
        save: What its fold-solves send back besides their measures.
        data: The name of its dataset's payload.
        entries: A hash of the content of each dataset, kernel and formulation that it names.
    """

    template: Template
    protocol: Protocol
    folds: Sequence[Fold]
    metric: Measure
    inner_folds: int
    save: frozenset[str]
    data: str
    shape: Shape
    entries: Mapping[str, str]

    @cached_property
    def id(self) -> str:
        return id_of(self.labels)

    @property
    def labels(self) -> dict[str, Any]:
        labels = {**self.template.labels, **self.protocol.settings}
        return {name: value for name, value in labels.items() if value is not None}

    def label(self, name: str) -> Any:
        """One label, or None, without building them all."""
        fold_values = self.protocol.settings
        return fold_values[name] if name in fold_values else self.template.labels.get(name)

    @property
    def candidates(self) -> Sequence[Candidate]:
        return self.template.candidates

    @property
    def selects(self) -> bool:
        return len(self.template.candidates) > 1

    @property
    def timed(self) -> bool:
        """Whether it belongs to a scaling sweep, so that its times are fitted."""
        return self.protocol.size is not None

    @cached_property
    def methods(self) -> Sequence[SweepMethod]:
        """Each candidate's method, with this configuration's seed."""
        return tuple(method.on_fold(self.protocol.settings) for method in self.template.methods)

    @cached_property
    def inner_methods(self) -> Sequence[SweepMethod]:
        if self.template.inner_methods is self.template.methods:
            return self.methods
        return tuple(method.on_fold(self.protocol.settings) for method in self.template.inner_methods)

    def job(self, fold: Fold, candidate: int = 0) -> Job:
        method = self.methods[candidate]
        return Job(protocol=self.protocol, fold=fold, method=method, data=self.data, save=self.save)

    def inner_jobs(self, fold: Fold, candidate: int) -> list[Job]:
        method, data, attacks = self.inner_methods[candidate], self.data, self.metric in WORST_CASE
        return [
            Job(protocol=self.protocol, fold=inner, method=method, data=data, worst_case=attacks)
            for inner in _inner_folds(fold, self.inner_folds)
        ]

    def stored_choice(self, candidate: int) -> dict[str, Any]:
        """What the ledger keeps of a fold for which this candidate was chosen."""
        chosen = self.candidates[candidate]
        return stored_choice(chosen.selected, chosen.labels, kernel_names(self.template.methods[candidate]))

    @property
    def content(self) -> str:
        """A hash of what it computes on a fold, whatever its parts are called."""
        template = self.template
        methods = list(template.methods)
        if self.selects and template.inner_methods is not template.methods:
            methods += template.inner_methods  # so that a folder keeps no choice that was scored by another rule
        identities, inner_folds = [method.identity for method in methods], self.selects and self.inner_folds
        metric = [self.metric.name] if self.selects and self.metric is not ACCURACY else []  # accuracy is implied
        return digest(self.protocol.identity, identities, inner_folds, *metric)

    def entry(self) -> Entry:
        """As the ledger stores it."""
        return Entry(
            id=self.id,
            labels=self.labels | ({SELECTED_BY: self.metric.name} if self.selects else {}),
            content=self.content,
            keys=_FoldKeys(self),
            entries=self.entries,
            kernel_names=kernel_names(self.template.methods[0]) if self.label("kernel") is not None else (),
            candidates=self.template.listed,
        )


@dataclass(frozen=True, eq=False, slots=True)
class _FoldKeys(Mapping[tuple[int, int], str | None]):
    """A configuration's ``Entry.keys``, each computed when it is read, so that a million are never held at once."""

    configuration: Configuration

    def __len__(self) -> int:
        return len(self.configuration.folds)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((fold.repeat, fold.index or 0) for fold in self.configuration.folds)

    def __getitem__(self, place: tuple[int, int]) -> str | None:
        configuration, fold = self.configuration, Fold(repeat=place[0], index=place[1])
        last, method = configuration.folds[-1], configuration.template.methods[0]
        if not (0 <= fold.repeat <= last.repeat and 0 <= place[1] <= (last.index or 0)):
            raise KeyError(place)
        return None if configuration.selects else fold.key(configuration.protocol, method.identity)


@lru_cache(maxsize=1024)
def _inner_folds(fold: Fold, count: int) -> Sequence[Fold]:
    return [replace(fold, inner=InnerFold(count, position)) for position in range(count)]


def id_of(labels: Mapping[str, Any]) -> str:
    """The id of the configuration with these labels."""
    return digest(without_implied(labels))


def kernel_names(method: SweepMethod) -> list[str]:
    return [member.name for member in method.kernels.members] if method.kernels else []
