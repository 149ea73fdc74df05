"""The SVM's dual restricted to a working set, and block coordinate descent on it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._families.mkl.newton.cache import KernelCache

_RELAXATION = 1.15
# After a single epoch, the multipliers' full step can make them circle for ever.
_MULTIPLIER_STEP = 0.5


class Layout(NamedTuple):
    """Where things are, for compiled code. Entries are sorted by class.

    Attributes:
        classes: Each entry's class.
        offsets: Class u has the entries from ``offsets[u]`` up to ``offsets[u + 1]``.
        heads: Where each entry's row of its class's block begins in the flat array of blocks.
        starts: The r-th example has the entries ``members[starts[r] : starts[r + 1]]``.
    """

    classes: Ints
    offsets: Ints
    heads: Ints
    starts: Ints
    members: Ints


class Subproblem:
    """Minimises a quadratic over ``alpha <= upper``, where each example's entries and each class's have fixed sums.

    Entries of different classes do not interact, so the Hessian is one block for each class. Each block is centred,
    which the fixed sums make free, and then carries ``penalty`` on its sum as an augmented Lagrangian.

    Attributes:
        examples: The examples that have entries.
        rows: Each entry's example.
        places: Each entry's index in a flattened (n, K) array.
        gradient: The augmented Lagrangian's gradient at ``alpha``.
        excess: Each class's sum over all examples, which should be zero.
        shifts: What the method of multipliers has added to each class's gradient.
    """

    def __init__(
        self, cache: KernelCache, chosen: Bools, alpha: Floats, gradient: Floats, upper: Floats, ridge: float
    ) -> None:
        self.rows, self.examples, *indices = _arrange(chosen)
        self.layout = Layout(*indices)
        self.classes, self.budget = self.layout.classes, cache.budget
        self.places = flat = self.rows * chosen.shape[1] + self.classes
        self.alpha, self.gradient, self.upper = alpha.take(flat), gradient.take(flat), upper.take(flat)
        self.excess, self.shifts = np.ones(len(alpha)) @ alpha, np.zeros(chosen.shape[1])
        self.outside = float(np.vdot(alpha, upper > 0) - self.alpha @ (self.upper > 0))
        self._first_alpha, self._first_excess = self.alpha.copy(), self.excess.copy()

        self.spans = [slice(*pair) for pair in pairwise(self.layout.offsets.tolist())]
        self.values, self.blocks = cache.blocks([self.rows[span] for span in self.spans])
        self._means, self._levels, self.diagonal = np.zeros(len(flat)), np.zeros(len(self.spans)), np.empty(len(flat))
        # At a small C the sums are tiny, and the intercept would barely move without this.
        floor = 0.1 / (upper.max() * len(upper) ** 0.5)
        self.penalty = _centre(self.layout, self.values, ridge, floor, self._means, self._levels, self.diagonal)
        self.gradient -= (self._means - self._levels[self.classes]) * self.excess[self.classes]

    def class_sums(self, vector: Floats) -> Floats:
        return np.asarray(np.bincount(self.classes, vector, len(self.blocks)), dtype=np.float64)

    def multiply(self, vectors: Floats) -> Floats:
        """The Hessian times a vector, or times each column of a matrix."""
        out = np.empty(vectors.shape)
        for span, block in zip(self.spans, self.blocks, strict=True):
            np.dot(block, vectors[span], out=out[span])
        return out

    def move(self, alpha: Floats) -> None:
        self.gradient += self.multiply(alpha - self.alpha)
        self.settle(alpha)

    def settle(self, alpha: Floats) -> None:
        """Make the last move, after which ``gradient`` is out of date."""
        self.excess += self.class_sums(alpha - self.alpha)
        self.alpha = alpha

    def shift(self, amounts: Floats) -> None:
        self.shifts += amounts
        self.gradient += amounts[self.classes]

    def intercept_change(self) -> Floats:
        """What the intercept must gain for the uncentred kernel to give ``gradient``."""
        change = self.alpha - self._first_alpha
        moved = self.penalty * (self.excess - self._first_excess)
        return self.shifts + moved + self._levels * self.excess - self.class_sums(self._means * change)

    def descend(self, accuracy: float, epochs: int) -> bool:
        """Run coordinate descent, and say whether it reached ``accuracy`` within ``epochs``."""
        state = self.alpha, self.gradient, self.excess, self.shifts
        fixed = self.values, self.diagonal, self.upper
        return _descend(self.layout, state, fixed, self.penalty, self.outside, float(accuracy), epochs)

    def error(self) -> float:
        return _error(self.layout, self.alpha, self.gradient, self.excess, self.upper, self.outside)

    def project(self, vector: Floats) -> Floats:
        """The nearest point within the bounds whose entries sum to zero for each example."""
        return _project(self.layout, vector, self.upper)


@jit
def _arrange(chosen: Bools) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints]:
    """Each entry's example, the examples that have entries, and the fields of the layout."""
    order, count = chosen.shape
    offsets, places = np.zeros(count + 1, np.intp), np.zeros(count, np.intp)
    for u in range(count):
        places[u] = offsets[u + 1] = offsets[u]
        for i in range(order):
            offsets[u + 1] += chosen[i, u]
    size = offsets[count]
    rows, classes, heads = np.zeros(size, np.intp), np.zeros(size, np.intp), np.zeros(size, np.intp)
    members, examples, starts = np.zeros(size, np.intp), np.zeros(order, np.intp), np.zeros(order + 1, np.intp)
    filled = used = 0
    for i in range(order):
        for u in range(count):
            if chosen[i, u]:
                rows[places[u]], classes[places[u]], members[filled] = i, u, places[u]
                places[u] += 1
                filled += 1
        if filled > starts[used]:
            examples[used], starts[used + 1] = i, filled
            used += 1
    for e in range(1, size):
        heads[e] = heads[e - 1] + offsets[classes[e - 1] + 1] - offsets[classes[e - 1]]
    return rows, examples[:used], classes, offsets, heads, starts[: used + 1], members


