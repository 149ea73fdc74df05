"""The paper's sparse matrices, which the CVXPY formulations share."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from marginbench.tasks._common import memory
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem

# A non-zero is an 8-byte value and a 4-byte index, and it is held three times: here, by CVXPY and by the solver.
_BYTES_PER_NONZERO = 3 * (8 + 4)


@dataclass(frozen=True, kw_only=True, eq=False)
class ConstraintMatrices:
    """Builds the matrices of the margin constraints, and turns a solver's values into a model and multipliers.

    Constraint c compares the class of example ``rows[c]`` with ``other_classes[c]``.

    Attributes:
        features: The examples minus their mean, ``centre``. The intercepts are free, so this changes no optimum. It
            helps the solvers, because an uncentred kernel has one large, nearly constant component.
        incidence: The r^ij of (11) for i < j, shape (pairs, K), so that ``incidence @ W`` holds the w^i - w^j.
        pairs: Each constraint's class pair, as a row of ``incidence``.
        signs: 1 where the example is of its pair's first class, else -1.
        radii: The radius of each constraint's example.
        costs: Each constraint's (1 - nu) times its sample weight.
    """

    features: Floats
    centre: Floats
    incidence: sparse.csr_array
    rows: Ints
    other_classes: Ints
    pairs: Ints
    signs: Floats
    radii: Floats
    costs: Floats

    @classmethod
    def from_problem(cls, problem: RobustProblem) -> "ConstraintMatrices":
        classes, centre = problem.n_classes, problem.features.mean(axis=0)
        what = f"a CVXPY model of {len(problem.labels):,} examples, {classes} classes and {len(centre):,} components"
        memory.require(_BYTES_PER_NONZERO * problem.features.size * (classes - 1), what)
        first, second = np.triu_indices(classes, 1)
        pair_index = np.zeros((classes, classes), dtype=np.intp)
        pair_index[first, second] = pair_index[second, first] = np.arange(len(first))
        rows, other_classes = np.nonzero(problem.labels[:, None] != np.arange(classes))
        return cls(
            features=problem.features - centre,
            centre=centre,
            incidence=sparse.csr_array(np.eye(classes)[first] - np.eye(classes)[second]),
            rows=rows,
            other_classes=other_classes,
            pairs=pair_index[problem.labels[rows], other_classes],
            signs=np.where(problem.labels[rows] < other_classes, 1.0, -1.0),
            radii=problem.radii[rows],
            costs=(1 - problem.nu) * problem.sample_weight[rows],
        )

    def by_pair(self, values: Floats) -> sparse.csr_array:
        """Shape (constraints, pairs), with each constraint's value in its pair's column."""
        shape = (len(self.rows), self.incidence.shape[0])
        return sparse.csr_array((values, (np.arange(shape[0]), self.pairs)), shape=shape)

    def intercept_map(self) -> sparse.csr_array:
        """The matrix that maps the intercepts to each constraint's difference of intercepts: the E of (20)."""
        return self.by_pair(self.signs) @ self.incidence

    def pair_map(self) -> sparse.csr_array:
        """The matrix that maps the w^i - w^j, flattened by rows, to each constraint's z . (w^y - w^j).

        It is the A of (18) written for the differences, which halves its non-zeros.
        """
        count, dimension = len(self.rows), self.features.shape[1]
        values = self.signs[:, None] * self.features[self.rows]
        columns = self.pairs[:, None] * dimension + np.arange(dimension)
        starts = np.arange(count + 1) * dimension
        shape = (count, self.incidence.shape[0] * dimension)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=shape)

    def to_model(self, weights: Floats, intercept: Floats) -> RobustModel:
        """The model for the features as they were given."""
        intercept = intercept - weights @ self.centre
        return RobustModel(weights=weights, intercept=intercept - intercept.mean())

    def balance_map(self) -> sparse.csc_array:
        """The matrix that maps alpha to each class's imbalance, which must be 0.

        The last class is left out, since it balances when the others do.
        """
        return self.intercept_map()[:, :-1].T

    def to_multipliers(self, alpha: Floats, pair_vectors: Floats) -> RobustMultipliers:
        """The multipliers in the certificate's layout, from one alpha for each constraint."""
        table = np.zeros((len(self.features), self.incidence.shape[1]))
        table[self.rows, self.other_classes] = alpha
        return RobustMultipliers(alpha=table, pair_vectors=pair_vectors)
