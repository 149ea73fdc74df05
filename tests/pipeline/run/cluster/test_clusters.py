import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Security

import marginbench
from marginbench._run.cluster.dispatch import Dispatcher
from marginbench._run.cluster.job_queue import JobQueue


@pytest.fixture
def meanwhile():
    """Runs a function beside the sweep, and raises what it raised."""
    with ThreadPoolExecutor() as pool:
        futures = []
        yield lambda function: futures.append(pool.submit(function))
        for future in futures:
            future.result()


@pytest.fixture
def other_release(tmp_path_factory):
    """An import path with a copy of marginbench under another version."""
    root = tmp_path_factory.mktemp("other")
    for module, name in (("", "marginbench"), (".tasks", "marginbench/tasks")):
        source = Path(__import__(f"marginbench{module}", fromlist=["_"]).__file__).parent
        shutil.copytree(source, root / name, ignore=shutil.ignore_patterns("bundle", "__pycache__"), dirs_exist_ok=True)
    init = root / "marginbench/__init__.py"
    init.write_text(init.read_text().replace(f'"{marginbench.__version__}"', '"0.0.1"'))
    return str(root)


@pytest.mark.slow
def test_workers_may_all_die_and_others_join(lab, own_cluster, wait, meanwhile, other_release):
    cluster = own_cluster()
    first = cluster.worker()

    def upheaval():
        wait(lambda: len(lab.fits()) > 4)
        first.kill()
        cluster.worker(PYTHONPATH=other_release)
        cluster.worker()

    meanwhile(upheaval)
    ran = lab(
        "run", lab.sweep(formulations=[lab.counting(seconds=0.2)], folds=20, cluster={"address": cluster.address})
    )
    assert ran.status == 0
    assert lab.table()["fold"].tolist() == list(range(20))
    assert set(lab.table()["version"]) == {marginbench.__version__}
    assert len({pid for pid, *_ in lab.fits()}) == 2
    assert "0.0.1" in ran.out


def test_a_worker_of_another_version_is_named_before_work_starts(lab, own_cluster, other_release):
    cluster = own_cluster()
    cluster.worker(PYTHONPATH=other_release)
    ran = lab("run", lab.sweep(formulations=[lab.counting()], cluster={"address": cluster.address}))
    assert (ran.status, lab.fits()) == (2, [])
    assert "worker tcp://127.0.0.1" in ran.err
    assert "0.0.1" in ran.err


@pytest.mark.slow
def test_a_lost_scheduler_stops_the_sweep_and_keeps_its_results(lab, own_cluster, wait, meanwhile):
    cluster = own_cluster()
    cluster.worker()
    meanwhile(lambda: (wait(lambda: len(lab.fits()) > 6), cluster.scheduler.kill()))
    address = {"address": cluster.address, "connect_seconds": 3}
    ran = lab("run", lab.sweep(formulations=[lab.counting(seconds=0.3)], folds=40, cluster=address))
    assert (ran.status, "lost the Dask scheduler" in ran.err) == (1, True)
    assert set(lab.table()["status"]) == {"uncertified"}


@pytest.mark.slow
def test_an_unreachable_scheduler_is_a_clear_error(lab):
    with socket.socket() as reserved:  # bound and not listening, so that nothing else can be there
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        ran = lab("run", lab.sweep(cluster={"address": address, "connect_seconds": 1}))
    assert (ran.status, f"cannot reach the Dask scheduler at {address}" in ran.err) == (2, True)


@pytest.mark.slow
def test_dasks_tls_settings_work(lab, own_cluster):
    credentials, pem = Security.temporary(), str(lab.folder / "both.pem")
    Path(pem).write_text(credentials.tls_worker_cert + credentials.tls_worker_key)
    files = ["--tls-ca-file", pem, "--tls-cert", pem, "--tls-key", pem]
    cluster = own_cluster("--protocol", "tls", *files)
    cluster.worker(*files)
    sweep = lab.sweep(formulations=[lab.counting()], cluster={"address": cluster.address, "connect_seconds": 5})
    assert cluster.address.startswith("tls://")
    assert lab("run", sweep).status == 2
    with dask.config.set({f"distributed.comm.tls.{name}": pem for name in ("ca-file", "client.cert", "client.key")}):
        assert lab("run", sweep).status == 0


