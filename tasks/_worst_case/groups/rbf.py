"""RBF kernels exp(-gamma |x - x_i|^2), bounded by orders, and term by term where that is tighter.

The symbols are those of ``docs/worst-case.md``: the point x moves by delta, u_i = x_i - x, and
c_i = coef_i exp(-gamma |u_i|^2).
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import gammainc

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.exponentials import MIN_RBF_EXPONENT, RBFBank
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.pairwise import NormedRows, slices
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms, second_moments
from marginbench.tasks._worst_case.moves import unit_rows
from marginbench.tasks._worst_case.quadratic import Quadratic

# A kernel is narrow if kappa is below the mean squared distance between rows divided by this. Only then is most of its
# norm far from any one point, so that the costlier bounds that look only nearby can pay.
_NARROW = 3.0
# Eta in the local bound, which is the most that its proof allows. Smaller values certified less.
_DISCOUNT = 0.4
_STRIP_ROWS = 32  # of a training kernel at a time, which then stay in the processor's cache


class RBFGroup(KernelGroup):
    """RBF kernels of several widths, which share their distances."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__(members)
        self._gamma = np.array([1 / raw.kappa for raw in self.raw])[:, None]
        self._narrow = np.flatnonzero(self._gamma[:, 0] * 2 * self.raw[0].prepared_train.norms.mean() > _NARROW)
        # Further from the training examples than this, every value is exactly the kernel's floor.
        self.most_rounding = self._rounding(2 * self.raw[0].reach + np.sqrt(-MIN_RBF_EXPONENT / self._gamma))

    def values(self, points: Floats, train: Floats) -> Floats:
        return _kernel_values(self._gamma, self.raw[0].pairwise(points, train))

    def rounding(self, points: Floats, radius: Floats) -> Floats:
        return self._rounding(self.raw[0].spans(points, 2 * radius))

    def evaluate(self, terms: Terms, points: Floats) -> tuple[Floats, Floats]:
        around = self._around(terms, points)
        weighted = around.weighted
        slopes = (2 * self._gamma.T @ weighted.reshape(len(weighted), -1)).reshape(weighted.shape[1:])
        return weighted.sum(axis=(0, 2)), around.first_moments(slopes)

    def lower_quadratic(self, terms: Terms, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        around, narrow = self._around(terms, points), self._narrow
        bounds = _by_orders(around, radius, effort, narrow)
        # The local bound is never swapped for the term-by-term one, which can be higher at the probe and yet far lower
        # elsewhere in the ball.
        if len(narrow) and not effort.local:
            # Either bound is valid for any kernel. Take the higher one where the sum is likely to be least.
            others = _term_by_term(around, radius, effort.order, narrow)
            probe = -radius[:, None] * unit_rows(bounds.linear.sum(axis=0))
            kernels, rows = np.nonzero(others.at(probe) > bounds.at(probe)[narrow])
            for name, array in vars(bounds).items():
                if array is not None:
                    array[narrow[kernels], rows] = getattr(others, name)[kernels, rows]
        return Quadratic(**{name: array.sum(axis=0) for name, array in vars(bounds).items() if array is not None})

    def _rounding(self, spans: Floats) -> Floats:
        """``Member.rounding`` for all the widths at once, from the ``RBF.spans`` that they share."""
        return self.members[0].relative_rounding * (1 + self._gamma * spans**2)

    def _around(self, terms: Terms, points: Floats) -> "_Neighbourhood":
        return _Neighbourhood(terms, self._gamma, self.raw[0].prepared(points), self.raw[0].prepared(terms.train))


class _Neighbourhood:
    """The training examples as each point sees them. Both are given about their mean, which saves digits."""

    def __init__(self, terms: Terms, gamma: Floats, points: NormedRows, train: NormedRows) -> None:
        self.terms, self.gamma, self.points, self.train = terms, gamma, points.rows, train
        self.distances = points.distances(train)  # |u_i|^2, shape (B, n)
        self.weighted = _kernel_values(gamma, self.distances)  # c_i, shape (p, B, n)
        self.weighted *= terms.coef

    def first_moments(self, weights: Floats) -> Floats:
        """The sum over i of ``weights[..., b, i] * u_i``."""
        return weights @ self.train.rows - weights.sum(axis=-1, keepdims=True) * self.points


def _by_orders(around: _Neighbourhood, radius: Floats, effort: Effort, narrow: Ints) -> Quadratic:
    """For each kernel: its series in delta up to the effort's order, less a bound on the rest by Cauchy-Schwarz."""
    gamma, squared_radius, terms = around.gamma, radius**2, around.terms
    value, slope = around.weighted.sum(axis=2), 2 * gamma[:, None] * around.first_moments(around.weighted)
    slope_norm = np.linalg.norm(slope, axis=2)
    # N_m, the squared norm of each kept order in feature space, and the most that orders 1 and up take away.
    kept_norms, reach, matrix = [value**2, slope_norm**2 / (2 * gamma)], slope_norm * radius, None
    if effort.order == 2:
        matrix = 2 * gamma[:, None, None] ** 2 * second_moments(around.weighted, around.train.rows, around.points)
        kept_norms.append((matrix**2).sum(axis=(2, 3)) / (2 * gamma**2))
        reach = reach - np.minimum(np.linalg.eigvalsh(np.nan_to_num(matrix))[..., 0], 0) * squared_radius
    left = np.maximum(terms.squared_norms + terms.slack - sum(kept_norms), 0)
    tail, shorter = (gammainc(len(kept_norms) + more, 2 * gamma * squared_radius) for more in (0, 1))  # Poisson's tails
    # The rest on the sphere, and the share of it that is gone at the centre.
    rest, fading = np.sqrt(left * tail), np.fmin(len(kept_norms) / 2 * (1 - shorter / tail), 1)
    # The series has the factor exp(-gamma |delta|^2). Take it on the sphere, and allow for its rise further in.
    factor, chord = np.exp(-gamma * squared_radius), -np.expm1(-gamma * squared_radius) / squared_radius
    tangent, gap = gamma * factor, np.maximum(chord - gamma * factor, gamma * factor / 2)
    inward = value * np.where(value > 0, tangent, chord) - (tangent + (gap - tangent / 2) ** 2 / (2 * gap)) * reach
    bend = None if matrix is None else factor[:, :, None, None] * matrix
    if effort.local and matrix is not None and bend is not None and len(narrow):
        form = _rest_form(around, radius, narrow, slope[narrow], matrix[narrow])
        # sqrt(y) <= level / 2 + y / (2 level) for any level > 0. This one suits the directions where the form is large.
        level = radius * np.linalg.norm(form, axis=(2, 3)) / np.sqrt(np.trace(form, axis1=2, axis2=3))
        lower = np.nonzero((level > 0) & (level < rest[narrow]))
        chosen = narrow[lower[0]], lower[1]
        rest[chosen], fading[chosen] = level[lower] / 2, 1
        bend[chosen] -= form[lower] / (2 * level[lower][:, None, None])
    inward += fading * rest / squared_radius
    return _with_inward_term(factor * value - rest, factor[:, :, None] * slope, bend, inward, radius)


def _rest_form(around: _Neighbourhood, radius: Floats, kernels: Ints, slope: Floats, matrix: Floats) -> Floats:
    """For these kernels, the matrices M for which orders 3 and up come to at most sqrt(delta' M delta) on the sphere.

    ``slope`` and ``matrix`` are their orders 1 and 2.
    """
    gamma, alike = around.gamma[kernels], defaultdict(list)
    weights = around.terms.coef[kernels] * _kernel_values((1 - _DISCOUNT) * gamma, around.distances)
    moments = (around.terms.slack[kernels] * around.distances.max(axis=1))[:, :, None, None] * np.eye(slope.shape[2])
    # The cost is in the square of the training examples, so only contests that use the same ones go together.
    supports = np.asarray(around.terms.coef[kernels].any(axis=0))
    for row in np.flatnonzero(supports.any(axis=1)):
        alike[supports[row].tobytes()].append(row)
    for rows in alike.values():
        used = np.flatnonzero(supports[rows[0]])
        train = around.train[used]
        vectors = weights[:, rows, None].take(used, axis=3) * (train.rows.T.copy() - around.points[rows, :, None])
        moments[:, rows] += _moments_under_kernels(vectors, train, _DISCOUNT * gamma)
    gammas, scaled = gamma[:, :, None, None], 2 * gamma * radius**2 / _DISCOUNT
    kept = slope[..., None] * slope[..., None, :] + 2 * _DISCOUNT / gammas * matrix @ matrix
    reach = 4 / 3 * np.exp((1 - _DISCOUNT) * scaled) * gammainc(4, scaled) / scaled**2
    return reach[:, :, None, None] * (4 * gammas**2 * moments - kept)


def _moments_under_kernels(vectors: Floats, train: NormedRows, gamma: Floats) -> Floats:
    """The sum over i and j of exp(-gamma[k] |x_i - x_j|^2) v_i v_j' for v_i = ``vectors[k, b, :, i]``."""
    stacked = vectors.reshape(len(vectors), -1, len(train.norms))
    products = np.empty(stacked.shape)
    for strip in slices(len(train.norms), _STRIP_ROWS):
        lower = _kernel_values(gamma, train[strip].distances(train[: strip.stop]))
        lower[:, :, strip] /= 2  # adding the transpose counts this block on the diagonal twice
        products[:, :, strip] = stacked[:, :, : strip.stop] @ lower.swapaxes(1, 2)
    half = products.reshape(vectors.shape) @ vectors.swapaxes(2, 3)
    return half + half.swapaxes(2, 3)


def _term_by_term(around: _Neighbourhood, radius: Floats, order: int, kernels: Ints) -> Quadratic:
    """For each of these kernels: the sum of a line or a parabola below each of its terms.

    A term is coef_i exp(-gamma (middle_i + y)), where middle_i = |u_i|^2 + radius^2 and y is linear in delta and
    |delta|^2. In the ball, y stays between ``lowest`` and ``highest``.
    """
    gamma, coef, squared_radius = around.gamma[kernels], around.terms.coef[kernels], radius[:, None] ** 2
    middle, swing = around.distances + squared_radius, 2 * radius[:, None] * np.sqrt(around.distances)
    lowest = np.where(around.distances < squared_radius, -middle, -swing)
    highest = np.maximum(swing, squared_radius)  # no closer to 0, since it is divided by
    values = around.weighted[kernels] * np.exp(-gamma * radius**2)[:, :, None]
    slopes = -gamma[:, :, None] * values
    if order == 1:
        # A positive term lies above its tangent, and a negative one above its chord.
        at_lowest, at_highest = (coef * _kernel_values(gamma, middle + end) for end in (lowest, highest))
        slopes = np.where(coef > 0, slopes, (at_highest - at_lowest) / (highest - lowest))
        values = np.where(coef > 0, values, at_lowest - slopes * lowest)
        matrix, inward = None, -slopes.sum(axis=2)
    else:
        # The parabola that is tangent at y = 0 and meets the term at one end. The third derivative's sign says which.
        end = np.where(coef > 0, highest, lowest)
        at_end = coef * np.exp(np.maximum(-gamma[:, :, None] * (middle + end), MIN_RBF_EXPONENT))
        bends = (at_end - values - slopes * end) / end**2
        matrix = 4 * second_moments(bends, around.train.rows, around.points)
        cross_term = 4 * radius * np.linalg.norm(around.first_moments(bends), axis=2)
        inward = -slopes.sum(axis=2) + np.minimum(bends.sum(axis=2), 0) * radius**2 - cross_term
    return _with_inward_term(values.sum(axis=2), -2 * around.first_moments(slopes), matrix, inward, radius)


def _with_inward_term(
    constant: Floats, linear: Floats, matrix: Floats | None, inward: Floats, radius: Floats
) -> Quadratic:
    """A quadratic that holds on the sphere, plus ``inward * (radius^2 - |delta|^2)`` so that it holds inside too."""
    return Quadratic(constant=constant + inward * radius**2, linear=linear, diagonal=-inward[:, :, None], matrix=matrix)


def _kernel_values(gamma: Floats, distances: Floats) -> Floats:
    """exp(-gamma * distances) for each row of ``gamma``, with the kernels' own floor, shape (p, B, n)."""
    values = np.empty((len(gamma), *distances.shape))
    values[0] = distances
    RBFBank((1 / gamma[:, 0]).tolist(), [1.0] * len(gamma)).write(values, np.arange(len(gamma)), slice(0, None))
    return values
