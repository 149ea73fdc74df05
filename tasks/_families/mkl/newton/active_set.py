"""An active-set method on a working set, which an ill-conditioned kernel does not slow down.

It minimises exactly over a *face*: the span of some moves, each of which raises one entry of an example and lowers
another, the example's *pivot*. It keeps the Cholesky factor R of the face's Hessian R'R, and updates it as moves enter
and leave. Each *round* adds a few moves, and takes Newton steps until no bound blocks one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit, jit_reordering
from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._families.mkl.newton.numerics import CALL_WORK, ROUNDING, TINY
from marginbench.tasks._families.mkl.newton.quadratic import DualQuadratic

Indices = NDArray[np.uintp]

# Unlike descent, Newton's method is not slowed by a large penalty on the class sums, so it uses this multiple.
PENALTY_FACTOR = 100
# A round tries this many moves, and this share of the face's. More would mostly have to leave again.
_MOVES_PER_ROUND, _SHARE_PER_ROUND = 12, 0.05
# A move is left out if its slope at the face's minimum is below this share of the accuracy, as for a repeated example.
_FLAT_SHARE = 0.1
# It gives up after this many rounds in a row that leave the face as it was, as when rounding limits the accuracy.
_MAX_IDLE_ROUNDS = 10


class _Face(NamedTuple):
    """Arrays with a place for each move, of which the first ``size`` are in use.

    Attributes:
        examples, raised, lowered: Each move's example, the class of the entry that it raises, and that of the pivot.
        factor: R, in the upper triangle.
        reduced: The y for which R'y is minus the gradient along the moves. The Newton step x solves R x = y.
    """

    examples: Indices
    raised: Indices
    lowered: Indices
    factor: Floats
    reduced: Floats
    scratch: Floats


class _Prices(NamedTuple):
    """What a round knows of each example.

    Attributes:
        entering: The class with the greatest gradient.
        joined: Whether a move of the face raises each entry, shape (K, m).
        known: Alpha as it was when the gradient was last updated.
        pivot_moves: What the Newton step adds to the pivot. It is 0 between steps.
    """

    violations: Floats
    entering: Indices
    pivots: Indices
    joined: Bools
    known: Floats
    pivot_moves: Floats


class ActiveSet:
    """Minimises ``point``, whose centred kernel is ``matrix``, on faces of at most ``capacity`` moves.

    Attributes:
        full: Whether the face has reached its capacity.
    """

    def __init__(self, point: DualQuadratic, matrix: Floats, capacity: int) -> None:
        # The gradient is kept without the classes' mean scores, which change at every step.
        gradient = point.gradient - point.mean_scores[:, None]
        self._point = point._replace(gradient=gradient, penalty=PENALTY_FACTOR * point.penalty)
        # An odd width keeps a column's values apart in the processor's cache.
        factor = np.empty((capacity, capacity | 1))
        examples, raised, lowered = np.empty((3, capacity), np.uintp)
        self._face = _Face(examples, raised, lowered, factor, np.empty(capacity), np.empty(capacity))
        size, joined = len(matrix), np.empty(gradient.shape, bool)
        entering, pivots = np.empty((2, size), np.uintp)
        self._prices = _Prices(np.empty(size), entering, pivots, joined, point.alpha.copy(), np.zeros(size))
        self._matrix, self._size, self.full = matrix, 0, False

    def run(self, accuracy: float) -> bool:
        """Move the point until no entry's gradient is off by more than ``accuracy``, and say whether it got there."""
        # A safeguard against cycling: about a tenth as many rounds are usual.
        rounds, idle = self._point.alpha.size + _MAX_IDLE_ROUNDS, 0
        while rounds > 0 and idle < _MAX_IDLE_ROUNDS and not self.full:
            arrays = self._point, self._matrix, self._face, self._prices
            error, self._size, rounds, idle = _take_rounds(*arrays, accuracy, self._size, rounds, idle)
            if error <= accuracy:
                return True
            self.full = self._size == len(self._face.factor)
        return False


