"""RBF kernels exp(-gamma |x - x_i|^2), bounded by orders, and term by term where that is tighter.

The symbols are those of ``docs/worst-case.md``: the point x moves by delta, u_i = x_i - x, and
c_i = coef_i exp(-gamma |u_i|^2).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammainc

from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._kernels.exponentials import MIN_RBF_EXPONENT
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._worst_case.groups.base import Effort, KernelGroup, Terms, second_moments
from marginbench.tasks._worst_case.moves import unit_rows
from marginbench.tasks._worst_case.quadratic import Quadratic

# A kernel is narrow if kappa is below the mean squared distance between rows divided by this. Only then is most of its
# norm far from any one point, so that the costlier bounds that look only nearby can pay.
_NARROW = 3.0
# Eta in the local bound, whose proof needs at most 0.6. Other values certified no more on the shipped datasets.
_DISCOUNT = 0.38
_BLOCK_ROWS = 128  # of a training kernel at a time


class RBFGroup(KernelGroup):
    """RBF kernels of several widths, which share their distances."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__(members)
        self._gamma = np.array([1 / raw.kappa for raw in self.raw])[:, None]
        self._mean = self.raw[0].mean
        squares = ((self.train - self._mean) ** 2).sum(axis=1)
        self._narrow = np.flatnonzero(self._gamma[:, 0] * 2 * squares.mean() > _NARROW)
        # Further from the training examples than this, every value is exactly the kernel's floor.
        self.most_rounding = self._rounding(2 * self.raw[0].reach + np.sqrt(-MIN_RBF_EXPONENT / self._gamma))

    def values(self, points: Floats, train: Floats) -> Floats:
        return _kernel_values(self._gamma, _squared_distances(points - self._mean, train - self._mean))

    def rounding(self, points: Floats, radius: Floats) -> Floats:
        return self._rounding(self.raw[0].spans(points, 2 * radius))

    def evaluate(self, terms: Terms, points: Floats) -> tuple[Floats, Floats]:
        around = self._around(terms, points)
        weighted = around.weighted
        slopes = (2 * self._gamma.T @ weighted.reshape(len(weighted), -1)).reshape(weighted.shape[1:])
        return weighted.sum(axis=(0, 2)), around.first_moments(slopes)

    def lower_quadratic(self, terms: Terms, points: Floats, radius: Floats, effort: Effort) -> Quadratic:
        around, narrow = self._around(terms, points), self._narrow
        bounds, probe = _by_orders(around, radius, effort, narrow)
        # The local bound is never swapped for the term-by-term one, which can be higher at the probe and yet far lower
        # elsewhere in the ball.
        if len(narrow) and not effort.local:
            # Either bound is valid for any kernel. Take the higher one where the sum is likely to be least.
            others = _term_by_term(around, radius, effort.order, narrow)
            kernels, rows = np.nonzero(others.at(probe) > bounds.at(probe)[narrow])
            for name, array in vars(bounds).items():
                if array is not None:
                    array[narrow[kernels], rows] = getattr(others, name)[kernels, rows]
        return Quadratic(**{name: array.sum(axis=0) for name, array in vars(bounds).items() if array is not None})

    def _rounding(self, spans: Floats) -> Floats:
        """``Member.rounding`` for all the widths at once, from the ``RBF.spans`` that they share."""
        return self.members[0].relative_rounding * (1 + self._gamma * spans**2)

    def _around(self, terms: Terms, points: Floats) -> "_Neighbourhood":
        return _Neighbourhood(terms, self._gamma, points - self._mean, terms.train - self._mean)


@dataclass(eq=False)
class _Neighbourhood:
    """The training examples as each point sees them. Both are given less their mean, which saves digits."""

    terms: Terms
    gamma: Floats
    points: Floats
    train: Floats

    def __post_init__(self) -> None:
        self.distances = _squared_distances(self.points, self.train)  # |u_i|^2, shape (B, n)
        self.weighted = _kernel_values(self.gamma, self.distances)  # c_i, shape (p, B, n)
        self.weighted *= self.terms.coef

    @cached_property
    def offsets(self) -> Floats:
        """u_i, shape (B, n, d)."""
        return self.train - self.points[:, None]

    def first_moments(self, weights: Floats) -> Floats:
        """The sum over i of ``weights[..., b, i] * u_i``."""
        return weights @ self.train - weights.sum(axis=-1, keepdims=True) * self.points


def _by_orders(around: _Neighbourhood, radius: Floats, effort: Effort, narrow: Ints) -> tuple[Quadratic, Floats]:
    """For each kernel: its series in delta up to the effort's order, less a bound on the rest by Cauchy-Schwarz.

    It also gives the *probe*: the move down the slope of all the kernels together, where their sum is likely least.
    """
    gamma, squared_radius, terms = around.gamma, radius**2, around.terms
    value, slope = around.weighted.sum(axis=2), 2 * gamma[:, None] * around.first_moments(around.weighted)
    slope_norm = np.linalg.norm(slope, axis=2)
    # N_m, the squared norm of each kept order in feature space, and the most that orders 1 and up reach in the ball.
    kept_norms, reach, matrix = [value**2, slope_norm**2 / (2 * gamma)], slope_norm * radius, None
    if effort.order == 2:
        matrix = 2 * gamma[:, None, None] ** 2 * second_moments(around.weighted, around.offsets)
        matrix_norm = np.linalg.norm(matrix, axis=(2, 3))
        kept_norms.append(matrix_norm**2 / (2 * gamma**2))
        reach = reach + matrix_norm * squared_radius
    left = np.maximum(terms.squared_norms + terms.slack - sum(kept_norms), 0)
    rest = np.sqrt(left * gammainc(len(kept_norms), 2 * gamma * squared_radius))  # a tail of Poisson's distribution
    # The series has the factor exp(-gamma |delta|^2). Take it on the sphere, and allow for its rise further in.
    factor, chord = np.exp(-gamma * squared_radius), -np.expm1(-gamma * squared_radius) / squared_radius
    inward = value * np.where(value > 0, gamma * factor, chord) - chord * reach
    linear, bend = factor[:, :, None] * slope, None if matrix is None else factor[:, :, None, None] * matrix
    probe = -radius[:, None] * unit_rows(linear.sum(axis=0))
    if effort.local and matrix is not None and bend is not None and len(narrow):
        form = _rest_form(around, radius, narrow, slope[narrow], matrix[narrow])
        rest[narrow], lowered = _local_rest(form, rest[narrow], probe)
        bend[narrow] -= lowered
    return _with_inward_term(factor * value - rest, linear, bend, inward, radius), probe


