"""A solve is timed alike however its worker was started and whatever ran before it, and its answer is its own."""

import os
import pickle
import sys
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest
from distributed import Client

from marginbench._run.cluster import connection
from marginbench._run.cluster.dispatch import Dispatcher
from marginbench._run.cluster.scheduler import Scheduler
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker import host, software
from marginbench.tasks._worker.answer import Answer, Finished
from marginbench.tasks._worker.supervisor import Child, Workload
from marginbench.tasks._worker.variables import solving_variables

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it forks, or uses glibc")


def test_what_tunes_an_allocator_is_not_inherited():
    inherited = {
        "MALLOC_TRIM_THRESHOLD_": "65536",
        "PYTHONMALLOC": "debug",
        "GLIBC_TUNABLES": "glibc.malloc.trim_threshold=1:glibc.pthread.rseq=0",
        "LD_PRELOAD": "/lib/libjemalloc.so.2 /jemalloc/libsite.so",
        "OMP_NUM_THREADS": "8",
        "PYTHONHASHSEED": "random",
        "HOME": "/my home",
    }
    kept = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0", "LD_PRELOAD": "/jemalloc/libsite.so", "HOME": "/my home"}
    assert solving_variables(inherited) == {**solving_variables({}), **kept}
    assert solving_variables(inherited)["OMP_NUM_THREADS"] == "1"


@pytest.mark.slow
@on_linux
def test_each_solve_starts_from_the_same_state(lab, running):
    formulations = [lab.faulty("unsettle", log=str(lab.log)), lab.faulty("n_jobs")]
    ran = lab("run", lab.sweep(formulations=formulations, folds=6, cluster=running))
    assert ran.status == 0, ran.out
    assert len({pid for pid, *_ in lab.fits()}) < 6  # so some solves did follow another
    assert set(lab.table()["threads"]) == {1}


@pytest.mark.slow
def test_rerun_keeps_joblibs_work_on_its_clock(lab, running):
    assert lab("run", lab.sweep(formulations=[lab.faulty("n_jobs")], cluster=running)).status == 0
    ran = lab("rerun", "out", lab.table()["key"][0])
    assert ran.status == 0, ran.err


@pytest.mark.slow
@on_linux
def test_a_solve_is_charged_its_own_cpu_time_and_no_other(lab, running):
    formulations = [lab.faulty("spin", log=str(lab.log)), lab.faulty("program"), lab.counting(log=None, seconds=0.2)]
    assert lab("run", lab.sweep(formulations=formulations, cluster=running)).status == 0
    seconds = lab.table().groupby("formulation")["solve_seconds"]
    assert seconds.min()["program"] >= 0.3
    assert seconds.max()["counting"] < 0.05  # it sleeps
    assert len({pid for pid, *_ in lab.fits()}) == 2


@pytest.mark.slow
@on_linux
def test_a_classifier_that_forks_changes_no_row(lab, running):
    others = ["svc", {"_target_": "sklearn.naive_bayes.GaussianNB"}, lab.counting()]
    forking = [lab.faulty("fork"), lab.faulty("fork_and_return")]
    assert lab("run", lab.sweep(formulations=[*forking, *others], folds=7, cluster=running)).status == 0
    assert lab("run", lab.sweep(formulations=others, folds=7, cluster=running, output="alone")).status == 0
    columns = ["formulation", "status", "confusion", "n_train"]
    rows, alone = (lab.table(output=name).set_index("key")[columns] for name in ("out", "alone"))
    assert rows.loc[alone.index].equals(alone)
    confusion = rows.groupby("formulation")["confusion"].agg(list)
    assert confusion["fork"] == confusion["fork_and_return"] == confusion["counting"]


@pytest.mark.parametrize(("key", "status"), [("a", "solved"), ("b", "crashed")])
def test_a_worker_takes_only_an_answer_that_names_its_job(key, status, monkeypatch):
    monkeypatch.setattr(Child, "_send", lambda self: None)
    child = Child()
    finished = Finished(answer=Answer(status=Status.SOLVED), leaked=False)
    child._messages.put((key, finished))
    attempt = child.run(Workload(jobs=b"", keys=["a"], data=b"", data_name=""), 0, 10, 10**10, lambda: False)
    assert (attempt.answer.status, child.alive) == (status, status == "solved")
    child.kill()


