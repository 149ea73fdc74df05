import numpy as np
import pytest

from marginbench.tasks._families._base import margins
from marginbench.tasks._families.robust import scoring, ties
from marginbench.tasks._families.robust.attack import attack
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


@pytest.mark.parametrize("classes", [2, 7])
def test_on_a_linear_model_the_attack_meets_the_certificate(classes):
    rng = np.random.default_rng(classes)
    model = RobustModel(weights=rng.normal(size=(classes, 4)), intercept=rng.normal(size=classes))
    inputs = rng.normal(size=(300, 4))
    scores = inputs @ model.weights.T + model.intercept
    labels = ties.predict(scores)
    worst = attack(model, inputs, labels, 0.4, lambda x: x, lambda x, directions: directions, seed=0)
    survives = ties.predict(worst @ model.weights.T + model.intercept) == labels
    assert 0.1 < survives.mean() < 0.95
    assert (survives == (margins.safe_radius(scores, labels, scoring.pair_distances(model)) > 0.4)).all()


def test_on_a_curved_model_the_attack_stays_in_the_ball_and_matches_dense_sampling():
    rng = np.random.default_rng(0)
    model, mixing = RobustModel(weights=rng.normal(size=(3, 6)), intercept=np.zeros(3)), rng.normal(size=(2, 6))
    inputs, labels = rng.normal(size=(100, 2)), rng.integers(3, size=100)

    def embed(points):
        return np.sin(points @ mixing)

    def lead(points):
        return margins.leads(embed(points) @ model.weights.T, labels).min(axis=1)

    def search(radius):
        return attack(model, inputs, labels, radius, embed, lambda x, d: (d * np.cos(x @ mixing)) @ mixing.T, seed=1)

    worst, angles = search(0.3), np.linspace(0, 2 * np.pi, 100)
    sampled = np.min([lead(inputs + 0.3 * np.array([np.cos(a), np.sin(a)])) for a in angles], axis=0)
    assert np.linalg.norm(worst - inputs, axis=1).max() <= 0.3 + 1e-12
    assert (lead(worst) <= lead(inputs)).all()
    assert (lead(worst) <= sampled + 0.01).mean() >= 0.95
    assert (search(0.3) == worst).all()
    assert (search(0) == inputs).all()
