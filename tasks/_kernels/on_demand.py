"""RBF kernels computed tile by tile from the features, so that their matrices need not be stored."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Features, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.raw import RBF
from marginbench.tasks._kernels.spec import KernelSet, KernelSpec
from marginbench.tasks._kernels.stack import DenseStack, KernelStack

# A subset is used only once, so it is stored only if it is this many times smaller than other kernels may be.
_SUBSET_WEIGHT = 8


class OnDemandRBF(KernelStack):
    """The kernels ``scales[k] * exp(-|x - x'|^2 / kappas[k])`` on the rows of ``features``."""

    def __init__(self, features: Features, kappas: Floats, scales: Floats) -> None:
        self.features = features.astype(np.float64, copy=False)
        self.kappas = np.array(kappas, dtype=np.float64)
        self.scales = np.array(scales, dtype=np.float64)

    @classmethod
    def of(cls, gram: Gram) -> Self | None:
        """The members of ``gram``, if they are uncentred RBF kernels on the same columns."""
        rbfs = [member.raw for member in gram.members if isinstance(member.raw, RBF) and member.scaled_only]
        if len(rbfs) < len(gram.members) or len({raw.space for raw in rbfs}) > 1:
            return None
        return cls(rbfs[0].train, np.array([raw.kappa for raw in rbfs]), gram.scales())

    @cached_property
    def _gram(self) -> Gram:
        specs = tuple(KernelSpec(name="rbf", type="rbf", kappa=kappa) for kappa in self.kappas.tolist())
        gram = Gram(KernelSet("rbf", specs), Examples(features=self.features))
        for member, scale in zip(gram.members, self.scales.tolist(), strict=True):
            member.scale = scale
        return gram

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.kappas), self.features.shape[0], self.features.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self._gram.stack(range(len(self))), dtype=dtype)

    def diagonals(self) -> Floats:
        return np.repeat(self.scales[:, None], self.shape[1], axis=1)

    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        return self._gram.block(weights, rows, columns)

    def fill_block(self, weights: Floats, rows: Ints, out: Floats) -> None:
        self._gram.block(weights, rows, rows, out)

    def products(self, coef: Floats) -> Floats:
        return self._gram.products(coef)

    def weighted_product(self, weights: Floats, coef: Floats) -> Floats:
        return self._gram.product(weights, coef)

    def subset(self, rows: Ints) -> KernelStack:
        kernels = OnDemandRBF(self.features[rows], self.kappas, self.scales)
        size = memory.FLOAT_BYTES * len(self) * len(rows) ** 2
        return DenseStack(np.asarray(kernels)) if memory.may_store(_SUBSET_WEIGHT * size) else kernels
