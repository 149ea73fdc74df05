import json
import math
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from mlflow.utils.validation import _validate_metric_name

from marginbench._config.tracking import resolve_uri, sqlite_path
from marginbench._outputs.mlflow import mirror as mirror_module
from marginbench._outputs.mlflow import records
from marginbench._outputs.mlflow.records import key_part, sweep_record
from marginbench._store.ledger import Choice, Ledger
from marginbench.tasks._common.errors import MarginbenchError

WRITES = (
    "create_run",
    "log_batch",
    "log_inputs",
    "set_terminated",
    "update_run",
    "set_tag",
    "delete_tag",
    "delete_run",
)


def ids(runs):
    return {name: run.info.run_id for name, run in runs.items()}


def once(function):
    """The function, giving its first result whatever it is asked later."""
    results = []

    def call(*args, **kwargs):
        if not results:
            results.append(function(*args, **kwargs))
        return results[0]

    return call


def spy(monkeypatch, before):
    """Call ``before(name)`` ahead of each of the client's writes."""
    for name in WRITES:

        def call(*args, _name=name, _real=getattr(MlflowClient, name), **kwargs):  # noqa: B008
            before(_name)
            return _real(*args, **kwargs)

        monkeypatch.setattr(MlflowClient, name, call)


def test_a_configuration_becomes_a_child_run(sweep, view, publish):
    silp = {"formulation": "silp_unfolded", "family": "mkl", "solver": "scs", "c": 1.0}
    sweep.plan({"a": {**silp, "noise": 0.3}, "b": {**silp, "noise": 0.0}}, kernel_names=["rbf", "linear"])
    sweep.record("a", certified_accuracy=0.5, attacked_accuracy=0.6, peak_mb=150.0, kernel_weights=[0.25, 0.75])
    sweep.record("b", (0.9, 0.95, 1.0), gap=float("inf"))
    publish(sweep.folder, view)

    run = view.children()["a"]
    assert (run.info.run_name, run.info.status) == ("silp_unfolded/scs wine noise=0.3", "FINISHED")
    by_default = {
        "attack_radius": "0.3",
        "label_noise": "0",
        "noise_kind": "sphere",
        "scaler": "range",
        "train_share": "1",
    }
    assert run.data.params == {**silp, "c": "1", "noise": "0.3", "dataset": "wine", "seed": "0", **by_default}
    expected = {
        "accuracy": 0.8,
        "accuracy_std": 0.1,
        "certified_accuracy": 0.5,
        "attacked_accuracy": 0.6,
        "gap": 1e-7,
        "solve_seconds": 0.5,
        "peak_mb": 150,
        "kernel_weight/rbf": 0.25,
        "kernel_weight/linear": 0.75,
    }
    assert {key: run.data.metrics[key] for key in expected} == pytest.approx(expected)
    assert view.history(run, "fold_accuracy") == [(0, 0.7), (1, 0.8), (2, 0.9)]
    assert [(used.dataset.name, used.dataset.digest) for used in run.inputs.dataset_inputs] == [("wine", "ab" * 16)]
    (best,) = view.runs("params.formulation = 'silp_unfolded' and metrics.accuracy > 0.9")
    assert best.data.tags["configuration"] == "b"
    assert not {"gap", "certified_accuracy"} & best.data.metrics.keys()
    assert (view.parent().info.run_name, view.parent().info.status) == ("sweep night", "FINISHED")


