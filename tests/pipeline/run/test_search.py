"""Searches over ranges and conditional spaces, on a budget."""

import json
import math
import pickle
import random
import signal

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import marginbench
from marginbench._cli.counting import count
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._config.spaces import Range, Search, size_of
from marginbench._outputs.html.build import write_report
from marginbench._plan.expansion import check_count
from marginbench._plan.plan import make_plan
from marginbench._plan.samplers import OptunaSampler
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._data.folds import inner_rows, split_rows

LOG = {"low": 0.01, "high": 100, "log": True}
CONDITIONAL = [{"kernel": ["rbf"], "gamma": LOG}, {"kernel": ["poly"], "degree": {"low": 2, "high": 4}}]
MINE = {"name": "mine", "_target_": "sklearn.svm.SVC", "_grid_": CONDITIONAL}
TRIAL = ["formulation", "fold", "trial", "chosen", "score"]


def plan_of(lab, *overrides, **keys):
    return make_plan(parse_settings(compose([lab.sweep(**keys), *overrides])[0]))


def spaces_of(plan):
    return {each.label("formulation"): sorted(each.template.listed) for each in plan.configurations}


def drawn(spaces, budget, sampler="random", seed=0, score=lambda point: 0.0):
    source, points, last = OptunaSampler(spaces, dict, Search(budget=budget, sampler=sampler), seed), [], []
    while len(points) < budget:
        points += (last := source.propose(list(map(score, last))))
    return points


@pytest.mark.parametrize("seed", range(12))
def test_draws_are_distinct_lie_in_their_space_and_extend(seed):
    rng = random.Random(seed)

    def values():
        low = rng.choice([1e-7, 0.3, 0.999, 50.0])
        real = Range(low=low, high=low * rng.choice([1.0005, 3, 1e6]), log=rng.random() < 0.5)
        return rng.choice(
            [[real], [Range(low=1, high=rng.randint(3, 40), log=rng.random() < 0.5)], [None, 1, 1.0, [2]]]
        )

    spaces = [{"space": [at], **{name: values() for name in rng.sample("abcd", 2)}} for at in range(rng.randint(1, 3))]
    budget, sampler = min(14, sum(map(size_of, spaces)) - 1), ("random", "tpe")[seed % 2]
    points = drawn(spaces, budget, sampler, seed, lambda point: len(repr(point)))
    assert len(set(map(repr, points))) == budget
    assert points[:-2] == drawn(spaces, budget - 2, sampler, seed, lambda point: len(repr(point)))
    for point in points:
        space = spaces[point["space"]]
        assert point.keys() == space.keys()
        for name, (first, *_) in space.items():
            if isinstance(first, Range):
                assert first.low <= point[name] <= first.high and type(point[name]) is type(first.low)
            else:
                assert point[name] in space[name]


def test_a_log_range_is_drawn_evenly_in_its_logarithm():
    values = [math.log10(point["c"]) for point in drawn([{"c": [Range(low=1e-3, high=1e3, log=True)]}], 300)]
    assert stats.kstest(values, stats.uniform(-3, 6).cdf).pvalue > 0.01


def test_tpe_moves_towards_the_better_scores():
    points = drawn([{"x": [Range(low=0.0, high=1.0)]}], 40, "tpe", score=lambda point: -abs(point["x"] - 0.9))
    assert np.median([abs(point["x"] - 0.9) for point in points[10:]]) < 0.15  # at random it is 0.4


def test_every_shipped_method_has_a_space_and_what_the_user_sets_leaves_it(lab):
    names = [*catalog("formulations"), *catalog("baselines")]
    plan = plan_of(lab, "search.budget=7", formulations=names)
    assert [each.budget for each in plan.configurations] == [7] * len(names)
    assert not any(spaces_of(plan_of(lab, formulations=names)).values())
    keys = {"formulations": ["svc", "mkl_newton", {"name": "knn", "weights": "uniform"}], "search": {"budget": 5}}
    knn = {"knn": ["metric", "n_neighbors"]}
    assert spaces_of(plan_of(lab, **keys)) == {"svc": ["c", "width"], "mkl_newton": ["c", "norm"], **knn}
    for given in (
        plan_of(lab, "c=1", **keys),
        plan_of(lab, **keys, c=1),
        plan_of(lab, **keys, per_dataset={"iris": {"c": 1}}),
    ):
        assert spaces_of(given) == {"svc": ["width"], "mkl_newton": ["norm"], **knn}
    assert spaces_of(plan_of(lab, "kappa=scale", **keys))["svc"] == ["c"]
    assert spaces_of(plan_of(lab, "kernels=linear", **keys)) == {"svc": ["c"], "mkl_newton": ["c"], **knn}
    assert "svc has nothing to search" in " ".join(plan_of(lab, "kernels=linear", "c=2", **keys).caveats)


