"""The margin constraints as `robust_ipm` sees them: one flat list, sorted by class pair, in well-scaled units.

The features are centred and scaled to unit mean square norm, and the objective is divided so that it reads
``|W|^2 / 2 + sum(cost * slack)``. A model is an array ``coef`` (K, S + 1), whose last column is the intercept.
"""

from dataclasses import dataclass, replace

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers, RobustProblem


@dataclass(frozen=True, kw_only=True, eq=False)
class Constraints:
    """Constraint c says that example ``rows[c]`` leads the other class of its pair by a robust margin of 1.

    Attributes:
        design: The features with a column of ones, shape (n, S + 1).
        first, second: The classes of each pair. The ``cones`` pairs that have a positive radius come first.
        starts: Pair k owns the constraints from ``starts[k]`` to ``starts[k + 1]``.
        signs: 1 where the example is of its pair's first class, else -1.
        centre, scale: What was taken off the features, and what they were then divided by.
        unit: The problem's objective, and its alpha, are this many times ours.
    """

    design: Floats
    n_classes: int
    first: Ints
    second: Ints
    cones: int
    starts: Ints
    rows: Ints
    signs: Floats
    radii: Floats
    costs: Floats
    centre: Floats
    scale: float
    unit: float

    @classmethod
    def of(cls, problem: RobustProblem) -> "Constraints":
        centre = problem.features.mean(axis=0)
        design = np.ones((len(problem.labels), len(centre) + 1))
        centred = np.subtract(problem.features, centre, out=design[:, :-1])
        scale = float(np.sqrt(np.einsum("ps,ps->", centred, centred) / len(design) + np.mean(problem.radii**2))) or 1.0
        centred /= scale
        unit = problem.nu * (problem.n_classes + 1) / scale**2

        members = [np.flatnonzero(problem.labels == label) for label in range(problem.n_classes)]
        uncertain = np.array([problem.radii[rows].any() for rows in members])
        first, second = np.triu_indices(problem.n_classes, 1)
        coned = uncertain[first] | uncertain[second]
        order = np.argsort(~coned, kind="stable")
        first, second = first[order], second[order]
        runs = [members[label] for pair in zip(first, second, strict=True) for label in pair]
        lengths = [len(run) for run in runs]
        rows = np.concatenate(runs)
        return cls(
            design=design,
            n_classes=problem.n_classes,
            first=first,
            second=second,
            cones=int(coned.sum()),
            starts=np.cumsum([0, *lengths], dtype=np.intp)[::2].copy(),
            rows=rows,
            signs=np.repeat([1.0, -1.0] * len(first), lengths),
            radii=problem.radii[rows] / scale,
            costs=problem.sample_weight[rows] * ((1 - problem.nu) / unit),
            centre=centre,
            scale=scale,
            unit=unit,
        )

    def subset(self, index: Ints) -> "Constraints":
        """The constraints at the increasing positions ``index``."""
        return replace(
            self,
            starts=np.searchsorted(index, self.starts),
            rows=self.rows[index],
            signs=self.signs[index],
            radii=self.radii[index],
            costs=self.costs[index],
        )

    def compacted(self) -> "Constraints":
        """The same constraints, with a design of only the examples that they use."""
        used = np.bincount(self.rows, minlength=len(self.design)) > 0
        if used.mean() > 0.7:  # Copying would cost more than it saves.
            return self
        return replace(self, design=self.design[used], rows=(np.cumsum(used) - 1)[self.rows])

    def differences(self, coef: Floats) -> Floats:
        """For each pair that has a cone, its first class's row less its second's."""
        return coef[self.first[: self.cones]] - coef[self.second[: self.cones]]

    def scores(self, coef: Floats) -> Floats:
        return coef @ self.design.T

    def margins(self, scores: Floats, lengths: Floats) -> Floats:
        """Each constraint's lead in score, less its radius times its cone's entry of ``lengths``."""
        lengths = np.ascontiguousarray(lengths)
        return _margins(scores, lengths, self.first, self.second, self.starts, self.rows, self.signs, self.radii)

    def gather(self, alpha: Floats) -> tuple[Floats, Floats]:
        """The paper's A' alpha with the class imbalance as a last column, and each cone's sum of radius times alpha."""
        shares = np.zeros((self.n_classes, len(self.design)))
        reach = _spread(shares, alpha, self.first, self.second, self.starts, self.rows, self.signs, self.radii)
        return shares @ self.design, reach[: self.cones]

    def add_to_pairs(self, target: Floats, vectors: Floats) -> None:
        """Add each cone's vector to the start of its first class's row, and take it from that of its second."""
        _add_to_pairs(target, np.ascontiguousarray(vectors), self.first, self.second)

    def model(self, coef: Floats) -> RobustModel:
        weights = coef[:, :-1] / self.scale
        intercept = coef[:, -1] - weights @ self.centre
        return RobustModel(weights=weights, intercept=intercept - intercept.mean())

    def coef(self, model: RobustModel) -> Floats:
        coef = np.column_stack([model.weights * self.scale, model.intercept + model.weights @ self.centre])
        return coef - coef.mean(axis=0)

    def multipliers(self, alpha: Floats, vectors: Floats) -> RobustMultipliers:
        table = np.zeros((len(self.design), self.n_classes))
        table[self.rows, self._rivals()] = alpha * self.unit
        pair_vectors = np.zeros((len(self.first), len(self.centre)))
        pair_vectors[self._cone_positions()] = vectors * (self.unit * self.scale)
        return RobustMultipliers(alpha=table, pair_vectors=pair_vectors)

    def alpha(self, multipliers: RobustMultipliers) -> Floats:
        return multipliers.alpha[self.rows, self._rivals()] / self.unit

    def _rivals(self) -> Ints:
        counts = np.diff(self.starts)
        return np.where(self.signs > 0, np.repeat(self.second, counts), np.repeat(self.first, counts))

    def _cone_positions(self) -> Ints:
        """Where each cone's pair stands in the order of ``numpy.triu_indices``."""
        first, second = self.first[: self.cones], self.second[: self.cones]
        return first * (2 * self.n_classes - first - 3) // 2 + second - 1


