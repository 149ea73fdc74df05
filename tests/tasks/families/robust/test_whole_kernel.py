"""The robust problem on the whole kernel and on sparse rows, against the same problem on all the components."""

import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from marginbench import InputError, RobustSVC
from marginbench.tasks._common import memory
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families.robust import family, tuned
from marginbench.tasks._families.robust.ascent import attempt, rounds
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.kernel_rows import KernelRows
from marginbench.tasks._families.robust.problem import RobustModel, RobustMultipliers
from marginbench.tasks._families.robust.whole_kernel import WholeKernelProblem, projected
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import parse_kernels

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore:The model has collapsed"
)
KERNELS = [
    "rbf",
    "rbf_bank",
    "linear",
    {"type": "rbf", "kappa": 0.3},
    {"type": "poly", "degree": 2, "normalize": "cosine"},
    {"type": "rbf", "center": True},
]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    classes, count, kernel = rng.integers(2, 8), rng.integers(30, 90), KERNELS[seed % len(KERNELS)]
    labels = np.arange(count) % classes
    features = rng.normal(size=(classes, 8))[labels] * rng.choice([0.3, 1]) + rng.normal(size=(count, 8))
    features = features * (rng.random(features.shape) < 0.6) / 3
    features[-1] = features[0]  # perhaps with another label
    examples = Examples(features=sparse.csr_array(features) if kernel == "linear" else features)
    kernels = FittedKernels(parse_kernels(kernel), examples)
    return WholeKernelProblem(
        kernels=kernels,
        examples=examples.features if kernel == "linear" else KernelRows(kernels.gram),
        labels=labels,
        n_classes=classes,
        nu=rng.choice([0.003, 0.05, 0.9]),
        radii=rng.choice([0, 0.03, 0.3, 3]) * rng.random(count),
        sample_weight=rng.uniform(0.2, 3, count),
    )


def on_all_components(problem):
    return problem.on(problem.kernels.components(1.0, exact=True).train)


@pytest.mark.parametrize("seed", range(36))
def test_the_ascent_alone_reaches_the_optimum_on_all_the_components(seed, monkeypatch):
    monkeypatch.setattr(rounds, "_FIRST_EXAMPLES", 16)
    problem = random_problem(seed)
    solution = tuned.robust_ipm(problem, tol=1e-5)
    found = family.ROBUST.certify(problem, solution, 1e-5)
    explicit = on_all_components(problem)
    monkeypatch.setattr(tuned, "path_cost", lambda _: -1)
    optimum = certify(explicit, tuned.robust_ipm(explicit, tol=1e-8), 1e-7)
    assert found.status == optimum.status == "solved"
    assert solution.attempts == 1 or problem.radii.max() > 1  # it can be slow where all the classes fuse
    assert found.bound <= optimum.objective * (1 + 1e-9) and optimum.bound <= found.objective * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(18))
def test_a_rough_answer_has_the_bounds_that_it_has_on_all_the_components(seed):
    """Its multipliers are far from balanced, so the repair moves them out of the span of the model."""
    problem = random_problem(seed)
    solution, explicit = tuned.robust_ipm(problem, tol=0.3), on_all_components(problem)
    to_all = np.linalg.lstsq(explicit.features, solution.model.components.train)[0].T
    restated = replace(
        solution,
        model=RobustModel(weights=solution.model.weights @ to_all, intercept=solution.model.intercept),
        multipliers=RobustMultipliers(
            alpha=solution.multipliers.alpha, pair_vectors=solution.multipliers.pair_vectors @ to_all
        ),
    )
    found, expected = family.ROBUST.certify(problem, solution, 0.3), certify(explicit, restated, 0.3)
    assert (found.objective, found.bound) == pytest.approx((expected.objective, expected.bound), rel=1e-7)


def test_a_stalled_ascent_hands_over_to_components(monkeypatch):
    problem = random_problem(0)
    expected = family.ROBUST.certify(problem, tuned.robust_ipm(problem, tol=1e-6), 1e-6).objective
    monkeypatch.setattr(attempt, "_STALL_ROUNDS", 1)
    monkeypatch.setattr(attempt, "_MOST_STALL_ROUNDS", 1)
    solution = tuned.robust_ipm(problem, tol=1e-6)
    assert solution.attempts == 3
    assert family.ROBUST.certify(problem, solution, 1e-6).objective == pytest.approx(expected, rel=2e-6)


@pytest.fixture(scope="module")
def clouds():
    return make_blobs(600, 5, centers=4, cluster_std=4, random_state=0)


@pytest.mark.parametrize("radius", [0, 0.5])
def test_neither_the_kernel_nor_the_support_has_to_fit_in_memory(clouds, monkeypatch, radius):
    expected = RobustSVC(radius=radius, tol=1e-5).fit(*clouds).objective_
    monkeypatch.setattr(memory, "_limit", 400_000)  # room for 20 of the kernel's rows, and for a block of 111
    monkeypatch.delattr(FittedKernels, "components")
    assert RobustSVC(radius=radius).fit(*clouds).objective_ == pytest.approx(expected, rel=1e-3)