def test_one_method_can_stay_out_of_a_search(lab):
    keys = {"formulations": ["svc", "knn"], "search": {"budget": 5, "sampler": "tpe"}}
    plan = plan_of(lab, "per_formulation.svc.search.budget=null", **keys)
    assert [each.budget for each in plan.configurations] == [1, 5]


def test_a_range_for_one_formulation_is_replaced_and_cancelled_whole(lab):
    keys = {"formulations": "svc", "kernels": "linear", "search": {"budget": 3}, "c": LOG}
    keys["per_formulation"] = {"svc": {"c": {"low": 1, "high": 2}}}
    assert plan_of(lab, **keys).configurations[0].label("select") == "c=1.0..2.0"
    assert plan_of(lab, "c=3", **keys).configurations[0].label("c") == 3


def test_a_list_of_spaces_gives_rows_without_a_search(lab):
    entry = {
        **MINE,
        "_grid_": [
            {"kernel": "rbf", "gamma": [1, 2]},
            {"kernel": "poly", "degree": [2, 3]},
            {"kernel": "rbf", "gamma": 1},
        ],
    }
    rows = [each.label("arguments") for each in plan_of(lab, formulations=[entry]).configurations]
    assert rows == ["gamma=1 kernel=rbf", "gamma=2 kernel=rbf", "degree=2 kernel=poly", "degree=3 kernel=poly"]
    (one,) = plan_of(lab, formulations=[entry], select=["kernel", "gamma", "degree"]).configurations
    assert [each.labels["arguments"] for each in one.candidates] == rows


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_the_limit_and_the_plan_count_the_budget(lab, monkeypatch, sampler):
    small = {**MINE, "name": "small", "_grid_": CONDITIONAL[1]}
    plan = plan_of(lab, formulations=["svc", MINE, small], search={"budget": 12, "sampler": sampler}, seed=[0, 1])
    total = 2 * 2 * sum(1 + 3 * trials for trials in (12, 12, 3))
    assert 0.8 * total < count(plan.configurations, {})["to_run"].sum() <= total  # the two share some candidates
    monkeypatch.setattr("marginbench._plan.expansion.MAX_FOLD_SOLVES", 1)
    with pytest.raises(marginbench.InputError, match=f"has {total} fold-solves"):
        check_count(plan.settings.grids)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"c": LOG, "search": {}}, "c of mkl_newton is a range, which needs a search"),
        ({"formulations": [MINE], "search": {}}, "needs a search"),
        ({"search": {"sampler": "tpe"}}, "needs a budget"),
        ({"search": {"budget": 0}}, "at least 1"),
        ({"search": {"budget": 5, "sampler": "cmaes"}}, "allowed: random, tpe"),
        ({"c": {"low": 1}}, "needs both ends"),
        ({"c": {"low": 2, "high": 1}}, "low below high"),
        ({"c": {"low": 1, "high": 2, "step": 1}}, "'step'"),
        ({"c": [LOG, 1]}, "inside a list"),
        ({"nu": LOG}, "nu.high must be"),
        ({"radius": {"low": 0, "high": 1, "log": True}}, "low must be above 0"),
        ({"noise": LOG}, "no range"),
        ({"sizes": {"examples": [20, 40]}}, "search cannot be combined with sizes"),
        ({"formulations": [{**MINE, "_grid_": {"C": {"low": "a", "high": 2}}}]}, "C.low must be a finite number, not"),
        ({"formulations": [{**MINE, "_grid_": {"C": [LOG]}}]}, "inside a list"),
        (
            {"formulations": [{**MINE, "_grid_": {"C": {"_target_": "scipy.stats.loguniform", "a": 1, "b": 9}}}]},
            "a range",
        ),
        ({"formulations": [{"name": "logistic", "C": LOG}]}, "To search a range, write `_grid_: {C: {low"),
        ({"formulations": [{"name": "logistic", "_grid_": {"C": {"min": 1, "max": 2}}}]}, "{low: LOW, high: HIGH}"),
        ({"formulations": ["forrest"]}, "did you mean 'forest'"),
        ({"formulations": [{"name": "forest", "trees": 5}]}, "trees"),
    ],
)
def test_a_mistake_is_refused_by_plan(lab, keys, message):
    ran = lab("plan", lab.sweep(**{"search": {"budget": 5}, **keys}))
    assert (ran.status, message in ran.err) == (2, True), ran.err


