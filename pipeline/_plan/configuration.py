"""A configuration: one row of the summary, and the few fold-solves behind it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from marginbench._plan.candidates import Candidate
from marginbench._store.choices import stored_choice
from marginbench._store.columns import SELECTED_BY
from marginbench._store.ledger import Entry
from marginbench.tasks._declarations.axes import ATTACK_RADIUS, NOISE
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._declarations.measures import ACCURACY, WORST_CASE, Measure
from marginbench.tasks._families.registry import label_blind_defaults, without_implied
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
class Template:
    """What configurations share if they differ only in ``seed``. Its labels and methods have the first one's.

    Attributes:
        labels: With None for those that do not apply.
        listed: The values that ``select`` chooses among, by name.
        candidates: One, or those that inner cross-validation chooses among, by ``metric``. Each has one of ``methods``.
        save: What its fold-solves send back besides their measures.
        data: The name of its dataset's payload.
        entries: A hash of the content of each dataset, kernel and formulation that it names.
    """

    labels: Mapping[str, Any]
    listed: Mapping[str, Sequence[Any]]
    folds: Sequence[Fold]
    candidates: Sequence[Candidate]
    methods: Sequence[SweepMethod]
    metric: Measure
    inner_folds: int
    save: frozenset[str]
    data: str
    shape: Shape
    entries: Mapping[str, str]

    @cached_property
    def inner_methods(self) -> Sequence[SweepMethod]:
        """The candidates as inner cross-validation scores them: by no rule that looks at the true label.

        Unless the metric depends on it, ``attack_radius`` is at its default, so that all its values share one choice.
        """
        changed, noise = label_blind_defaults(self.labels), self.labels[NOISE.name]
        if self.metric not in WORST_CASE and self.methods[0].attack_radius != noise:
            changed[ATTACK_RADIUS.name] = noise
        if not changed:
            return self.methods
        return [method.with_settings({**method.settings, **changed}) for method in self.methods]


class Configuration:
    """One row of the summary: a template with a seed. A plan may hold 100,000, so it stores little."""

    __slots__ = ("_inner_methods", "_methods", "id", "protocol", "template")

    def __init__(self, template: Template, protocol: Protocol) -> None:
        self.template, self.protocol = template, protocol
        self.id = digest(without_implied(self.labels))
        self._methods: Sequence[SweepMethod] = ()
        self._inner_methods: Sequence[SweepMethod] = ()

    @property
    def labels(self) -> dict[str, Any]:
        labels = {**self.template.labels, **self.protocol.settings}
        return {name: value for name, value in labels.items() if value is not None}

    def label(self, name: str) -> Any:
        """One label, or None, without building them all."""
        fold_values = self.protocol.settings
        return fold_values[name] if name in fold_values else self.template.labels.get(name)

    @property
    def folds(self) -> Sequence[Fold]:
        return self.template.folds

    @property
    def candidates(self) -> Sequence[Candidate]:
        return self.template.candidates

    @property
    def metric(self) -> Measure:
        return self.template.metric

    @property
    def inner_folds(self) -> int:
        return self.template.inner_folds

    @property
    def save(self) -> frozenset[str]:
        return self.template.save

    @property
    def data(self) -> str:
        return self.template.data

    @property
    def shape(self) -> Shape:
        return self.template.shape

    @property
    def selects(self) -> bool:
        return len(self.template.candidates) > 1

    @property
    def timed(self) -> bool:
        """Whether it belongs to a scaling sweep, so that its times are fitted."""
        return self.protocol.size is not None

    @property
    def methods(self) -> Sequence[SweepMethod]:
        """Each candidate's method. They are made at the first use, and are the same objects from then on."""
        if not self._methods:
            self._methods = tuple(method.on_fold(self.protocol.settings) for method in self.template.methods)
        return self._methods

    @property
    def inner_methods(self) -> Sequence[SweepMethod]:
        if not self._inner_methods:
            if (shared := self.template.inner_methods) is self.template.methods:
                self._inner_methods = self.methods
            else:
                self._inner_methods = tuple(method.on_fold(self.protocol.settings) for method in shared)
        return self._inner_methods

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
            entries=self.template.entries,
            kernel_names=kernel_names(self.template.methods[0]) if self.label("kernel") is not None else (),
            candidates=self.template.listed,
        )


class _FoldKeys(Mapping[tuple[int, int], str | None]):
    """A configuration's ``Entry.keys``, each computed when it is read, so that a million are never held at once."""

    __slots__ = ("_configuration",)

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration

    def __len__(self) -> int:
        return len(self._configuration.folds)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((fold.repeat, fold.index or 0) for fold in self._configuration.folds)

    def __getitem__(self, place: tuple[int, int]) -> str | None:
        configuration, (repeat, index) = self._configuration, place
        folds, methods = configuration.template.folds, configuration.template.methods
        last_repeat, last_index = folds[-1].repeat, folds[-1].index or 0
        if not (0 <= repeat <= last_repeat and 0 <= index <= last_index):
            raise KeyError(place)
        return (
            None
            if configuration.selects
            else folds[repeat * (last_index + 1) + index].key(configuration.protocol, methods[0].identity)
        )


@lru_cache(maxsize=1024)
def _inner_folds(fold: Fold, count: int) -> Sequence[Fold]:
    return [replace(fold, inner=InnerFold(count, position)) for position in range(count)]


def kernel_names(method: SweepMethod) -> list[str]:
    return [member.name for member in method.kernels.members] if method.kernels else []
