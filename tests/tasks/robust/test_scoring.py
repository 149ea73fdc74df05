import numpy as np
import pytest

from marginbench.tasks._families._base import margins
from marginbench.tasks._families.robust import scoring, ties
from marginbench.tasks._families.robust.problem import RobustModel


def test_ties_go_to_the_lowest_class():
    scores = np.array([[0, 1 - 5e-5, 1], [0, 1 - 5e-4, 1]])
    assert ties.predict(scores).tolist() == [1, 2]
    assert ties.tied(scores).tolist() == [[False, True, True], [False, False, True]]


def test_fused_pairs_share_their_weights():
    model = RobustModel(weights=np.array([[3, 4], [3, 4 + 1e-7], [0, 0]]), intercept=np.arange(3.0))
    assert ties.fused_pairs(model) == 1
    assert scoring.pair_distances(model)[2] == pytest.approx([5, 5, 0])


def test_safe_radius_of_a_win_a_loss_a_tie_and_a_fused_class():
    scores, classes = np.array([[3.0, 1], [1, 3], [2, 2]]), np.zeros(3, dtype=int)
    assert margins.safe_radius(scores, classes, 4 * (1 - np.eye(2))) == pytest.approx([0.5, 0, 0], abs=1e-4)
    assert margins.safe_radius(scores, classes, np.zeros((2, 2))).tolist() == [np.inf, 0, 0]
