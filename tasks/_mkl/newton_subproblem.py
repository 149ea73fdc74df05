"""The SVM's dual restricted to a working set, and block coordinate descent on it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from marginbench.tasks._jit import jit
from marginbench.tasks._mkl.newton_cache import KernelCache
from marginbench.tasks._types import Bools, Floats, Ints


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
        gradient: The augmented Lagrangian's gradient at ``alpha``.
        excess: Each class's sum over all examples, which should be zero.
        shifts: What the method of multipliers has added to each class's gradient.
    """

    def __init__(
        self, cache: KernelCache, chosen: Bools, alpha: Floats, gradient: Floats, upper: Floats, ridge: float
    ) -> None:
        self.classes, self.rows = map(np.ascontiguousarray, np.nonzero(chosen.T))
        sizes, counts = chosen.sum(axis=0), chosen.sum(axis=1)
        self.examples = np.flatnonzero(counts)
        widths = sizes[self.classes]
        self.layout = Layout(
            classes=self.classes,
            offsets=np.concatenate([[0], sizes.cumsum()]),
            heads=widths.cumsum() - widths,
            starts=np.concatenate([[0], counts[self.examples].cumsum()]),
            members=self.rows.argsort(kind="stable"),
        )
        entries = self.rows, self.classes
        self.alpha, self.gradient, self.upper = alpha[entries], gradient[entries], upper[entries]
        self.excess, self.shifts = alpha.sum(axis=0), np.zeros(len(sizes))
        self.outside = float(np.abs(alpha).sum() - np.abs(self.alpha).sum()) / 2
        self._first_alpha, self._first_excess = self.alpha.copy(), self.excess.copy()

        self.values = np.empty(widths.sum())
        self.spans = [slice(*pair) for pair in pairwise(self.layout.offsets.tolist())]
        corners = pairwise([0, *np.square(sizes).cumsum().tolist()])
        self.blocks = [self.values[a:b].reshape(size, size) for (a, b), size in zip(corners, sizes, strict=True)]
        kernels, weights = cache.source(self.examples)
        for span, block in zip(self.spans, self.blocks, strict=True):
            block[:] = kernels.block(weights, self.rows[span], self.rows[span])
        self._means, self._levels, self.diagonal = np.empty(len(widths)), np.zeros(len(sizes)), np.empty(len(widths))
        floor = 0.1 / (upper.max() * np.sqrt(len(upper)))
        self.penalty = _centre(self.layout, self.values, ridge, floor, self._means, self._levels, self.diagonal)
        self.gradient -= (self._means - self._levels[self.classes]) * self.excess[self.classes]

    def class_sums(self, vector: Floats) -> Floats:
        return np.bincount(self.classes, vector, len(self.blocks))

    def multiply(self, vectors: Floats) -> Floats:
        """The Hessian times a vector, or times each column of a matrix."""
        out = np.empty(vectors.shape)
        for span, block in zip(self.spans, self.blocks, strict=True):
            np.dot(block, vectors[span], out=out[span])
        return out

    def move(self, alpha: Floats) -> None:
        change = alpha - self.alpha
        self.alpha = alpha
        self.gradient += self.multiply(change)
        self.excess += self.class_sums(change)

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
        fixed = self.values, self.diagonal, self.upper, self.penalty, self.outside
        return _descend(self.layout, *state, *fixed, accuracy, epochs)

    def error(self) -> float:
        gaps = np.empty(len(self.examples))
        return _error(self.layout, self.alpha, self.gradient, self.excess, self.upper, self.outside, gaps)

    def project(self, vector: Floats) -> Floats:
        """The nearest point within the bounds whose entries sum to zero for each example."""
        out = np.empty(len(vector))
        _project(self.layout, vector, np.ones(len(vector)), self.upper, out)
        return out


