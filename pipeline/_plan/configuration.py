"""A configuration: one row of the summary, and the few fold-solves behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from marginbench._config.spaces import Range
from marginbench._plan.candidates import Candidate, Template
from marginbench._plan.samplers import GridSampler, OptunaSampler, Point, Sampler
from marginbench._store.choices import stored_choice
from marginbench._store.columns import SELECTED_BY
from marginbench._store.entries import Entry
from marginbench.tasks._declarations.axes import SEED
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
        folds: With ``auto`` sizes, the least size has one and the others none, until the run chooses them.
        auto_seconds: The budget of its series, if that has ``auto`` sizes.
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
    auto_seconds: float = 0.0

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
    def selects(self) -> bool:
        return bool(self.template.listed)

    @property
    def timed(self) -> bool:
        """Whether it belongs to a scaling sweep, so that its times are fitted."""
        return self.protocol.size is not None

    @cached_property
    def candidates(self) -> Sequence[Candidate]:
        """The template's, with this configuration's seed."""
        return tuple(candidate.on_fold(self.protocol.settings) for candidate in self.template.candidates)

    @property
    def budget(self) -> int:
        """How many candidates each fold tries."""
        return self.template.search.budget if self.template.search else len(self.template.candidates)

    def sampler(self, fold: Fold) -> Sampler[Candidate]:
        """A new one for that fold. Each fold has its own draws, so that the spread over folds shows their luck."""
        if (search := self.template.search) is None:
            return GridSampler(self.candidates)
        # Not from the whole protocol, so that the points of a curve against noise or train_share try the same values.
        seed = int(digest(self.protocol.dataset, self.protocol[SEED], fold.repeat, fold.index)[:7], 16)
        return OptunaSampler(self.template.spaces, self._candidate_at, search, seed)

    def _candidate_at(self, point: Point) -> Candidate:
        return self.template.make(point).on_fold(self.protocol.settings)

    def job(self, fold: Fold, candidate: Candidate | None = None) -> Job:
        method = (candidate or self.candidates[0]).method
        return Job(protocol=self.protocol, fold=fold, method=method, data=self.data, save=self.save)

    def inner_jobs(self, fold: Fold, candidate: Candidate) -> list[Job]:
        """The solves that score a candidate for that fold. None of them sees the fold's test rows."""
        method, data, attacks = candidate.inner_method, self.data, self.metric in WORST_CASE
        # A grid's solves get every metric, to choose again by another. A search's get the costly ones only at need.
        scores = attacks or bool(self.metric.needs) or not self.template.search
        return [
            Job(protocol=self.protocol, fold=inner, method=method, data=data, worst_case=attacks, scores=scores)
            for inner in _inner_folds(fold, self.inner_folds)
        ]

    @property
    def content(self) -> str:
        """A hash of what it computes on a fold, whatever its parts are called."""
        template, first = self.template, self.template.candidates[0]
        methods = template.methods
        if self.selects and first.inner_method is not first.method:
            # So that a folder keeps no choice that was scored by another rule.
            methods += [candidate.inner_method for candidate in template.candidates]
        identities, inner_folds = [method.identity for method in methods], self.selects and self.inner_folds
        metric = [self.metric.name] if self.selects and self.metric is not ACCURACY else []  # accuracy is implied
        search = [asdict(template.search), template.labels["select"]] if template.search else []
        return digest(self.protocol.identity, identities, inner_folds, *metric, *search)

    def entry(self) -> Entry:
        """As the ledger stores it."""
        return Entry(
            id=self.id,
            labels=self.labels | ({SELECTED_BY: self.metric.name} if self.selects else {}),
            content=self.content,
            keys=_FoldKeys(self),
            entries=self.entries,
            kernel_names=kernel_names(self.template.first_method) if self.label("kernel") is not None else (),
            candidates={
                name: [asdict(value) if isinstance(value, Range) else value for value in values]
                for name, values in self.template.listed.items()
            },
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
        last, method = configuration.folds[-1], configuration.template.first_method
        if not (0 <= fold.repeat <= last.repeat and 0 <= place[1] <= (last.index or 0)):
            raise KeyError(place)
        return None if configuration.selects else fold.key(configuration.protocol, method.identity)


@lru_cache(maxsize=1024)
def _inner_folds(fold: Fold, count: int) -> Sequence[Fold]:
    return [replace(fold, inner=InnerFold(count, position)) for position in range(count)]


def id_of(labels: Mapping[str, Any]) -> str:
    """The id of the configuration with these labels."""
    return digest(without_implied(labels))


def choice_of(candidate: Candidate) -> dict[str, Any]:
    """What the ledger keeps of a fold for which this candidate was chosen."""
    return stored_choice(candidate.selected, candidate.labels, kernel_names(candidate.method))


def kernel_names(method: SweepMethod) -> list[str]:
    return [member.name for member in method.kernels.members] if method.kernels else []
