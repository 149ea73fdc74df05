"""The names of runs and the experiment's saved view."""

import hashlib
import json
from dataclasses import replace

from rich.cells import cell_len

from marginbench._outputs.mlflow import records
from marginbench._outputs.mlflow.view import VIEW_TAG, RunsView, read_view, view_tag, widened_tag
from marginbench._store.ledger import read_results

LONG = [f"measurements_of_the_northern_site_{year}_after_cleaning_and_balancing_v2" for year in (2019, 2021)]
FOREIGN_VIEW = json.dumps({"name": "marginbench", "createdAt": 1, "state": '{"selectedColumns": []}'})


def experiment(view):
    return view.client.get_experiment_by_name(view.experiment)


def test_only_names_that_do_not_fit_are_shortened_and_they_still_differ(sweep):
    kernels = [f"rbf(kappa=1) + {'linear + ' * 20}poly(degree={degree}){' + linear' * 20}" for degree in (2, 3)]
    fits_with_fewer_settings = "a_dataset_with_a_name_of_middling_length"
    grid = [
        *({"dataset": name, "noise": noise} for name in ["wine", *LONG, "数字" * 20] for noise in (0.0, 0.3)),
        {"dataset": fits_with_fewer_settings, "noise": 0.3},
    ]
    planned = [{**labels, "kernel": "rbf"} for labels in grid]
    planned += [{"formulation": "svc", "noise": 0.0, "kernel": kernel} for kernel in kernels]
    sweep.plan({str(number): labels for number, labels in enumerate(planned)})
    for name in sweep.entries:
        sweep.record(name)
    children = records.ChildRecords(read_results(sweep.folder))
    made = {name: children[name] for name in sweep.entries}
    names = [record.name for record in made.values()]
    assert len(set(names)) == len(planned)
    assert max(map(cell_len, names)) <= records.NAME_WIDTH
    assert {
        "robust_ipm wine kernel=rbf noise=0.3",
        f"robust_ipm {fits_with_fewer_settings} noise=0.3",
        "robust_ipm meas...2019_aft...g_v2 noise=0.3",
    } <= set(names)
    assert [record.params["kernel"] for record in made.values()] == [labels["kernel"] for labels in planned]


def test_the_view_serves_all_of_the_experiments_sweeps(sweep, new_sweep, view, publish, tmp_path):
    publish(sweep.fill(2).folder, view)
    (other := new_sweep(tmp_path / "other")).scale(2, sizes=(100, 200))
    publish(other.folder, view)
    saved = read_view(experiment(view).tags[VIEW_TAG])
    assert saved.settings == ("noise", "size")
    assert {"cost/robust_ipm/by_examples", "exponent/robust_ipm"} <= set(saved.sections)


def test_a_view_is_written_only_if_it_lacks_something_and_no_user_saved_over_it():
    needed = RunsView(metrics=("roc_auc",), settings=("c",), name_width=20)
    for tag in (None, FOREIGN_VIEW, "not JSON", "[1]", '{"state": 1}'):
        assert read_view(widened_tag(tag, needed)) == needed
    assert widened_tag(view_tag(needed), replace(needed, name_width=10)) is None
    assert widened_tag(json.dumps({**json.loads(FOREIGN_VIEW), "updatedAt": 2}), needed) is None
    assert needed.state()["selectedColumns"][:2] == ["metrics.`roc_auc`", "params.`c`"]


def test_a_view_of_very_many_series_fits_in_a_tag_and_keeps_the_latest():
    sections = tuple(f"cost/{hashlib.sha256(bytes(number)).hexdigest()}" for number in range(500))
    tag = view_tag(RunsView(sections=sections))
    assert len(tag) <= 5000
    assert read_view(tag).sections[-20:] == sections[-20:]
