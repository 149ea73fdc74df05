from dataclasses import replace

import numpy as np
import pytest

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError, TooLargeError
from marginbench.tasks._families._base.formulation import shipped_formulation
from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.registry import solve_certified
from marginbench.tasks._families.robust import scoring, tuned
from marginbench.tasks._families.robust.certificate import certify
from marginbench.tasks._families.robust.interior_point import linear_solver
from marginbench.tasks._families.robust.tuned import robust_ipm

DATASETS = "iris wine digits glass ecoli yeast vehicle segment satimage vowel dermatology pendigits letter".split()  # noqa: SIM905


@pytest.fixture
def path_only(monkeypatch):
    """Leaves the ascent no work, so that the interior-point method solves from a cold start."""
    monkeypatch.setattr(tuned, "path_cost", lambda _: -1)


@pytest.fixture(params=["both", "path_only"])
def either_method(request):
    return request.param == "both" or request.getfixturevalue("path_only")


def objective(problem, solution, tol):
    certificate = certify(problem, solution, tol)
    assert certificate.status == "solved", certificate.message
    return certificate.objective


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kappa", "r_a", "radius", "expected"),
    [
        ("iris", 2, 0.99, 0, 12.073684),
        ("iris", 2, 0.99, 0.3, 97.172293),
        ("wine", 2, 0.7, 0.3, 195.09308),
        ("glass", 2, 0.99, 0.3, 510.32179),
        ("glass", 2, 0.99, 0.1, 291.26921),
        ("digits", 32, 0.7, 0.1, 619.73879),
    ],
)
def test_reference_objectives(either_method, shipped, name, kappa, r_a, radius, expected):
    problem = shipped(name, kappa=kappa, r_a=r_a, radius=radius)
    assert objective(problem, robust_ipm(problem, tol=1e-8), 1e-8) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", DATASETS)
def test_a_slice_of_the_reliability_sweep(either_method, shipped, name):
    rng = np.random.default_rng(DATASETS.index(name))
    for _ in range(10):
        problem = shipped(
            name,
            rows=200,
            kappa=rng.choice([2, 20, 1e5]),  # The widest makes the components nearly singular.
            count=rng.integers(1, 16),
            nu=rng.choice([0.001, 0.05, 0.5, 0.99]),
            radius=rng.choice([0, 1e-6, 0.05, 0.3, 10]),
        )
        assert objective(problem, robust_ipm(problem, tol=1e-6), 1e-6) > 0


@pytest.mark.parametrize("size", [1e-6, 1e-2, 1e4])
def test_features_far_from_unit_size_and_the_origin(either_method, blobs, size):
    problem = blobs(radius=0.2)
    problem = replace(problem, features=size * (problem.features + 100), radii=size * problem.radii)
    assert objective(problem, robust_ipm(problem, tol=1e-6), 1e-6) > 0


def test_a_weight_of_two_is_a_repeated_row(either_method, blobs, make_problem):
    problem = blobs(radius=0.2, sample_weight=1.0 + (np.arange(30) < 10))
    rows = np.arange(40) % 30
    repeated = make_problem(problem.features[rows], problem.labels[rows], radius=0.2)
    values = [objective(each, robust_ipm(each, tol=1e-8), 1e-8) for each in (problem, repeated)]
    assert values[0] == pytest.approx(values[1], rel=1e-7)


@pytest.mark.parametrize("room", [0.5, 1e-2, 1e-4])
def test_the_hard_margin_ends_where_the_balls_touch(make_problem, room):
    apart, overlapping = (make_problem([[1, 0], [-1, 0]], [0, 1], nu=1, radius=r) for r in (1 - room, 1 + room))
    assert objective(apart, robust_ipm(apart, tol=1e-6), 1e-6) == pytest.approx(0.75 / room**2, rel=1e-5)
    assert certify(overlapping, robust_ipm(overlapping, tol=1e-6), 1e-6).status == "infeasible"


def test_fused_classes_are_exactly_equal(either_method, blobs):
    problem = blobs(classes=4, examples=42, radius=20)
    model = solve_certified(shipped_formulation("robust_ipm"), problem, tol=1e-4).solution.model
    assert not scoring.pair_distances(model).any()


