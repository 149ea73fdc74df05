"""The margin constraints as the interior-point method uses them: one flat list, sorted by class pair."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.interior_point.standard_form import StandardForm
from marginbench.tasks._families.robust.problem import RobustMultipliers

# A working set gets its own copy of the rows that it uses only if they are at most this share of all rows. Above it,
# copying would cost more than the smaller products save. Empirical.
_MAX_SHARE_TO_COMPACT = 0.7


class ConstraintSums(NamedTuple):
    """The constraints' coefficients summed with one weight each, such as alpha. This is the product A' alpha.

    Attributes:
        by_class: Shape (K, S + 1). Each constraint adds its weighted row of the design to its example's class, and
            takes it from the other class. The last column is therefore the imbalance between the classes.
        by_cone: Each cone's weighted sum of radii. With alpha as the weights, it is the largest norm allowed for s_ij.
    """

    by_class: Floats
    by_cone: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class MarginConstraints:
    """Constraint c asks that example ``rows[c]`` beat the other class of its pair by a robust margin of 1.

    Attributes:
        form: The problem that they come from.
        design: Its design, or the rows of it that these constraints use.
        first, second: The two classes of each pair, with first < second.
        n_cones: The number of pairs in which some example has a positive radius. They come first, and have a cone each.
        starts: Pair k owns the constraints from ``starts[k]`` to ``starts[k + 1]``.
        rows: Each constraint's row of ``design``.
        signs: 1 where the example is of its pair's first class, else -1.
        radii, costs: Each constraint's radius and the cost of its slack.
    """

    form: StandardForm
    design: Floats
    n_classes: int
    first: Ints
    second: Ints
    n_cones: int
    starts: Ints
    rows: Ints
    signs: Floats
    radii: Floats
    costs: Floats

    @classmethod
    def from_form(cls, form: StandardForm) -> "MarginConstraints":
        members = [np.flatnonzero(form.labels == label) for label in range(form.n_classes)]
        has_radius = np.array([form.radii[rows].any() for rows in members])
        first, second = np.triu_indices(form.n_classes, 1)
        has_cone = has_radius[first] | has_radius[second]
        order = np.argsort(~has_cone, kind="stable")
        first, second = first[order], second[order]
        # A pair has a constraint for each example of its first class, and then for each of its second.
        runs = [members[label] for pair in zip(first, second, strict=True) for label in pair]
        run_lengths = [len(run) for run in runs]
        rows = np.concatenate(runs)
        return cls(
            form=form,
            design=form.design,
            n_classes=form.n_classes,
            first=first,
            second=second,
            n_cones=int(has_cone.sum()),
            starts=np.cumsum([0, *run_lengths], dtype=np.intp)[::2].copy(),
            rows=rows,
            signs=np.repeat([1.0, -1.0] * len(first), run_lengths),
            radii=form.radii[rows],
            costs=form.costs[rows],
        )

    def subset(self, index: Ints) -> "MarginConstraints":
        """The constraints at the increasing positions ``index``."""
        return replace(
            self,
            starts=np.searchsorted(index, self.starts),
            rows=self.rows[index],
            signs=self.signs[index],
            radii=self.radii[index],
            costs=self.costs[index],
        )

    def compacted(self) -> "MarginConstraints":
        """The same constraints, with a design of only the examples that they use."""
        used = np.bincount(self.rows, minlength=len(self.design)) > 0
        if used.mean() > _MAX_SHARE_TO_COMPACT:
            return self
        return replace(self, design=self.design[used], rows=(np.cumsum(used) - 1)[self.rows])

    def differences(self, coef: Floats) -> Floats:
        """For each pair that has a cone, its first class's row of ``coef`` minus its second's."""
        return coef[self.first[: self.n_cones]] - coef[self.second[: self.n_cones]]

    def scores(self, coef: Floats) -> Floats:
        """Each class's score for each example, shape (K, n)."""
        return coef @ self.design.T

    def margins(self, scores: Floats, norm_bounds: Floats) -> Floats:
        """Each constraint's robust margin: its lead in score, minus its radius times its pair's bound on |w_i - w_j|.

        Pairs beyond the end of ``norm_bounds`` have a bound of 0.
        """
        bounds = np.ascontiguousarray(norm_bounds)
        return _margins(scores, bounds, self.first, self.second, self.starts, self.rows, self.signs, self.radii)

    def weighted_sums(self, alpha: Floats) -> ConstraintSums:
        """The sums of the constraints' rows of the design, and of their radii, each weighted by ``alpha``."""
        dual_coef = np.zeros((self.n_classes, len(self.design)))
        by_pair = _scatter(dual_coef, alpha, self.first, self.second, self.starts, self.rows, self.signs, self.radii)
        return ConstraintSums(dual_coef @ self.design, by_pair[: self.n_cones])

    def add_to_pairs(self, target: Floats, vectors: Floats) -> None:
        """Add each cone's vector to its first class's row of ``target``, and subtract it from its second's.

        Vectors of length S leave the intercepts' column alone.
        """
        _add_to_pairs(target, np.ascontiguousarray(vectors), self.first, self.second)

    def to_multipliers(self, alpha: Floats, vectors: Floats) -> RobustMultipliers:
        """The given problem's multipliers, from each constraint's alpha and each cone's s_ij."""
        table = np.zeros((len(self.design), self.n_classes))
        table[self.rows, self._other_classes()] = alpha
        pair_vectors = np.zeros((len(self.first), vectors.shape[1]))
        pair_vectors[self._cone_positions()] = vectors
        return self.form.to_multipliers(table, pair_vectors)

    def to_alpha(self, multipliers: RobustMultipliers) -> Floats:
        """Each constraint's alpha in the scaled units, from the given problem's multipliers."""
        return multipliers.alpha[self.rows, self._other_classes()] / self.form.objective_scale

    def _other_classes(self) -> Ints:
        """The class that each constraint's example is compared with."""
        counts = np.diff(self.starts)
        return np.where(self.signs > 0, np.repeat(self.second, counts), np.repeat(self.first, counts))

    def _cone_positions(self) -> Ints:
        """Where each cone's pair stands in the order of ``numpy.triu_indices``."""
        first, second = self.first[: self.n_cones], self.second[: self.n_cones]
        return first * (2 * self.n_classes - first - 3) // 2 + second - 1


