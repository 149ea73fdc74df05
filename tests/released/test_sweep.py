"""The folder of commit 9ec8f12 opens whole, and nothing in it is solved again."""

import json
import re

import pandas as pd
import pytest
from sklearn.metrics import f1_score

import marginbench
from marginbench._store import model

TABLES = ("results.csv", "summary.csv", "exponents.csv", "other_exponents.csv")
# The fold-solves, inner ones included, that each sweep file plans. error.yaml is apart: its one row is always due.
FOLD_SOLVES = {
    "select.yaml": {
        "robust_ipm": 10,
        "mkl_newton": 10,
        "svc": 10,
        "mkl_single": 2,
        "centroids": 2,
        "kernel_ridge": 2,
        "least_squares": 2,
    },
    "sizes.yaml": {"robust_ipm": 8, "mkl_newton": 8, "qp_unfolded": 8, "centroids": 8},
    "infeasible.yaml": {"robust_ipm": 1},
}
FROM_THE_USERS_FILE = {"centroids", "kernel_ridge", "least_squares"}
BY_FAMILY = {
    "robust": {"robust_ipm", "least_squares"},
    "mkl": {"mkl_newton", "mkl_single", "qp_unfolded", "kernel_ridge"},
    "baseline": {"svc"},
    "classifier": {"centroids"},
}


def read_table(path):
    return pd.read_csv(path, dtype=dict.fromkeys(("key", "configuration", "problem"), str))


def assert_released_tables(folder, release):
    """The tables have the release's rows, and all its columns."""
    for name in TABLES:
        released, current = (read_table(root / "sweep" / name) for root in (release, folder))
        if name == "other_exponents.csv":
            current = current[current["measure"].isin(released["measure"])].reset_index(drop=True)
            # The release fitted an exponent to five rises of one page each, which are too small to measure.
            unmeasured = released.eval("formulation == 'centroids' and measure == 'rise_mb'")
            assert current.loc[unmeasured, "exponent"].isna().tolist() == [True]
            released, current = released[~unmeasured], current[~unmeasured]
        if "exponents" in name:  # the same slopes, but four sizes are too few for more than a cautious bound
            assert current["rough"].all() and (current["ci_low"].isna() | current["ci_high"].isna()).all()
            assert not (current["ci_low"] > released["ci_low"] + 1e-9).any()
            released = released.drop(
                columns=["ci_low", "ci_high", "tail_exponent", "standard_error", "freedom", "notes"], errors="ignore"
            )
        kept = current[released.columns]
        if "loss" in kept:  # a run fills in the loss that the release's mkl_newton always had
            filled = kept["formulation"].eq("mkl_newton") & kept["loss"].eq("hinge")
            kept = kept.assign(loss=kept["loss"].mask(filled).astype(released["loss"].dtype))
        pd.testing.assert_frame_equal(
            kept, released, check_dtype=name != "other_exponents.csv", rtol=1e-9, atol=1e-12, obj=name
        )


def assert_released_model(folder, release):
    for name in ("model.pkl", "model_code/my_methods.py"):
        assert (folder / name).read_bytes() == (release / "sweep" / name).read_bytes()
    assert model.description(folder).items() >= json.loads((release / "sweep" / "model.json").read_text()).items()


def remove_tables(folder):
    for name in TABLES:
        (folder / "sweep" / name).unlink()


def outdated(revisions, released_revisions, sweep_file="select.yaml"):
    """The names of the folder's formulations whose results a raised revision has put out of date."""
    raised = {name for name, revision in released_revisions.items() if revisions[name] != revision}
    names = {name for counts in FOLD_SOLVES.values() for name in counts}
    if "preparation" in raised:
        return names
    if "kernels" in raised:
        raised |= names - {"centroids"}
    if "labels" in raised and sweep_file == "select.yaml":  # the classes of plants.csv do not appear in sorted order
        raised.add("centroids")
    if "mkl_newton" in raised:
        raised.add("mkl_single")  # the same solver, named by its _target_
    return names & raised.union(*(members for family, members in BY_FAMILY.items() if family in raised))


def assert_due(command, sweep_file, due):
    """``plan`` counts every fold-solve of the formulations in ``due`` as still to run, and no other."""
    output, counts = command("plan", sweep_file), FOLD_SOLVES[sweep_file]
    wanted = {name: (count, count if name in due else 0) for name, count in counts.items()}
    # The table's first columns are: formulation, configurations, fold-solves, to run.
    lines = re.findall(r"^(\w+) +\d+ +(\d+) +(\d+)\b", output, re.MULTILINE)
    assert {name: (int(total), int(to_run)) for name, total, to_run in lines} == wanted, output
    assert f" {sum(to_run for _, to_run in wanted.values())} to run" in output


@pytest.mark.parametrize("sweep_file", FOLD_SOLVES)
def test_nothing_is_due_but_for_revisions_raised_since(sweep_file, moved_copy, command, internals, released_revisions):
    assert_due(command, sweep_file, outdated(internals.revisions(), released_revisions, sweep_file))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["robust_ipm", "svc", "robust", "mkl", "kernels", "preparation"])
def test_raising_a_revision_makes_exactly_its_rows_due(name, moved_copy, command, internals, released_revisions):
    raised = {**released_revisions, name: released_revisions[name] + 1}
    with internals.declaring(raised):
        assert_due(command, "select.yaml", outdated(raised, released_revisions))


