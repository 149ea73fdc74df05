"""What a worker needs to run one fold-solve, and the key that identifies its result."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import yaml

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data import preparation
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.folds import Split
from marginbench.tasks._data.scalers import Scaler
from marginbench.tasks._declarations.axes import ATTACK_RADIUS, SCALER, Axis, Stage
from marginbench.tasks._declarations.keys import FIRST_REVISION, digest, stage_part, text_digest
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.formulation import Method
from marginbench.tasks._families.registry import AXES, FAMILIES, without_implied
from marginbench.tasks._kernels import fitted
from marginbench.tasks._kernels.spec import KernelSet

T = TypeVar("T")

PREDICTIONS, MODELS = SAVED_KINDS = ("predictions", "models")


@dataclass(frozen=True, kw_only=True, eq=False)
class DataPayload:
    """What travels to a worker for one dataset: its rows, and any precomputed kernels over them by digest."""

    dataset: Dataset | None
    matrices: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Size:
    """A point of a scaling sweep. ``axis`` is the size that varies, and each such axis draws its own problems.

    Without ``features``, the data keeps its own.
    """

    axis: str
    examples: int
    classes: int
    kernels: int
    features: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        """What keys and seeds hold of it."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True, eq=False)
class Protocol:
    """The evaluation protocol: which rows are used, and how they are split, scaled and moved by noise.

    Attributes:
        dataset: The digest of the rows, or None when they are synthetic.
        synthetic: The generator's arguments. Each repeat draws anew.
        size: In a scaling sweep, the problem to draw in place of a split.
        settings: The value of each axis of the fold stage, by name. Read one as ``protocol[NOISE]``.
        positions: A hash of where the rows stand in their file, which saved predictions give. It is no part of a key.
        alias: Gives the solves keys of their own, though another dataset has the same rows. It changes no result.
    """

    dataset: str | None
    synthetic: Mapping[str, int] | None = None
    size: Size | None = None
    split: Split = field(default_factory=Split)
    settings: Mapping[str, Any]
    positions: str = ""
    alias: str = ""

    def __getitem__(self, axis: Axis[T]) -> T:
        return self.settings[axis.name]

    @cached_property
    def identity(self) -> str:
        size, split = self.size and self.size.given, vars(self.split)
        rows = {"dataset": self.dataset, "synthetic": self.synthetic, "size": size, "split": split}
        return digest(rows | without_implied(self.settings), preparation.REVISION)

    @cached_property
    def key_part(self) -> str:
        """What a result's key holds of it. Seeds come from ``identity`` alone, so an alias changes no result."""
        return self.identity + self.alias


@dataclass(frozen=True, kw_only=True, eq=False)
class SweepMethod(Method):
    """A method as a sweep runs it: with its kernels, and with the fold's axes among its settings.

    ``kernel_code`` is a hash of the source of any kernel functions of the user's.
    """

    kernels: KernelSet | None
    kernel_code: str = ""

    def __getitem__(self, axis: Axis[T]) -> T:
        """The axis's value. Reading one that the family does not list is refused, as a sweep could never set it."""
        if axis.name not in self.settings and axis not in (*self.family.axes, *self.family.optional_axes):
            raise TypeError(f"the family {self.family.name!r} reads the axis {axis.name!r}, but does not list it")
        return super().__getitem__(axis)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """The same formulation on the same kernels, whose hashes are not computed again."""
        return self._copy(settings, "kernels_identity", "formulation_identity")

    def on_fold(self, fold_values: Mapping[str, Any]) -> Self:
        """The method with these fold axes. Its identities stay, so no axis that another follows may change."""
        return self._copy({**self.settings, **fold_values}, "problem_identity", "solve_identity", "identity")

    def _copy(self, settings: Mapping[str, Any], *cached: str) -> Self:
        copy = replace(self, settings=settings)
        for name in cached:
            object.__setattr__(copy, name, getattr(self, name))
        return copy

    @property
    def attack_radius(self) -> float:
        return self.get(ATTACK_RADIUS) or 0.0

    @cached_property
    def scaler(self) -> Scaler:
        """Its scaler. One that has no effect counts as the implied one, so that it changes no key."""
        given, effect = self.get(SCALER), SCALER.effect
        return given if given and effect and effect(given, self.settings, self.kernels) else SCALER.implied

    @property
    def family(self) -> Family[Any]:
        return FAMILIES[self.formulation.family]

    @cached_property
    def kernels_identity(self) -> str:
        """Equal for methods with the same kernels, before any truncation."""
        return digest(self.kernels.identity(), self.kernel_code, fitted.REVISION) if self.kernels else ""

    @cached_property
    def problem_identity(self) -> str:
        """Equal for methods that pose the same optimisation problem on the same fold."""
        averaged = self.formulation.mean_kernel and self.kernels is not None and len(self.kernels.members) > 1
        kernels = (self.kernels_identity, averaged, *self.key_part(Stage.KERNELS))
        scaler = [] if self.scaler == SCALER.implied else [{SCALER.name: self.scaler}]
        return digest(self.formulation.family, kernels, *self.key_part(Stage.PROBLEM), *scaler)

    @cached_property
    def solve_identity(self) -> str:
        """Equal for methods that differ only in how they score the model."""
        return digest(*self._up_to_solving)

    @cached_property
    def identity(self) -> str:
        # The kind of attack changes the scores.
        attack = ["gradient"] if self.formulation.bounded and self.attack_radius else []
        return digest(*self._up_to_solving, *self.key_part(Stage.SCORING), *attack)

    @cached_property
    def _up_to_solving(self) -> tuple[Any, ...]:
        return self.problem_identity, self.formulation_identity, *self.key_part(Stage.SOLVER)

    @cached_property
    def formulation_identity(self) -> str:
        """Equal for methods that run the same code with the same arguments, whatever the sweep calls them."""
        formulation = self.formulation
        # Ours go by name, so that moving a private module reruns nothing.
        code = formulation.catalog_name or formulation.target
        # As YAML, because the keys of a user's mappings need not be text.
        arguments = yaml.safe_dump(dict(formulation.arguments))
        # A dataset's digest has no names in it, and a user's classifier is given labels that follow from them.
        labels = [list(formulation.labels.values())] if formulation.labels else []
        revised = [] if self.family.revision == FIRST_REVISION else [self.family.revision]
        return digest(formulation.family, code, arguments, formulation.revision, *labels, *revised)

    def key_part(self, stage: Stage) -> list[Any]:
        """What a key holds of its settings at one stage."""
        return stage_part(self.settings, AXES, stage)


