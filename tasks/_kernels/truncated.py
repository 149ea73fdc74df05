"""The kernels that the MKL family solves on: as they are, or each centred and cut to its leading components."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from marginbench.tasks._common import memory
from marginbench.tasks._common.stopwatch import cached
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels import eigen
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.on_demand import GramStack
from marginbench.tasks._kernels.spectrum import rounding_level
from marginbench.tasks._kernels.stack import DenseStack, KernelStack

# Finding the ranks of p kernels on n examples takes about p n^3 operations. No solver needs them, so above this
# much work they are left unreported.
_RANK_WORK = 1e9


@dataclass(frozen=True, kw_only=True, eq=False)
class WholeKernelForm:
    """Scores ``sum_k weights[k] * K_k(x, train) @ coef + offset``, where each K_k is a kernel before truncation.

    Attributes:
        coef: Shape (n, K) if all kernels share it, and else (p, n, K).
        sizes: Shape (K,) or (p, K): the sum of the absolute coefficients that the truncated model itself applies to
            kernel values. Its rounding grows with these, even where they cancel and leave ``coef`` near 0.
    """

    coef: Floats
    offset: Floats
    sizes: Floats


class Truncated(ABC):
    """A set's kernels, each keeping the share R_a of its trace.

    Matrices are built when first asked for, and are left out of a pickle.

    Attributes:
        r_t: The least share of a kernel's trace that was kept.
        approximation: Empty unless the components are approximate.
        one_solve: Set it if ``stack`` will serve one solve and is not timed apart from it, so that it may be lazy.
    """

    r_t = 1.0
    approximation = ""
    one_solve = False

    def __init__(self, gram: Gram) -> None:
        self._gram = gram

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("stack", "_mean")}

    @property
    def stack(self) -> KernelStack:
        return cached(self, "stack", self._build_stack)

    @property
    def nbytes(self) -> int:
        stack, mean = vars(self).get("stack"), vars(self).get("_mean")
        return (stack.matrices.nbytes if isinstance(stack, DenseStack) else 0) + (0 if mean is None else mean.nbytes)

    def mean_train(self) -> Floats:
        """The unweighted mean of the training kernels. It is shared: do not write to it."""
        return cached(self, "_mean", self._build_mean)

    @property
    @abstractmethod
    def count(self) -> int | None:
        """The sum of the kernels' numbers of components; None where only recording it would be slow."""

    @abstractmethod
    def mean_cross(self, examples: Examples) -> Floats:
        """The mean kernel between ``examples`` and the training set."""

    @abstractmethod
    def cross_product(self, examples: Examples, weights: Floats, coef: Floats) -> Floats:
        """``sum_k weights[k] * K_k(examples, train) @ coef``."""

    @abstractmethod
    def on_whole_kernels(self, weights: Floats, coef: Floats) -> WholeKernelForm:
        """``cross_product`` as sums of the kernels as they are."""

    @abstractmethod
    def _build_stack(self) -> KernelStack: ...

    @abstractmethod
    def _build_mean(self) -> Floats: ...


class WholeKernels(Truncated):
    """R_a = 1: the kernels as they are. ``stack`` is their training matrices, if the caller already has them."""

    def __init__(self, gram: Gram, stack: KernelStack | None = None) -> None:
        super().__init__(gram)
        vars(self)["stack"] = stack

    @cached_property
    def count(self) -> int | None:
        if len(self._gram.members) * self._gram.order**3 > _RANK_WORK:
            return None
        total = 0
        for matrix in np.asarray(self.stack):
            values = np.linalg.eigvalsh(eigen.centred(matrix.copy()))
            total += int(np.sum(values > rounding_level(len(matrix), values[-1], matrix.diagonal().mean())))
        return total

    def mean_cross(self, examples: Examples) -> Floats:
        return self._gram.cross(examples, self._gram.uniform)

    def cross_product(self, examples: Examples, weights: Floats, coef: Floats) -> Floats:
        return self._gram.cross(examples, weights, coef)

    def on_whole_kernels(self, weights: Floats, coef: Floats) -> WholeKernelForm:
        return WholeKernelForm(coef=coef, offset=np.zeros(coef.shape[1]), sizes=np.abs(coef).sum(axis=0))

    def _build_mean(self) -> Floats:
        return self._gram.matrix(self._gram.uniform)

    def _build_stack(self) -> KernelStack:
        count, on_demand = len(self._gram.members), GramStack.of(self._gram)
        storable = memory.may_store(memory.FLOAT_BYTES * count * self._gram.order**2)
        if on_demand and (
            not storable or on_demand.is_sparse_linear or (self.one_solve and on_demand.quicker_than_stored)
        ):
            return on_demand
        return DenseStack(self._gram.stack(range(count)))