@jit
def _centre(
    layout: Layout, values: Floats, ridge: float, floor: float, means: Floats, levels: Floats, diagonal: Floats
) -> float:
    """Turn the kernel's blocks into the Hessian's, note their row means, means and diagonal, and return the penalty."""
    classes, offsets, heads, _, _ = layout
    variance = 0.0
    for e, u in enumerate(classes):
        others = means[offsets[u] : offsets[u + 1]]
        row, share = values[heads[e] : heads[e] + len(others)], 1 / len(others)
        for j in range(len(others)):
            others[j] += share * row[j]
    for e, u in enumerate(classes):
        levels[u] += means[e] / (offsets[u + 1] - offsets[u])
        variance += (values[heads[e] + e - offsets[u]] - means[e]) / len(classes)
    penalty = 0.05 * (max(variance, 0.0) + ridge) + floor
    for e, u in enumerate(classes):
        others = means[offsets[u] : offsets[u + 1]]
        row = values[heads[e] : heads[e] + len(others)]
        constant = levels[u] - means[e] + penalty
        for j in range(len(others)):
            row[j] += constant - others[j]
        row[e - offsets[u]] += ridge
        diagonal[e] = max(row[e - offsets[u]], penalty)
    return penalty


@jit
def _project_example(count: int, wanted: Floats, ease: Floats, upper: Floats, out: Floats) -> None:
    """Michelot's projection of the first ``count`` values: ``min(upper, wanted - level * ease)``, summing to zero."""
    level, last = np.inf, -1
    for _ in range(count + 1):
        total = weight = 0.0
        loose = 0
        for j in range(count):
            below = wanted[j] - level * ease[j] < upper[j]
            total += wanted[j] if below else upper[j]
            weight += ease[j] if below else 0.0
            loose += below
        if loose == last or loose == 0:
            break
        level, last = total / weight, loose
    # The entry with the most room takes the rounding error, so that an example at a corner is exactly there.
    total, room, widest = 0.0, -np.inf, 0
    for j in range(count):
        out[j] = wanted[j] - level * ease[j]
        if upper[j] - out[j] > room:
            room, widest = upper[j] - out[j], j
        out[j] = min(out[j], upper[j])
    out[widest] = 0.0
    for j in range(count):
        total += out[j]
    out[widest] = min(-total, upper[widest])


