"""Real workers, schedulers and children that stop answering."""

import os
import signal
import socket
import sys
import time

import pytest
from distributed import Client

from marginbench._run.cluster import connection, heartbeats, scheduler
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker import supervisor
from marginbench.tasks._worker.answer import Answer, Finished, Phase

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def impatient(monkeypatch):
    for module in (heartbeats, connection):
        monkeypatch.setattr(module, "SILENT_SECONDS", 2)
    monkeypatch.setattr(scheduler, "_ASK_SECONDS", 0.5)
    monkeypatch.setattr(scheduler, "_GREETING_SECONDS", 0)


@pytest.fixture
def extra_worker(shared_cluster, wait):
    """A worker that joins the shared cluster for one test, with its address and a client."""
    with Client(shared_cluster.address, set_as_default=False) as client:
        before = client.nthreads().keys()
        worker = shared_cluster.worker()
        (address,) = wait(lambda: client.nthreads().keys() - before)
        yield worker, address, client
        worker.kill()
        wait(lambda: address not in client.nthreads())


@pytest.mark.slow
def test_a_frozen_worker_is_named_and_its_solves_move(lab, running, extra_worker, impatient):
    worker, address, _ = extra_worker
    os.kill(worker.pid, signal.SIGSTOP)
    ran = lab("run", lab.sweep(formulations=[lab.counting()], folds=10, cluster=running))
    assert (ran.status, lab.table()["fold"].tolist()) == (0, list(range(10)))
    assert any(line.startswith("No heartbeat for 2 s") and address in line for line in ran.out.splitlines())


def test_a_scheduler_that_accepts_and_says_nothing_is_given_up(lab, impatient):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        ran = lab("run", lab.sweep(cluster={"address": address, "connect_seconds": 0.3}))
    assert (ran.status, f"cannot reach the Dask scheduler at {address}" in ran.err) == (2, True)


@pytest.mark.slow
def test_a_scheduler_that_freezes_is_given_up(lab, own_cluster, impatient, monkeypatch):
    monkeypatch.setattr(connection, "_LOST_SECONDS", 0)
    cluster = own_cluster()
    monkeypatch.setattr(connection.Cluster, "demand", lambda *_: os.kill(cluster.scheduler.pid, signal.SIGSTOP))
    monkeypatch.setattr(connection, "_CLOSE_SECONDS", 0.2)
    ran = lab("run", lab.sweep(cluster={"address": cluster.address, "connect_seconds": 1.5}))
    assert (ran.status, "lost the Dask scheduler: it has not answered" in ran.err) == (1, True)


def test_a_child_that_does_not_read_its_data_meets_the_time_limit(monkeypatch):
    monkeypatch.setattr(supervisor, "STARTUP_SECONDS", 0.2)
    child = supervisor.Child()
    os.kill(child._process.pid, signal.SIGSTOP)
    work = supervisor.Workload(jobs=b"", keys=["a"], data=bytes(10**7), data_name="large")
    assert child.run(work, 0, 10, 10**10, lambda: False).answer.status is Status.TIMEOUT
    assert not child.alive


def test_time_for_which_the_worker_was_stopped_is_not_the_solves(monkeypatch):
    monkeypatch.setattr(supervisor.Child, "_send", lambda self: None)
    monkeypatch.setattr(supervisor, "_STALL_SECONDS", 0.2)
    child = supervisor.Child()
    child._messages.put(("a", Phase.SOLVING))

    def stopped_meanwhile():
        time.sleep(0.5)
        finished = Finished(answer=Answer(status=Status.SOLVED), leaked=True)
        child._messages.put(("a", finished))
        return False

    work = supervisor.Workload(jobs=b"", keys=["a"], data=b"", data_name="")
    assert child.run(work, 0, 0.3, 10**10, stopped_meanwhile).answer.status is Status.SOLVED