@pytest.mark.slow
def test_a_job_queue_grows_with_the_backlog_and_replaces_jobs_that_end(lab, wait, meanwhile, monkeypatch):
    monkeypatch.setitem(dask.config.get("distributed.deploy"), "lost-worker-timeout", "1s")

    def end_both_jobs():
        wait(lambda: len({pid for pid, *_ in lab.fits()}) == 2)
        for worker in [psutil.Process(int(pid)).parent() for pid in {pid for pid, *_ in lab.fits()}]:
            worker.parent().kill()
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        (lab.folder / "cured").touch()

    meanwhile(end_both_jobs)
    cluster = {"backend": "local", "workers": 2, "options": {"cores": 1, "memory": "2GB"}}
    stuck = lab.faulty("hang", unless=str(lab.folder / "cured"), log=str(lab.log))
    assert lab("run", lab.sweep(formulations=[stuck], folds=4, cluster=cluster)).status == 0
    assert lab.table()["status"].tolist() == ["uncertified"] * 4
    assert lab.table()["limit_mb"].max() <= 2000


@pytest.fixture
def slurm_commands(lab, monkeypatch):
    """Puts shell scripts in the place of Slurm's commands."""

    def write(**scripts):
        for command, script in scripts.items():
            (lab.folder / command).write_text(f"#!/bin/sh\n{script}\n")
            (lab.folder / command).chmod(0o755)
        monkeypatch.setenv("PATH", str(lab.folder))

    return write


@pytest.mark.slow
def test_a_job_queue_that_hangs_is_given_up(lab, slurm_commands, monkeypatch):
    slurm_commands(sbatch="exec /bin/sleep 5")
    for name in ("_SUBMIT_SECONDS", "_CANCEL_SECONDS"):
        monkeypatch.setattr(f"marginbench._run.cluster.job_queue.{name}", 0.2)
    ran = lab("run", lab.sweep(), "cluster=slurm")
    assert (ran.status, "the job queue does not answer" in ran.err) == (2, True)


@pytest.mark.slow
def test_a_submission_that_hangs_leaves_the_other_jobs_named_for_cancelling(lab, slurm_commands, monkeypatch):
    sbatch = "if [ -e first ]; then : > second; exec /bin/sleep 5; fi; : > first; echo Submitted batch job 7"
    slurm_commands(sbatch=sbatch, scancel="")
    monkeypatch.setattr("marginbench._run.cluster.job_queue._CANCEL_SECONDS", 0.5)

    demand = JobQueue.demand

    def interrupt_once_it_hangs(queue, threads):
        demand(queue, threads)
        if threads and (lab.folder / "second").exists():
            raise KeyboardInterrupt

    monkeypatch.setattr(JobQueue, "demand", interrupt_once_it_hangs)
    ran = lab("run", lab.sweep(), "cluster=slurm")
    assert (ran.status, "Known ids: 7" in ran.out) == (1, True)


def test_a_job_that_the_queue_refuses_is_named(lab, slurm_commands):
    slurm_commands(sbatch="echo invalid partition >&2; exit 1")
    ran = lab("run", lab.sweep(), "cluster=slurm")
    assert (ran.status, "invalid partition" in ran.err) == (2, True)


def test_a_missing_job_queue_is_named(lab, monkeypatch):
    monkeypatch.setenv("PATH", str(lab.folder))
    ran = lab("run", lab.sweep(), "cluster=slurm")
    assert (ran.status, "sbatch" in ran.err) == (2, True)