def _rest_form(around: _Neighbourhood, radius: Floats, kernels: Ints, slope: Floats, matrix: Floats) -> Floats:
    """For these kernels, the matrices M for which orders 3 and up come to at most sqrt(delta' M delta) in the ball.

    ``slope`` and ``matrix`` are their orders 1 and 2.
    """
    gamma = around.gamma[kernels]
    weights = around.terms.coef[kernels] * _kernel_values((1 - _DISCOUNT) * gamma, around.distances)
    moments = np.array([_moments_under_kernel(weights[k], around, _DISCOUNT * gamma[k]) for k in range(len(kernels))])
    slack = around.terms.slack[kernels] * around.distances.max(axis=1)
    moments += slack[:, :, None, None] * np.eye(slope.shape[2])
    gammas, scaled = gamma[:, :, None, None], 2 * gamma * radius**2 / _DISCOUNT
    kept = slope[..., None] * slope[..., None, :] + 2 * _DISCOUNT / gammas * matrix @ matrix
    reach = 4 / 3 * np.exp((1 - _DISCOUNT) * scaled) * gammainc(4, scaled) / scaled**2
    return reach[:, :, None, None] * (4 * gammas**2 * moments - kept)


def _moments_under_kernel(weights: Floats, around: _Neighbourhood, gamma: Floats) -> Floats:
    """The sum over i and j of weights_i weights_j exp(-gamma |x_i - x_j|^2) u_i u_j', shape (B, d, d)."""
    train, vectors = around.train, (weights[:, :, None] * around.offsets).transpose(0, 2, 1).copy()
    rows, half = vectors.reshape(-1, len(train)), np.zeros((*vectors.shape[:2], train.shape[1]))
    for start in range(0, len(train), _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        (lower,) = _kernel_values(gamma[None], _squared_distances(train[:stop], train[start:stop]))
        lower[start:] /= 2  # adding the transpose counts this block on the diagonal twice
        half += (rows[:, :stop] @ lower).reshape(*vectors.shape[:2], -1) @ vectors[:, :, start:stop].transpose(0, 2, 1)
    return half + half.transpose(0, 2, 1)


def _local_rest(form: Floats, rest: Floats, probe: Floats) -> tuple[Floats, Floats]:
    """A constant and a matrix whose quadratic bounds the rest: by ``form`` where that looks lower, else by ``rest``.

    It uses sqrt(y) <= t / 2 + y / (2 t), which holds for any t > 0 and is exact at y = t^2.
    """
    at_probe = np.einsum("bi,kbij,bj->kb", probe, form, probe)
    on_average = np.trace(form, axis1=2, axis2=3) * (probe**2).mean(axis=1)
    # The average keeps t away from 0, which would make the bound steep in every other direction.
    level = np.sqrt(0.9 * at_probe + 0.1 * on_average)
    lower = (level > 0) & (level < rest)
    matrix = np.where(lower[:, :, None, None], form / (2 * np.where(lower, level, 1)[:, :, None, None]), 0)
    return np.where(lower, level / 2, rest), matrix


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
        bends = (coef * _kernel_values(gamma, middle + end) - values - slopes * end) / end**2
        matrix = 4 * second_moments(bends, around.offsets)
        cross_term = 4 * radius * np.linalg.norm(around.first_moments(bends), axis=2)
        inward = -slopes.sum(axis=2) + np.minimum(bends.sum(axis=2), 0) * radius**2 - cross_term
    return _with_inward_term(values.sum(axis=2), -2 * around.first_moments(slopes), matrix, inward, radius)


def _with_inward_term(
    constant: Floats, linear: Floats, matrix: Floats | None, inward: Floats, radius: Floats
) -> Quadratic:
    """A quadratic that holds on the sphere, plus ``inward * (radius^2 - |delta|^2)`` so that it holds inside too."""
    return Quadratic(constant=constant + inward * radius**2, linear=linear, diagonal=-inward[:, :, None], matrix=matrix)


def _squared_distances(left: Floats, right: Floats) -> Floats:
    distances = -2 * left @ right.T
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return np.maximum(distances, 0, out=distances)


def _kernel_values(gamma: Floats, distances: Floats) -> Floats:
    """exp(-gamma * distances) for each row of ``gamma``, with the kernels' own floor, shape (p, B, n)."""
    exponents = -gamma[:, :, None] * distances
    if distances.size and gamma.max() * distances.max() > -MIN_RBF_EXPONENT:
        np.maximum(exponents, MIN_RBF_EXPONENT, out=exponents)
    return np.exp(exponents, out=exponents)
