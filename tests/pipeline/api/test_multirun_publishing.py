"""A multirun publishes its folders to MLflow once all have their tables."""

from contextlib import ExitStack

import pytest

from marginbench._outputs.mlflow.publisher import Published, Publisher
from marginbench._store.folder import locked


@pytest.fixture
def multirun(lab, running, monkeypatch):
    """Runs three sweeps, and gives the output and the folders published. ``at_finish`` is called before each."""

    def run(at_finish):
        published = []

        def finish(self, **_):
            at_finish()
            published.append(self._folder.name)
            return Published(ok=True, message="")

        monkeypatch.setattr(Publisher, "start", lambda self: None)
        monkeypatch.setattr(Publisher, "finish", finish)
        sweep = lab.sweep(formulations=[lab.counting()], cluster=running, tracking={"uri": "sqlite:///mlflow.db"})
        return lab("run", sweep, "--multirun", "seed=0,1,2", "output=out${seed}"), published

    return run


def left_to_report(ran):
    return [line[-4:] for line in ran.out.splitlines() if line.startswith("MLflow is not up to date")]


@pytest.mark.slow
def test_tables_come_first_and_a_busy_folder_holds_up_no_other(lab, multirun):
    with ExitStack() as stack:
        held = []

        def at_finish():
            assert len(list(lab.folder.glob("out?/results.csv"))) == 3
            if not held:
                held.append(stack.enter_context(locked(lab.folder / "out0")))

        ran, published = multirun(at_finish)
    assert (ran.status, published, left_to_report(ran)) == (0, ["out2", "out1"], ["out0"])


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.slow
def test_a_folder_that_is_interrupted_while_its_tables_are_written_is_named(multirun, monkeypatch):
    monkeypatch.setattr("marginbench._api.running.write_outputs", interrupt)
    ran, published = multirun(interrupt)
    assert (ran.status, published, left_to_report(ran)) == (1, [], ["out0"])


@pytest.mark.slow
def test_an_interrupt_names_the_folders_that_are_left(multirun):
    ran, _ = multirun(interrupt)
    assert (ran.status, left_to_report(ran)) == (1, ["out0", "out1"])
