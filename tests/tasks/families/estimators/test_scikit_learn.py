"""What both estimators owe to scikit-learn's conventions."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from marginbench import InputError, MarginbenchError, MKLClassifier, RobustSVC
from marginbench.tasks._common.catalog import catalog, locate
from marginbench.tasks._families._base import estimator_inputs
from marginbench.tasks._families._base.certified import CertifiedFamily

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

FIXED = {"type": "rbf", "kappa": 2}
FEATURE_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a weight multiplies the loss, while a repeated row also moves "
    "kappa='scale' and the components; and the check wants 1e-7, which is tighter than tol"
    for kind in ("dense", "sparse")
}
PRECOMPUTED_FAILURES = {
    "check_positive_only_tag_during_fit": "it subtracts the kernel's mean entry, which makes the kernel indefinite",
    "check_estimators_dtypes": "it truncates the kernel to integers, which makes it indefinite",
}


@pytest.mark.parametrize(("kernel", "failures"), [(None, FEATURE_FAILURES), ("precomputed", PRECOMPUTED_FAILURES)])
def test_check_estimator(kernel, failures, make):
    results = check_estimator(make(kernel), expected_failed_checks=failures, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(failures)


@pytest.mark.parametrize("classes", [2, 3, 10])
@pytest.mark.parametrize(
    "name", [name for name, entry in catalog("formulations").items() if entry["family"] != "baseline"]
)
def test_every_formulation_fits_clones_predicts_and_scores(name, classes):
    angles = 2 * np.pi * np.arange(classes) / classes
    X, codes = make_blobs(3 * classes, centers=np.c_[np.cos(angles), np.sin(angles)], cluster_std=0.03, random_state=0)
    y = np.array([f"class {code}" for code in codes])
    entry = catalog("formulations")[name]
    if entry["family"] == "robust":
        tuned = RobustSVC(kappa=0.5, radius=0.02 if "radius" in entry["axes"] else 0, tol=1e-4)
    else:
        tuned = MKLClassifier(kernels={"type": "rbf", "kappa": 0.5 if entry.get("mean_kernel") else [0.5, 2]}, C=10)
    model = clone(clone(tuned).set_params(formulation=name)).fit(X, y)
    assert (model.formulation_, model.status_) == (name, "solved")
    assert model.score(X, y) == 1
    assert model.decision_function(X).shape == ((len(X),) if classes == 2 else (len(X), classes))
    assert model.objective_ == pytest.approx(tuned.fit(X, y).objective_, rel=2 * tuned.tol)


def test_a_pipeline_classifies_wine(make):
    assert (
        cross_val_score(make_pipeline(MinMaxScaler((-1, 1)), make()), *load_wine(return_X_y=True), cv=3).mean() > 0.93
    )


def test_nested_selection_agrees_between_features_and_their_kernel(make, iris):
    X, y = iris
    by_features = cross_val_predict(GridSearchCV(make(FIXED), make.grid, cv=2), X, y, cv=3)
    by_matrix = cross_val_predict(GridSearchCV(make("precomputed"), make.grid, cv=2), rbf_kernel(X, gamma=0.5), y, cv=3)
    np.testing.assert_array_equal(by_features, by_matrix)
    assert np.mean(by_features == y) > 0.85


def test_a_prediction_does_not_depend_on_the_other_test_rows(make, iris):
    X, y = iris
    model = make([{"type": "poly", "center": True, "normalize": "cosine"}, "rbf_bank"]).fit(X, y)
    alone = model.decision_function(X[:5])
    np.testing.assert_allclose(model.decision_function(np.vstack([X[:5], 100 * X]))[:5], alone, atol=1e-10)


def test_data_frames_and_columns_by_name(make, iris):
    X, y = iris
    check_dataframe_column_names_consistency("estimator", make())
    frame = pd.DataFrame(X, columns=["a", "b", "c", "d"])
    named = make({"type": "rbf", "columns": ["c", "d"]}).fit(frame, pd.Series(y, dtype="category"))
    np.testing.assert_allclose(named.decision_function(frame), make("rbf").fit(X[:, 2:], y).decision_function(X[:, 2:]))


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_a_pickle_holds_no_matrix(kernel, make):
    X, y = make_blobs(400, random_state=0)
    X = rbf_kernel(X, gamma=0.1) if kernel == "precomputed" else X
    model = make(kernel, warm_start=True).fit(X, y)
    saved = pickle.dumps(model)
    assert len(saved) < 8 * 400**2 / 20
    np.testing.assert_array_equal(pickle.loads(saved).decision_function(X), model.decision_function(X))
    assert pickle.loads(saved).fit(X, y).status_ == "solved"


def test_whole_weights_are_repeated_rows(make, iris):
    X, y = iris
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = make("linear", tol=1e-6)
    if isinstance(model, RobustSVC):
        model.set_params(r_a=1, radius=0.1)
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert model.fit(X, y, sample_weight=weights).objective_ == pytest.approx(repeated.objective_, rel=2e-6)


@pytest.mark.parametrize("kernel", [None, "precomputed"])
def test_zero_weights_remove_rows_and_classes(kernel, make, iris):
    X, y = iris
    kept = (y != "setosa") & (np.arange(len(y)) % 5 > 0)
    X = rbf_kernel(X) if kernel else X
    reduced = X[:, kept] if kernel else X
    weighted, removed = make(kernel).fit(X, y, sample_weight=kept), make(kernel).fit(reduced[kept], y[kept])
    assert list(weighted.classes_) == ["versicolor", "virginica"]
    np.testing.assert_allclose(weighted.decision_function(X), removed.decision_function(reduced), atol=1e-9)


def test_class_weights_multiply_sample_weights(make, iris):
    X, y = iris[0][:60], iris[1][:60]
    rare, twice = y == "virginica", np.full(60, 2)
    for class_weight, factors in (({"virginica": 3}, np.where(rare, 3, 1)), ("balanced", np.where(rare, 2, 0.8))):
        expected = make().fit(X, y, sample_weight=twice * factors).objective_
        assert make(class_weight=class_weight).fit(X, y, sample_weight=twice).objective_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("classes", "class_weight"),
    [
        (["0", "1", "2"], {"0": 1, "1": 5}),
        (["01", "1", "a"], {"1": 5}),
        (["0", "1", "2"], {1: 5}),
        ([0.0, 1.0, 2.0], {1: 5}),
        ([False, True], {True: 5}),
        (["a", "b"], {"a": 1, "b": 5, "absent from this fold": 2}),
    ],
)
def test_class_weights_go_by_labels_of_any_type(classes, class_weight, make, iris):
    X, codes = iris[0], np.arange(75) % len(classes)
    expected = make().fit(X, codes, sample_weight=np.where(codes == 1, 5, 1)).objective_
    assert make(class_weight=class_weight).fit(X, np.array(classes)[codes]).objective_ == expected


@pytest.fixture
def solves(monkeypatch):
    """The options of each solve."""
    seen, solve = [], CertifiedFamily.solve_problem
    monkeypatch.setattr(
        CertifiedFamily, "solve_problem", lambda *args, **options: seen.append(options) or solve(*args, **options)
    )
    return seen


def test_a_warm_path_reuses_its_work_and_reaches_the_cold_optima(make, iris, solves):
    calls = []
    warm = make({"_target_": lambda X, Y: calls.append(len(X)) or rbf_kernel(X, Y)}, warm_start=True).fit(*iris)
    calls.clear()
    ((name, values),) = make.grid.items()
    for value in values:
        warm.set_params(**{name: value}).fit(*iris)
        assert "warm_start" in solves[-1]
        cold = make({"_target_": rbf_kernel}, **{name: value}).fit(*iris)
        assert warm.objective_ == pytest.approx(cold.objective_, rel=2 * warm.tol)
    # One pass shows that the function is unchanged. The check for collapse takes a row of each class.
    assert calls == [75, 3] * len(values)


@pytest.mark.parametrize("change", ["X in place", "labels", "kernel", "rows", "switched off"])
def test_a_warm_start_is_dropped_when_it_no_longer_applies(change, make, iris, solves):
    (X, y), weights = iris, np.ones(75)
    warm = make("rbf", warm_start=True).fit(X, y)
    match change:
        case "X in place":
            X[:, 2:] = 0
        case "labels":
            y = y == "versicolor"
        case "kernel":
            warm.set_params(**make("linear", warm_start=True).get_params())
        case "rows":
            weights[:9] = 0
        case "switched off":
            warm.set_params(warm_start=False)
    warm.fit(X, y, sample_weight=weights)
    assert "warm_start" not in solves[-1]
    assert warm.objective_ == clone(warm).fit(X, y, sample_weight=weights).objective_


def assert_is_the_cold_fit(warm, X, y):
    np.testing.assert_array_equal(warm.fit(X, y).decision_function(X), clone(warm).fit(X, y).decision_function(X))


@pytest.mark.parametrize("hashed_rows", [10, 4000])
@pytest.mark.parametrize("change", ["set_params", "variable", "argument in place", "argument replaced"])
def test_a_warm_start_follows_a_kernel_function_that_changes(change, hashed_rows, make, iris, monkeypatch):
    def scaled(X, Y, scales):
        return rbf_kernel(X * scales, Y * scales, gamma=gamma)

    monkeypatch.setattr(estimator_inputs, "_MOST_HASHED_ROWS", hashed_rows)
    gamma, entry = 1, {"_target_": scaled, "scales": np.ones(4)}
    warm = make(RBF(0.05) if change == "set_params" else entry, warm_start=True).fit(*iris)
    match change:
        case "set_params":
            warm.set_params(**{name: 5 for name in warm.get_params() if name.endswith("__length_scale")})
        case "variable":
            gamma = 2
        case "argument in place":
            entry["scales"][2:] = 3
        case "argument replaced":
            entry["scales"] = np.arange(4)
    assert_is_the_cold_fit(warm, *iris)


def test_a_warm_start_follows_renamed_columns(make, iris):
    X, y = iris
    warm = make({"type": "rbf", "columns": ["a"]}, warm_start=True).fit(pd.DataFrame(X, columns=list("abcd")), y)
    assert_is_the_cold_fit(warm, pd.DataFrame(X, columns=list("dcba")), y)
    with pytest.raises(InputError, match="unknown column"):
        warm.fit(X, y)


def test_a_warm_fit_after_any_series_of_changes_has_the_cold_optimum(make, iris):
    rng, frame, function = np.random.default_rng(0), pd.DataFrame(iris[0], columns=list("abcd")), RBF(1.0)
    named, ((name, values),) = {"type": "rbf", "columns": ["a", "b"]}, make.grid.items()
    warm, y, weights = make([named, function], warm_start=True), iris[1], np.ones(75)
    for change in rng.permutation(24) % 8:
        match change:
            case 0:
                frame.columns = rng.permutation(frame.columns)
            case 1:
                frame.iloc[rng.integers(75)] = rng.uniform(-1, 1, 4)
            case 2:
                function.length_scale = rng.uniform(0.5, 2)
            case 3:
                named["columns"][0] = rng.choice(list("acd"))
            case 4:
                weights[rng.integers(75, size=5)] = rng.integers(3, size=5)
            case 5:
                y[rng.integers(75, size=3)] = "setosa"
            case 6:
                warm.set_params(n_components=rng.choice([None, 4, 9]))
            case 7:
                warm.set_params(**{name: rng.choice(values)})
        cold = clone(warm).fit(frame, y, weights).objective_
        assert warm.fit(frame, y, weights).objective_ == pytest.approx(cold, rel=2 * warm.tol), change


def test_a_bad_answer_is_inaccurate_and_warns(make, iris, monkeypatch):
    def spoiling(target):
        def solve(problem, *, tol):
            solution = locate(target)(problem, tol=tol)
            return replace(solution, model=replace(solution.model, intercept=np.array([5.0, 0, 0])))

        return solve

    monkeypatch.setattr("marginbench.tasks._families._base.certified.locate", spoiling)
    with pytest.warns(ConvergenceWarning, match="inaccurate: the certified gap"):
        model = make().fit(*iris)
    assert model.status_ == "inaccurate"
    assert model.gap_ > 0.1


@pytest.mark.parametrize(
    ("kernel", "features"),
    [
        (["rbf", "rbf"], lambda X: X),
        ({"_target_": lambda X, Y: np.ones((len(X), len(Y))), "normalize": "variance"}, lambda X: X),
        ("linear", lambda X: 0 * X),
        ("linear", lambda X: X[:, :2]),
        ({"type": "rbf", "kappa": 1e8}, lambda X: X.round()),
    ],
    ids=["twice", "constant", "zero", "plane", "very wide on repeated rows"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_kernels_are_solved(kernel, features, make, iris):
    model = make(kernel).fit(features(iris[0]), iris[1])
    assert model.status_ == "solved"
    assert abs(model.gap_) <= model.tol


def test_a_single_precision_kernel_is_solved(make, iris):
    X, y = iris
    single = make("precomputed").fit((X @ X.T).astype(np.float32), y)
    assert single.objective_ == pytest.approx(make("precomputed").fit(X @ X.T, y).objective_, rel=2e-3)


def test_bad_matrices_are_named(make, iris):
    X, y = iris
    model, matrix = make("precomputed"), rbf_kernel(X)
    with pytest.raises(InputError, match=r"expected shape \(m, 75\), received \(75, 10\)"):
        model.fit(matrix, y).predict(matrix[:10].T)
    with pytest.raises(InputError, match=r"expected shape \(38, 38\).*received \(38, 60\)"):
        model.fit(matrix[:38, :60], y[:38])
    with pytest.raises(InputError, match=r"'precomputed_1' is not positive semidefinite: it has the eigenvalue -0\.5,"):
        model.fit(np.dstack([matrix, X @ X.T - 0.5 * np.eye(75)]), y)
    with pytest.raises(InputError, match=r"'precomputed_0' has NaN at \[0, 0\]"):
        model.fit(matrix * np.nan, y)
    with pytest.raises(NotFittedError):
        model.predict(matrix)


@pytest.mark.parametrize(
    ("params", "fit", "message"),
    [
        ({"tol": 0}, {}, "tol must be"),
        ({"formulation": "svc"}, {}, "unknown formulation 'svc'"),
        ({"class_weight": "even"}, {}, "class_weight is None"),
        ({"class_weight": {"Setosa": 2}}, {}, "class_weight names .'Setosa'., which y lacks"),
        ({"class_weight": np.ones(3)}, {}, "class_weight is None"),
        ({"class_weight": {"setosa": -1}}, {}, "class_weight must be finite and not negative"),
        ({}, {"sample_weight": -np.ones(75)}, "not negative"),
        ({}, {"sample_weight": np.arange(75) < 9}, "only one class: setosa"),
        ({"kernel": "views"}, {}, "give each kernel its columns"),
        ({"kernel": "protein_bank"}, {}, "an estimator has only X"),
    ],
)
def test_bad_arguments_are_named(params, fit, message, make, iris):
    with pytest.raises(InputError, match=message):
        make(**params).fit(*iris, **fit)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_that_overflow_give_no_model_and_no_prediction(make, iris):
    X, y = iris
    with pytest.raises(InputError, match="overflows; scale the features"):
        make().fit(X * 1e170, y)
    with pytest.raises(InputError, match="overflows at new example 1"):
        make("poly").fit(X, y).predict(X[:3] * [[1], [1e120], [1]])


def test_a_model_with_nan_is_not_kept(make, iris, monkeypatch):
    def spoiling(target):
        def solve(problem, *, tol):
            solution = locate(target)(problem, tol=tol)
            spoilt = {name: value * np.nan for name, value in vars(solution.model).items() if "weights" in name}
            return replace(solution, model=replace(solution.model, **spoilt))

        return solve

    monkeypatch.setattr("marginbench.tasks._families._base.certified.locate", spoiling)
    with pytest.raises(MarginbenchError, match=r"found no model: .*NaN"):
        make().fit(*iris)