def test_editing_the_users_file_makes_exactly_its_rows_due(moved_copy, at_released_revisions, command):
    with (moved_copy / "my_methods.py").open("a") as file:
        file.write("EDITED = True\n")
    assert_due(command, "select.yaml", FROM_THE_USERS_FILE)


def test_a_row_that_ended_in_an_error_is_due(moved_copy, at_released_revisions, command):
    assert "0 done, 1 to run" in command("plan", "error.yaml")


@pytest.mark.slow
def test_a_resume_solves_nothing(working_copy, at_released_revisions, release, command, internals, without_clusters):
    # A sweep in which no row has a model ends with status 1.
    for sweep_file, status in {"sweep/config.yaml": 0, "sizes.yaml": 0, "infeasible.yaml": 1, "select.yaml": 0}.items():
        remove_tables(working_copy)
        with internals.without_drawing():
            assert "(0 run now)" in command("run", sweep_file, "tracking.enabled=false", status=status)
        assert_released_tables(working_copy, release)
        assert_released_model(working_copy / "sweep", release)


@pytest.mark.slow
def test_an_upgrade_mixes_no_revisions_and_keeps_the_earlier_tables(moved_copy, release, command, internals):
    released, folder = read_table(release / "sweep" / "results.csv"), moved_copy / "sweep"
    robust = released["family"] == "robust"
    notice = (
        f"{robust.sum()} results from before an upgrade leave the tables, since our code for them was revised (robust"
    )
    other_formulation = ("infeasible.yaml", "formulations=[msvm_primal]", "tracking.enabled=false")
    assert notice in command("plan", *other_formulation)
    assert not (folder / "superseded").exists()
    with internals.without_drawing(), internals.without_solving():
        output = " ".join(command("run", *other_formulation, status=1).split())
        assert notice in output
        assert re.search("Results of [^.]*mkl_newton[^.]* are from before an upgrade", output)
        assert "leave the tables" not in command("run", *other_formulation, status=1)
        assert set(read_table(folder / "results.csv")["key"]) == set(released.loc[~robust, "key"])
        (kept,) = (folder / "superseded").iterdir()
        command("report", str(kept))
    assert read_table(kept / "results.csv")[released.columns].equals(released)
    assert set(read_table(kept / "exponents.csv")["timing_method"]) == {1}
    assert_released_model(kept, release)


def test_an_edit_is_not_put_down_to_a_revision(moved_copy, command):
    with (moved_copy / "my_methods.py").open("a") as file:
        file.write("EDITED = True\n")
    output = command("plan", "sizes.yaml", "formulations=[{name:centroids,_target_:my_methods.Centroids,power:1}]")
    assert "from before an upgrade leave the tables. " in output


@pytest.mark.slow
def test_rerun_gives_the_stored_accuracy(working_copy, release, command, internals, released_revisions):
    """One row of each formulation in select.yaml, and one from the earlier run with sizes.

    ``rerun`` says which rows have been revised since. Of those, one that is no optimum may have another accuracy.
    """
    revised = outdated(internals.revisions(), released_revisions)
    rows = read_table(release / "sweep" / "results.csv")
    chosen = [rows[rows["dataset"] == "plants"].groupby("formulation").tail(1), rows[rows["axis"] == "kernels"].tail(1)]
    for row in pd.concat(chosen).itertuples():
        output = command("rerun", "sweep", row.key)
        printed = dict(re.findall(r"^(\w+): (.*)$", output, re.MULTILINE))
        assert ("has changed" in output) == (row.formulation in revised), output
        assert printed["status"] == row.status, output
        if row.status == "solved" or row.formulation not in revised:
            assert float(printed["accuracy"]) == pytest.approx(row.accuracy), output
        if row.status == "solved":
            assert float(printed["objective"]) == pytest.approx(row.objective, rel=2 * row.tol), output


@pytest.mark.slow
def test_report_remakes_the_tables_and_keeps_the_model_and_the_old_ledger(moved_copy, release, command):
    remove_tables(moved_copy)
    assert "Do not use" not in command("report", "sweep", "tracking.enabled=false")
    assert_released_tables(moved_copy, release)
    assert_released_model(folder := moved_copy / "sweep", release)
    assert "kernel_ridge" in (folder / "report.html").read_text(encoding="utf-8")
    assert (folder / "ledger.format-1.sqlite").read_bytes() == (release / "sweep" / "ledger.sqlite").read_bytes()


def test_the_measures_that_follow_from_confusion_counts_appear_without_a_solve(moved_copy, command):
    rows = marginbench.load("sweep").results.dropna(subset="accuracy")
    for row in rows.itertuples():
        true, predicted, counts = zip(*row.confusion, strict=True)
        assert row.f1_macro == pytest.approx(f1_score(true, predicted, sample_weight=counts, average="macro"))
    assert rows["roc_auc"].isna().all()
    assert set(rows.dropna(subset="select")["selected_by"]) == {"accuracy"}
    assert f"{len(marginbench.load('sweep').results) - 1} done, 1 failed, 0 left" in command("status", "sweep")


@pytest.mark.slow
def test_only_roc_auc_as_the_metric_makes_released_rows_due(moved_copy, at_released_revisions, command):
    arguments = ("plan", "select.yaml", "formulations=[svc]")
    assert "10 done, 0 to run" in command(*arguments)
    assert re.search(r"(10 done, 0|9 done, 1|8 done, 2) to run", command(*arguments, "metric=f1_macro"))
    assert "0 done, 10 to run" in command(*arguments, "metric=roc_auc")
