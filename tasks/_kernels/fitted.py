"""A set of kernels fitted to one training set, shared by every solve on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.stopwatch import cached
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels import eigen, landmarks
from marginbench.tasks._kernels.gram import Gram, spread_rows
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._kernels.stack import KernelStack
from marginbench.tasks._kernels.truncated import LeadingKernels, Truncated, WholeKernels

# Part of every result's key. Raise it when a change to this package alters results by more than rounding.
# If only one family's change, raise that family's revision instead.
REVISION = 1


class Components:
    """The leading components of the uncentred mean kernel: the robust family's features.

    Attributes:
        train: The training examples' components, shape (n, S). It is shared: do not write to it.
        coef: An example's components are its row of the mean kernel times this, shape (n, S).
        support: If not None, ``coef`` has rows for these training examples only, and the others' are zero.
        count: S. A kernel that is zero everywhere has S = 0 and one column of zeros, so that it can still be solved.
        r_t: The share of the trace that they hold.
        approximation: Empty unless they are approximate. They are an orthogonal projection either way.
    """

    support: Ints | None = None

    def __init__(self, gram: Gram, projection: eigen.Projection) -> None:
        self._gram, self.count = gram, projection.train.shape[1]
        self.support = projection.support if self.count else None
        self.train = projection.train if self.count else np.zeros((gram.order, 1))
        self.coef = projection.coef if self.count else np.zeros((gram.order, 1))
        self.r_t = projection.r_t
        self.approximation = eigen.approximation([projection])

    def transform(self, examples: Examples) -> Floats:
        return self._gram.cross(examples, self._gram.uniform, self.coef, self.support)

    def dual_coef(self, weights: Floats) -> Floats:
        """Each training example's coefficient, shape (n, K), in the scores that have these (K, S) ``weights``."""
        return spread_rows(self.coef @ weights.T, self.support, self._gram.order)

    def coef_sizes(self, weights: Floats) -> Floats:
        """The sums of |``dual_coef``|, shape (K,), as they would be if the components' parts did not cancel."""
        return np.abs(weights) @ np.abs(self.coef).sum(axis=0)


class FittedKernels:
    """A set of kernels on one training set, in the forms that the families solve on.

    Nothing is computed until it is asked for. Eigenvectors are cached, and so is the latest result of ``components``
    and of ``truncated``. Whatever is kept in this package goes through ``cached``, so that each fit is charged for it.
    A pickle leaves the caches out. ``stack`` is the kernels' training matrices, if the caller already has them.
    """

    def __init__(self, kernels: KernelSet, train: Examples, stack: KernelStack | None = None) -> None:
        self.names = tuple(member.name for member in kernels.members)
        self._kernels, self._train, self._stack = kernels, train, stack
        self._bases: dict[int | None, eigen.Eigenbasis] = {}
        self._components: dict[tuple[float, int | None, bool], Components] = {}
        self._truncated: dict[tuple[float, int | None], Truncated] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(FittedKernels(self._kernels, self._train))

    @property
    def gram(self) -> Gram:
        """The kernels with their training statistics, which is all that a fitted model needs to score new examples."""
        return cached(self, "gram", lambda: Gram(self._kernels, self._train))

    @property
    def nbytes(self) -> int:
        """About how much memory the kept matrices and eigenvectors take."""
        # Twice, since coef is as large as train.
        components = sum(2 * kept.train.nbytes for kept in self._components.values())
        matrices = sum(kept.nbytes for kept in self._truncated.values())
        return components + matrices + sum(basis.nbytes for basis in self._bases.values())

    def components(self, r_a: float, count: int | None = None, *, exact: bool = False) -> Components:
        """The mean kernel's leading components, for the robust family.

        They hold the share ``r_a`` of its trace. If ``count`` is given, there are that many instead, up to the rank.
        Unless ``exact``, they come from the quickest method that is close enough.
        """

        def make() -> Components:
            self._components.clear()
            return Components(self.gram, self._projection(None, r_a, count, exact=exact))

        return cached(self, (r_a, count, exact), make, self._components)

    def truncated(self, r_a: float, count: int | None = None) -> Truncated:
        """Each kernel cut to its leading components, for the MKL family. The arguments are as in ``components``."""
        return cached(self, (r_a, count), lambda: self._truncate(r_a, count), self._truncated)

    def radii(self, examples: Examples, radius: float | Floats) -> Floats | None:
        """Each kernel's feature-space radius, shape (p, m); None if ``radius`` > 0 and a kernel has no bound.

        For a weighted sum of the kernels, take the root of the weighted sum of their squares.
        """
        return self.gram.radii(examples, radius)

    def _truncate(self, r_a: float, count: int | None) -> Truncated:
        self._truncated.clear()
        if r_a >= 1 and count is None:
            return WholeKernels(self.gram, self._stack)
        projections = []
        for k in range(len(self.names)):
            found = self._projection(k, r_a, count, exact=self.gram.order <= eigen.EXACT_ORDER)
            projections.append(replace(found, coef=spread_rows(found.coef, found.support, self.gram.order)))
            if not memory.may_store(self.nbytes):
                del self._bases[k]
        return LeadingKernels(self.gram, projections)

    def _projection(self, k: int | None, r_a: float, count: int | None, *, exact: bool) -> eigen.Projection:
        """The components of member k, centred; or if k is None, those of the uncentred mean kernel."""
        weights = self.gram.uniform if k is None else self.gram.only(k)
        basis = cached(self, k, lambda: eigen.Eigenbasis(self.gram, weights, center=k is not None), self._bases)
        projection = basis.from_features(r_a, count, exact=exact)
        if not projection and not exact:
            projection = landmarks.leading(basis, r_a, count) or basis.by_iteration(r_a, count)
        return projection or basis.exact(r_a, count)
