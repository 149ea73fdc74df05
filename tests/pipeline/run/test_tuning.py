"""``_grid_``, ``select``, ``metric`` and ``class_weight`` in sweeps, against the same work done in scikit-learn."""

import json
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

import marginbench
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.expansion import check_count
from marginbench._plan.plan import make_plan
from marginbench._run.selection import FoldSearch
from marginbench.tasks._data.folds import inner_rows

LOGISTIC = {"name": "logistic", "_target_": "sklearn.linear_model.LogisticRegression"}
UNEQUAL = {"_target_": "sklearn.datasets.make_classification", "n_samples": 150, "n_features": 6, "n_informative": 3}
UNEQUAL |= {"n_classes": 3, "weights": [0.75, 0.15], "random_state": 1, "name": "unequal"}


def plan_of(lab, **keys):
    return make_plan(parse_settings(compose([lab.sweep(**keys)])[0]))


def dataset_of(plan):
    return pickle.loads(plan.payloads[plan.configurations[0].data]).dataset


def pipeline(*steps, **keys):
    return {"name": "piped", "_target_": "sklearn.pipeline.Pipeline", "steps": [list(step) for step in steps], **keys}


@pytest.mark.slow
def test_a_tuned_baseline_chooses_as_grid_search_does_on_the_same_inner_folds_and_groups(lab, running):
    rng = np.random.default_rng(0)
    y = rng.choice(3, 120, p=[0.7, 0.2, 0.1])
    X = rng.normal(size=(120, 2)) + 0.6 * y[:, None]
    lines = [f"{a},{b},p{at // 4},c{label}" for at, ((a, b), label) in enumerate(zip(X, y, strict=True))]
    (lab.folder / "mine.csv").write_text("\n".join(["a,b,person,class", *lines]))
    grid = {"C": [0.1, 3, 30], "kernel": ["rbf", "linear"]}
    keys = {"datasets": [{"path": "mine.csv", "groups": "person"}], "feature_scaling": "none", "save": "predictions"}
    keys |= {"formulations": [{"_target_": "sklearn.svm.SVC", "_grid_": grid}], "select": list(grid), "folds": 3}
    dataset, choices = dataset_of(plan_of(lab, **keys)), {}
    for metric in ("accuracy", "balanced_accuracy"):
        ran = lab("run", lab.sweep(**keys, metric=metric, cluster=running))
        sweep = marginbench.load("out")
        assert (ran.status, sweep.results["selected_by"].tolist()) == (0, [metric] * 3)
        for row in sweep.results.itertuples():
            test = sweep.predictions(row.key)["row"].to_numpy()
            train = np.setdiff1d(np.arange(120), test)
            parts = inner_rows(dataset, train, 3, seed=0, repeat=0)
            assert not any(set(first // 4) & set(second // 4) for first, second in [*parts, (train, test)])
            search = GridSearchCV(SVC(), grid, scoring=metric, cv=parts, refit=False).fit(
                dataset.features, dataset.labels
            )
            assert row.selected == search.best_params_
            assert (row.kernel, row.arguments) == (None, "C={C} kernel={kernel}".format(**row.selected))
        choices[metric] = sweep.results["selected"].tolist()
    changed = sum(first != second for first, second in zip(*choices.values(), strict=True))
    assert changed
    assert f"({changed} run now)" in ran.out
    assert f"accuracy: {row.accuracy}" in lab("rerun", "out", row.key).out


@pytest.mark.slow
def test_a_grid_has_the_keys_of_its_entries_written_out_and_a_wider_one_keeps_the_rows(lab, running):
    def keys(*entries):
        return [each.job(each.folds[0]).key for each in plan_of(lab, formulations=list(entries)).configurations]

    written = keys(*({**LOGISTIC, "name": f"c{at}", "C": value} for at, value in enumerate([1, 0.5])))
    assert keys({**LOGISTIC, "_grid_": {"C": [1, 0.5, 1]}}) == written
    for values, solved in (([1, 0.5], 4), ([0.5, 2], 2)):
        sweep = lab.sweep(formulations=[{**LOGISTIC, "_grid_": {"C": values}}], cluster=running)
        assert f"({solved} run now)" in lab("run", sweep).out
    assert lab.table("summary")["arguments"].tolist() == ["C=1", "C=0.5", "C=2"]


def test_nested_arguments_reach_their_step_in_both_spellings(lab, running):
    scale = ("scale", {"_target_": "sklearn.preprocessing.StandardScaler"})
    last = {"_target_": "sklearn.neighbors.KNeighborsClassifier"}
    inner = pipeline(scale, ("knn", {**last, "_grid_": {"n_neighbors": [1, 60]}}))
    outer = pipeline(scale, ("knn", last), name="outer", _grid_={"knn__n_neighbors": [1, 60]})
    swapped = pipeline(scale, ("knn", last), name="swapped", _grid_={"knn__weights": "distance"})
    assert lab("run", lab.sweep(formulations=[inner, outer, swapped], cluster=running)).status == 0
    accuracy = lab.table("summary")["accuracy"].tolist()
    assert accuracy[:2] == accuracy[2:4]
    assert accuracy[0] > 0.9 > 0.8 > accuracy[1]


@pytest.mark.slow
def test_kernels_and_class_weight_are_selected_and_each_row_names_its_own_kernels(lab, running):
    keys = {"datasets": [UNEQUAL], "formulations": ["mkl_newton"], "metric": "balanced_accuracy", "cluster": running}
    keys |= {"kernels": ["linear", ["rbf", "poly"]], "class_weight": [None, "balanced"], "kappa": [0.5, 2]}
    select = ["kernels", "class_weight", "kappa"]
    assert len(plan_of(lab, **keys, select=select).configurations[0].candidates) == 6  # linear has no kappa
    assert lab("run", lab.sweep(**keys, select=select, refit=True)).status == 0
    chosen = marginbench.load("out").results
    assert "(8 run now)" in lab("run", lab.sweep(**keys, output="plain"), "kernels=[[rbf,poly]]").out
    lab("run", lab.sweep(**keys, output="plain"))
    plain = marginbench.load("plain").results.set_index("key")
    for row in chosen.itertuples():
        twin = plain.loc[row.key]
        assert (row.selected["kernels"], row.selected["class_weight"]) == (twin["kernel"], twin["class_weight"])
        assert (row.kernel, row.class_weight, row.kernel_weights) == tuple(
            twin[["kernel", "class_weight", "kernel_weights"]]
        )
        assert "has changed" not in lab("rerun", "out", row.key).out
    assert json.loads((lab.folder / "out/model.json").read_text())["settings"]["kernel"] in ("linear", "rbf+poly")


@pytest.mark.parametrize("select", [[], ["kernels"], ["c", "C"], ["kernels", "c", "class_weight", "C", "tol"]])
def test_the_limit_counts_what_the_plan_holds(lab, monkeypatch, select):
    entry = {**LOGISTIC, "_grid_": {"C": [1, 2, 3], "tol": [0.1, 0.01]}}
    keys = {"kernels": ["rbf", "linear"], "c": [1, 2], "class_weight": [None, "balanced"], "select": select}
    plan = plan_of(lab, formulations=["svc", entry], **keys)
    count = sum(
        1 + each.selects * len(FoldSearch(each, fold).replay({})) for each in plan.configurations for fold in each.folds
    )
    monkeypatch.setattr("marginbench._plan.expansion.MAX_FOLD_SOLVES", 1)
    with pytest.raises(marginbench.InputError, match=f"has {count} fold-solves"):
        check_count(plan.settings.grids)


@pytest.mark.slow
def test_class_weights_reach_every_method_that_takes_them(lab, running):
    bayes = {"_target_": "sklearn.naive_bayes.GaussianNB"}
    entries = ["robust_ipm", "mkl_newton", "svc", LOGISTIC, pipeline(("bayes", bayes))]
    entries += [{"name": "knn", "_target_": "sklearn.neighbors.KNeighborsClassifier"}]
    entries += [{**LOGISTIC, "name": "own", "class_weight": "balanced"}]
    keys = {"datasets": [UNEQUAL], "formulations": entries, "kernels": "linear", "r_a": 1, "feature_scaling": "none"}
    keys |= {"class_weight": [None, "balanced"], "save": "predictions", "cluster": running, "tol": 1e-7}
    planned = lab("plan", sweep := lab.sweep(**keys)).out
    assert "knn cannot follow class_weight, since it names neither" in planned
    assert "own cannot follow class_weight, since it sets its own" in planned
    assert "Accuracy can mislead on unequal" in planned
    assert lab("run", sweep).status == 0
    dataset, done = dataset_of(plan_of(lab, **keys)), marginbench.load("out")
    assert done.summary.groupby("formulation").size().to_dict() == {
        **dict.fromkeys(("robust_ipm", "mkl_newton", "svc", "logistic", "piped"), 2),
        **dict.fromkeys(("knn", "own"), 1),
    }
    twins = {
        "robust_ipm": marginbench.RobustSVC(kernel="linear", r_a=1, class_weight="balanced"),
        "mkl_newton": marginbench.MKLClassifier(kernels="linear", tol=1e-7, class_weight="balanced"),
        "svc": SVC(kernel="linear", class_weight="balanced"),
        "logistic": LogisticRegression(class_weight="balanced"),
        "piped": make_pipeline(GaussianNB()),
    }
    X, y, names = dataset.features, dataset.labels, np.array(dataset.class_names)
    for row in done.results.query("class_weight == 'balanced' and fold == 0").itertuples():
        rows = done.predictions(row.key)
        train = np.setdiff1d(np.arange(len(y)), rows["row"])
        weights = {"gaussiannb__sample_weight": compute_sample_weight("balanced", y[train])}
        twin = twins.pop(row.formulation).fit(X[train], y[train], **(weights if row.formulation == "piped" else {}))
        assert rows["predicted"].tolist() == names[twin.predict(X[rows["row"]])].tolist(), row.formulation
        unweighted = done.results.query(f"formulation == '{row.formulation}' and fold == 0").iloc[0]
        assert unweighted["confusion"] != row.confusion
    assert not twins


@pytest.mark.slow
def test_the_refit_goes_by_the_metric(lab, running):
    keys = {"datasets": [UNEQUAL], "formulations": [LOGISTIC], "class_weight": [None, "balanced"], "refit": True}
    chosen = {}
    for metric in ("accuracy", "balanced_accuracy"):
        assert lab("run", lab.sweep(**keys, metric=metric, cluster=running)).status == 0
        chosen[metric] = json.loads((lab.folder / "out/model.json").read_text())["settings"].get("class_weight")
    assert chosen == {"accuracy": None, "balanced_accuracy": "balanced"}


def test_a_method_without_the_metric_is_named_and_keeps_its_other_scores(lab, running):
    ran = lab("run", lab.sweep(formulations=[lab.counting()], metric="roc_auc", refit=True, cluster=running))
    assert "counting has no scores, so its roc_auc is empty." in ran.out
    assert (ran.status, "no configuration has roc_auc to choose by" in ran.out) == (1, True)
    rows = lab.table()
    assert rows["why_empty"].str.startswith("roc_auc: the classifier has neither").all()
    assert rows["balanced_accuracy"].tolist() == pytest.approx([1 / 3] * 2)


@pytest.mark.slow
def test_scores_that_raise_cost_no_accuracy_and_leave_select_nothing_to_go_by(lab, running):
    (lab.folder / "raising.py").write_text(
        "from specimens import Majority\n\nclass Raising(Majority):\n    def predict_proba(self, X):\n        1 / 0\n"
    )
    sweep = lab.sweep(formulations=[{"_target_": "raising.Raising", "_grid_": {"seconds": [0, 1e-9]}}], cluster=running)
    assert lab("run", sweep, "select=seconds").status == 0
    assert lab.table()["why_empty"].str.contains("roc_auc: its scores raised ZeroDivisionError").all()
    assert lab("run", sweep, "select=seconds", "metric=roc_auc").status == 1
    assert lab.table()["message"].str.startswith("no inner solve gave roc_auc: its scores raised").all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"formulations": [{**LOGISTIC, "C": [0.1, 10]}]}, "write `_grid_: {C: [0.1, 10]}`"),
        ({"formulations": [pipeline(("last", {"_target_": LOGISTIC["_target_"], "C": [1, 2]}))]}, "`_grid_: {C:"),
        ({"formulations": [pipeline(("last", {"_target_": LOGISTIC["_target_"]}), last__C=[1, 2])]}, "{last__C:"),
        ({"formulations": [{**LOGISTIC, "_grid_": [1, 2]}]}, "maps arguments to their values"),
        ({"formulations": [{**LOGISTIC, "_grid_": {"C": []}}]}, "empty list for C"),
        ({"formulations": [{**LOGISTIC, "_grid_": {"c": [1]}}]}, "Invalid parameter 'c'"),
        ({"formulations": [{**LOGISTIC, "_grid_": {"a.b": [1]}}]}, "as in svc__C"),
        ({"formulations": [{**LOGISTIC, "C": 1, "_grid_": {"C": [1]}}]}, "both an argument and under"),
        (
            {"formulations": [pipeline(*((n, {"_target_": "sklearn.svm.SVC", "_grid_": {"C": 1}}) for n in "ab"))]},
            "two _grid_s",
        ),
        (
            {"formulations": [{"_target_": "specimens.picky", "family": "robust", "_grid_": {"nu": 1}}]},
            "key of the sweep",
        ),
        ({"formulations": [{"name": "svc", "_grid_": {"C": [1]}}]}, "under per_formulation"),
        ({"formulations": [{**LOGISTIC, "_grid_": {"max_iter": [1, 2]}}], "select": "maxiter"}, "mean 'max_iter'"),
        (
            {"formulations": [{**LOGISTIC, "_grid_": {"C": [1, 2]}}], "select": "C", "metric": "certified_accuracy"},
            "has no bound",
        ),
        ({"metric": "f1"}, "unknown metric 'f1'"),
        ({"class_weight": {"setosa": 2}}, "allowed: balanced; it may also be null"),
        ({"save": ["scores"]}, "allowed: predictions, models"),
    ],
)
def test_a_mistake_is_refused_by_plan(lab, keys, message):
    ran = lab("plan", lab.sweep(**keys))
    assert (ran.status, message in ran.err) == (2, True), ran.err