def test_failed_and_missing_folds_are_marked(sweep, view, publish):
    sweep.plan({name: {"noise": noise} for noise, name in enumerate(["failed", "missing", "none", "waiting"])})
    sweep.record("failed", (0.5, None, 0.7))
    sweep.record("missing", (0.5,))
    sweep.record("none", (None, None, None))
    publish(sweep.folder, view)

    runs = view.children()
    assert {name: (run.info.run_name[:11], run.info.status) for name, run in runs.items()} == {
        "failed": ("[2/3 folds]", "FAILED"),
        "missing": ("[1/3 folds]", "KILLED"),
        "none": ("[0/3 folds]", "FAILED"),
    }
    assert runs["failed"].data.tags["failures"] == "repeat 0 fold 1: timeout over 5 seconds"
    assert view.history(runs["failed"], "fold_accuracy") == [(0, 0.5), (2, 0.7)]
    assert runs["missing"].data.metrics["folds_missing"] == 2
    assert "accuracy" not in runs["none"].data.metrics
    assert not view.runs("tags.complete = 'true'")
    assert (view.parent().info.status, view.parent().data.tags["fold_solves"]) == ("KILLED", "7 of 12")


def test_what_was_selected_is_logged(sweep, view, publish):
    sweep.plan({"a": {"select": "c=1|10"}})
    with closing(Ledger(sweep.folder)) as ledger:
        ledger.choose(
            Choice(configuration="a", repeat=0, fold=fold, key=f"a-{fold}", selected={"c": c})
            for fold, c in enumerate([1.0, 10.0, 10.0])
        )
    sweep.record("a")
    publish(sweep.folder, view)
    run = view.children()["a"]
    assert "c" not in run.data.params
    assert view.history(run, "selected/c") == [(0, 1), (1, 10), (2, 10)]
    assert run.data.tags["selected"] == "c=1 (1 of 3), c=10 (2 of 3)"


def test_exponents_and_their_series_are_on_the_parent(sweep, view, publish):
    sweep.scale(2, formulation="qp_unfolded", solver="scs")
    sweep.scale(3, formulation="qp_unfolded", solver="clarabel")
    publish(sweep.folder, view)
    publish(sweep.folder, view)
    parent = view.parent()
    for solver, power in (("scs", 2), ("clarabel", 3)):
        key = f"exponent/qp_unfolded.{solver}/examples"
        found = [parent.data.metrics[key + end] for end in ("", "_ci_low", "_ci_high", "_points", "_published")]
        assert found == pytest.approx([power, power, power, 15, 2.5], abs=1e-3)
    series = view.history(parent, "cost/qp_unfolded.scs/by_examples/solve_seconds")
    assert series == [(50, 0.25), (100, 1), (200, 4), (400, 16), (800, 64)]
    assert "qp_unfolded/scs wine examples=50" in {run.info.run_name for run in view.runs()}


def test_new_timings_leave_no_old_exponent_in_view(sweep, view, publish):
    sweep.scale(2)
    sweep.fill(1)
    publish(sweep.folder, view)
    view.client.set_tag(view.parent().info.run_id, "mlflow.note.content", "for the paper")
    untouched = view.children()["c0"].info.run_id
    sweep.scale(1)
    publish(sweep.folder, view)
    assert view.history(view.parent(), "exponent/robust_ipm/examples") == [(0, pytest.approx(1))]
    assert view.history(view.parent(), "cost/robust_ipm/by_examples/solve_seconds") == [
        (size, size / 100) for size in (50, 100, 200, 400, 800)
    ]
    assert view.parent().data.tags["mlflow.note.content"] == "for the paper"
    assert view.children()["c0"].info.run_id == untouched
    assert not view.running()


def test_a_longer_series_keeps_the_parent_and_shows_the_new_exponent(sweep, view, publish):
    sweep.scale(2)
    publish(sweep.folder, view)
    first = view.parent().info.run_id
    sweep.plan({"larger": {"axis": "examples", "size": 1600}})
    sweep.record("larger", solve_seconds=256 * 2**0.1)
    publish(sweep.folder, view)
    assert view.parent().info.run_id == first
    assert view.parent().data.metrics["exponent/robust_ipm/examples"] == pytest.approx(2.02)
    assert len(view.history(view.parent(), "cost/robust_ipm/by_examples/solve_seconds")) == 6


