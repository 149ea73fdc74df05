"""The paper's sparse matrices, which the CVXPY formulations share."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem

# A value and an index, in our matrix, in CVXPY's and in the solver's.
_BYTES_PER_NONZERO = 3 * 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Operators:
    """There is a constraint for each example ``rows[c]`` and each other class ``rivals[c]``.

    Attributes:
        features: The examples less their mean ``centre``. The intercepts are free, so this changes no optimum, and it
            spares the solvers the one large direction of an uncentred kernel.
        incidence: The r^ij of (11) for i < j, shape (pairs, K), so that ``incidence @ W`` holds the w^i - w^j.
        pairs, signs: Each constraint's pair, and 1 if its example is of the pair's first class, else -1.
        costs: Each constraint's (1 - nu) times its sample weight.
    """

    features: Floats
    centre: Floats
    incidence: sparse.csr_array
    rows: Ints
    rivals: Ints
    pairs: Ints
    signs: Floats
    radii: Floats
    costs: Floats

    @classmethod
    def of(cls, problem: RobustProblem) -> "Operators":
        classes, centre = problem.n_classes, problem.features.mean(axis=0)
        what = f"a CVXPY model of {len(problem.labels):,} examples, {classes} classes and {len(centre):,} components"
        memory.require(_BYTES_PER_NONZERO * problem.features.size * (classes - 1), what)
        first, second = np.triu_indices(classes, 1)
        numbers = np.zeros((classes, classes), dtype=np.intp)
        numbers[first, second] = numbers[second, first] = np.arange(len(first))
        rows, rivals = np.nonzero(problem.labels[:, None] != np.arange(classes))
        return cls(
            features=problem.features - centre,
            centre=centre,
            incidence=sparse.csr_array(np.eye(classes)[first] - np.eye(classes)[second]),
            rows=rows,
            rivals=rivals,
            pairs=numbers[problem.labels[rows], rivals],
            signs=np.where(problem.labels[rows] < rivals, 1.0, -1.0),
            radii=problem.radii[rows],
            costs=(1 - problem.nu) * problem.sample_weight[rows],
        )

    def by_pair(self, values: Floats) -> sparse.csr_array:
        """Shape (constraints, pairs), with each constraint's value in its pair's column."""
        shape = (len(self.rows), self.incidence.shape[0])
        return sparse.csr_array((values, (np.arange(shape[0]), self.pairs)), shape=shape)

    def intercept_map(self) -> sparse.csr_array:
        """The E of (20), which takes the intercepts to each constraint's difference of two."""
        return self.by_pair(self.signs) @ self.incidence

    def pair_map(self) -> sparse.csr_array:
        """The A of (18) as a function of the w^i - w^j, flattened by rows. It has half the non-zeros of A itself."""
        count, dimension = len(self.rows), self.features.shape[1]
        values = self.signs[:, None] * self.features[self.rows]
        columns = self.pairs[:, None] * dimension + np.arange(dimension)
        starts = np.arange(count + 1) * dimension
        shape = (count, self.incidence.shape[0] * dimension)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=shape)

    def model(self, weights: Floats, intercept: Floats) -> RobustModel:
        """The model for the features as they were given."""
        intercept = intercept - weights @ self.centre
        return RobustModel(weights=weights, intercept=intercept - intercept.mean())

    def multipliers(self, alpha: Floats, pair_vectors: Floats | None) -> RobustMultipliers:
        pairs, classes = self.incidence.shape
        table = np.zeros((len(self.features), classes))
        table[self.rows, self.rivals] = alpha
        if pair_vectors is None:
            pair_vectors = np.zeros((pairs, len(self.centre)))
        return RobustMultipliers(alpha=table, pair_vectors=pair_vectors)