@jit
def _centre(
    layout: Layout, values: Floats, ridge: float, floor: float, means: Floats, levels: Floats, diagonal: Floats
) -> float:
    """Turn the kernel's blocks into the Hessian's, note their row means, means and diagonal, and return the penalty."""
    classes, offsets, heads, _, _ = layout
    variance = 0.0
    for e, u in enumerate(classes):
        size = offsets[u + 1] - offsets[u]
        row = values[heads[e] : heads[e] + size]
        total = 0.0
        for j in range(size):
            total += row[j]
        means[e] = total / size
        levels[u] += means[e] / size
        variance += (row[e - offsets[u]] - means[e]) / len(classes)
    penalty = 0.1 * (max(variance, 0.0) + ridge) + floor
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
def _project_example(entries: Ints, wanted: Floats, ease: Floats, upper: Floats, out: Floats) -> None:
    """Michelot's projection: ``out = min(upper, wanted - level * ease)`` at the level where the entries sum to zero."""
    level, last = np.inf, -1
    for _ in range(len(entries) + 1):
        total = weight = 0.0
        loose = 0
        for e in entries:
            if wanted[e] - level * ease[e] < upper[e]:
                total += wanted[e]
                weight += ease[e]
                loose += 1
            else:
                total += upper[e]
        if loose == last or loose == 0:
            break
        level, last = total / weight, loose
    # The entry with the most room takes the rounding error, so that an example at a corner is exactly there.
    total, room, widest = 0.0, -np.inf, entries[0]
    for e in entries:
        out[e] = wanted[e] - level * ease[e]
        if upper[e] - out[e] > room:
            room, widest = upper[e] - out[e], e
        out[e] = min(out[e], upper[e])
    for e in entries:
        if e != widest:
            total += out[e]
    out[widest] = min(-total, upper[widest])


@jit
def _project(layout: Layout, wanted: Floats, ease: Floats, upper: Floats, out: Floats) -> None:
    for r in range(len(layout.starts) - 1):
        _project_example(layout.members[layout.starts[r] : layout.starts[r + 1]], wanted, ease, upper, out)


@jit
def _error(
    layout: Layout, alpha: Floats, gradient: Floats, excess: Floats, upper: Floats, outside: float, gaps: Floats
) -> float:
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
    alpha: Floats,
    gradient: Floats,
    excess: Floats,
    shifts: Floats,
    values: Floats,
    diagonal: Floats,
    upper: Floats,
    penalty: float,
    outside: float,
    accuracy: float,
    epochs: int,
) -> bool:
    """Minimise over one example's entries at a time, in random order, and update the multipliers after each epoch."""
    classes, offsets, heads, starts, members = layout
    count = len(starts) - 1
    order = np.empty(count, np.intp)
    wanted, ease, new = np.empty(len(alpha)), np.empty(len(alpha)), np.empty(len(alpha))
    for r in range(count):
        order[r] = r
    for e in range(len(alpha)):
        ease[e] = 1 / diagonal[e]
    seed, threshold = 1, 0.0
    for _ in range(epochs):
        progress = 0.0
        for position in range(count):
            seed = seed * 48271 % 2147483647
            other = position + seed % (count - position)
            order[position], order[other] = order[other], order[position]
            entries = members[starts[order[position]] : starts[order[position] + 1]]
            for e in entries:
                wanted[e] = alpha[e] - (gradient[e] - gradient[entries[0]]) * ease[e]
            _project_example(entries, wanted, ease, upper, new)
            gain = 0.0
            for e in entries:
                gain += (new[e] - alpha[e]) ** 2 * diagonal[e]
            progress += gain
            # A step costs far more than finding it, so leave those that gain little until they have grown.
            if gain <= threshold:
                continue
            for e in entries:
                change, u = new[e] - alpha[e], classes[e]
                if change != 0:
                    alpha[e] = new[e]
                    excess[u] += change
                    part = gradient[offsets[u] : offsets[u + 1]]
                    row = values[heads[e] : heads[e] + len(part)]
                    for j in range(len(part)):
                        part[j] += change * row[j]
        threshold = 0.1 * progress / count
        for u in range(len(excess)):
            shifts[u] += penalty * excess[u]
            for e in range(offsets[u], offsets[u + 1]):
                gradient[e] += penalty * excess[u]
        if _error(layout, alpha, gradient, excess, upper, outside, wanted) <= accuracy:
            return True
    return False