def test_a_distribution_from_python_points_to_ranges(lab):
    with pytest.raises(marginbench.InputError, match="In place of a distribution give a range"):
        marginbench.run({"datasets": "iris", "formulations": [{**MINE, "_grid_": {"C": stats.loguniform(1, 9)}}]})


@pytest.mark.slow
def test_trials_score_as_in_scikit_learn_and_a_larger_budget_solves_only_the_new(lab, running):
    keys = {
        "formulations": [{**MINE, "_grid_": [{**each, "C": LOG} for each in CONDITIONAL]}],
        "feature_scaling": "none",
    }
    sweep = lab.sweep(**keys, search={"budget": 4}, cluster=running)
    assert lab("run", sweep).status == 0
    before, ran = marginbench.load("out"), lab("run", sweep, "search.budget=6")
    after = marginbench.load("out")
    changed = (before.results["key"] != after.results["key"]).sum()
    assert f"({2 * 2 * 3 + changed} run now)" in ran.out
    assert after.trials.query("trial < 4")["score"].tolist() == before.trials["score"].tolist()
    assert after.trials.dtypes[["param_C", "param_degree"]].tolist() == [float, "Int64"]
    assert after.summary["budget"].tolist() == [6]
    pd.testing.assert_frame_equal(lab.table("trials")[TRIAL], after.trials[TRIAL], check_dtype=False)
    plan = plan_of(lab, **keys, search={"budget": 6})
    dataset = pickle.loads(plan.payloads[plan.configurations[0].data]).dataset
    splits = split_rows(dataset, plan.configurations[0].protocol.split, seed=0, repeat=0)
    for row, (_, trials) in zip(after.results.itertuples(), after.trials.groupby("fold"), strict=True):
        settings = [
            each.dropna().to_dict()
            for _, each in trials.filter(like="param_").rename(columns=lambda name: name[6:]).iterrows()
        ]
        assert all(("gamma" in each) == (each["kernel"] == "rbf") != ("degree" in each) for each in settings)
        inner = inner_rows(dataset, splits[row.fold][0], 3, seed=0, repeat=0)
        scores = [cross_val_score(SVC(**each), dataset.features, dataset.labels, cv=inner).mean() for each in settings]
        assert trials["score"].tolist() == pytest.approx(scores)
        best = trials["score"].argmax()
        assert (row.selected, np.flatnonzero(trials["chosen"]).tolist()) == (settings[best], [best])
        assert row.tune_seconds == pytest.approx(trials["seconds"].sum())


@pytest.mark.slow
def test_tpe_chooses_alike_on_any_workers_and_after_a_kill(lab, running, own_cluster, wait):
    counting = {**lab.counting(), "_grid_": {"seconds": {"low": 0.01, "high": 0.03}}}
    keys = {"datasets": ["glass"], "formulations": ["svc", MINE, counting], "attack_radius": [0, 0.01], "refit": True}
    sweep = lab.sweep(**keys, search={"budget": 14, "sampler": "tpe"}, cluster=running)
    driver = lab.start("run", sweep)
    wait(lambda: len(lab.fits()) > 2 * 3 * 11)  # past the first round
    driver.send_signal(signal.SIGKILL)
    driver.wait()
    assert f"stopped\n{12 + 6 * 14 * 3} fold-solves" in lab("status", "out").out  # both radii share a search
    assert lab("run", sweep).status == 0
    (alone := own_cluster()).worker()
    assert lab("run", sweep, "output=alone", f"cluster.address='{alone.address}'").status == 0
    resumed, fresh = (marginbench.load(folder) for folder in ("out", "alone"))
    pd.testing.assert_frame_equal(*(each.trials.drop(columns="seconds") for each in (resumed, fresh)))
    assert (resumed.results["key"].tolist(), len(fresh.trials)) == (fresh.results["key"].tolist(), 3 * 2 * 2 * 14)
    assert len({json.loads((each.folder / "model.json").read_text())["key"] for each in (resumed, fresh)}) == 1
    again = lab("run", "out/config.yaml").out
    assert "(0 run now)" in again and "withdrawn" not in again
    assert " 0 to run" in lab("plan", sweep).out and " 0 left" in lab("status", "out").out
    row = resumed.results.iloc[0]
    shown = lab("rerun", "out", row["key"]).out
    assert f"accuracy: {row['accuracy']}" in shown and "has changed" not in shown


