"""Kernels computed tile by tile from the features, so that their matrices need not be stored."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.pairwise import ShiftedRows
from marginbench.tasks._kernels.raw import RBF, FeatureKernel
from marginbench.tasks._kernels.spec import KernelSet, KernelSpec
from marginbench.tasks._kernels.stack import DenseStack, KernelStack

# A subset is used only once, so it is stored only if it is this many times smaller than other kernels may be.
_SUBSET_WEIGHT = 8
# Beyond this many bytes, stored kernels are out of the processor's cache. Reading a value then takes about as long as
# computing it, from up to this many features.
_CACHED_BYTES = 2e7
_MAX_FEATURES = 64


class GramStack(KernelStack):
    """The members of a ``gram``, none of which may be centred or cosine-normalised."""

    def __init__(self, gram: Gram) -> None:
        self.gram = gram

    @staticmethod
    def of(gram: Gram) -> "GramStack | None":
        """The stack, if the members are cheap to compute again: all linear, or RBF kernels on the same columns."""
        kinds = {member.raw.space if isinstance(member.raw, RBF) else member.spec.type for member in gram.members}
        cheap = len(kinds) == 1 and gram.members[0].spec.type in ("rbf", "linear")
        return GramStack(gram) if cheap and all(member.scaled_only for member in gram.members) else None

    @property
    def is_sparse_linear(self) -> bool:
        """Whether products take time in proportion to the features' non-zeros."""
        raw = self.gram.members[0].raw
        return isinstance(raw, FeatureKernel) and raw.is_linear and raw.is_sparse

    @property
    def quicker_than_stored(self) -> bool:
        """Whether one solve is quicker if it computes the rows that it needs, and not all of the matrices first."""
        count, order, _ = self.shape
        features = self.gram.members[0].raw.train
        narrow = isinstance(features, np.ndarray) and features.shape[1] <= _MAX_FEATURES
        return narrow and memory.FLOAT_BYTES * count * order**2 > _CACHED_BYTES

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.gram.members), self.gram.order, self.gram.order

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.gram.stack(range(len(self))), dtype=dtype)

    def diagonals(self) -> Floats:
        return self.gram.scales()[:, None] * [member.raw_diagonal for member in self.gram.members]

    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        return self.gram.block(weights, rows, columns)

    def products(self, coef: Floats) -> Floats:
        return self.gram.products(coef)

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        return self.gram.product(weights, coef)

    def sparse_features(self, weights: Floats) -> sparse.csr_array | None:
        if not self.is_sparse_linear:
            return None
        parts = []
        for member, factor in zip(self.gram.members, weights * self.gram.scales(), strict=True):
            rows = member.raw.train
            parts += [factor**0.5 * (rows.rows if isinstance(rows, ShiftedRows) else rows)] if factor else []
        return sparse.hstack(parts, format="csr")

    def subset(self, rows: Ints) -> KernelStack:
        kernels, size = GramStack(self.gram.subset(rows)), memory.FLOAT_BYTES * len(self) * len(rows) ** 2
        stored = not self.gram.members[0].raw.is_linear and memory.may_store(_SUBSET_WEIGHT * size)
        return DenseStack(np.asarray(kernels)) if stored else kernels


class OnDemandRBF(GramStack):
    """The kernels ``scales[k] * exp(-|x - x'|^2 / kappas[k])`` on ``features``, as stored pickles hold them."""

    def __init__(self, features: Features, kappas: Floats, scales: Floats) -> None:
        self.features, self.kappas, self.scales = features, kappas, scales

    @cached_property
    def gram(self) -> Gram:  # type: ignore[override]
        specs = tuple(KernelSpec(name="rbf", type="rbf", kappa=kappa) for kappa in self.kappas.tolist())
        gram = Gram(KernelSet("rbf", specs), Examples(features=self.features))
        for member, scale in zip(gram.members, self.scales.tolist(), strict=True):
            member.scale = scale
        return gram
