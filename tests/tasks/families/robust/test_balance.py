import numpy as np
import pytest
from scipy.optimize import linprog

from marginbench.tasks._families._base.balance import balancing_factors


def largest_circulation(flows):
    eye = np.eye(len(flows))
    balance = (eye[:, :, None] - eye[:, None, :]).reshape(len(flows), -1)
    bounds = [(0, flow) for flow in flows.ravel()]
    return -linprog(-np.ones(flows.size), A_eq=balance, b_eq=np.zeros(len(flows)), bounds=bounds).fun


def random_flows(rng, decades):
    count = rng.integers(2, 13)
    present = rng.random((count, count)) < rng.uniform(0.1, 1)
    return present * rng.random((count, count)) * 10 ** rng.uniform(-decades, 0, (count, count))


@pytest.mark.parametrize("decades", [0, 8, 30])
def test_flows_balance_to_the_rounding_of_what_is_kept(decades):
    rng = np.random.default_rng(decades)
    for _ in range(150):
        flows = random_flows(rng, decades)
        factors = balancing_factors(flows)
        kept = flows * factors
        assert ((factors >= 0) & (factors <= 1)).all()
        assert np.abs(kept.sum(axis=0) - kept.sum(axis=1)).max() <= 1e-12 * kept.sum()


def test_no_circulation_keeps_more():
    rng = np.random.default_rng(0)
    for _ in range(60):
        flows = random_flows(rng, 1)
        assert (flows * balancing_factors(flows)).sum() == pytest.approx(largest_circulation(flows), abs=1e-7)


def test_balanced_flows_are_left_alone():
    cycle = np.roll(np.eye(4), 1, axis=1)
    assert (balancing_factors(cycle) == 1).all()


@pytest.mark.parametrize("classes", [2, 26, 120])
@pytest.mark.parametrize("error", [1e-14, 1e-9, 1e-2])
def test_nearly_balanced_flows_lose_about_their_error(classes, error):
    rng = np.random.default_rng(classes)
    flows = rng.exponential(size=(classes, classes)) ** 4
    flows = (flows + flows.T) * (1 + error * rng.random(flows.shape))
    assert (flows * balancing_factors(flows)).sum() >= flows.sum() * (1 - 2 * error)
