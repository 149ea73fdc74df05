"""What a command spares itself: libraries that it does not use, and outputs that are current."""

import subprocess
import sys

import pytest

from marginbench._outputs.mlflow.publisher import Publisher

NUMERICAL = {"numba", "numpy"}
HEAVY = NUMERICAL | {"bokeh", "cvxpy", "dask", "matplotlib", "mlflow", "optuna", "scipy.stats", "sklearn", "sqlalchemy"}


def heavy_imports(code):
    shown = subprocess.check_output([sys.executable, "-c", f"import sys; {code}; print(); print(*sys.modules)"])
    return HEAVY & set(shown.decode().splitlines()[-1].split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "allowed"),
    [
        ("_cli", set()),
        ("_run.cluster.task", {"dask", "numpy"}),
        ("tasks._worker.runner", NUMERICAL),
        ("_outputs.mlflow.background", {"mlflow", "sqlalchemy", *NUMERICAL}),
    ],
)
def test_each_process_imports_only_what_it_uses(module, allowed):
    assert heavy_imports(f"import marginbench.{module}") <= allowed


@pytest.mark.slow
def test_planning_and_a_run_with_nothing_new_import_no_more(lab, running):
    sweep = lab.sweep(formulations=["robust_ipm", "mkl_newton", "svc"], cluster=running)
    assert lab("run", sweep).status == 0
    commands = [["plan", sweep, "tracking.enabled=true"], ["run", sweep], ["status", "out"], ["list"]]
    assert heavy_imports(f"from marginbench._cli import main; assert not any(map(main, {commands}))") <= NUMERICAL


@pytest.fixture
def remade(lab, running, monkeypatch):
    """Runs the sweep, and tells whether that wrote the report and whether it published."""
    done = set()

    def write_report(results):
        done.add("report")
        (results.folder / "figures").mkdir(exist_ok=True)
        for name, text in {"report.html": "", "figures/a.pdf": "", ".report-files": "figures/a.pdf"}.items():
            (results.folder / name).write_text(text)

    def finish(self, **_):
        done.add("mlflow")
        (lab.folder / "mlflow.db-artifacts").mkdir(exist_ok=True)
        for name in ("mlflow.db", "mlflow.db-artifacts/results.csv"):
            (lab.folder / name).write_text("published")
        return self.success()

    def run(*overrides):
        done.clear()
        sweep = lab.sweep(formulations=[lab.counting()], cluster=running, tracking={})
        assert "Accuracy" in lab("run", sweep, *overrides).out
        return done

    monkeypatch.setattr("marginbench._outputs.html.build.write_report", write_report)
    monkeypatch.setattr(Publisher, "start", lambda self: None)
    monkeypatch.setattr(Publisher, "finish", finish)
    return run


@pytest.mark.slow
def test_outputs_are_made_again_only_if_they_or_the_results_have_changed(lab, remade):
    both = {"report", "mlflow"}
    assert remade() == both
    assert not remade()
    (lab.folder / "out/figures/a.pdf").unlink()
    assert remade() == both
    (lab.folder / "out/summary.csv").write_text("edited")
    assert remade() == both and len(lab.table("summary")) == 1
    lab("report", "out", "metric=f1_macro")
    assert remade() == both
    for name in ("mlflow.db", "mlflow.db-artifacts/results.csv"):
        (lab.folder / name).unlink()
        assert remade() == {"mlflow"}
    assert not remade()
    assert remade("repeats=2") == both and len(lab.table()) == 4


@pytest.mark.slow
def test_what_could_not_be_written_is_tried_again(lab, remade, monkeypatch):
    remade()
    with monkeypatch.context() as patch:
        patch.setattr("marginbench._outputs.write.write_tables", lambda results: None)  # as if Excel held them
        patch.setattr(Publisher, "finish", lambda self, **_: self._unpublished("the disk is full"))
        remade("repeats=2")
    assert remade("repeats=2") == {"report", "mlflow"} and len(lab.table()) == 4
