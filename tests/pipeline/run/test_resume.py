import shutil
import signal
import sqlite3
import sys
from contextlib import closing

import pandas as pd
import psutil
import pytest

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench._store.ledger import Ledger

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def stored(lab):
    with closing(sqlite3.connect(lab.folder / "out/ledger.sqlite", timeout=60)) as ledger:
        return ledger.execute("SELECT count(*) FROM results").fetchone()[0]


def living(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if alive(process)]


@pytest.mark.slow
def test_a_wider_grid_runs_only_the_new_cells(lab, running):
    sweep = lab.sweep(formulations=[lab.counting()], cluster=running)
    for overrides, fits, rows in [([], 2, 2), ([], 2, 2), (["noise=[0,1]"], 4, 4), (["repeats=2"], 6, 6), ([], 6, 6)]:
        assert lab("run", sweep, *overrides).status == 0
        assert (len(lab.fits()), len(lab.table())) == (fits, rows)
    assert "2 done, 2 to run" in lab("plan", sweep, "noise=[0,2]").out
    assert "(0 run now)" in lab("run", "out/config.yaml").out


@pytest.mark.slow
def test_a_new_name_is_answered_from_the_old_results(lab, running):
    for name in ("before", "after"):
        assert lab("run", lab.sweep(formulations=[lab.counting(name)], cluster=running)).status == 0
    assert (len(lab.fits()), lab.table()["formulation"].tolist()) == (2, ["after", "after"])


@pytest.mark.slow
def test_edited_data_replaces_every_result_that_rested_on_it(lab, running):
    data = lab.folder / "mine.csv"
    data.write_text("x,class\n" + "".join(f"{i % 5}.5,{'ab'[i % 2]}\n" for i in range(12)))
    sweep = lab.sweep(datasets=["mine.csv"], formulations=[lab.counting()], cluster=running)
    lab("run", sweep, "noise=[0,1]", "refit=true")
    assert (lab.folder / "out/model.json").exists()
    old = set(lab.table()["key"])
    data.write_text(data.read_text().replace("4.5", "4.6"))
    lab("run", sweep)
    assert (len(lab.table()), stored(lab)) == (2, 6)
    assert not (lab.folder / "out/model.json").exists()
    assert not old & set(lab.table()["key"])


@pytest.mark.slow
def test_an_edit_to_a_classifier_or_what_it_imports_is_solved_again(lab, running):
    (lab.folder / "mine.py").write_text(
        "from specimens import Majority\n\nclass Fixed(Majority):\n    def predict(self, X):\n"
        "        from parts.answer import LABEL\n        return [LABEL] * len(X)\n"
    )
    (lab.folder / "parts").mkdir()
    sweep = lab.sweep(datasets="wine", formulations=[{"_target_": "mine.Fixed"}], cluster=running)
    for label, share in ((0, 59 / 178), (1, 71 / 178)):
        (lab.folder / "parts/answer.py").write_text(f"LABEL = {label}\n")
        assert lab("run", sweep).status == 0
        assert lab.table()["accuracy"].mean() == pytest.approx(share)


@pytest.mark.slow
def test_errors_keep_their_tracebacks_and_only_they_are_retried(lab, running):
    cured = lab.folder / "cured"
    faulty = [lab.faulty(fault, unless=str(cured), log=str(lab.log)) for fault in ("divide", "key", "value")]
    sound = [lab.counting(f"sound{i}", seconds=i / 1e6) for i in range(7)]
    sweep = lab.sweep(formulations=faulty + sound, holdout=0.2, cluster=running)
    ran = lab("run", sweep)
    errors = lab.table().query("status == 'error'")
    assert (ran.status, len(errors), len(lab.table())) == (1, 3, 10)
    assert all(name in ran.out for name in ("ZeroDivisionError", "KeyError", "[red]x"))
    assert errors["traceback"].str.contains("specimens.py").all()
    again = lab("rerun", "out", errors["key"].iloc[0][:10])
    assert (again.status, "ZeroDivisionError" in again.err) == (1, True)
    cured.touch()
    assert "accuracy: 0.33" in lab("rerun", "out", errors["key"].iloc[0]).out
    assert (lab("run", sweep).status, len(lab.fits())) == (0, 15)