class LeadingKernels(Truncated):
    """Each kernel is the inner product of its leading centred components."""

    def __init__(self, gram: Gram, projections: list[eigen.Projection]) -> None:
        super().__init__(gram)
        self._projections = projections
        self.r_t = min(projection.r_t for projection in projections)
        self.approximation = eigen.approximation(projections)

    @property
    def count(self) -> int:
        return sum(projection.train.shape[1] for projection in self._projections)

    @property
    def nbytes(self) -> int:
        # Each projection holds two arrays, train and coef.
        return super().nbytes + 2 * memory.FLOAT_BYTES * self._gram.order * self.count

    def mean_cross(self, examples: Examples) -> Floats:
        order = self._gram.order
        size = 2 * memory.FLOAT_BYTES * len(examples) * order  # the total and one term
        memory.require(size, f"a kernel between {len(examples):,} and {order:,} examples")
        total = np.zeros((len(examples), order))
        for k, projection in enumerate(self._projections):
            total += self._components(examples, k) @ projection.train.T
        total /= len(self._projections)
        return total

    def cross_product(self, examples: Examples, weights: Floats, coef: Floats) -> Floats:
        total = np.zeros((len(examples), coef.shape[1]))
        for k in np.flatnonzero(weights).tolist():
            total += weights[k] * self._components(examples, k) @ (self._projections[k].train.T @ coef)
        return total

    def on_whole_kernels(self, weights: Floats, coef: Floats) -> WholeKernelForm:
        coefs, sizes, offset = [], [], np.zeros(coef.shape[1])
        for weight, projection in zip(weights, self._projections, strict=True):
            on_components = projection.train.T @ coef
            coefs.append(projection.coef @ on_components)
            sizes.append(np.abs(projection.coef).sum(axis=0) @ np.abs(on_components))
            offset -= weight * projection.offset @ on_components
        return WholeKernelForm(coef=np.stack(coefs), offset=offset, sizes=np.abs(coef).sum(axis=0) + np.stack(sizes))

    def _components(self, examples: Examples, k: int) -> Floats:
        projection = self._projections[k]
        return self._gram.cross(examples, self._gram.only(k), projection.coef) - projection.offset

    def _build_mean(self) -> Floats:
        memory.require(memory.FLOAT_BYTES * self._gram.order**2, f"storing a kernel on {self._gram.order:,} examples")
        factor = np.hstack([projection.train for projection in self._projections]) / np.sqrt(len(self._projections))
        return factor @ factor.T

    def _build_stack(self) -> KernelStack:
        stack = FactorStack([projection.train for projection in self._projections])
        size = memory.FLOAT_BYTES * len(stack) * self._gram.order**2
        return DenseStack(np.asarray(stack)) if memory.may_store(size) else stack


class FactorStack(KernelStack):
    """Kernels held as factors: K_k = Z_k Z_k'."""

    def __init__(self, factors: list[Floats]) -> None:
        self.factors = factors

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.factors), len(self.factors[0]), len(self.factors[0])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        count, order, _ = self.shape
        memory.require(memory.FLOAT_BYTES * count * order**2, f"storing {count} kernels on {order:,} examples")
        matrices = np.empty(self.shape)
        for factor, matrix in zip(self.factors, matrices, strict=True):
            np.matmul(factor, factor.T, out=matrix)
        return np.asarray(matrices, dtype=dtype)

    def diagonals(self) -> Floats:
        return np.stack([np.einsum("ij,ij->i", factor, factor) for factor in self.factors])

    def block(self, weights: Floats, rows: Ints, columns: Ints) -> Floats:
        total = np.zeros((len(rows), len(columns)))
        for k in np.flatnonzero(weights):
            total += (weights[k] * self.factors[k][rows]) @ self.factors[k][columns].T
        return total

    def products(self, coef: Floats) -> Floats:
        return np.stack([factor @ (factor.T @ coef) for factor in self.factors])

    def subset(self, rows: Ints) -> "FactorStack":
        return FactorStack([factor[rows] for factor in self.factors])