def test_a_slope_that_has_not_settled_is_only_a_bound(sweep, view, publish):
    key = "exponent/robust_ipm/examples"
    sweep.scale(0.05, sizes=(100, 200, 400))
    publish(sweep.folder, view)
    assert f"{key}_at_least" not in view.parent().data.metrics  # its figure is `none`
    sweep.scale(2, sizes=(100, 200, 400))
    publish(sweep.folder, view)
    bound = view.parent().data
    assert {name.removeprefix(key) for name in bound.metrics} & {"", "_ci_low", "_ci_high", "_at_most"} == set()
    assert bound.metrics[f"{key}_at_least"] == pytest.approx(2) and "at least 2.0, not settled" in bound.tags[key]
    sweep.scale(2)
    publish(sweep.folder, view)
    settled = view.parent().data.metrics
    assert settled[key] == pytest.approx(2) and f"{key}_at_least" not in settled


def test_the_last_digits_of_a_fit_neither_replace_the_parent_nor_add_to_it(sweep, view, publish, monkeypatch):
    def on_another_cpu(results):
        record = sweep_record(results)
        return replace(record, metrics={key: value * (1 + 1e-13) for key, value in record.metrics.items()})

    sweep.scale(2)
    publish(sweep.folder, view)
    first = view.parent()
    monkeypatch.setattr(mirror_module, "sweep_record", on_another_cpu)
    publish(sweep.folder, view)
    assert view.parent().info.run_id == first.info.run_id
    assert view.history(first, "exponent/robust_ipm/examples") == [(0, pytest.approx(2))]


def test_a_metric_that_the_same_results_no_longer_give_becomes_nan(sweep, view, publish, monkeypatch):
    sweep.scale(2, sizes=(100, 200))
    publish(sweep.folder, view)
    before = {run.info.run_id for run in view.runs()}
    monkeypatch.setattr(records, "_scaling", lambda results: ({}, {}, {}))
    monkeypatch.setattr(records, "_METRICS", [key for key in records._METRICS if key != "gap"])
    for _ in range(2):
        publish(sweep.folder, view)
        assert {run.info.run_id for run in view.runs(view=3)} == before
        assert set(map(math.isnan, view.parent().data.metrics.values())) == {True}
        assert [len(view.history(run, "gap")) for run in view.children().values()] == [2, 2]
    assert not view.runs("metrics.gap < 1")


def test_the_parent_holds_the_folders_current_files_without_passwords(sweep, view, publish, tmp_path):
    names = ["results.csv", "summary.csv", "figures/a.pdf", "figures/old.pdf", "tables/a.tex"]
    for name in [*names, "config.yaml", "report.html", "private.csv"]:
        (sweep.folder / name).parent.mkdir(exist_ok=True)
        (sweep.folder / name).write_text("x" if name in names else "uri: https://ada:hunter2@127.0.0.1/")
    publish(sweep.fill(1).folder, view)
    (sweep.folder / "figures/old.pdf").unlink()
    (sweep.folder / "results.csv").write_text("new")
    publish(sweep.folder, view)
    assert view.artifacts(tmp_path / "got") == {
        **dict.fromkeys(["summary.csv", "figures/a.pdf", "tables/a.tex"], "x"),
        **dict.fromkeys(["config.yaml", "report.html"], "uri: https://***@127.0.0.1/"),
        "results.csv": "new",
        "figures/old.pdf": "The sweep no longer has this file, and MLflow's client cannot delete it.",
    }


def test_changed_rows_show_only_their_new_values(sweep, view, publish):
    sweep.fill(2).record("c0", (0.1, None, 0.1), certified_accuracy=0.1)
    publish(sweep.folder, view)
    sweep.record("c0", (0.5, 0.6, 0.7))
    publish(sweep.folder, view)
    run = view.children()["c0"]
    assert view.history(run, "accuracy") == [(0, pytest.approx(0.6))]
    assert (run.info.status, "certified_accuracy" in run.data.metrics) == ("FINISHED", False)


def test_a_configuration_that_left_the_tables_leaves_the_view(sweep, view, publish):
    publish(sweep.fill(2).folder, view)
    sweep.plan({"edited": {}}, content="new")
    sweep.record("edited")
    publish(sweep.folder, view)
    assert set(view.children()) == {"edited"}


