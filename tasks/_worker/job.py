"""What a worker needs to run one fold-solve, and the key that identifies its result."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import yaml

from marginbench.tasks._common.types import Floats
from marginbench.tasks._data import preparation
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.folds import Split
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._kernels import fitted
from marginbench.tasks._kernels.spec import KernelSet


def digest(*parts: object) -> str:
    """A short hash of JSON-able values, the same in every process and release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True, kw_only=True, eq=False)
class Data:
    """What travels to a worker for one dataset: its rows, and any precomputed kernels over them by digest."""

    dataset: Dataset | None
    matrices: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Size:
    """A point of a scaling sweep. The axis is part of it, so that each axis draws its own base problem."""

    axis: str
    examples: int
    classes: int
    kernels: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Protocol:
    """How rows become folds.

    Attributes:
        dataset: The digest of the rows, or None when they are synthetic.
        synthetic: The generator's arguments. Each repeat draws anew.
        size: In a scaling sweep, the problem to draw in place of a split.
    """

    dataset: str | None
    synthetic: Mapping[str, int] | None = None
    size: Size | None = None
    split: Split = field(default_factory=Split)
    seed: int = 0
    feature_scaling: preparation.FeatureScaling = "fold"
    noise: float = 0.0
    noise_on: preparation.NoiseOn = "both"

    @cached_property
    def identity(self) -> str:
        return digest(asdict(self), preparation.REVISION)


@dataclass(frozen=True, kw_only=True, eq=False)
class Method:
    """A formulation with every setting that it uses. The others keep these defaults.

    ``kernel_code`` is a hash of the source of any kernel functions of the user's.
    """

    formulation: Formulation
    kernels: KernelSet | None = None
    kernel_code: str = ""
    r_a: float = 1.0
    n_components: int | None = None
    components_from: str = "noisy"
    radius: float = 0.0
    nu: float = 0.05
    c: float = 1.0
    norm: float = 1.0
    loss: str = "hinge"
    solver: str | None = None
    tol: float = 1e-3
    ties: str = "lowest"

    @cached_property
    def kernels_identity(self) -> str:
        return digest(self.kernels.identity(), self.kernel_code, fitted.REVISION) if self.kernels else ""

    @cached_property
    def problem_identity(self) -> str:
        """Equal for methods that pose the same optimisation problem on the same fold."""
        averaged = self.formulation.mean_kernel and self.kernels is not None and len(self.kernels.members) > 1
        kernels = (self.kernels_identity, averaged, self.r_a, self.n_components, self.components_from)
        return digest(self.formulation.family, kernels, self.radius, self.nu, self.c, self.norm, self.loss)

    @cached_property
    def identity(self) -> str:
        return digest(self.problem_identity, formulation_identity(self.formulation), self.solver, self.tol, self.ties)


def formulation_identity(formulation: Formulation) -> str:
    # Ours go by name, so that moving a private module reruns nothing.
    code = formulation.name if formulation.shipped else formulation.target
    # As YAML, because the keys of a user's mappings need not be text.
    return digest(formulation.family, code, yaml.safe_dump(dict(formulation.arguments)), formulation.revision)


@dataclass(frozen=True, kw_only=True, slots=True)
class Fold:
    """One training and test part of a protocol.

    Attributes:
        index: The fold's number. None trains on every row, to refit.
        inner: (count, index) of a fold within that training part, for model selection.
    """

    repeat: int
    index: int | None
    inner: tuple[int, int] | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """One fold-solve. ``data`` names the payload that holds its rows."""

    protocol: Protocol
    fold: Fold
    method: Method
    data: str

    @property
    def key(self) -> str:
        return self._on_fold(self.method.identity)

    @property
    def problem(self) -> str:
        return self._on_fold(self.method.problem_identity)

    @property
    def timed(self) -> bool:
        """Whether its time goes into an exponent."""
        return self.protocol.size is not None

    def _on_fold(self, identity: str) -> str:
        text = f"{self.protocol.identity} {self.fold.repeat} {self.fold.index} {self.fold.inner} {identity}"
        return hashlib.sha256(text.encode()).hexdigest()[:20]


Record = dict[str, Any]