@pytest.mark.slow
def test_a_dataset_travels_to_a_worker_once_and_long_solves_start_first(lab, own_cluster, monkeypatch):
    cluster = own_cluster()
    cluster.worker()
    sent, submit = [], Dispatcher._submit

    def spy(self, function, argument, assignment):
        sent.extend(argument if isinstance(argument, dict) else ())
        submit(self, function, argument, assignment)

    monkeypatch.setattr(Dispatcher, "_submit", spy)
    keys = {"datasets": ["iris", "digits"], "folds": 10, "cluster": {"address": cluster.address}}
    assert lab("run", lab.sweep(formulations=[lab.counting(seconds=0.1)], **keys)).status == 0
    assert sorted(name[:4] for name in sent) == ["code", "data", "data"]
    assert all(int(rows) > 1000 for _, rows, _ in lab.fits()[:5])


@pytest.mark.slow
def test_timed_solves_have_their_host_to_themselves(lab, running):
    sizes = {"examples": [20, 30, 40, 50, 60, 70]}
    assert lab("run", lab.sweep(formulations=[lab.counting(seconds=0.2)], sizes=sizes, cluster=running)).status == 0
    starts = [float(start) for *_, start in lab.fits()]
    ends = [float(end) for end in Path(f"{lab.log}.ends").read_text().split()]
    assert all(end <= start for end, start in zip(ends, starts[1:], strict=False))
    order = [int(rows) for _, rows, _ in lab.fits() if int(rows) >= 20]
    assert order != sorted(order) == sizes["examples"]


@pytest.mark.slow
def test_a_worker_that_lacks_a_library_does_not_fail_the_sweep(lab, own_cluster):
    (lab.folder / "needy.py").write_text(
        "import os\nfrom specimens import Majority\nif 'BROKEN' in os.environ:\n    raise ImportError('no library')\n"
    )
    cluster = own_cluster()
    cluster.worker(BROKEN="1")
    cluster.worker()
    ran = lab(
        "run", lab.sweep(formulations=[{"_target_": "needy.Majority"}], folds=10, cluster={"address": cluster.address})
    )
    assert (ran.status, len(lab.table()), ran.out.count("no library")) == (0, 10, 1)


@pytest.mark.slow
def test_slurm_jobs_that_die_before_connecting_are_submitted_again_until_it_is_hopeless(
    lab, slurm_commands, monkeypatch
):
    slurm_commands(sbatch="echo >> submitted; echo Submitted batch job 7", squeue="", scancel="")
    monkeypatch.setattr("marginbench._run.cluster.job_queue._QUEUE_SECONDS", 0)
    monkeypatch.setattr("marginbench._run.cluster.job_queue._MOST_DEATHS", 3)
    ran = lab("run", lab.sweep(), "cluster=slurm")
    assert (ran.status, "slurm-7.out" in ran.err) == (1, True)
    assert len((lab.folder / "submitted").read_text()) >= 3


@pytest.mark.slow
def test_slurm_jobs_are_listed_and_cancelled_whatever_the_users_filters(lab, slurm_commands, monkeypatch):
    slurm_commands(
        sbatch="echo >> submitted; echo Submitted batch job 7",
        # As for a job that waits in a hidden partition, as an array.
        squeue='echo >> asked; case "$SQUEUE_STATES $*" in " "*--all*) echo "7_[1-2]";; esac',
        scancel='[ "$SCANCEL_PARTITION" ] || echo $1 >> cancelled',
    )
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    monkeypatch.setenv("SCANCEL_PARTITION", "other")
    monkeypatch.setattr("marginbench._run.cluster.job_queue._QUEUE_SECONDS", 0)
    monkeypatch.setattr("marginbench._run.cluster.job_queue._MOST_DEATHS", 1)
    asked, demand = lab.folder / "asked", JobQueue.demand

    def interrupt_after_an_answer(queue, threads):
        demand(queue, threads)
        if threads and asked.exists() and len(asked.read_text()) > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(JobQueue, "demand", interrupt_after_an_answer)
    ran = lab("run", lab.sweep(), "cluster=slurm", "cluster.workers=1")
    assert "jobs keep ending" not in ran.err
    assert [(lab.folder / name).read_text() for name in ("submitted", "cancelled")] == ["\n", "7\n"]