@jit
def _add_to_pairs(target: Floats, vectors: Floats, first: Ints, second: Ints) -> None:
    for pair in range(len(vectors)):
        for s in range(vectors.shape[1]):
            target[first[pair], s] += vectors[pair, s]
            target[second[pair], s] -= vectors[pair, s]


@jit
def _margins(
    scores: Floats, lengths: Floats, first: Ints, second: Ints, starts: Ints, rows: Ints, signs: Floats, radii: Floats
) -> Floats:
    margins = np.empty(len(rows))
    for pair in range(len(first)):
        one, other = scores[first[pair]], scores[second[pair]]
        length = lengths[pair] if pair < len(lengths) else 0.0
        # Unsigned indices spare the test for a negative one.
        for c in range(np.uintp(starts[pair]), np.uintp(starts[pair + 1])):
            row = np.uintp(rows[c])
            margins[c] = signs[c] * (one[row] - other[row]) - radii[c] * length
    return margins


@jit
def _spread(
    shares: Floats, alpha: Floats, first: Ints, second: Ints, starts: Ints, rows: Ints, signs: Floats, radii: Floats
) -> Floats:
    reach = np.empty(len(first))
    for pair in range(len(first)):
        one, other = shares[first[pair]], shares[second[pair]]
        total = 0.0
        for c in range(np.uintp(starts[pair]), np.uintp(starts[pair + 1])):
            row, share = np.uintp(rows[c]), signs[c] * alpha[c]
            one[row] += share
            other[row] -= share
            total += radii[c] * alpha[c]
        reach[pair] = total
    return reach
