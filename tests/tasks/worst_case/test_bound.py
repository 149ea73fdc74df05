"""Each step of the bound, on random models, against the kernels' own values throughout the ball."""

from dataclasses import replace

import numpy as np
import pytest

from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.spec import NORMALIZATIONS, parse_kernels
from marginbench.tasks._worst_case.bound import FIRST_ORDER, LOCAL, MOST_FEATURES, SECOND_ORDER, cleared_radii
from marginbench.tasks._worst_case.contests import Contests
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion
from marginbench.tasks._worst_case.quadratic import Quadratic, narrow_down
from marginbench.tasks._worst_case.radius import certified_radii

EFFORTS = (FIRST_ORDER, SECOND_ORDER, LOCAL)
KERNELS = {
    "wide": {"type": "rbf", "widths": [2]},
    "narrow": {"type": "rbf", "widths": [0.15]},
    "bank": {"type": "rbf_bank"},
    "linear": {"type": "linear"},
    "square": {"type": "poly", "degree": 2},
    "quintic": {"type": "poly", "degree": 5},
    "mixed": {"kernels": [{"type": "rbf", "widths": [0.1, 1], "columns": [0]}, "poly", "linear", "rbf"]},
}


def proved(contests, effort):
    return cleared_radii(contests, effort) >= contests.radius[contests.examples]


class RandomModel:
    """Two classes, of which the first leads by ``lead``. Half its coefficients are 0, as in a fitted model."""

    def __init__(self, kernels, dimensions, rng, rows=None, shift=0.0):
        rows = rows or rng.choice([2, 5, 40, 150])
        self.train = shift + rng.uniform(-1, 1, (rows, dimensions))
        self.gram = Gram(parse_kernels(kernels), Examples(features=self.train))
        count = len(self.gram.members)
        self.weights = rng.dirichlet(np.ones(count))
        self.coef = rng.normal(size=(count, rows, 2)) * ((np.arange(rows) < 2) | (rng.random(rows) < 0.5))[:, None]

    def lead(self, points):
        examples, own = Examples(features=points), np.diag(self.weights)
        scores = sum(self.gram.cross(examples, own[k], coef) for k, coef in enumerate(self.coef))
        return scores[:, 0] - scores[:, 1]

    def expansion(self, needed=0.0):
        rule = DecisionRule.highest_score(np.full((2, 2), needed))
        sizes = np.abs(self.coef).sum(axis=1)
        return KernelExpansion(
            gram=self.gram, weights=self.weights, coef=self.coef, sizes=sizes, intercept=np.zeros(2), rule=rule
        )

    def contests(self, points, radius, needed=0.0):
        return Contests.against_rivals(self.expansion(needed), points, np.zeros(len(points), dtype=int), radius)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("normalize", NORMALIZATIONS)
