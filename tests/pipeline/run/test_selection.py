"""``select`` chooses only among values that matter, and neither it nor the refit gains from seeing the true label."""

import json
import pickle
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.datasets import load_iris

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench.tasks._declarations.axes import TIES

# At radius 3 all of iris's classes tie on every row, so ties=correct scores 100% for a model that predicts one class.
COLLAPSING = {"formulations": ["robust_ipm"], "kernels": ["rbf"], "radius": 3}


def plan(*arguments):
    (sweep,) = compose(["datasets=[iris]", "folds=2", *arguments])
    return make_plan(parse_settings(sweep))


def choices(configuration):
    return [candidate.selected for candidate in configuration.candidates]


def model_of(lab):
    """The refitted model's description, and its accuracy on iris."""
    iris, model = load_iris(), pickle.loads((lab.folder / "out/model.pkl").read_bytes())
    accuracy = np.mean(model.predict(iris.data) == iris.target_names[iris.target])
    return json.loads((lab.folder / "out/model.json").read_text()), accuracy


def run_while_ties_may_choose(lab, sweep):
    """Run with every value of ``ties`` taken for a rule that the model itself can use."""
    with patch.dict(vars(TIES), label_aware=()):
        assert lab("run", sweep).status == 0


FUNCTION = "kernels=[{_target_:sklearn.metrics.pairwise.laplacian_kernel,feature_radius:0.2}]"


@pytest.mark.parametrize(
    ("common", "listed", "plain"),
    [
        (["formulations=[robust_ipm,svc]", "n_components=[null,5]"], ["select=r_a", "r_a=[0.5,0.9]"], "n_components=5"),
        (["formulations=mkl_newton", "kernels=[rbf_bank,rbf]"], ["select=norm", "norm=[3,2]"], "kernels=rbf norm=2"),
        (["formulations=robust_ipm", FUNCTION], ["select=radius", "radius=[0.1,0.3]"], "radius=0.1"),
    ],
    ids=["r_a beside n_components", "norm on one kernel", "radius beside feature_radius"],
)
def test_an_axis_without_effect_is_not_selected(common, listed, plain):
    selecting = {each.id: each for each in plan(*common, *listed).configurations}
    for expected in plan(*common, *plain.split()).configurations:
        found = selecting.pop(expected.id)
        assert (found.labels, choices(found), found.entry().keys) == (expected.labels, [{}], expected.entry().keys)
    assert all(len(each.candidates) == 2 for each in selecting.values())


def test_the_candidates_that_matter_stay():
    (overridden,) = [
        each
        for each in plan(
            "formulations=svc", "n_components=[null,5]", "select=[r_a,c]", "r_a=[0.5,1]", "c=[1,2]"
        ).configurations
        if "n_components" in each.labels
    ]
    assert (overridden.labels["select"], choices(overridden)) == ("c=1|2", [{"c": 1}, {"c": 2}])
    (bounded,) = plan("formulations=robust_ipm", FUNCTION, "select=radius", "radius=[0.3,0,0.1]").configurations
    assert bounded.labels["select"] == "radius=0|0.1"


@pytest.mark.parametrize(
    ("values", "without_effect", "with_effect"),
    [
        ("noise_on=[both,test]", ["noise=[0,0.1]"], ["noise=0.1"]),
        ("components_from=[noisy,clean]", ["noise=0.1", "noise_on=test"], ["noise=0.1"]),
        ("norm=[1,2]", ["kernels=rbf"], ["kernels=rbf_bank"]),
        ("feature_scaling=[fold,none]", ["kernels=gram.npy"], ["kernels=rbf"]),
    ],
)
def test_values_of_a_grid_that_pose_one_problem_are_named(lab, values, without_effect, with_effect):
    np.save("gram.npy", np.eye(150))
    for others, count in ((without_effect, 1), (with_effect, 0)):
        notes = [note for note in plan(values, *others).caveats if "pose the same problem" in note]
        assert [note.partition("=")[0] for note in notes] == [values.partition("=")[0]] * count


def test_the_refit_goes_by_the_rule_that_the_model_uses(lab, running):
    keys = {**COLLAPSING, "formulations": ["robust_ipm", "svc"], "ties": ["lowest", "correct"]}
    ran = lab("run", lab.sweep(refit=True, cluster=running, **keys))
    assert "ties=correct looks at the true label" in ran.out
    assert lab.table("summary")["accuracy"].tolist()[:2] == pytest.approx([1 / 3, 1])
    about, accuracy = model_of(lab)
    assert (about["settings"]["formulation"], accuracy > 0.9) == ("svc", True)


@pytest.mark.parametrize("rule", TIES.label_aware)
def test_a_refitted_model_has_a_row_by_its_own_rule_when_the_grid_has_none(lab, running, rule):
    assert lab("run", lab.sweep(ties=rule, refit=True, cluster=running, **COLLAPSING)).status == 0
    about, accuracy = model_of(lab)
    row = lab.table("summary").set_index("configuration").loc[about["configuration"]]
    assert (row["ties"], about["settings"]["ties"]) == ("lowest", "lowest")
    assert [row["accuracy"], accuracy] == pytest.approx([1 / 3, 1 / 3])


def test_every_rule_for_ties_is_selected_by_the_same_inner_solves():
    found = plan("formulations=robust_ipm", "select=nu", "nu=[0.1,0.5]", "ties=[lowest,correct,wrong]").configurations
    assert len({tuple(job.key for job in each.inner_jobs(each.folds[0], each.candidates[1])) for each in found}) == 1
    assert len({each.job(each.folds[0], each.candidates[1]).key for each in found}) == 3


@pytest.mark.slow
def test_choices_and_a_model_that_gained_from_the_label_are_not_kept(lab, running):
    keys = {**COLLAPSING, "radius": [0.01, 3], "select": "radius", "ties": "correct", "inner_folds": 5}
    sweep = lab.sweep(refit=True, holdout=0.5, cluster=running, **keys)
    run_while_ties_may_choose(lab, sweep)
    assert (set(lab.table()["radius"]), model_of(lab)[1]) == ({3}, pytest.approx(1 / 3))

    with patch("marginbench._api.running.execute", side_effect=KeyboardInterrupt):
        assert lab("run", sweep).status == 1
    assert (len(lab.table()), (lab.folder / "out/model.json").exists()) == (0, False)

    assert lab("run", sweep).status == 0
    assert lab.table()["radius"].tolist() == [0.01] * 2
    assert model_of(lab)[1] > 0.9


@pytest.mark.slow
def test_a_damaged_model_is_named_and_made_again(lab, running):
    sweep = lab.sweep(formulations="svc", refit=True, cluster=running)
    assert "withdrawn" not in lab("run", sweep).out
    for name, content in (("model.pkl", b"cut short"), ("model.json", b"{"), ("model.json", b"{}")):
        (lab.folder / "out" / name).write_bytes(content)
        ran = lab("run", sweep)
        assert (ran.status, "out of date or damaged" in ran.out, model_of(lab)[1] > 0.9) == (0, True, True)
    assert "Do not use" not in lab("report", "out").out
