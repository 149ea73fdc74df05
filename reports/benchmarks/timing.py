"""Times the same solves in a sweep, under `rerun` and in a plain process, and writes reports/timing.md.

Run it on a quiet Linux machine with 6 GB free.
"""

import argparse
import os
import pickle
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from page import provenance, seconds, table, verdict
from timing_memory import IDLE_SECONDS, steady_page_faults, touch_seconds_per_mb

from marginbench._analysis.labels import method
from marginbench._analysis.power_law import PowerLaw
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.variables import ONE_THREAD

HERE = Path(__file__).resolve().parent
SWEEP = HERE / "timing.yaml"
MARGINBENCH = (sys.executable, "-m", "marginbench")
PLAIN, AGAIN, OTHER_WAYS = "plain", "plain, again", ("sweep", "rerun")
TIME_TOLERANCE, EXPONENT_TOLERANCE = 0.15, 0.05
FREE_MB = 5000  # more than the sweep and its largest solve need


def output(*command: object, **variables: str) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, env={**os.environ, **variables})


def one_round(jobs: dict[str, Job], folder: Path, order: random.Random) -> Iterator[dict[str, object]]:
    """Each solve's time in each way. Outside the sweep they run in a new order, so that drift favours no size."""
    output(*MARGINBENCH, "run", SWEEP, f"output='{folder}'")
    rows = pd.read_csv(folder / "results.csv", dtype={"key": str}).to_dict("records")
    for row in order.sample(rows, len(rows)):
        if row["status"] != "solved":
            raise SystemExit(f"{method(row)} at size {row['size']} ended {row['status']}")
        (job_file := folder / "job.pkl").write_bytes(pickle.dumps(jobs[row["key"]]))
        printed = dict(re.findall(r"(?m)^(\w+): (.*)$", output(*MARGINBENCH, "rerun", folder, row["key"])))
        plain, again = map(float, output(sys.executable, HERE / "timing_plain.py", job_file, **ONE_THREAD).split())
        times = {"sweep": row["solve_seconds"], "rerun": float(printed["solve_seconds"]), PLAIN: plain, AGAIN: again}
        print(method(row), row["size"], times, file=sys.stderr, flush=True)
        yield {"method": method(row), "size": row["size"], **times}


def page(measured: pd.DataFrame, rounds: int) -> str:
    ways = [PLAIN, *OTHER_WAYS, AGAIN]
    targets, details = [], []
    for name, rows in measured.groupby("method"):
        by_size = rows.groupby("size")[ways]
        times, spread = by_size.min(), by_size.median() / by_size.min() - 1
        exponents = {way: PowerLaw(times.index, times[way]).exponent for way in ways}
        for way in OTHER_WAYS:
            excess = (times[way] / times[PLAIN] - 1).pipe(lambda shares: shares[shares.abs().idxmax()])
            met = abs(excess) <= TIME_TOLERANCE and abs(exponents[way] - exponents[PLAIN]) <= EXPONENT_TOLERANCE
            compared = [f"{excess:+.1%}", f"{exponents[way]:.3f}", f"{exponents[PLAIN]:.3f}"]
            targets.append([f"`{name}`", way, *compared, verdict(met)])
        details += [
            [f"`{name}`", f"{size:,}", *map(seconds, line), f"{spread.loc[size].max():.0%}"]
            for size, line in times.iterrows()
        ]
    header = ["method", "timed in", "furthest from the plain time", "exponent", "plain exponent", ""]
    return "\n\n".join(
        [
            "# Timing",
            "Does a sweep time what a plain process times? The target is times within "
            f"{TIME_TOLERANCE:.0%} at every size, and exponents within {EXPONENT_TOLERANCE}.",
            table(header, targets),
            "The solves are those of [timing.yaml](benchmarks/timing.yaml). The sweep runs them on a local cluster, "
            "whose workers Dask's nanny starts. `rerun` is that command. The plain process is a new Python for each "
            "solve, on one thread, that solves a tiny problem and then the real one, with the allocator and the "
            "garbage collector left alone.",
            "## Times",
            f"Each is the least CPU time of {rounds} rounds, since other load on the machine only ever adds time. "
            "The last column shows that noise: how far a median lies above its least time, at most. A solve that is "
            "made again in the same process reuses memory that the first had to get from the system, which a sweep "
            "never does.",
            table(["method", "examples", *ways, "noise"], details),
        ]
    )


def memory_section(as_it_is: tuple[float, float], steady: tuple[float, float]) -> str:
    costs = {"this machine as it is": as_it_is, "during this benchmark": steady}
    rows = [[name, *(f"{1000 * cost:.2f} ms" for cost in pair)] for name, pair in costs.items()]
    return "\n\n".join(
        [
            "## The cost of new memory",
            "A virtual machine may hand free memory back to its host, and a solve that touches it then pays for "
            "fetching it, in a sweep and in a plain process alike. That depends on what ran in the seconds before. So "
            f"the times above are taken with huge pages off and with {FREE_MB / 1000:g} GB kept free in blocks too "
            "small to hand back. This is the CPU time to fill 1 MB of new memory:",
            table(["", f"after {IDLE_SECONDS} idle seconds", "straight after freeing it"], rows),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    rounds, start, order = parser.parse_args().rounds, time.monotonic(), random.Random(0)
    (sweep,) = compose([str(SWEEP)])
    planned = (each.job(fold) for each in make_plan(parse_settings(sweep)).configurations for fold in each.folds)
    jobs = {job.key: job for job in planned}
    as_it_is = touch_seconds_per_mb()
    with tempfile.TemporaryDirectory() as root, steady_page_faults(FREE_MB):
        steady = touch_seconds_per_mb()
        rows = [row for number in range(rounds) for row in one_round(jobs, Path(root, str(number)), order)]
    made = provenance(f"python reports/benchmarks/timing.py --rounds {rounds}", [])
    took = f"It took {(time.monotonic() - start) / 60:.0f} minutes."
    print(text := f"{page(pd.DataFrame(rows), rounds)}\n\n{memory_section(as_it_is, steady)}\n\n{made} {took}")
    (HERE.parent / "timing.md").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