@jit
def _project(layout: Layout, vector: Floats, upper: Floats) -> Floats:
    _, offsets, _, starts, members = layout
    out, scratch = np.zeros(len(vector)), np.zeros((4, len(offsets)))
    wanted, ease, bounds, new = scratch[0], scratch[1], scratch[2], scratch[3]
    for r in range(len(starts) - 1):
        first, count = starts[r], starts[r + 1] - starts[r]
        for j in range(count):
            wanted[j], ease[j], bounds[j] = vector[members[first + j]], 1.0, upper[members[first + j]]
        _project_example(count, wanted, ease, bounds, new)
        for j in range(count):
            out[members[first + j]] = new[j]
    return out


@jit
def _error(layout: Layout, alpha: Floats, gradient: Floats, excess: Floats, upper: Floats, outside: float) -> float:
    """The relative gap, as the working set's selection measures it, plus the classes' imbalance."""
    _, _, _, starts, members = layout
    mass, rival_gap, own_gap, own_violation = outside + 1e-300, 0.0, 0.0, 0.0
    for r in range(len(starts) - 1):
        top = -np.inf
        for m in range(starts[r], starts[r + 1]):
            top = max(top, gradient[members[m]])
        for m in range(starts[r], starts[r + 1]):
            e = members[m]
            slack, shortfall = upper[e] - alpha[e], top - gradient[e]
            if upper[e] == 0:
                rival_gap += slack * shortfall
            else:
                mass += alpha[e]
                own_gap += slack * shortfall
                own_violation = max(own_violation, shortfall * (slack > 0))
    for amount in excess:
        rival_gap += abs(amount)
    return rival_gap / mass + min(own_gap / mass, 2 * own_violation)


@jit
def _descend(
    layout: Layout,
    state: tuple[Floats, Floats, Floats, Floats],
    fixed: tuple[Floats, Floats, Floats],
    penalty: float,
    outside: float,
    accuracy: float,
    epochs: int,
) -> bool:
    """Minimise over one example's entries at a time, in random order, and update the multipliers after each epoch."""
    classes, offsets, heads, starts, members = layout
    (alpha, gradient, excess, shifts), (values, diagonal, upper) = state, fixed
    examples = len(starts) - 1
    order, scratch, eases = np.zeros(examples, np.intp), np.zeros((4, len(offsets))), np.zeros(len(alpha))
    wanted, ease, bounds, new = scratch[0], scratch[1], scratch[2], scratch[3]
    for r in range(examples):
        order[r] = r
    for e in range(len(alpha)):
        eases[e] = _RELAXATION / diagonal[e]
    seed, threshold = 1, 0.0
    for _ in range(epochs):
        progress = 0.0
        for position in range(examples):
            seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
            other = position + (seed * (examples - position) >> 32)
            order[position], order[other] = order[other], order[position]
            first, count = starts[order[position]], starts[order[position] + 1] - starts[order[position]]
            base = gradient[members[first]]
            for j in range(count):
                e = members[first + j]
                wanted[j], ease[j], bounds[j] = alpha[e] - (gradient[e] - base) * eases[e], eases[e], upper[e]
            _project_example(count, wanted, ease, bounds, new)
            gain = 0.0
            for j in range(count):
                gain += (new[j] - alpha[members[first + j]]) ** 2 * diagonal[members[first + j]]
            progress += gain
            # A step costs far more than finding it, so leave those that gain little until they have grown.
            if gain <= threshold:
                continue
            for j in range(count):
                e = members[first + j]
                change, u = new[j] - alpha[e], classes[e]
                if change != 0:
                    alpha[e] = new[j]
                    excess[u] += change
                    # Unsigned indices cannot wrap around, which lets the loop use SIMD.
                    target, source = np.uintp(offsets[u]), np.uintp(heads[e])
                    for k in range(np.uintp(offsets[u + 1] - offsets[u])):
                        gradient[target + k] += change * values[source + k]
        threshold = 0.25 * progress / examples
        for u in range(len(excess)):
            shift = _MULTIPLIER_STEP * penalty * excess[u]
            shifts[u] += shift
            for e in range(offsets[u], offsets[u + 1]):
                gradient[e] += shift
        if _error(layout, alpha, gradient, excess, upper, outside) <= accuracy:
            return True
    return False