@pytest.mark.parametrize("seed", range(20))
def test_the_ascent_alone_reaches_the_interior_point_optimum(blobs, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    radii, weights = rng.choice([0, 0.3, 3]) * rng.random(60), rng.uniform(0.2, 3, 60)
    problem = blobs(seed, examples=60, classes=rng.integers(2, 7), nu=0.5, radius=radii, sample_weight=weights)
    monkeypatch.setattr(tuned, "path_cost", lambda _: np.inf)
    alone = robust_ipm(problem, tol=1e-6)
    monkeypatch.setattr(tuned, "path_cost", lambda _: -1)
    path = robust_ipm(problem, tol=1e-6)
    assert path.attempts == 2
    assert alone.attempts == 1 or radii.max() > 1  # it can be slow where all the classes fuse
    assert objective(problem, alone, 1e-6) == pytest.approx(objective(problem, path, 1e-6), rel=2e-6)


def test_a_slow_ascent_hands_over(blobs):
    problem = blobs(examples=90, spread=0.5, nu=1e-8, radius=0.1)
    solution = robust_ipm(problem, tol=1e-6)
    assert solution.attempts > 1 and objective(problem, solution, 1e-6) > 0


@pytest.mark.slow
@pytest.mark.parametrize("radius", [0, 0.05])
def test_a_hundred_classes_need_no_large_matrix(blobs, monkeypatch, radius):
    problem = blobs(examples=400, classes=100, dimension=60, spread=0.7)
    problem = replace(problem, features=problem.features / 10, radii=np.full(400, radius))
    monkeypatch.delattr(linear_solver, "cholesky_in_place")
    solution = robust_ipm(problem, tol=1e-6)
    assert solution.attempts == 1 and objective(problem, solution, 1e-6) > 0


def test_the_ascent_goes_on_where_the_interior_point_method_has_no_room(blobs, monkeypatch):
    problem = blobs(examples=300, classes=5, nu=0.5, radius=0.1)
    monkeypatch.setattr(tuned, "path_cost", lambda _: -1)
    monkeypatch.setattr(memory, "_limit", 8 * 300 * 4 * 12)
    solution = robust_ipm(problem, tol=1e-4)
    assert solution.attempts == 1 and objective(problem, solution, 1e-4) > 0


def test_a_tolerance_past_rounding_returns_the_best_iterate(blobs):
    problem = blobs(radius=0.3)
    assert abs(certify(problem, robust_ipm(problem, tol=1e-30), 1e-30).gap) < 1e-8


def test_the_trace_follows_the_iterations(blobs):
    solution = robust_ipm(blobs(radius=0.3), tol=1e-6)
    seconds, gaps = zip(*solution.trace, strict=True)
    assert len(gaps) == solution.iterations + 1
    assert list(seconds) == sorted(seconds)
    assert gaps[0] > 0.1 > 1e-6 >= gaps[-1]


def test_a_warm_start_saves_iterations_along_a_path_of_radii(shipped):
    warm, saved = robust_ipm(shipped("glass"), tol=1e-4), 0
    for radius in np.linspace(0.03, 0.3, 10):
        problem = shipped("glass", radius=radius)
        cold, warm = robust_ipm(problem, tol=1e-4), robust_ipm(problem, tol=1e-4, warm_start=warm)
        assert objective(problem, warm, 1e-4) == pytest.approx(objective(problem, cold, 1e-4), rel=1e-4)
        saved += cold.iterations - warm.iterations
    assert saved > 0


@pytest.mark.parametrize("nu", [0.05, 1])
def test_any_warm_start_gives_the_same_optimum(blobs, nu):
    problem = blobs(3, spread=6, radius=0.2, nu=nu)
    cold = robust_ipm(problem, tol=1e-6)
    others = [blobs(5), blobs(examples=12), blobs(classes=2), blobs(dimension=2), blobs(dimension=5), blobs(radius=50)]
    starts = [robust_ipm(other, tol=1e-4) for other in others]
    broken = replace(cold, model=replace(cold.model, weights=cold.model.weights * np.nan))
    for start in [*starts, cold, broken, Solution(model=None), replace(cold, multipliers=None)]:
        warm = robust_ipm(problem, tol=1e-6, warm_start=start)
        assert objective(problem, warm, 1e-6) == pytest.approx(objective(problem, cold, 1e-6), rel=2e-6)


@pytest.mark.parametrize(("radius", "nu"), [(0, 0.05), (0.1, 0.05), (3, 0.5), (0.01, 1)])
def test_many_components_are_solved_without_the_memory_to_factorise(path_only, shipped, monkeypatch, radius, nu):
    problem = shipped("digits", rows=120, kappa=20, radius=radius, nu=nu)
    expected = objective(problem, robust_ipm(problem, tol=1e-6), 1e-6)
    monkeypatch.setattr(memory, "_limit", 8 * (9 * problem.features.shape[1]) ** 2)
    monkeypatch.delattr(linear_solver, "cholesky_in_place")
    assert objective(problem, robust_ipm(problem, tol=1e-4), 1e-4) == pytest.approx(expected, rel=1e-4)


def test_conjugate_gradients_hand_over_to_cholesky(path_only, shipped, monkeypatch):
    problem, made = shipped("yeast", rows=200, kappa=0.5, count=150, nu=0.001, radius=0.02), []
    for name in ("cg", "cholesky_in_place"):
        call = getattr(linear_solver, name)
        monkeypatch.setattr(
            linear_solver, name, lambda *a, call=call, name=name, **k: made.append(name) or call(*a, **k)
        )
    assert objective(problem, robust_ipm(problem, tol=1e-6), 1e-6) > 0
    assert (made[0], made[-1]) == ("cg", "cholesky_in_place")


def test_a_huge_radius_has_no_hard_margin_on_many_components(shipped):
    problem = shipped("yeast", rows=200, kappa=0.5, count=150, nu=1, radius=3)
    assert certify(problem, robust_ipm(problem, tol=1e-6), 1e-6).status == "infeasible"


def test_a_problem_past_the_memory_limit_is_refused(blobs, monkeypatch):
    monkeypatch.setattr(memory, "_limit", 10**6)
    with pytest.raises(TooLargeError, match="3,000 examples, 10 classes and 3 components"):
        robust_ipm(blobs(examples=3000, classes=10), tol=1e-4)


def test_a_class_without_examples_is_refused(blobs):
    with pytest.raises(InputError, match="an example of each"):
        robust_ipm(replace(blobs(), n_classes=4), tol=1e-4)
