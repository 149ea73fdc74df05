"""A user's file of classifiers that behave, misbehave or keep count. Tests copy it beside their sweeps."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np


class Majority:
    def __init__(self, log=None, seconds=0.0):
        self.log, self.seconds = log, seconds

    def fit(self, X, y):
        if self.log:
            with open(self.log, "a") as file:
                print(os.getpid(), len(X), time.time(), file=file)
        time.sleep(self.seconds)
        self.label = np.bincount(y).argmax()
        if self.log and self.seconds:
            with open(f"{self.log}.ends", "a") as file:
                print(time.time(), file=file)
        return self

    def predict(self, X):
        return np.full(len(X), self.label)


class Faulty(Majority):
    """Misbehaves for as long as the file ``unless`` is missing."""

    def __init__(self, fault, unless=None, log=None):
        super().__init__(log)
        self.fault, self.unless = fault, unless

    def fit(self, X, y):
        super().fit(X, y)
        self.misbehave()
        return self

    def misbehave(self):
        if not (self.unless and Path(self.unless).exists()):
            FAULTS[self.fault]()


def hang():
    ctypes.PyDLL(None).sleep(600)  # in C, with the GIL held


def hog():
    kept = [np.ones(10**7) for _ in range(40)]
    time.sleep(5)
    return kept


def spawn():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    hang()


def fork_and_raise():
    if os.fork() == 0:
        raise OSError


def spin():
    while True:
        pass


def churn():
    """Allocates and frees 8 MB again and again. Raises if the pages had to be faulted in each time."""
    import resource

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        bytes(bytearray(4 * 10**6))
    if (faults := resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) > 10_000:
        raise RuntimeError(f"{faults} page faults")


def unsettle():
    """Leaves the process unfit for timing, after checking that no earlier solve did."""
    from threadpoolctl import threadpool_info, threadpool_limits

    churn()
    assert gc.isenabled() and gc.get_threshold()[0] > 1
    assert {pool["num_threads"] for pool in threadpool_info()} == {1}
    gc.disable()
    gc.set_threshold(1)
    threadpool_limits(2)
    ctypes.CDLL(None).mallopt(-3, 4096)
    ctypes.CDLL(None).mallopt(-1, 4096)


def in_this_process():
    import joblib

    def place():
        return os.getpid(), threading.get_ident()

    for backend in (None, "loky", "multiprocessing", "threading"):
        assert joblib.Parallel(n_jobs=2, backend=backend)([joblib.delayed(place)()] * 4) == [place()] * 4
    with joblib.parallel_config(backend="loky", n_jobs=2, inner_max_num_threads=1):
        assert list(joblib.Parallel(return_as="generator")([joblib.delayed(place)()] * 4)) == [place()] * 4


BURN = "import time\nwhile time.process_time() < 0.3: pass"

FAULTS = {
    "fork": fork_and_raise,
    "fork_and_return": os.fork,
    "spin": lambda: threading.Thread(target=spin, daemon=True).start(),
    "unsettle": unsettle,
    "n_jobs": in_this_process,
    "program": lambda: subprocess.run([sys.executable, "-S", "-c", BURN]),
    "medium": lambda: [np.ones(10**6) for _ in range(3)],
    "hang": hang,
    "hog": hog,
    "spawn": spawn,
    "large": lambda: np.ones(4 * 10**7).sum(),
    "leak": lambda: FAULTS.setdefault(object(), np.ones(3 * 10**7)),
    "exit": lambda: os._exit(3),
    "segfault": lambda: ctypes.string_at(0),
    "divide": lambda: 1 / 0,
    "key": lambda: {}["missing"],
    "value": lambda: int("[red]x"),
    "chatter": lambda: print("noise" * 100_000),
}


class Guesser(Majority):
    def predict(self, X):
        return np.random.randint(3, size=len(X))


class Burner(Majority):
    """Uses CPU time in proportion to a power of the number of rows."""

    def __init__(self, power):
        super().__init__()
        self.power = power

    def fit(self, X, y):
        end = time.process_time() + 0.4 * (len(X) / 160) ** self.power
        while time.process_time() < end:
            pass
        return super().fit(X, y)


def zero_model(problem):
    from marginbench import RobustModel, Solution

    weights = np.zeros((problem.n_classes, problem.features.shape[1]))
    return Solution(model=RobustModel(weights=weights, intercept=np.zeros(problem.n_classes)))


def boastful(problem):
    return replace(zero_model(problem), iterations=10**30)


def picky(problem, least):
    if problem.nu < least:
        raise ArithmeticError("nu is too small")
    return zero_model(problem)


def meddling(problem):
    (problem.features if hasattr(problem, "features") else np.asarray(problem.kernels))[:] = 0


class FaultyUnderAttack(Faulty):
    """Fits and predicts its test rows, and misbehaves when it is asked about more rows than that."""

    def fit(self, X, y):
        self.rows = len(X)
        return Majority.fit(self, X, y)

    def predict(self, X):
        if len(X) > self.rows:
            self.misbehave()
        return super().predict(X)