@jit
def _add_to_pairs(target: Floats, vectors: Floats, first: Ints, second: Ints) -> None:
    for pair in range(len(vectors)):
        for s in range(vectors.shape[1]):
            target[first[pair], s] += vectors[pair, s]
            target[second[pair], s] -= vectors[pair, s]


@jit
def _margins(
    scores: Floats, bounds: Floats, first: Ints, second: Ints, starts: Ints, rows: Ints, signs: Floats, radii: Floats
) -> Floats:
    margins = np.empty(len(rows))
    for pair in range(len(first)):
        one, other = scores[first[pair]], scores[second[pair]]
        bound = bounds[pair] if pair < len(bounds) else 0.0
        # With unsigned indices Numba leaves out its check for negative ones.
        for c in range(np.uintp(starts[pair]), np.uintp(starts[pair + 1])):
            row = np.uintp(rows[c])
            margins[c] = signs[c] * (one[row] - other[row]) - radii[c] * bound
    return margins


@jit
def _scatter(
    dual_coef: Floats, alpha: Floats, first: Ints, second: Ints, starts: Ints, rows: Ints, signs: Floats, radii: Floats
) -> Floats:
    """Add each constraint's weight to ``dual_coef``, shape (K, n), and return each pair's weighted sum of radii."""
    radius_sums = np.empty(len(first))
    for pair in range(len(first)):
        one, other = dual_coef[first[pair]], dual_coef[second[pair]]
        total = 0.0
        for c in range(np.uintp(starts[pair]), np.uintp(starts[pair + 1])):
            row, signed = np.uintp(rows[c]), signs[c] * alpha[c]
            one[row] += signed
            other[row] -= signed
            total += radii[c] * alpha[c]
        radius_sums[pair] = total
    return radius_sums