def test_a_list_stays_one_argument_and_gets_a_note_only_where_a_number_is_usual(lab):
    layers = {"_target_": "sklearn.neural_network.MLPClassifier", "hidden_layer_sizes": [5, 5]}
    ran = lab("plan", lab.sweep(formulations=[layers, lab.counting(seconds=[0, 1])]))
    assert (ran.status, ran.out.count("_grid_"), "4 fold-solves in 2" in ran.out) == (0, 1, True)
    assert "write `_grid_: {seconds: [0, 1]}`" in ran.out


@pytest.mark.slow
def test_weights_reach_a_wrappers_constructor_and_the_parts_of_an_ensemble(lab, running):
    (lab.folder / "wrapper.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n\nclass Wrapper:\n"
        "    def __init__(self, class_weight=None):\n        inner = LogisticRegression(class_weight=class_weight)\n"
        "        self.fit, self.predict = inner.fit, inner.predict\n"
    )
    part = {"_target_": LOGISTIC["_target_"]}
    voting = {"_target_": "sklearn.ensemble.VotingClassifier", "estimators": [["only", part]]}
    entries = [LOGISTIC, {"_target_": "wrapper.Wrapper"}, voting, pipeline(("last", part))]
    sweep = lab.sweep(datasets=[UNEQUAL], formulations=entries, class_weight=[None, "balanced"], cluster=running)
    assert lab("run", sweep).status == 0
    scores = lab.table("summary")["balanced_accuracy"].tolist()
    assert scores == scores[:2] * 4
    assert scores[0] < scores[1]


