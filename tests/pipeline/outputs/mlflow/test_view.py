"""The names of runs and the experiment's saved view."""

import json

import pytest

from marginbench._outputs.mlflow import records
from marginbench._outputs.mlflow.view import VIEW_TAG, read_view
from marginbench._store.ledger import read_results


def experiment(view):
    return view.client.get_experiment_by_name(view.experiment)


def test_a_name_that_does_not_fit_keeps_the_settings_that_vary_for_its_formulation(sweep):
    long = "a_dataset_with_a_name_of_middling_length"
    planned = [{"dataset": name, "noise": noise, "kernel": "rbf"} for name in ("wine", long) for noise in (0.0, 0.3)]
    planned += [{"formulation": "svc", "noise": 0.0, "kernel": "linear"}]
    sweep.plan({str(number): labels for number, labels in enumerate(planned)})
    for name in sweep.entries:
        sweep.record(name)
    children = records.ChildRecords(read_results(sweep.folder))
    names = [children[name].name for name in "13"]
    assert names == ["robust_ipm wine kernel=rbf noise=0.3", f"robust_ipm {long} noise=0.3"]


@pytest.mark.slow
def test_the_view_suits_the_latest_sweep_until_a_user_saves_over_it(sweep, new_sweep, view, publish, tmp_path):
    publish(sweep.fill(2).folder, view)
    assert read_view(experiment(view).tags[VIEW_TAG])["selectedColumns"][:2] == ["metrics.`accuracy`", "params.`noise`"]
    (other := new_sweep(tmp_path / "other")).scale(2, sizes=(100, 200))
    publish(other.folder, view)
    state = read_view(tag := experiment(view).tags[VIEW_TAG])
    assert state["selectedColumns"][1] == "params.`size`"
    assert "cost/robust_ipm/by_examples" in {section["name"] for section in state["compareRunSections"]}

    saved = json.dumps({**json.loads(tag), "updatedAt": 2})
    view.client.set_experiment_tag(experiment(view).experiment_id, VIEW_TAG, saved)
    publish(sweep.folder, view)
    assert experiment(view).tags[VIEW_TAG] == saved


@pytest.mark.parametrize("tag", ["not JSON", "[1]", '{"state": 1}', '{"state": "deflate;AAAA"}'])
def test_a_tag_that_holds_no_view_gives_a_plain_one(tag):
    assert read_view(tag)["selectedColumns"][0] == "metrics.`accuracy`"


def test_a_view_of_very_many_series_fits_in_a_tag(sweep, view, publish, monkeypatch):
    exponents = {f"exponent/{records._digest(number)}/examples": 2.0 for number in range(500)}
    monkeypatch.setattr(records, "_scaling", lambda results: (exponents, {}, {}))
    publish(sweep.fill(2).folder, view)
    tag = experiment(view).tags[VIEW_TAG]
    assert len(tag) <= 5000
    assert "params.`noise`" in read_view(tag)["selectedColumns"]