def test_the_driver_takes_only_answers_that_name_their_jobs(lab, running, monkeypatch):
    collect, forged = Dispatcher._collect, []

    def forge_the_first_reply(self, task):
        if not forged and task.result and (attempts := task.result.attempts):
            forged.append(replace(attempts[0], key="another", answer=Answer(status=Status.INFEASIBLE)))
            attempts[0] = forged[0]
        return collect(self, task)

    monkeypatch.setattr(Dispatcher, "_collect", forge_the_first_reply)
    assert lab("run", lab.sweep(formulations=[lab.counting()], cluster=running)).status == 0
    assert (len(forged), lab.table()["status"].tolist()) == (1, ["uncertified"] * 2)


def test_a_value_that_no_column_can_hold_is_an_error_and_not_damage(lab, running):
    solver = {"_target_": "specimens.boastful", "family": "robust"}
    ran = lab("run", lab.sweep(formulations=[solver], cluster=running))
    assert (ran.status, "damaged" in ran.err) == (1, False)
    assert lab.table()["message"].str.contains("too large to record").tolist() == [True] * 2


@pytest.mark.slow
def test_rows_record_their_workers_software_and_a_difference_is_named_once(lab, running, monkeypatch):
    sweep = lab.sweep(formulations=["msvm_primal"], solver=["scs", "clarabel"], n_components=3, cluster=running)
    assert "not like the driver" not in lab("run", sweep).out
    rows, ours = lab.table(), software.installed_software()
    assert rows[["python", "blas", "libraries"]].drop_duplicates().to_dict("records") == [vars(ours)]
    assert f"numpy {version('numpy')}, " in ours.libraries
    assert rows.set_index("solver")["linear_solver"].fillna("").to_dict() == {"scs": "qdldl", "clarabel": ""}
    assert set(rows["timing_method"]) == {software.TIMING_METHOD}

    other = replace(ours, python="3.99.0", libraries=ours.libraries.replace(f"scs {version('scs')}", "scs 9"))
    monkeypatch.setattr(connection, "installed_software", lambda: other)
    out = lab("run", sweep, "seed=1").out
    assert out.count(f"it has Python {ours.python}, not 3.99.0; scs {version('scs')}, not 9.") == 1


@pytest.mark.slow
def test_only_functions_that_any_python_can_load_are_sent_to_workers(lab, running, monkeypatch):
    sent, run = [], Client.run
    monkeypatch.setattr(Client, "run", lambda *given, **more: sent.append(given[1]) or run(*given, **more))
    sweep = lab.sweep(formulations=[lab.counting()], cluster=running)
    lab("run", sweep, "limits.memory=1MB")
    assert lab("run", sweep).status == 0
    assert {function.__name__ for function in sent} == {"release", "default_memory", "clear_pool"}
    assert [pickle.loads(pickle.dumps(function)) for function in sent] == sent  # plain pickle refuses bytecode


def test_a_worker_whose_probe_fails_is_named(lab, running, monkeypatch):
    ask = Scheduler.ask  # and os.getenv lacks its argument
    monkeypatch.setattr(Scheduler, "ask", lambda self, function, workers: ask(self, os.getenv, workers))
    ran = lab("run", lab.sweep(formulations=[lab.counting()], cluster=running))
    assert (ran.status, lab.fits()) == (2, [])
    assert "worker tcp://127.0.0.1" in ran.err
    assert "getenv() missing" in ran.err


def test_a_coarse_clock_is_measured(monkeypatch):
    readings = iter(range(1000))
    monkeypatch.setattr(software.time, "process_time", lambda: next(readings) // 7 / 64)
    assert software.clock_tick.__wrapped__() == 1 / 64


def test_without_a_resettable_peak_the_rise_is_not_called_exact(monkeypatch):
    def refuse():
        raise PermissionError

    monkeypatch.setattr(host, "_clear_peak", refuse)
    monkeypatch.setattr(host, "_has_peak", host._has_peak.__wrapped__)
    assert not host.instruments().exact_peak
    before = host.reset_peak()
    np.ones(10**7).sum()
    assert host.peak() < before + 40  # the present size, and not the largest that the process ever had