@jit_reordering
def _take_rounds(
    point: DualQuadratic,
    matrix: Floats,
    face: _Face,
    prices: _Prices,
    accuracy: float,
    size: int,
    rounds: int,
    idle: int,
) -> tuple[float, int, int, int]:
    """Take rounds for as long as one call may last. Return the error, and the new values of the last three."""
    alpha, gradient, upper, _, curvatures, imbalance, mean_scores, penalty, _ = point
    n_classes, m, work = np.uintp(alpha.shape[0]), np.uintp(alpha.shape[1]), 0
    while True:
        error = 0.0
        for i in range(m):
            greatest, least, most_slack = -np.inf, np.inf, -np.inf
            for u in range(n_classes):
                value, slack = gradient[u, i] + mean_scores[u], upper[u, i] - alpha[u, i]
                prices.joined[u, i] = False
                if value > greatest:
                    greatest, prices.entering[i] = value, u
                if slack > most_slack:
                    most_slack, prices.pivots[i] = slack, u
                least = min(least, value if slack > 0 else np.inf)
            prices.violations[i] = greatest - least
            error = max(error, greatest - least)
        for u in range(n_classes):
            error = max(error, penalty * abs(imbalance[u]))
        if error <= accuracy or work > CALL_WORK or not rounds or idle == _MAX_IDLE_ROUNDS:
            return error, size, rounds, idle
        for u in range(n_classes):
            mean_scores[u] += penalty * imbalance[u]

        widened = _add_moves(point, matrix, face, prices, accuracy, size)
        if widened == face.factor.shape[0]:
            return error, widened, rounds, idle
        narrowed = _take_steps(alpha, upper, face, prices.pivot_moves, widened)
        rounds, idle, size = rounds - 1, idle + 1 if size == widened == narrowed else 0, narrowed
        work += widened**2 * (widened - narrowed + _MOVES_PER_ROUND) * 4 + alpha.size * (widened + _MOVES_PER_ROUND)

        for i in range(m):
            for u in range(n_classes):
                move = alpha[u, i] - prices.known[u, i]
                if move != 0:
                    prices.known[u, i] = alpha[u, i]
                    imbalance[u] += move
                    mean_scores[u] += penalty * move
                    gradient[u, i] += move * curvatures[i] * (upper[u, i] > 0)
                    for j in range(m):
                        gradient[u, j] += move * matrix[i, j]


@jit_reordering
def _add_moves(point: DualQuadratic, matrix: Floats, face: _Face, prices: _Prices, accuracy: float, size: int) -> int:
    """Bring ``face.reduced`` up to date, add moves of the examples with the worst violations, and return the size."""
    alpha, gradient, upper, labels, curvatures, _, mean_scores, penalty, _ = point
    examples, raised, lowered, factor, reduced, column = face
    for a in range(size):
        i, u, v = examples[a], raised[a], lowered[a]
        prices.pivots[i], prices.joined[u, i] = v, True
        reduced[a] = (gradient[v, i] + mean_scores[v]) - (gradient[u, i] + mean_scores[u])
    _solve_transposed(factor, reduced, size)

    trials = _MOVES_PER_ROUND + _SHARE_PER_ROUND * size
    while trials > 0:
        i, worst = np.uintp(0), 0.0
        for j in range(np.uintp(alpha.shape[1])):
            if prices.violations[j] > worst:
                i, worst = j, prices.violations[j]
        if worst <= accuracy / 2:
            break
        prices.violations[i], v, label = 0.0, prices.pivots[i], np.uintp(labels[i])
        for u in range(np.uintp(alpha.shape[0])):
            loose = alpha[u, i] < upper[u, i]
            if u == v or prices.joined[u, i] or not (loose or u == prices.entering[i]) or size == factor.shape[0]:
                continue
            # The Hessian's new column, and from it the factor's. Two moves interact in the classes that they share.
            examples[size], raised[size], lowered[size], trials = i, u, v, trials - 1
            for a in range(size + 1):
                overlap = (raised[a] == u) + (lowered[a] == v) - (raised[a] == v) - (lowered[a] == u)
                column[a] = overlap * (matrix[i, examples[a]] + penalty)
                if examples[a] == i and (v == label or u == raised[a] == label):
                    column[a] += curvatures[i]
            _solve_transposed(factor, column, size)
            square, descent = column[size], (gradient[v, i] + mean_scores[v]) - (gradient[u, i] + mean_scores[u])
            for a in range(size):
                factor[a, size] = column[a]
                square -= column[a] ** 2
                descent -= column[a] * reduced[a]
            # An entry at its bound can only fall. A move without curvature gets a little, and so runs into a bound.
            if (abs(descent) if loose else -descent) > _FLAT_SHARE * accuracy:
                factor[size, size] = np.sqrt(abs(square) + ROUNDING * column[size])
                reduced[size] = descent / factor[size, size]
                size += 1
    return size