@pytest.mark.slow
def test_trials_that_fail_cost_only_themselves(lab, running):
    (lab.folder / "fussy.py").write_text(
        "from specimens import Majority\n\nclass Fussy(Majority):\n    def __init__(self, x):\n"
        "        assert not 0.2 < x < 0.8, 'not that'\n        super().__init__()\n"
    )
    entry = {"_target_": "fussy.Fussy", "_grid_": {"x": {"low": 0.0, "high": 1.0}}}
    assert (
        lab("run", lab.sweep(formulations=[entry], search={"budget": 13, "sampler": "tpe"}, cluster=running)).status
        == 1
    )
    sweep = marginbench.load("out")
    bad = sweep.trials["param_x"].between(0.2, 0.8, inclusive="neither")
    assert (sweep.trials["failed"] == 3 * bad).all() and (sweep.trials["score"].isna() == bad).all()
    assert (len(bad), sweep.results["status"].tolist()) == (26, ["uncertified"] * 2)


@pytest.mark.slow
def test_a_value_that_was_set_stays_fixed_in_the_recorded_config(lab, running):
    assert lab("run", lab.sweep(formulations="svc", c=1, cluster=running)).status == 0
    ran = lab("run", "out/config.yaml", "search.budget=2")
    assert lab.table("summary")["select"].fillna("").tolist() == ["", "width=0.05..20.0(log)"]
    assert "Budgets differ" in ran.out and "(svc: 1; svc: 2)" in ran.out


@pytest.mark.slow
def test_compare_tunes_every_method_on_a_tiny_file_and_reports_it(lab, running, monkeypatch):
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", write_report)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(24, 2)) + np.arange(24)[:, None] % 2, columns=["a", "b"])
    frame.assign(label=["no", "yes"] * 12).to_csv("mine.csv", index=False)
    here = [f"cluster.address='{running['address']}'", "tracking.enabled=false"]
    ran = lab("run", "experiment=compare", "datasets=[mine.csv]", "search.budget=3", "folds=2", *here)
    assert (ran.status, "Budgets differ" in ran.out) == (0, False)
    assert lab.table("summary", "sweeps/compare-mine")["budget"].tolist() == [3] * 7
    page = (lab.folder / "sweeps/compare-mine/report.html").read_text(encoding="utf-8")
    assert "Every method tried 3 candidates" in page
    assert all(f'id="{name}"' in page for name in ("tuning", "score_by_budget", "score_by_setting", "reliability"))


@pytest.mark.slow
def test_an_edge_is_named_only_where_the_value_had_an_effect(lab, running):
    entry = {**MINE, "_grid_": {"kernel": ["rbf", "sigmoid"], "degree": [2, 3, 4], "C": [0.001, 0.01, 1]}}
    ran = lab("run", lab.sweep(formulations=[entry], select=["kernel", "degree", "C"], cluster=running))
    assert {each["degree"] for each in marginbench.load("out").results["selected"]} == {2}
    assert ("choosing C=1, the largest" in ran.out, "choosing degree" in ran.out) == (True, False)
    entry["_grid_"] = {"C": {"low": 0.001, "high": 1.0, "log": True}, "coef0": {"low": 1.0, "high": 2.0}}
    keys = {"datasets": "vehicle", "formulations": [entry], "search": {"budget": 25}, "output": "ranges"}
    ran = lab("run", lab.sweep(**keys, cluster=running))
    assert ("choosing C near 1, the largest value in its range" in ran.out, "choosing coef0" in ran.out) == (
        True,
        False,
    )


@pytest.mark.slow
def test_a_search_gets_scores_once_its_metric_needs_them(lab, running):
    sweep = lab.sweep(formulations=["logistic"], search={"budget": 3}, cluster=running)
    assert lab("run", sweep).status == 0
    assert "choosing" not in lab("run", sweep, "metric=f1_macro").out
    assert "choosing" in lab("run", sweep, "metric=roc_auc").out
    assert lab("run", sweep, "metric=roc_auc", "output=fresh").status == 0
    assert lab.table("trials")["score"].tolist() == lab.table("trials", "fresh")["score"].tolist()
    assert "choosing" not in lab("run", sweep, "metric=log_loss").out


def test_a_users_own_trials_file_is_never_replaced(lab, running):
    assert lab("run", lab.sweep(formulations=[lab.counting()], cluster=running)).status == 0
    (own := lab.folder / "out/trials.csv").write_text("dose,outcome\n1,good\n")
    for command in (["run", "sweep.yaml"], ["report", "out"]):
        assert "move or rename it" in lab(*command).err
    assert (own.read_text(), len(marginbench.load("out").results)) == ("dose,outcome\n1,good\n", 2)
