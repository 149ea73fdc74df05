import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from marginbench.tasks._common import jit
from marginbench.tasks._common.errors import TooLargeError
from marginbench.tasks._kernels.exponentials import RBFBank
from marginbench.tasks._kernels.on_demand import OnDemandRBF
from marginbench.tasks._kernels.stack import DenseStack

KAPPAS, SCALES = np.array([1e-2, 1.0, 6.0, 1e3]), np.array([0.5, 1.0, 2.0, 30.0])


def matrices(features):
    return SCALES[:, None, None] * np.exp(-cdist(features, features, "sqeuclidean") / KAPPAS[:, None, None])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("stored", [False, True])
def test_every_method_matches_numpy(monkeypatch, stored, threads):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
    monkeypatch.setattr(jit, "_THREADED_WORK", 0)
    random = np.random.default_rng(0)
    features = random.normal(size=(600, 3)) + 1e4
    expected = matrices(features)
    stack = DenseStack(expected) if stored else OnDemandRBF(features, KAPPAS, SCALES)
    weights, rows, columns = np.array([0.2, 0, 0.7, 0.1]), random.permutation(600)[:300], random.integers(600, size=550)
    coef = random.normal(size=(600, 5)) * (random.random((600, 5)) < 0.2)
    total = np.tensordot(weights, expected, axes=1)
    block = np.empty((300, 300))
    offsets = random.normal(size=300)
    stack.fill_centred(weights, rows, offsets, block)
    for ours, theirs in [
        (np.asarray(stack), expected),
        (stack.diagonals(), np.einsum("kii->ki", expected)),
        (stack.block(weights, rows, columns), total[np.ix_(rows, columns)]),
        (stack.products(coef), expected @ coef),
        (stack.products(0 * coef), np.zeros((4, 600, 5))),
        (stack.weighted_product(weights, coef), total @ coef),
        (block, total[np.ix_(rows, rows)] - offsets - offsets[:, None]),
        (np.asarray(stack.subset(rows)), expected[:, rows][:, :, rows]),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11)


def test_the_exponential_is_right_to_rounding():
    positions = np.arange(-512, 513) / 32
    row = OnDemandRBF(positions[:, None], np.ones(1), np.ones(1)).block(np.ones(1), np.array([512]), np.arange(1025))
    np.testing.assert_allclose(row[0], np.exp(np.maximum(-(positions**2), -200)), rtol=1e-15)


@pytest.mark.parametrize("seed", range(10))
def test_widths_that_share_an_exponential_give_the_same_values(seed):
    random = np.random.default_rng(seed)
    kappas = random.choice([0.7, 1.0, 1.0000001], 12) * 2.0 ** random.integers(-9, 9, 12)
    weights, distances = random.random(12) * (random.random(12) < 0.7), random.exponential(3, (3, 700))
    expected = np.tensordot(weights, np.exp(np.maximum(-distances / kappas[:, None, None], -200)), axes=1)
    np.testing.assert_allclose(RBFBank(kappas, weights).to_sum(distances), expected, rtol=1e-13)


def test_storing_everything_is_refused_past_the_limit(memory_limit):
    memory_limit(10**6)
    with pytest.raises(TooLargeError):
        np.asarray(OnDemandRBF(np.zeros((1000, 2)), KAPPAS, SCALES))


# The second limit leaves room for only a part of the working set.
@pytest.mark.parametrize("limit", [None, 600_000])
def test_on_demand_equals_dense(data, problem, solve, memory_limit, limit):
    features, labels = data("vehicle", 300)
    expected = solve(problem(matrices(features), labels), 1e-5)[1]
    memory_limit(limit)
    assert solve(problem(OnDemandRBF(features, KAPPAS, SCALES), labels), 1e-4)[1] == pytest.approx(expected, rel=1e-4)