@pytest.mark.slow
def test_a_pass_cut_short_at_any_write_is_made_good_by_the_next(sweep, view, publish, monkeypatch):
    class Killed(BaseException):
        pass

    left = None

    def count_down(_):
        nonlocal left
        if left is not None and (left := left - 1) < 0:
            raise Killed

    sweep.scale(2, sizes=(100, 200))
    publish(sweep.folder, view)
    store, earlier = sqlite3.connect(sqlite_path(view.uri)), sqlite3.connect(":memory:")
    store.backup(earlier)
    sweep.scale(1, sizes=(100, 200))  # replaces the parent, and so moves the children
    sweep.record(list(sweep.entries)[1], (0.1, 0.1, 0.1), solve_seconds=2.0)  # and this replaces a child
    # The ledger does not change from here on, so it is read and summarised once.
    for name in ("read_results", "ChildRecords", "sweep_record"):
        monkeypatch.setattr(mirror_module, name, once(getattr(mirror_module, name)))
    monkeypatch.setattr(mirror_module, "publish_files", lambda *_: None)  # there are none
    spy(monkeypatch, count_down)
    for writes in range(100):
        earlier.backup(store)
        left = writes
        try:
            publish(sweep.folder, view)
            break
        except Killed:
            left = None
        publish(sweep.folder, view)
        children = view.children().values()
        assert sorted(run.data.metrics["solve_seconds"] for run in children) == [1, 2]
        assert all(run.inputs.dataset_inputs for run in children)
        assert view.history(view.parent(), "cost/robust_ipm/by_examples/solve_seconds") == [(100, 1), (200, 2)]
        assert not view.running()
    store.close()
    assert 10 < writes < 99


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_the_store_and_its_artifacts_can_move(sweep, view, new_view, publish, tmp_path, move):
    (sweep.folder / "report.html").write_text("before")
    publish(sweep.fill(1).folder, view)
    before = ids(view.children())
    moved = move(tmp_path / "work", tmp_path / "moved é #1")
    there = new_view(resolve_uri(f"sqlite:///{moved}/mlflow.db"))
    (moved / "night" / "report.html").write_text("after")
    publish(moved / "night", there)
    assert ids(there.children()) == before
    assert there.artifacts(tmp_path / "got") == {"report.html": "after"}
    assert {path.read_text() for path in (tmp_path / "work").rglob("report.html")} <= {"before"}


def test_a_store_that_moved_alone_keeps_its_artifacts_where_they_are(sweep, view, new_view, publish, tmp_path):
    (sweep.folder / "report.html").write_text("report")
    publish(sweep.fill(1).folder, view)
    location = view.parent().info.artifact_uri
    there = new_view(resolve_uri(f"sqlite:///{shutil.move(tmp_path / 'work' / 'mlflow.db', tmp_path)}"))
    publish(sweep.folder, there)
    assert there.parent().info.artifact_uri == location


def test_500_kernels_and_awkward_names_lose_nothing(sweep, view, publish):
    names = [f"rbf(kappa={number})" for number in range(496)] + ["a,b", "a;b", "..", "é" * 400]
    weights = [number / 124750 for number in range(500)]
    sweep.plan({"a": {"dataset": "wine (red), v2"}}, kernel_names=names)
    sweep.record("a", kernel_weights=weights)
    for dataset in ("wine (red), v2", "wine (red); v2"):
        sweep.scale(2, dataset=dataset)
    publish(sweep.folder, view)

    run = view.children()["a"]
    logged = {run.data.tags[key]: value for key, value in run.data.metrics.items() if key.startswith("kernel_weight/")}
    assert logged == pytest.approx(dict(zip(names, weights, strict=True)))
    (used,) = run.inputs.dataset_inputs
    assert used.dataset.name == run.data.params["dataset"] == "wine (red), v2"
    assert json.loads(used.dataset.profile)["num_rows"] == 178
    parent = view.parent().data
    fits = sorted(parent.tags[key].partition(":")[0] for key in parent.metrics if key in parent.tags)
    assert fits == ["robust_ipm dataset=wine (red), v2", "robust_ipm dataset=wine (red); v2"]


