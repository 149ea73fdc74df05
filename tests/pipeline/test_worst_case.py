"""Worst-case accuracy and collapse in whole sweeps."""

import html
import json
import pickle
import sys

import pytest

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._outputs.html.build import write_report
from marginbench._plan.plan import make_plan
from marginbench.tasks._worker.records import records_of
from marginbench.tasks._worker.runner import Runner
from marginbench.tasks._worst_case import bracket

BRACKET = ["certified_accuracy", "attacked_accuracy"]
CLASSIFIERS = [
    {"name": "logistic", "_target_": "sklearn.linear_model.LogisticRegression"},
    {
        "name": "codes",
        "_target_": "sklearn.multiclass.OutputCodeClassifier",
        "estimator": {"_target_": "sklearn.svm.SVC"},
    },
]


@pytest.fixture
def with_report(lab, monkeypatch):
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", write_report)
    return lambda: html.unescape((lab.folder / "out/report.html").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_every_model_is_scored_at_each_radius_from_one_solve(lab, running, with_report):
    formulations = ["robust_ipm", "mkl_newton", "svc", *CLASSIFIERS, lab.counting()]
    ran = lab("run", lab.sweep(formulations=formulations, attack_radius=[0, 0.1, 0.3], cluster=running))
    assert ran.status == 0, ran.err
    rows = lab.table()
    assert len(lab.fits()) == 2
    assert (rows.groupby(["formulation", "fold"])[["solve_seconds", "accuracy"]].nunique() == 1).all(axis=None)

    attacked, still = rows[rows["attack_radius"] > 0], rows[rows["attack_radius"] == 0]
    assert attacked.groupby("formulation")["attack"].agg(set).to_dict() == {
        **{name: {"gradient"} for name in formulations[:3]},
        "logistic": {"scores"},
        "codes": {"labels"},
        "counting": {"labels"},
    }
    bounded, unbounded = (attacked[(attacked["attack"] == "gradient") == has_bound] for has_bound in (True, False))
    assert (bounded["attacked_accuracy"] - bounded["certified_accuracy"]).between(0, 0.1).all()
    assert unbounded["certified_accuracy"].isna().all() and unbounded["why_empty"].str.contains("no bound").all()
    means = attacked[attacked["formulation"] != "counting"].groupby(["attack_radius", "formulation"])
    assert (means["attacked_accuracy"].mean()[0.3] < means["attacked_accuracy"].mean()[0.1]).all()

    assert (still["score_seconds"] == 0).all() and still["attack"].isna().all()
    on_kernels = still["kernel"].notna()
    assert still.loc[on_kernels, BRACKET].eq(still.loc[on_kernels, "accuracy"], axis=0).all(axis=None)
    assert still.loc[~on_kernels, BRACKET].isna().all(axis=None)
    accuracies, _, worst_cases = " ".join(ran.out.split()).partition("Worst-case accuracy, %")
    assert "? marks a weaker attack" in worst_cases
    # Plain accuracy is the same at every radius, so it is shown and tested once.
    assert (accuracies.count("logistic"), worst_cases.count("logistic")) == (1, 2)
    assert (lab.folder / "out/tables/paired.md").read_text(encoding="utf-8").count("logistic") <= 1
    assert "when test examples may move by 0.3, the highest certified accuracy is" in with_report()
    assert (lab.folder / "out/figures/worst_case_by_attack_radius.pdf").is_file()


@pytest.mark.slow
def test_choosing_by_certified_accuracy_takes_a_radius_that_accuracy_would_not(lab, running):
    grid = {"datasets": "glass", "formulations": "robust_ipm", "radius": [0, 0.03, 0.3], "select": "radius"}
    for metric in ("accuracy", "certified_accuracy"):
        sweep = lab.sweep(**grid, attack_radius=0.3, metric=metric, output=metric, cluster=running)
        assert lab("run", sweep).status == 0
    plain, safe = lab.table(output="accuracy"), lab.table(output="certified_accuracy")
    assert plain["radius"].max() < 0.3 == safe["radius"].min()
    assert safe["certified_accuracy"].mean() > plain["attacked_accuracy"].mean() + 0.1


def test_a_refit_by_a_worst_case_is_for_the_largest_attack(lab, running):
    grid = {"datasets": "glass", "formulations": "robust_ipm", "radius": [0, 0.3], "attack_radius": [0, 0.3]}
    assert lab("run", lab.sweep(**grid, metric="certified_accuracy", refit=True, cluster=running)).status == 0
    assert '"radius": 0.3' in (lab.folder / "out/model.json").read_text()


@pytest.mark.slow
def test_a_choice_by_accuracy_can_be_made_again_by_certified_accuracy_in_the_same_folder(lab, running):
    grid = {"datasets": "glass", "formulations": "robust_ipm", "radius": [0, 0.3], "select": "radius"}
    sweep = lab.sweep(**grid, noise=0.3, noise_on="test", inner_folds=2, cluster=running)
    assert lab("run", sweep).status == lab("run", sweep, "metric=certified_accuracy").status == 0
    assert lab.table()[["radius", "selected_by"]].drop_duplicates().values.tolist() == [[0.3, "certified_accuracy"]]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits are exact only on Linux")
def test_a_failure_while_scoring_costs_only_the_worst_case_and_a_resume_mends_it(lab, running):
    causes = {"hang": "timeout", "hog": "out_of_memory", "exit": "crashed", "divide": "error"}
    own = {"_target_": "specimens.FaultyUnderAttack", "unless": str(lab.folder / "mended")}
    keys = {"holdout": 0.4, "attack_radius": [0, 0.1], "limits": {"seconds": 4, "memory": "800MB"}}
    sweep = lab.sweep(formulations=[lab.faulty(fault, **own) for fault in causes], cluster=running, **keys)

    def failures():
        rows = lab.table()
        assert (rows["status"] == "uncertified").all() and rows["accuracy"].tolist() == pytest.approx([1 / 3] * 8)
        stopped = rows[rows["scoring_failure"].notna()]
        assert (stopped["attack_radius"] == 0.1).all() and stopped["attacked_accuracy"].isna().all()
        assert all("attacked_accuracy: scoring stopped" in reason for reason in stopped["why_empty"])
        return dict(zip(stopped["formulation"], stopped["scoring_failure"], strict=True))

    ran = lab("run", sweep)
    assert failures() == causes
    assert "no worst case: hang" in ran.out + ran.err and "raise limits.seconds" in ran.out
    (lab.folder / "mended").touch()
    lab("run", sweep)
    assert failures() == {"hang": "timeout", "hog": "out_of_memory"}
    lab("run", sweep, "limits.seconds=60", "limits.memory=2GB")
    assert failures() == {}
    # Solving again for a file, and then failing to score, leaves the figures that the folder has.
    (lab.folder / "mended").unlink()
    assert lab("run", sweep, "save=[predictions]", "limits.seconds=2").status == 1
    assert failures() == {}


@pytest.mark.slow
def test_a_row_whose_certified_accuracy_exceeds_its_attacked_accuracy_is_an_error(lab, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    (sweep,) = compose(["datasets=iris", "formulations=svc", "attack_radius=0.3"])
    plan = make_plan(parse_settings(sweep))
    (configuration,) = plan.configurations
    job, real = configuration.job(configuration.folds[0]), bracket.certify_and_attack

    def certify_all(*arguments):
        certified, survived = real(*arguments)
        return certified | True, survived

    data = pickle.loads(plan.payloads[job.data])
    monkeypatch.setattr(bracket, "certify_and_attack", certify_all)
    ((_, record),) = records_of(job, Runner().run(job, data, lambda news: None).answer)
    assert (record["status"], record["has_model"]) == ("error", False)
    assert "the bound is wrong" in record["message"] and "certified_accuracy" not in record


@pytest.mark.slow
def test_collapse_is_flagged_with_its_cause_and_its_remedy(lab, running, with_report):
    keys = {"datasets": "glass", "noise": 0.3, "radius": [0, "noise"], "kernels": ["rbf", "rbf_bank"]}
    ran = lab("run", lab.sweep(formulations="robust_ipm", cluster=running, **keys))
    rows = lab.table().fillna({"collapse": ""})
    assert set(rows["status"]) == {"solved"}
    assert rows.groupby(["radius", "kernel"])["collapse"].agg(set).to_dict() == {
        (0, "rbf"): {""},
        (0, "rbf_bank"): {""},
        (0.3, "rbf"): {"fused classes"},
        (0.3, "rbf_bank"): {"one class"},
    }
    summary = lab.table("summary").set_index(["radius", "kernel"])
    assert summary["collapsed"].to_dict() == {place: float(place[0] > 0) for place in summary.index}
    assert summary["collapse_note"][0.3, "rbf_bank"].startswith("It predicts only one class in 2 of 2 folds.")
    top = with_report().split('id="findings"')[1].split("</section>")[0]
    for words in (" ".join(ran.out.split()), top):
        assert "predicts only one class for robust_ipm" in words and "cannot tell some classes apart for" in words
        assert "The radius is too large for the kernel" in words and "lower radius" in words


def test_label_noise_reaches_training_and_leaves_the_test_labels(lab, running):
    memory = {"name": "nearest", "_target_": "sklearn.neighbors.KNeighborsClassifier", "n_neighbors": 1}
    sweep = lab.sweep(formulations=[memory], label_noise=[0, 0.4], cluster=running)
    assert lab("run", sweep).status == 0
    clean, noisy = lab.table("summary")["accuracy"]
    assert clean > 0.9 and noisy == pytest.approx(0.6 * clean, abs=0.12)
    for cells in lab.table()["confusion"].map(json.loads):
        assert [sum(count for true, _, count in cells if true == label) for label in range(3)] == [25] * 3