@pytest.mark.slow
def test_a_step_is_swapped_and_more_targets_or_a_dict_by_target_cost_no_rows(lab, running):
    scalers = ["passthrough", {"_target_": "sklearn.preprocessing.StandardScaler"}]
    steps = ("scale", "passthrough"), ("knn", {"_target_": "sklearn.neighbors.KNeighborsClassifier"})
    for values in (scalers[:1], scalers[1:]):
        entry = pipeline(*steps, _grid_={"scale": values})
        lab("run", lab.sweep(datasets="wine", feature_scaling="none", formulations=[entry], cluster=running))
    scores = lab.table("summary").set_index("arguments")["accuracy"]
    assert scores["scale=passthrough"] < 0.8 < 0.9 < scores["scale=StandardScaler()"]
    search = {"_target_": "sklearn.model_selection.GridSearchCV", "estimator": {"_target_": "sklearn.svm.SVC"}}
    search["param_grid"] = {"_target_": "builtins.dict", "svc__C": [1, 10]}
    assert lab("plan", lab.sweep(formulations=[search])).status == 0


@pytest.mark.slow
def test_a_wider_choice_silences_the_edge_and_replaces_the_narrow_one_on_request(lab, running):
    sweep = lab.sweep(formulations="svc", select="c", c=[0.001, 0.1], cluster=running)
    assert "keeps choosing c=0.1, the largest" in lab("run", sweep).out
    assert "c=0.1," not in lab("run", sweep, "c=[0.001,0.1,1,1000]").out
    assert len(lab.table("summary")) == 2
    for values in ("0.001|0.1|1|1000", "0.001|0.1"):
        assert "(0 run now)" in lab("run", sweep, f"c=[{values.replace('|', ',')}]", "keep_earlier=false").out
        assert lab.table("summary")["select"].tolist() == [f"c={values}"]
    assert "take the others out" in lab("run", sweep, "--multirun", "seed=0,1", "keep_earlier=false").err