@pytest.mark.slow
@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_sweep_leaves_no_process_and_resumes(lab, running, wait, name):
    import os

    cured = lab.folder / "cured"
    stuck = lab.faulty("spawn", unless=str(cured))
    keys = {"per_formulation": {"spawn": {"holdout": 0.2}}, "folds": 12, "cluster": {"workers": 2}}
    sweep = lab.sweep(formulations=[stuck, lab.counting(seconds=0.15), "robust_ipm"], **keys)
    driver = lab.start("run", sweep)
    wait(lambda: len(lab.fits()) > 4 and stored(lab))
    family = psutil.Process(driver.pid).children(recursive=True)
    listening = {
        c.laddr.ip for p in [psutil.Process(driver.pid), *family] for c in p.net_connections() if c.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if name == "SIGINT" else os.kill)(driver.pid, getattr(signal, name))
    output = driver.communicate(timeout=90)[0]
    wait(lambda: not living(family), 20)
    assert driver.returncode != 0
    assert "Traceback" not in output
    kept = stored(lab)
    cured.touch()
    address = f"cluster.address='{running['address']}'"
    assert f"({25 - kept} run now)" in lab("run", sweep, address).out
    lab("run", sweep, address, "output=unbroken")
    columns = ["key", "status", "accuracy", "objective"]
    pd.testing.assert_frame_equal(lab.table()[columns], lab.table(output="unbroken")[columns])
    assert stored(lab) == 25


@pytest.mark.slow
@posix
def test_a_full_disk_stops_the_sweep_and_costs_nothing_that_was_recorded(lab, running):
    import resource

    sweep = lab.sweep(formulations=[lab.counting(seconds=0.005)], folds=10, repeats=60, cluster=running)
    driver = lab.start("run", sweep, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)))
    output = driver.communicate(timeout=200)[0]
    assert (driver.returncode, "cannot write" in output, "Traceback" in output) == (1, True, False), output
    assert 0 < (kept := stored(lab)) < 600
    assert f"({600 - kept} run now)" in lab("run", sweep).out
    assert len(lab.table()) == 600


@pytest.mark.slow
@posix
def test_a_second_driver_is_told_and_a_killed_one_frees_the_cluster(lab, running, wait):
    sweep = lab.sweep(formulations=[lab.faulty("hang", log=str(lab.log))], holdout=0.2, cluster=running)
    driver = lab.start("run", sweep)
    solving = psutil.Process(int(wait(lab.fits)[0][0]))
    second = lab("run", sweep)
    assert (second.status, "another marginbench is running" in second.err) == (2, True)
    assert "still running" in lab("report", "out").out
    driver.kill()
    wait(lambda: not living([solving]), 60)


@pytest.mark.slow
def test_report_remakes_the_tables_of_a_moved_folder(lab, running):
    lab("run", lab.sweep(formulations=[lab.counting()], cluster=running))
    before = (lab.folder / "out/results.csv").read_text()
    shutil.move(lab.folder / "out", lab.folder / "moved")
    (lab.folder / "moved/results.csv").unlink()
    assert lab("report", "moved").status == 0
    assert (lab.folder / "moved/results.csv").read_text() == before
    assert lab("compare", "moved", "moved").status == 0


@pytest.mark.parametrize("damage", ["absent", "garbage", "newer"])
def test_a_ledger_that_cannot_be_read_is_named_and_left_alone(lab, damage):
    (lab.folder / "out").mkdir()
    path = lab.folder / "out/ledger.sqlite"
    if damage == "garbage":
        path.write_text("not a database" * 100)
    if damage == "newer":
        with closing(sqlite3.connect(path)) as ledger:
            ledger.execute("PRAGMA user_version = 99")
    before = path.exists() and path.read_bytes()
    for arguments in [("report", "out")] + [("run", lab.sweep())] * path.exists():
        ran = lab(*arguments)
        assert (ran.status, "ledger.sqlite" in ran.err) == (2, True)
    assert before == (path.exists() and path.read_bytes())


@pytest.mark.slow
def test_an_edited_kernel_and_a_partial_repeat_leave_the_tables(lab):
    def register(*arguments, solved):
        (sweep,) = compose(["datasets=iris", "formulations=svc", "output=out", *arguments])
        entries = [configuration.entry() for configuration in make_plan(parse_settings(sweep)).configurations]
        with closing(Ledger(lab.folder, create=True)) as ledger:
            ledger.plan(entries, config={}, environment={}, datasets={})
            ledger.record([(key, {"status": "solved"}) for entry in entries for key in entry.keys.values()][:solved])
            return ledger.results().configurations

    register("kernels=[{name:k,type:rbf,kappa:1}]", "sizes.examples=[20,40]", solved=2)
    assert register("kernels=[{name:k,type:rbf,kappa:9}]", "sizes.examples=[80]", solved=1)["size"].tolist() == [80]
    register("repeats=5", solved=23)
    assert register("repeats=1", solved=0)["planned"].tolist() == [1, 20]


@pytest.mark.slow
def test_rerun_passes_the_same_arguments(lab, running):
    weighted = {"_target_": "sklearn.svm.SVC", "class_weight": {0: 1, 1: 5, 2: 1}}
    assert lab("run", lab.sweep(formulations=[weighted], cluster=running)).status == 0
    row = lab.table().iloc[0]
    assert f"accuracy: {str(row['accuracy'])[:10]}" in lab("rerun", "out", row["key"]).out
