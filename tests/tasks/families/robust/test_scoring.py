import numpy as np
import pytest

from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base import margins
from marginbench.tasks._families.robust import scoring, ties
from marginbench.tasks._families.robust.problem import RobustModel
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.spec import parse_kernels
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion


def test_ties_go_to_the_lowest_class():
    scores = np.array([[0, 1 - 5e-5, 1], [0, 1 - 5e-4, 1]])
    assert ties.predict(scores).tolist() == [1, 2]
    assert ties.tied(scores).tolist() == [[False, True, True], [False, False, True]]


def test_fused_pairs_share_their_weights():
    model = RobustModel(weights=np.array([[3, 4], [3, 4 + 1e-7], [0, 0]]), intercept=np.arange(3.0))
    assert ties.fused_pairs(model) == 1
    assert scoring.pair_distances(model)[2] == pytest.approx([5, 5, 0])


def test_safe_radius_of_a_win_a_tie_and_a_fused_class():
    examples, scores = Examples(features=np.zeros((2, 1))), np.array([[3.0, 1], [2, 2]])
    gram, rule = Gram(parse_kernels("rbf"), examples), DecisionRule.highest_score(np.zeros((2, 2)))
    model = KernelExpansion(
        gram=gram, weights=np.ones(1), coef=np.zeros((2, 2)), sizes=np.zeros(2), intercept=np.zeros(2), rule=rule
    )
    assert margins.safe_radius(model, examples, scores, 4 * (1 - np.eye(2)), 0) == pytest.approx([0.5, 0], abs=1e-4)
    assert margins.safe_radius(model, examples, scores, np.zeros((2, 2)), 0).tolist() == [np.inf, 0]
