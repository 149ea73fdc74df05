"""Examples with the same features and different labels."""

import numpy as np
import pytest

from marginbench.tasks._families.mkl.certificate import certify
from marginbench.tasks._families.mkl.conic.conjugate import conjugate_dual
from marginbench.tasks._families.mkl.newton import minimise, whole_table
from marginbench.tasks._families.mkl.newton.duplicates import step_duplicates
from marginbench.tasks._families.mkl.newton.subproblem import WorkingSetQP


@pytest.fixture
def conflicting(data, bank, problem, monkeypatch):
    """Wine with ten of its rows repeated under another label, solved on working sets."""
    monkeypatch.setattr(whole_table, "_MAX_EXAMPLES", 0)

    def build(c, seed=0, **options):
        features, labels = data("wine", 50, seed=seed)
        features, labels = np.concatenate([features, features[:10]]), np.concatenate([labels, (labels[:10] + 1) % 3])
        weights = np.random.default_rng(seed).uniform(0.5, 2, len(labels))
        return problem(bank(features, 3), labels, c, weights, **options)

    return build


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize("seed", range(3))
def test_pair_steps_keep_the_constraints_and_the_gradient_and_descend(conflicting, solve, monkeypatch, loss, seed):
    real, falls = minimise.minimise, []

    def checked(qp, accuracy):
        alpha, gradient = qp.alpha.copy(), qp.gradient.copy()
        step_duplicates(qp.layout, alpha, gradient, qp.flat_blocks, qp.upper)
        change = alpha - qp.alpha
        assert (alpha <= qp.upper).all()
        np.testing.assert_allclose(qp.class_sums(change), 0, atol=1e-9)
        np.testing.assert_allclose(np.bincount(qp.rows, change), 0, atol=1e-9)
        np.testing.assert_allclose(gradient, qp.gradient + qp.multiply(change), atol=1e-9)
        falls.append(-change @ (gradient + qp.gradient) / 2)
        return real(qp, accuracy)

    monkeypatch.setattr("marginbench.tasks._families.mkl.newton.svm.minimise", checked)
    solve(conflicting(1e3, seed, loss=loss))
    assert min(falls) > -1e-9
    assert loss != "hinge" or max(falls) > 1e3


def test_the_optimum_is_that_of_cvxpy(conflicting, solve):
    posed = conflicting(100.0)
    reference = certify(posed, conjugate_dual(posed, solver="clarabel", tol=1e-5), 1e-5)
    assert reference.status == "solved"
    assert solve(posed, 1e-6)[1] == pytest.approx(reference.objective, rel=2e-5)


def test_pair_steps_save_epochs_at_a_large_c(conflicting, solve, monkeypatch):
    real, epochs = WorkingSetQP.descend, []
    monkeypatch.setattr(WorkingSetQP, "descend", lambda qp, goal, n: epochs.append(n) or real(qp, goal, n))
    solve(conflicting(1e4))
    with_steps = sum(epochs)
    epochs.clear()
    monkeypatch.setattr(minimise, "step_duplicates", lambda *arguments: None)
    solve(conflicting(1e4))
    assert with_steps < sum(epochs)