@jit_reordering
def _take_steps(alpha: Floats, upper: Floats, face: _Face, pivot_moves: Floats, size: int) -> int:
    """Step towards the face's minimum, dropping the moves that a bound blocks, and return the number that remain."""
    examples, raised, lowered, factor, reduced, step = face
    for _ in range(1 + CALL_WORK // (4 * size**2 + 1)):
        for a in range(size - 1, -1, -1):
            total = reduced[a]
            for b in range(np.uintp(a + 1), np.uintp(size)):
                total -= factor[np.uintp(a), b] * step[b]
            step[a] = total / factor[a, a]
            pivot_moves[examples[a]] -= step[a]
        length, blocked, blocked_class = 1.0, np.uintp(0), np.uintp(0)
        for a in range(size):
            i = examples[a]
            for u, move in ((raised[a], step[a]), (lowered[a], pivot_moves[i])):
                if length * move > upper[u, i] - alpha[u, i]:
                    length, blocked, blocked_class = (upper[u, i] - alpha[u, i]) / (move + TINY), i, u
        for a in range(size):
            i, u, v = examples[a], raised[a], lowered[a]
            alpha[u, i] = min(alpha[u, i] + length * step[a], upper[u, i])
            alpha[v, i] = min(alpha[v, i] + length * pivot_moves[i], upper[v, i])
            pivot_moves[i] = 0.0
            reduced[a] *= 1 - length
        if length == 1:
            break

        # The entry with the most slack takes the rounding error, so that an example at a corner is exactly there.
        i, loosest, total = blocked, blocked_class, 0.0
        alpha[blocked_class, i] = upper[blocked_class, i]
        for u in range(np.uintp(alpha.shape[0])):
            loosest = np.uintp(u) if upper[u, i] - alpha[u, i] > upper[loosest, i] - alpha[loosest, i] else loosest
        for u in range(np.uintp(alpha.shape[0])):
            total += alpha[u, i] * (u != loosest)
        alpha[loosest, i] = min(-total, upper[loosest, i])
        for a in range(size - 1, -1, -1):
            if examples[a] == i and (raised[a] == blocked_class or lowered[a] == blocked_class):
                size -= 1
                _drop(face, np.uintp(a), np.uintp(size))
    return size


@jit
def _solve_transposed(factor: Floats, vector: Floats, size: int) -> None:
    """Replace the start of ``vector`` by the y for which R'y equals it."""
    for a in range(np.uintp(size)):
        value = vector[a] = vector[a] / factor[a, a]
        for b in range(a + np.uintp(1), np.uintp(size)):
            vector[b] -= value * factor[a, b]


@jit
def _drop(face: _Face, position: np.uintp, size: np.uintp) -> None:
    """Remove a move, which leaves ``size`` of them. Givens rotations fold its row of R into the rows below."""
    examples, raised, lowered, factor, reduced, folded = face
    one, rest = np.uintp(1), reduced[position]
    for b in range(position, size):
        examples[b], raised[b], lowered[b] = examples[b + one], raised[b + one], lowered[b + one]
        folded[b] = factor[position, b + one]
    for a in range(position):
        row = factor[a]
        for b in range(position, size):
            row[b] = row[b + one]
    for a in range(position, size):
        row, below = factor[a], factor[a + one]
        length = np.sqrt(below[a + one] ** 2 + folded[a] ** 2)
        cosine, sine = below[a + one] / length, folded[a] / length
        for b in range(a, size):
            row[b], folded[b] = cosine * below[b + one] + sine * folded[b], cosine * folded[b] - sine * below[b + one]
        reduced[a], rest = cosine * reduced[a + one] + sine * rest, cosine * rest - sine * reduced[a + one]
