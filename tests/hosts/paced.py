"""A user's solver, which is the real one at a pace that the script sets. It travels to the workers with the sweep."""

import hashlib
import os
import socket
import time
from pathlib import Path

from marginbench import RobustProblem, Solution
from marginbench.tasks._families.robust.tuned import robust_ipm


def solve(problem: RobustProblem, tol: float) -> Solution:
    """Log the start. Take a second more while the file ``slow`` exists, and on two classes wait while ``hold`` does."""
    if "PACE_FOLDER" in os.environ:
        folder = Path(os.environ["PACE_FOLDER"])
        name = hashlib.sha256(problem.features.tobytes() + repr(problem.nu).encode()).hexdigest()[:12]
        with open(folder / "starts", "a") as log:
            print(socket.gethostname(), os.environ.get("SLURM_JOB_ID", "-"), name, problem.n_classes, file=log)
        if (folder / "slow").exists():
            time.sleep(1)
        while problem.n_classes == 2 and (folder / "hold").exists():
            time.sleep(0.1)
    return robust_ipm(problem, tol=tol)
