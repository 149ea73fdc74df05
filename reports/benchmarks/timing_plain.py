"""One solve as a user's script would make it, with nothing done to the process, and then the same again.

Its argument is a file with a pickled job, and it prints the CPU seconds of both solves.
"""

import pickle
import sys
from pathlib import Path

from marginbench.tasks._worker.fold_cache import FoldCache
from marginbench.tasks._worker.job import DataPayload, Job
from marginbench.tasks._worker.warm_up import warm_up_job


def solve_seconds(job: Job) -> float:
    family = job.method.family
    fold = FoldCache().fold(job, DataPayload(dataset=None))
    return family.fit(family.build(job.method, fold.training)).solve_seconds


if __name__ == "__main__":
    wanted = pickle.loads(Path(sys.argv[1]).read_bytes())
    solve_seconds(warm_up_job(wanted.method))
    print(solve_seconds(wanted), solve_seconds(wanted))