def test_an_expansion_has_the_kernels_values_and_their_gradient(normalize, center):
    rng, step = np.random.default_rng(0), 1e-6
    model = RandomModel({**KERNELS["mixed"], "normalize": normalize, "center": center}, 4, rng, rows=40)
    points = rng.uniform(-1, 1, (5, 4))
    contests = model.contests(points, np.full(5, 0.1))
    value, gradient = contests.evaluate(points)
    slopes = [(model.lead(points + shift) - model.lead(points - shift)) / (2 * step) for shift in step * np.eye(4)]
    np.testing.assert_allclose(contests.functions @ [1, -1], model.lead(points), atol=1e-7)
    np.testing.assert_allclose(value, model.lead(points), atol=1e-7)
    np.testing.assert_allclose(gradient, np.column_stack(slopes), atol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the local bound overflows on the largest balls, and is not used
@pytest.mark.parametrize("dimensions", [1, 2, 3, 8])
@pytest.mark.parametrize("name", KERNELS)
def test_each_lower_quadratic_stays_below_the_lead_throughout_the_ball(name, dimensions, moves):
    rng = np.random.default_rng([dimensions, list(KERNELS).index(name)])
    for normalize in NORMALIZATIONS:
        model = RandomModel({**KERNELS[name], "normalize": normalize, "center": rng.random() < 0.5}, dimensions, rng)
        points = np.vstack([model.train[:2], rng.uniform(-1.2, 1.2, (4, dimensions))])
        contests, unit = model.contests(points, 10 ** rng.uniform(-2, 0.3, 6)), moves(dimensions, rng, 300)
        steps = unit[:, None] * contests.radius[:, None]
        leads = model.lead((points + steps).reshape(-1, dimensions)).reshape(steps.shape[:2])
        lost = replace(contests, functions=contests.functions - leads.min(axis=0)[:, None] * [1, 0])
        assert (lost.safety <= 1).all()
        for effort in EFFORTS:
            assert (contests.lower_quadratic(points, contests.radius, effort).at(steps) <= leads).all(), (
                normalize,
                effort,
            )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("name", KERNELS)
def test_no_point_within_a_cleared_radius_is_lost_however_large_the_ball(name, dimensions, moves):
    rng = np.random.default_rng([dimensions, list(KERNELS).index(name), 2])
    model, points = RandomModel(KERNELS[name], dimensions, rng, rows=40), rng.uniform(-1.2, 1.2, (24, dimensions))
    needed, radius = np.quantile(model.lead(points), 0.3), 10 ** rng.uniform(-1.5, 0, 24)
    cleared = cleared_radii(model.contests(points, radius, needed), *EFFORTS)
    steps = moves(dimensions, rng, 200)[:, None] * cleared[:, None]
    leads = model.lead((points + steps).reshape(-1, dimensions)).reshape(steps.shape[:2])
    assert (leads > needed)[:, cleared > 0].all()
    assert (cleared <= radius).all() and cleared.any()


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("name", KERNELS)
def test_a_lead_is_proved_almost_up_to_its_least_value_and_never_beyond(name, dimensions, moves):
    rng = np.random.default_rng([dimensions, list(KERNELS).index(name), 1])
    for _ in range(3):
        model, radius = RandomModel(KERNELS[name], dimensions, rng, rows=40), np.array([rng.uniform(0.02, 0.1)])
        point = rng.uniform(-1, 1, (1, dimensions))
        leads = model.lead(point + radius * moves(dimensions, rng))
        assert not any(proved(model.contests(point, radius, leads.min()), effort) for effort in EFFORTS)
        assert proved(model.contests(point, radius, leads.min() - 0.1 * np.ptp(leads) - 0.01), LOCAL)


@pytest.mark.parametrize("shift", [1e3, 1e6])
@pytest.mark.parametrize("name", ["narrow", "linear", "square"])
def test_rounding_far_from_the_origin_gives_no_false_proof(name, shift):
    rng, unit = np.random.default_rng(0), np.linspace(-1, 1, 2001)[:, None]
    model = RandomModel(KERNELS[name], 1, rng, rows=40, shift=shift)
    for radius in (1e-9, 1e-6, 1e-3, 0.1):
        for point in shift + rng.uniform(-1, 1, (3, 1, 1)):
            rounded = point + radius * unit
            least = model.lead(rounded[np.abs(rounded - point)[:, 0] <= radius]).min()
            contests = model.contests(point, np.array([radius]), least)
            assert not (contests.safety > 1) and not any(proved(contests, effort) for effort in EFFORTS)


def test_with_many_features_the_first_order_still_beats_the_norm_bound():
    rng, dimensions = np.random.default_rng(0), MOST_FEATURES + 1
    model, points = RandomModel(KERNELS["wide"], dimensions, rng, rows=40), rng.uniform(-1, 1, (30, dimensions))
    contests = model.contests(points, np.full(30, 1.0), needed=np.median(model.lead(points)) - 0.2)
    assert proved(contests, LOCAL).sum() > (contests.safety > 1).sum()


def test_the_radius_of_a_linear_model_is_the_distance_to_its_boundary():
    rng = np.random.default_rng(0)
    model, points = RandomModel(KERNELS["linear"], 5, rng), rng.normal(size=(20, 5))
    leads, slope = model.lead(points), np.linalg.norm(model.lead(np.eye(5)))
    radii = certified_radii(model.expansion(), points, (leads < 0).astype(int))
    np.testing.assert_allclose(radii, np.abs(leads) / slope, rtol=1e-6)
    assert (radii <= np.abs(leads) / slope).all()


@pytest.mark.parametrize("kind", ["random", "no slope along the lowest curvature", "flat", "diagonal"])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_dual_finds_where_in_the_ball_a_quadratic_is_positive(dimensions, kind, moves):
    rng = np.random.default_rng(dimensions)
    matrix, linear = rng.normal(size=(40, dimensions, dimensions)), rng.normal(size=(40, dimensions))
    matrix, radius = (kind != "flat") * (matrix + matrix.transpose(0, 2, 1)), rng.uniform(0.2, 1, 40)
    if kind.startswith("no slope"):
        lowest = np.linalg.eigh(matrix)[1][:, :, 0]
        linear -= lowest * (linear * lowest).sum(axis=1, keepdims=True)
    diagonal, matrix = (rng.normal(size=linear.shape), None) if kind == "diagonal" else (0 * linear, matrix)
    quadratic = Quadratic(constant=rng.random(40), linear=linear, diagonal=diagonal, matrix=matrix)
    points = moves(dimensions, rng)[:, None] * radius[:, None]
    suspect_centre, suspect_radius = 0.3 * radius[:, None] * moves(dimensions, rng)[0], rng.uniform(0.5, 1, 40) * radius
    suspect_centre[:20], suspect_radius[:20] = 0, radius[:20]
    suspect = np.linalg.norm(points - suspect_centre, axis=2) <= suspect_radius * (1 + 1e-12)
    values = quadratic.at(points)
    lost = suspect & (values <= 0)
    cleared, centre, smaller = narrow_down(quadratic, radius, suspect_centre, suspect_radius)
    assert lost.any() and (np.linalg.norm(points, axis=2) > cleared)[lost].all()
    assert (np.linalg.norm(points - centre, axis=2) <= smaller + 1e-9)[lost].all()
    just_positive = replace(quadratic, constant=quadratic.constant - values.min(axis=0) + 0.05)
    assert (narrow_down(just_positive, radius, suspect_centre, suspect_radius)[0] == radius).all()


def test_a_quadratic_that_overflowed_proves_nothing():
    huge = np.array([[np.inf], [np.nan], [1e200]])
    quadratic = Quadratic(constant=np.ones(3), linear=huge, diagonal=np.zeros((3, 1)), matrix=huge[:, :, None])
    with np.errstate(all="ignore"):
        assert not narrow_down(quadratic, np.ones(3), np.zeros((3, 1)), np.ones(3))[0].any()
