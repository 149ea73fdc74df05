"""How busy one driver and one scheduler keep hundreds of workers."""

import json
import pickle
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
from scale_driver import SWEEP, Ran, command, sweep_folder

import marginbench
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench.tasks._worker.supervisor import Attempt, Child, Workload

FOLDS = 10
_PROCESSES = 4  # that the workers are spread over
_GRID = {"formulations": ["robust_ipm"], "folds": FOLDS}


@dataclass(frozen=True, kw_only=True)
class Busy:
    """``span`` is from the start of the first solve to the end of the last."""

    workers: int
    solves: int
    solve_seconds: float
    span: float
    scheduler_cpu: float
    ran: Ran

    def share_of(self, seconds: float) -> float:
        """The share of that time for which the workers solved."""
        return self.solves * self.solve_seconds / (self.workers * seconds)


def measure(root: Path, *, workers: int, solve_seconds: float, solves: int) -> Busy:
    """Run a sweep on a scheduler of its own, with that many single-threaded workers."""
    attempt = _real_attempt(root)
    attempt = replace(attempt, answer=replace(attempt.answer, wall_seconds=solve_seconds))
    (attempt_file := root / "attempt.pickle").write_bytes(pickle.dumps(attempt))
    with ExitStack() as stack:

        def start(*arguments: object, **streams: Any) -> psutil.Popen:
            process = psutil.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL, **streams)
            stack.callback(lambda: process.poll() is None and process.kill())
            return process

        (file := root / "scheduler.json").unlink(missing_ok=True)
        listen = ["--host", "127.0.0.1", "--port", 0, "--dashboard-address", "127.0.0.1:0"]
        scheduler = start("-m", "dask", "scheduler", *listen, "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            if scheduler.poll() is not None:
                raise SystemExit("the scheduler did not start")
            time.sleep(0.2)
        address = json.loads(file.read_text())["address"]
        script, pipes = (
            Path(__file__).with_name("scale_stand_ins.py"),
            dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
        )
        hosts = [start(script, address, workers // _PROCESSES, attempt_file, **pipes) for _ in range(_PROCESSES)]
        if not all(host.stdout.readline() for host in hosts):
            raise SystemExit("the workers did not start")
        folder = sweep_folder(root, {**_GRID, "seed": list(range(solves // FOLDS)), "cluster": {"address": address}})
        before = sum(scheduler.cpu_times()[:2])
        ran = command(folder)
        scheduler_cpu = sum(scheduler.cpu_times()[:2]) - before
        counts, firsts, lasts = zip(*(json.loads(host.communicate()[0]) for host in hosts), strict=True)
    if not sum(counts) == marginbench.load(folder / "out").results["key"].nunique() == solves:
        raise SystemExit("some solves ran twice, or have no row")
    span = max(lasts) - min(firsts)
    return Busy(
        workers=workers, solves=solves, solve_seconds=solve_seconds, span=span, scheduler_cpu=scheduler_cpu, ran=ran
    )


def _real_attempt(root: Path) -> Attempt:
    """One solve of the sweep, so that the stand-ins' answers are as large as real ones."""
    (composed,) = compose([str(sweep_folder(root, _GRID) / SWEEP)])
    plan = make_plan(parse_settings(composed))
    job = plan.configurations[0].job(plan.configurations[0].folds[0])
    work = Workload(jobs=pickle.dumps([job]), keys=[job.key], data=plan.payloads[job.data], data_name=job.data)
    child = Child()
    try:
        return child.run(work, 0, seconds=600, memory=10**10, cancelled=lambda: False)
    finally:
        child.kill()