def test_only_support_vectors_score(clouds):
    X, y = clouds
    model = RobustSVC(kappa=100).fit(X, y)
    assert (model.n_components_, model.r_t_, model.approximation_) == (None, 1, "")
    assert 0 < model._coef.any(axis=1).mean() < 0.5
    np.testing.assert_allclose(
        model.decision_function(X), rbf_kernel(X, gamma=0.01) @ model._coef + model.intercept_, atol=1e-8
    )


def test_very_many_rows_get_components_unless_exact(clouds, monkeypatch):
    monkeypatch.setattr(family, "_MOST_WHOLE_KERNEL_ROWS", 599)
    monkeypatch.setattr(family, "_COMPONENT_VALUES", 600 * 120)
    rough, exact = (RobustSVC(eigen_solver=how).fit(*clouds) for how in ("auto", "exact"))
    assert (rough.n_components_, exact.n_components_) == (120, None) and rough.r_t_ < exact.r_t_


def test_a_hard_margin_needs_components_only_to_prove_that_there_is_none(monkeypatch):
    X, y = make_blobs(90, 5, centers=3, random_state=0)
    with pytest.raises(InputError, match="infeasible"):
        RobustSVC(nu=1, radius=20).fit(X, y)
    expected = RobustSVC(nu=1, radius=0.5, n_components=90, tol=1e-6).fit(X, y).objective_
    monkeypatch.delattr(FittedKernels, "components")
    assert RobustSVC(nu=1, radius=0.5).fit(X, y).objective_ == pytest.approx(expected, rel=1e-3)


def test_sparse_rows_take_memory_in_proportion_to_their_non_zeros():
    rng, y = np.random.default_rng(0), np.arange(5000) % 3
    columns = 3 * rng.integers(0, 2000, (5000, 6)) + np.where(rng.random((5000, 6)) < 0.8, y[:, None], 0)
    X = sparse.csr_array((np.full(columns.size, 0.4), (np.repeat(np.arange(5000), 6), columns.ravel())), (5000, 50_000))
    RobustSVC(kernel="linear", radius=0.02).fit(X[:30], y[:30])
    tracemalloc.start()
    try:
        model = RobustSVC(kernel="linear", radius=0.02).fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 20e6  # the kernel in single precision would take 100 MB
    finally:
        tracemalloc.stop()
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("classes", [2, 5])
def test_by_default_the_loss_weighs_the_same_for_any_number_of_classes(classes):
    model = RobustSVC().fit(*make_blobs(50, centers=classes, random_state=0))
    assert (1 - model.nu_) / (model.nu_ * (classes + 1)) == pytest.approx(10)


@pytest.mark.parametrize("seed", range(6))
def test_an_optimum_on_too_few_components_is_not_certified(seed):
    problem = replace(random_problem(seed), radii=np.zeros(len(random_problem(seed).labels)), nu=0.003)
    few = problem.kernels.components(1.0, 2)
    solution = tuned.robust_ipm(problem.on(few.train), tol=1e-6)
    assert family.ROBUST.certify(problem, projected(solution, few), 1e-3).status == "inaccurate"


def test_a_column_that_rounds_the_others_away_is_not_solved(clouds):
    X, y = clouds
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        RobustSVC(kernel="linear").fit(np.column_stack([X, 1e9 * np.random.default_rng(0).random(len(y))]), y)


@pytest.mark.parametrize("size", 1.7 * 10.0 ** np.arange(3, 13))
def test_a_constant_column_never_changes_a_certified_verdict(size):
    """With more columns than rows, the solve has only the kernel's values, and these lose the small columns."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # pytest restores the filters
    X, y = np.random.default_rng(0).normal(size=(40, 50)), np.arange(40) % 2
    wide, expected = np.column_stack([X, np.full(40, size)]), RobustSVC(kernel="linear").fit(X, y).objective_
    model = RobustSVC(kernel="linear").fit(wide, y)
    assert (model.status_ == "inaccurate" and size > 1e5) or model.objective_ == pytest.approx(expected, rel=2e-3)
    try:
        RobustSVC(kernel="linear", nu=1).fit(wide, y)
    except InputError as error:
        assert size > 1e5 and "Scale the features" in str(error)


@pytest.mark.parametrize("radius", [0.03, 3])
@pytest.mark.parametrize("settings", [{"kappa": 100}, {"kappa": 1e4}, {"kernel": "poly"}])
def test_overlapping_balls_are_infeasible_on_a_kernel_whose_values_barely_differ(settings, radius):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(InputError, match="infeasible"):
        RobustSVC(nu=1, radius=radius, **settings).fit(X + 100, y)


def test_separable_classes_at_a_huge_cost_need_no_components(monkeypatch):
    X, y = load_digits(return_X_y=True)
    monkeypatch.delattr(FittedKernels, "components")
    assert RobustSVC(kernel="poly").fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("rows", [2, 3, 40])
@pytest.mark.parametrize("spread", [0, 1])
def test_few_or_identical_rows_are_solved_quietly(rows, spread):
    for seed in range(5):
        X = spread * np.random.default_rng(seed).normal(size=(rows, 3))
        assert RobustSVC().fit(X, np.arange(rows) % 10 == 0).status_ == "solved"