def test_any_name_gives_its_own_valid_key():
    generator = random.Random(0)
    names = {"".join(generator.choices("a./ :(é\n_\udc80", k=generator.choice([0, 1, 2, 3, 300]))) for _ in range(2000)}
    keys = {f"kernel_weight/{key_part(name)}" for name in names}
    assert len(keys) == len(names)
    for key in keys:
        _validate_metric_name(key)
        assert len(key) <= 250


def test_a_collapsed_model_and_a_weak_attack_are_tagged(sweep, view, publish):
    sweep.plan({"a": {"noise": 0.3, "radius": 0.3}, "b": {"noise": 0.3, "radius": 0.0}})
    sweep.record("a", collapse="one class", collapsed=True)
    sweep.record("b", collapsed=False, attacked_accuracy=0.6, attack="labels")
    publish(sweep.folder, view)

    collapsed, sound = (view.children()[name].data for name in "ab")
    assert (collapsed.metrics["collapsed"], sound.metrics["collapsed"]) == (1, 0)
    assert (
        "only one class in 3 of 3 folds" in collapsed.tags["collapse"] and "lower radius" in collapsed.tags["collapse"]
    )
    assert "collapse" not in sound.tags and sound.tags["attack"] == "labels"
    assert "collapsed models: 1" in view.parent().data.tags["collapse"]


@pytest.mark.slow
def test_a_wider_grid_keeps_its_runs_and_writes_each_new_one_in_four_calls(sweep, view, publish, monkeypatch):
    publish(sweep.fill(1).folder, view)
    first = ids(view.children())
    assert view.children()["c0"].info.run_name == "robust_ipm wine"
    publish(sweep.fill(2).folder, view)
    assert view.children()["c0"].info.run_name == "robust_ipm wine noise=0"
    calls = []
    spy(monkeypatch, calls.append)
    publish(sweep.fill(3).folder, view)
    for_one = len(calls)
    publish(sweep.fill(9).folder, view)
    assert len(calls) == 2 * for_one + 4 * 5
    assert first.items() < ids(view.children()).items()
    assert len(view.runs(view=3)) == 10


def test_with_nothing_new_no_run_is_written(sweep, view, new_mirror, publish, monkeypatch):
    publish(sweep.fill(3).folder, view)
    before, calls = {run.info.run_id: run.to_dictionary() for run in view.runs()}, []
    spy(monkeypatch, calls.append)
    with closing(new_mirror(sweep.folder, view)) as mirror:
        mirror.publish_finished(lambda: False)
        mirror.publish_everything()
    assert calls == ["log_batch"]  # the parent's, which is empty
    assert {run.info.run_id: run.to_dictionary() for run in view.runs()} == before


@pytest.mark.parametrize("change", ["extended", "edited"])
def test_a_changed_sweep_that_is_interrupted_is_not_shown_as_complete(sweep, view, new_mirror, publish, change):
    publish(sweep.fill(1).folder, view)
    if change == "extended":
        sweep.fill(2).plan({"waiting": {}})
    else:
        sweep.plan({"c0": {"noise": 0.0}}, content="other data")
    with closing(new_mirror(sweep.folder, view)) as mirror:
        mirror.publish_finished(lambda: False)
    tags = view.parent().data.tags
    assert (view.parent().info.status, tags["complete"], tags.get("fold_solves")) == ("KILLED", "false", None)


def test_as_many_results_of_other_sizes_leave_no_old_cost_in_the_series(sweep, view, publish):
    sweep.scale(2, sizes=(100, 200))
    publish(sweep.folder, view)
    sweep.plan({str(size): {"axis": "examples", "size": size} for size in (300, 600)}, content="edited")
    for size in (300, 600):
        sweep.record(str(size), solve_seconds=size / 100)
    publish(sweep.folder, view)
    assert view.history(view.parent(), "cost/robust_ipm/by_examples/solve_seconds") == [(300, 3), (600, 6)]