class InnerFold(NamedTuple):
    """Fold number ``position`` of ``total``."""

    total: int
    position: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Fold:
    """One training and test part of a protocol.

    Attributes:
        index: The fold's number. None trains on every row, to refit.
        inner: A fold within that training part, for model selection.
    """

    repeat: int
    index: int | None
    inner: InnerFold | None = None

    def key(self, protocol: Protocol, identity: str) -> str:
        """The hash of a method's or a problem's identity on this fold of the protocol."""
        inner = self.inner and tuple(self.inner)  # stored keys spell it as a plain tuple
        return text_digest(f"{protocol.key_part} {self.repeat} {self.index} {inner} {identity}")


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """One fold-solve.

    Attributes:
        data: The name of the payload that holds its rows.
        also_scored: Methods that differ from ``method`` only in scoring. Each gets a row from the same solve.
        save: What to send back besides the measures, of ``SAVED_KINDS``. It is no part of the key.
        worst_case: Whether to score that too. Inner folds need it only to choose by it. It is no part of the key.
        scores: Likewise for the measures of scores and probabilities, which cost a classifier a second prediction.
    """

    protocol: Protocol
    fold: Fold
    method: SweepMethod
    data: str
    also_scored: tuple[SweepMethod, ...] = ()
    save: frozenset[str] = frozenset()
    worst_case: bool = True
    scores: bool = True

    @property
    def key(self) -> str:
        """Identifies its result in the ledger."""
        return self.fold.key(self.protocol, self.method.identity)

    @property
    def problem(self) -> str:
        """Equal for jobs that solve the same optimisation problem, by whichever formulation."""
        return self.fold.key(self.protocol, self.method.problem_identity)

    @property
    def solve(self) -> Hashable:
        """Equal for jobs that differ only in how they score the model."""
        return self.protocol.key_part, self.fold, self.method.solve_identity

    @property
    def timed(self) -> bool:
        """Whether it belongs to a scaling sweep, so that its times are fitted."""
        return self.protocol.size is not None

    def rows(self) -> list["Job"]:
        """A job for each row of the results that this one gives."""
        if not self.also_scored:
            return [self]
        return [replace(self, method=method, also_scored=()) for method in (self.method, *self.also_scored)]


def sharing_solves(jobs: Iterable[Job]) -> list[Job]:
    """The jobs, with those that differ only in axes of the scoring stage joined into one."""
    joined: dict[Hashable, Job] = {}
    for job in jobs:
        first = joined.get(solve := job.solve)
        if first is None:
            joined[solve] = job
        else:
            joined[solve] = replace(first, also_scored=(*first.also_scored, job.method), save=first.save | job.save)
    return list(joined.values())
