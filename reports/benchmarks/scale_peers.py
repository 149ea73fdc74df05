"""The seconds that one trivial cell costs in each tool that marginbench is compared with."""

import subprocess
import sys
import time
from pathlib import Path

from distributed import Client, LocalCluster

HYDRA_APP = """
import hydra, mlflow

@hydra.main(version_base=None, config_path=None)
def job(config):
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run():
        mlflow.log_params({"cell": config.cell})
        mlflow.log_metric("accuracy", 0.5)

job()
"""
BENCHOPT_FILES = {
    "objective.py": """
from benchopt import BaseObjective

class Objective(BaseObjective):
    name = "trivial"
    sampling_strategy = "run_once"
    def set_data(self, x): self.x = x
    def get_objective(self): return dict(x=self.x)
    def evaluate_result(self, y): return dict(value=y)
    def get_one_result(self): return dict(y=0.0)
""",
    "datasets/one.py": """
from benchopt import BaseDataset

class Dataset(BaseDataset):
    name = "one"
    def get_data(self): return dict(x=1.0)
""",
    "solvers/constant.py": """
from benchopt import BaseSolver

class Solver(BaseSolver):
    name = "constant"
    parameters = dict(cell=list(range(CELLS)))
    def set_objective(self, x): self.x = x
    def run(self, _): pass
    def get_result(self): return dict(y=self.x)
""",
}


def _wall(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def bare_dask(cells: int = 3000) -> float:
    """Tiny tasks on two single-threaded workers without TLS, submitted at once, which is the quickest way."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        client.gather(client.map(abs, range(-100, 0)))
        start = time.perf_counter()
        client.gather(client.map(abs, range(cells)))
        return (time.perf_counter() - start) / cells


def hydra_multirun(folder: Path, cells: int = 100) -> float:
    folder.mkdir()
    (folder / "app.py").write_text(HYDRA_APP)
    # The first run creates the store, and the second measures start-up.
    _, few, many = (_wall([sys.executable, "app.py", "-m", f"+cell=range({n})"], folder) for n in (1, 1, cells + 1))
    return (many - few) / cells


def benchopt(folder: Path, cells: int = 500) -> float:
    def run(count: int) -> float:
        for name, text in BENCHOPT_FILES.items():
            (path := folder / str(count) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("CELLS", str(count)))
        return _wall([sys.executable, "-m", "benchopt", "run", ".", "--no-plot"], folder / str(count))

    _, few, many = map(run, (1, 2, cells + 2))
    return (many - few) / cells
