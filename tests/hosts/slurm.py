"""Sweeps on a real Slurm with two nodes and jobs of two cores. It reads and changes no Slurm set-up of this machine.

Run it as root:  .venv/bin/python tests/hosts/slurm.py
"""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from network import INTERFACE, Host, check, main, make_hosts, until
from sweeps import LARGE_SWEEP, PACED, Sweep

PROGRAMS = {
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "munged": "munge",
    "openssl": "openssl",
}
ON_SLURM = ("cluster=slurm", "cluster.workers=4")
SCHEDULER_PORT = 8790
LONG_SECONDS = 45  # three times as long as the driver lets a job idle
WAITING_SECONDS = 40  # longer than the driver takes to ask Slurm about its jobs

# Slurm makes no cgroups here, since those would be this machine's own.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={state}/munge.socket
StateSaveLocation={state}
SlurmdSpoolDir={state}/%n
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=2 RealMemory=4000
PartitionName=batch Nodes=ALL Default=YES MaxTime=1-0
"""
JOBQUEUE_YAML = """
jobqueue:
  slurm:
    cores: 2
    memory: 3GiB
    walltime: "2:00:00"
    interface: {interface}
    log-directory: {logs}
    scheduler-options: {{port: {port}}}
"""
# One solve on two classes, which paced.py holds, and enough others to bring up the second job.
SWEEP_WITH_A_LONG_SOLVE = f"""
datasets: [iris, {{name: long, _target_: sklearn.datasets.make_classification, random_state: 0}}]
formulations: [{PACED}]
holdout: 0.3
per_dataset: {{iris: {{nu: {[step / 500 for step in range(25, 225)]}}}}}
"""


class QueuedJob(NamedTuple):
    id: str
    cores: str
    memory: str
    walltime: str


def scenario(folder: Path) -> None:
    head, *nodes = make_hosts(folder, ["head", "node1", "node2"])
    (private := folder / "driver").mkdir()
    for node in nodes:
        node.hide(private)
    start_slurm(folder, head, nodes)
    (site := folder / "site").mkdir()
    (site / "jobqueue.yaml").write_text(
        JOBQUEUE_YAML.format(interface=INTERFACE, logs=folder / "logs", port=SCHEDULER_PORT)
    )
    os.environ["DASK_CONFIG"] = str(site)
    cancelled_job(Sweep(head, private, "large", LARGE_SWEEP), head, nodes)
    long_solve(sweep := Sweep(head, private, "long", SWEEP_WITH_A_LONG_SOLVE), head, nodes)
    waiting_jobs(sweep, head)
    for node in nodes:
        check(not node.run("ls", "-A", private), f"{node.name} can see the sweep's folder")
    local_cluster_in_a_job(folder, head)


def start_slurm(folder: Path, head: Host, nodes: Sequence[Host]) -> None:
    (state := folder / "slurm").mkdir()
    (state / "slurm.conf").write_text(SLURM_CONF.format(state=state))
    (state / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # version 2's would need systemd, even unused
    os.environ["SLURM_CONF"] = str(state / "slurm.conf")
    (state / "munge.key").touch(mode=0o600)
    (state / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{kind}-file={state}/munge.{kind}" for kind in ("key", "pid", "seed")]
    head.start("munged", "munged", "--foreground", f"--socket={state}/munge.socket", *files)
    until((state / "munge.socket").exists, "munge", 20)
    head.start("slurmctld", "slurmctld", "-D")
    for node in nodes:
        node.start(f"slurmd-{node.name}", "slurmd", "-D")
    until(lambda: head.run("sinfo", "--noheader", "--format=%D %T").split() == ["2", "idle"], "two idle nodes", 60)
    print(f"{head.run('sinfo', '--version').strip()} has two idle nodes.")


def queue(head: Host) -> list[QueuedJob]:
    return [QueuedJob(*line.split()) for line in head.run("squeue", "--noheader", "--format=%i %C %m %l").splitlines()]


def check_jobs(head: Host, walltime: str) -> None:
    asked = [job[1:] for job in queue(head)]
    check(asked == [("2", "3G", walltime)] * 2, f"the queue has jobs with these cores, memory and time: {asked}")
    listening = head.run("ss", "-Hltn", f"sport = {SCHEDULER_PORT}")
    check(f"{head.address}:" in listening, f"the scheduler is not where the site put it: {listening}")
    print(f"  Two jobs have 2 cores, 3G and {walltime} each, and the scheduler is on the site's interface and port.")


def check_tls(head: Host, nodes: Sequence[Host]) -> None:
    for node in nodes:
        listeners = [line.split()[3] for line in node.run("ss", "-Hltnp").splitlines() if "slurm" not in line]
        ports = [address for address in listeners if not address.startswith("127.0.0.1:")]
        check(len(ports) == 4, f"beyond loopback, {node.name} should have two nannies and two workers: {ports}")
        for address in (f"{head.address}:{SCHEDULER_PORT}", *ports):
            answer = head.run(
                "sh", "-c", f"openssl s_client -tls1_2 -connect {address} </dev/null 2>&1 || echo refused"
            )
            check("dask-internal" in answer and answer.endswith("refused\n"), f"{address} asks for no TLS certificate")
    check(len(key_folders()) == 1, "the jobs' key is not in the home folder")
    print("  The scheduler, the nannies and the workers speak TLS, and refuse a client without the key.")


def key_folders() -> list[Path]:
    return list(Path.home().glob(".marginbench-tls-*"))


def finish(sweep: Sweep, head: Host, nodes: Sequence[Host]) -> None:
    sweep.finish(nodes)
    check_nothing_is_left(head)


def check_nothing_is_left(head: Host) -> None:
    until(lambda: not queue(head), "an empty queue", 15)
    check(not key_folders(), "the jobs' key was left behind")
    print("  The queue is empty, and the key is deleted.")


def cancelled_job(sweep: Sweep, head: Host, nodes: Sequence[Host]) -> None:
    print("With the site's settings, and a wall time without quotes in the sweep file:")
    sweep.start("cancelled", *ON_SLURM, more="cluster: {options: {walltime: 12:00:00}}\n")
    sweep.until_solving(*nodes)
    check_jobs(head, "12:00:00")
    check_tls(head, nodes)
    first = {job.id for job in queue(head)}
    head.run("scancel", min(first))
    cancelled = time.monotonic()
    new = sweep.until(lambda: {start.job for start in sweep.starts()} - first, "a job in place of the cancelled one")
    print(f"  Job {min(first)} was cancelled, and job {min(new)} solved {time.monotonic() - cancelled:.0f} s later.")
    check(max(first) in {job.id for job in queue(head)}, "the other job was ended too")
    sweep.until_solving(*nodes)
    finish(sweep, head, nodes)


def long_solve(sweep: Sweep, head: Host, nodes: Sequence[Host]) -> None:
    def long_starts() -> list[str]:
        return [start.job for start in sweep.starts() if start.classes == "2"]

    print("With only the site's settings, and one long solve:")
    (sweep.pace / "hold").touch()
    sweep.start("held", *ON_SLURM)
    sweep.until_solving(*nodes)
    check_jobs(head, "2:00:00")
    sweep.hurry()
    busy = sweep.until(long_starts, "the long solve")[0]
    sweep.until(lambda: len(queue(head)) < 2, "the idle job to be retired")
    for _ in range(LONG_SECONDS):
        check([job.id for job in queue(head)] == long_starts() == [busy], "the job with the long solve was retired")
        time.sleep(1)
    print(f"  The idle job was retired. Job {busy} kept its solve, beside an idle worker, for {LONG_SECONDS} s more.")
    (sweep.pace / "hold").unlink()
    finish(sweep, head, nodes)


def waiting_jobs(sweep: Sweep, head: Host) -> None:
    print("With jobs that wait in the queue, and variables that hide them from squeue and scancel:")
    held = "cluster: {options: {job_extra_directives: [--hold]}}\n"
    sweep.start("waiting", *ON_SLURM, more=held, SQUEUE_STATES="RUNNING", SCANCEL_STATE="RUNNING")
    sweep.until(lambda: len(queue(head)) == 2, "two waiting jobs")
    waiting = queue(head)
    time.sleep(WAITING_SECONDS)
    check(queue(head) == waiting, "jobs that only waited were replaced")
    print(f"  They kept their places for {WAITING_SECONDS} s, and then the driver was stopped.")
    sweep.stop()
    check_nothing_is_left(head)


def local_cluster_in_a_job(folder: Path, head: Host) -> None:
    print("With a local cluster inside a job of 1 core and 1,500 MiB:")
    keys = ["datasets=[iris]", "formulations=[svc]", "folds=2", "tracking.enabled=false", "output=inside"]
    command = shlex.join([sys.executable, "-m", "marginbench", "run", *keys])
    job = head.start("inside", "sbatch", "--wait", "-c1", "--mem=1500M", f"-o{folder}/logs/inside", "--wrap", command)
    check(job.wait(timeout=200) == 0, "the job failed")
    limits = set(pd.read_csv(folder / "home/inside/results.csv")["limit_mb"].round())
    check(limits == {round(0.9 * 1500 * 2**20 / 1e6)}, f"a solve's limit is {limits} MB, and not 90% of the job's")
    print(f"  A solve's limit is {limits.pop():,.0f} MB.")


if __name__ == "__main__":
    main(scenario, PROGRAMS, minutes=15)
