"""The weaker attack, for a model that can only be queried: it tries a fixed number of points in each ball."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._worst_case.expansion import BLOCK_NUMBERS
from marginbench.tasks._worst_case.kernel_bracket import Judge
from marginbench.tasks._worst_case.moves import unit_rows, within_unit_ball

# An example that survives them all costs at most about 200 queries. The split is empirical.
_NEIGHBOURS = 8  # training examples of other classes to move towards
_ROUNDS, _DIRECTIONS = 3, 24
_MOST_TRAINING_ROWS = 2000  # among which the neighbours are looked for
_BLOCK_NUMBERS = 16 * BLOCK_NUMBERS  # in the points of one query, which may have a large fixed cost

# From the numbers of some examples and a point for each, the lead in score of the example's class there.
Lead = Callable[[Ints, Floats], Floats]


def survivors(
    points: Floats,
    classes: Ints,
    radius: float,
    training: tuple[Floats, Ints],
    judge: Judge,
    lead: Lead | None,
    rng: np.random.Generator,
) -> Bools:
    """Which points kept their class at every point that was tried. Without ``lead``, only labels guide the search."""
    survived, dimensions = np.ones(len(points), dtype=bool), points.shape[1]
    sample = rng.permutation(len(training[1]))[:_MOST_TRAINING_ROWS]
    train, train_classes = training[0][sample], training[1][sample]
    step = max(1, _BLOCK_NUMBERS // max(_DIRECTIONS * dimensions, len(sample)))
    for start in range(0, len(points), step):
        search = _QuerySearch(np.arange(start, min(start + step, len(points))), points, radius, judge, lead, survived)
        towards = _towards_other_classes(points[search.examples], classes[search.examples], train, train_classes)
        search.try_moves(np.concatenate([within_unit_ball(towards / radius), unit_rows(towards)], axis=1))
        for number in range(_ROUNDS):
            if not len(search.examples):
                break
            # Along the features first, as trees split, in both senses. Then in any direction.
            search.explore(_directions(dimensions, rng, along_features=number == 0))
    return survived


class _QuerySearch:
    """The search around a block of examples. Moves are in radii, with shape (examples, moves, d)."""

    def __init__(
        self, examples: Ints, points: Floats, radius: float, judge: Judge, lead: Lead | None, survived: Bools
    ) -> None:
        self.examples, self._points, self._radius = examples, points, radius
        self._judge, self._lead, self._survived = judge, lead, survived
        self._best, self._least = np.zeros((len(examples), points.shape[1])), np.full(len(examples), np.inf)

    def explore(self, directions: Floats) -> None:
        """Try these orthonormal directions both ways. With scores, also step down the slope that they show."""
        both = np.concatenate([directions, -directions])
        if self._lead is None:
            self.try_moves(np.broadcast_to(both, (len(self.examples), *both.shape)))
            return
        probes = self._best[:, None] + both
        ahead, behind = np.split(self._ask(self._lead, probes), 2, axis=1)
        descent = unit_rows(np.nan_to_num(behind - ahead) @ directions)
        # The best probe is worth trying too, where the scores are steps and not slopes.
        lowest = probes[np.arange(len(probes)), np.hstack([ahead, behind]).argmin(axis=1)]
        moves = [descent, self._best + descent, self._best + 2 * descent, lowest, lowest - self._best]
        self.try_moves(within_unit_ball(np.stack(moves, axis=1)))

    def try_moves(self, moves: Floats) -> None:
        """Drop the examples that one of these moves, all within the ball, takes to another class."""
        kept = self._ask(self._judge, moves).all(axis=1)
        self._survived[self.examples[~kept]] = False
        self.examples, self._best, self._least = self.examples[kept], self._best[kept], self._least[kept]
        if self._lead is not None and kept.any():
            leads = self._ask(self._lead, moves := moves[kept])
            lower = leads.min(axis=1) < self._least
            self._best[lower], self._least[lower] = moves[lower, leads[lower].argmin(axis=1)], leads[lower].min(axis=1)

    def _ask(self, question: Callable[[Ints, Floats], np.ndarray], moves: Floats) -> np.ndarray:
        points = self._points[self.examples, None] + self._radius * moves
        answers = question(np.repeat(self.examples, moves.shape[1]), points.reshape(-1, moves.shape[2]))
        return answers.reshape(moves.shape[:2])


def _towards_other_classes(points: Floats, classes: Ints, train: Floats, train_classes: Ints) -> Floats:
    """The moves from each point to its nearest training examples of other classes, shape (m, neighbours, d)."""
    distances = np.where(classes[:, None] == train_classes, np.inf, cdist(points, train, "sqeuclidean"))
    return train[distances.argsort(axis=1, kind="stable")[:, :_NEIGHBOURS]] - points[:, None]


def _directions(dimensions: int, rng: np.random.Generator, *, along_features: bool) -> Floats:
    """Orthonormal rows, at random: as many as the dimensions allow."""
    count = min(dimensions, _DIRECTIONS)
    if along_features:
        return (rng.permutation(dimensions)[:count, None] == np.arange(dimensions)).astype(float)
    return np.linalg.qr(rng.standard_normal((dimensions, count)))[0].T
