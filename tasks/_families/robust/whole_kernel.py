"""The robust problem on the whole kernel, which needs no eigendecomposition.

A model and its multipliers are sums of the examples in feature space, at most 2K of them. On components that span
those sums, the objective and the dual bound have the same values as on the whole kernel. So a solution is stated on
such components, and is scored like any other. The certificate adds to G whatever they leave out of it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.certificate import feasible_alpha, signed_multipliers
from marginbench.tasks._families.robust.kernel_rows import KernelRows
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem, RobustSolution
from marginbench.tasks._kernels.eigen import Projection
from marginbench.tasks._kernels.fitted import Components, FittedKernels
from marginbench.tasks._kernels.gram import spread_rows

# A direction in which the sums have less than this share of their squared length is only rounding.
_LEAST_EIGENVALUE = 1e-14


@dataclass(frozen=True, kw_only=True, eq=False)
class WholeKernelProblem:
    """A ``RobustProblem`` whose examples are the points of the mean kernel's feature space.

    Attributes:
        examples: Their kernel; or for linear kernels, sparse rows that have it about some origin, or all its components
            if those are few.
    """

    kernels: FittedKernels
    examples: KernelRows | sparse.csr_array | Components
    labels: Ints
    n_classes: int
    nu: float
    radii: Floats
    sample_weight: Floats

    def on(self, features: Floats) -> RobustProblem:
        """The same problem on the examples' components."""
        shared = {name: value for name, value in vars(self).items() if name not in ("kernels", "examples")}
        return RobustProblem(features=features, **shared)

    def spanning(self, support: Ints, alpha: Floats) -> Components:
        """Components that span the sums of the ``support`` by ``alpha``, as it is and as the certificate repairs it."""
        gram, repaired = self.kernels.gram, feasible_alpha(self.on(alpha[:, :0]), alpha)
        # The two are nearly the same, and their difference keeps the digits that tell them apart.
        parts = [signed_multipliers(self.labels[support], each[support]) for each in (alpha, repaired - alpha)]
        table = np.hstack([*parts, np.ones((len(support), 1))])
        # Each sum is taken about the support's mean, by the last column, and is scaled to coefficients of length 1.
        lengths = np.linalg.norm(table[:, :-1], axis=0)
        to_sums = np.vstack([np.eye(len(lengths)), -table[:, :-1].mean(axis=0)]) / np.where(lengths, lengths, 1)
        sums, products = table @ to_sums, self._product(support, table) @ to_sums
        inner = sums.T @ (products[support] - products[support].mean(axis=0))
        values, vectors = np.linalg.eigh((inner + inner.T) / 2)
        kept = values > _LEAST_EIGENVALUE * max(values[-1], 0)
        to_basis = vectors[:, kept] / np.sqrt(values[kept])
        projection = Projection(
            train=products @ to_basis, coef=sums @ to_basis, offset=np.zeros(kept.sum()), r_t=1.0, support=support
        )
        return Components(gram, projection)

    def left_out(self, signed_alpha: Floats, stated: Floats) -> float:
        """The part of the certificate's |G|^2 that the components miss, with an allowance for rounding.

        ``signed_alpha`` weighs the examples into one sum for each class, and ``stated`` is those sums on the
        components. Their squared norm is compared with that of the same sums on the kernel itself.
        """
        support = np.flatnonzero(signed_alpha.any(axis=1))
        products = self._product(support, signed_alpha[support])
        square = np.vdot(signed_alpha[support], (products - products.mean(axis=0))[support])
        # Rounded kernel values can hide a part from both norms. Value (p, q) is off by about eps * sqrt(K_pp K_qq),
        # and the errors are taken as independent. Products through a linear kernel's features lose no such part.
        gram, from_values = self.kernels.gram, isinstance(self.examples, KernelRows)
        error_scale = np.square(signed_alpha).sum(axis=1) @ gram.diagonal(gram.uniform) if from_values else 0
        return float(abs(square - np.vdot(stated, stated)) + np.finfo(float).eps * error_scale)

    def _product(self, rows: Ints, coef: Floats) -> Floats:
        """Those columns of the kernel times ``coef``."""
        gram = self.kernels.gram
        if not isinstance(self.examples, KernelRows):
            return gram.product(gram.uniform, spread_rows(coef, rows, gram.order))
        self.examples.add_product(rows, coef, products := np.zeros((coef.shape[1], gram.order)))
        return products.T


@dataclass(frozen=True, kw_only=True, eq=False)
class ProjectedModel(RobustModel):
    """A model of a ``WholeKernelProblem``, with the components that it is stated on."""

    components: Components


AnyRobustProblem = RobustProblem | WholeKernelProblem


def as_stated(problem: AnyRobustProblem, model: RobustModel | None) -> RobustProblem:
    """The problem on the features that the model weighs."""
    if isinstance(problem, RobustProblem):
        return problem
    # A proof that there is no model is stated on all the components.
    return problem.on(
        (model.components if isinstance(model, ProjectedModel) else problem.kernels.components(1.0)).train
    )


def projected(solution: RobustSolution, components: Components) -> RobustSolution:
    """A solution on those components as one of the whole kernel's problem."""
    return replace(solution, model=ProjectedModel(**vars(solution.model), components=components))