def test_a_run_that_gains_folds_keeps_its_id_and_loses_its_warnings(sweep, view, publish, monkeypatch):
    sweep.plan({"a": {}})
    sweep.record("a", (0.7, None))
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 4e9)  # a clock that is ahead must not keep its values in view
        publish(sweep.folder, view)
    first = view.children()["a"]
    sweep.record("a")
    publish(sweep.folder, view)
    run = view.children()["a"]
    assert (run.info.run_id, run.info.run_name, run.info.status) == (first.info.run_id, "robust_ipm wine", "FINISHED")
    assert (run.data.metrics["accuracy"], run.data.metrics["folds_failed"]) == (pytest.approx(0.8), 0)
    assert view.history(run, "fold_accuracy") == [(0, 0.7), (1, 0.8), (2, 0.9)]
    assert "failures" in first.data.tags.keys() - run.data.tags.keys()


def test_live_passes_publish_what_has_finished(sweep, view, new_mirror):
    with closing(new_mirror(sweep.folder, view)) as mirror:
        mirror.publish_finished(lambda: False)  # before anything is planned
        sweep.plan({"a": {"noise": 0.0}, "b": {"noise": 0.1}})
        sweep.record("a")
        sweep.record("b", (0.5,))
        mirror.publish_finished(lambda: False)
        assert (set(view.children()), view.parent().info.status) == ({"a"}, "RUNNING")
        sweep.record("b")
        mirror.publish_finished(lambda: False)
        early = ids(view.children())
        mirror.publish_everything()
    assert ids(view.children()) == early
    assert (view.children()["b"].info.run_name, view.parent().info.status) == ("robust_ipm wine noise=0.1", "FINISHED")


def test_artifacts_that_belong_to_a_server_are_named_as_the_cause(sweep, view, publish):
    view.client.create_experiment(view.experiment, "mlflow-artifacts:/1")
    with pytest.raises(MarginbenchError, match=r"created through an MLflow server.*tracking\.uri"):
        publish(sweep.fill(1).folder, view)
    assert (set(view.children()), view.parent().info.status) == ({"c0"}, "FINISHED")


def test_runs_say_how_they_were_timed(sweep, view, publish):
    sweep.plan({"a": {}})
    sweep.record("a", timing_method=1, libraries="numpy 2.1")
    sweep.record("a", (0.7,), timing_method=2, libraries="numpy 2.1")
    publish(sweep.folder, view)
    assert view.children()["a"].data.tags.items() >= {("timing_method", "1 | 2"), ("libraries", "numpy 2.1")}


@pytest.mark.slow
def test_after_any_changes_the_runs_show_what_a_first_publishing_would(sweep, view, new_view, publish):
    def shown(view):
        return {
            name: (
                (run.info.run_name, run.info.status, run.info.end_time),
                (run.data.params, run.data.metrics, view.history(run, "fold_accuracy")),
                {key: value for key, value in run.data.tags.items() if key != "mlflow.parentRunId"},
            )
            for name, run in view.children().items()
        }

    generator, kept = random.Random(0), set()
    for step in range(12):
        name = generator.choice("ab")
        sweep.plan({name: {"noise": generator.choice([0.1, 0.1, 0.1, 0.2])}})
        accuracies = generator.choices([0.5, 0.5, 0.5, 0.9, None], k=generator.randint(1, 3))
        sweep.record(name, accuracies, **generator.choice([{}, {"solve_seconds": 2.0}, {"objective": 1.0}]))
        before = ids(view.children()) if step else {}
        publish(sweep.folder, view)
        publish(sweep.folder, fresh := new_view(view.uri, f"fresh {step}"))
        assert shown(view) == shown(fresh)
        if name in before:
            kept.add(before[name] == ids(view.children())[name])
    assert kept == {True, False}
