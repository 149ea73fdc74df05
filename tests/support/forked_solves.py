"""A Dask worker's ``--preload``, after which its solves run in forks that have the libraries loaded already.

A sweep starts new processes to solve in, and each would spend seconds on imports and milliseconds on solving.
"""

import subprocess
import threading

from forking import ForkServer

# The fits load the code that Numba has compiled.
_PRELOAD = """
import cvxpy, sklearn.model_selection, sklearn.svm
from marginbench import MKLClassifier, RobustSVC
for estimator in (MKLClassifier(), RobustSVC()):
    estimator.fit([[0, 0], [0, 1], [3, 0], [3, 1], [6, 3], [6, 4]], [0, 0, 1, 1, 2, 2])
"""


class ForkingPopen(subprocess.Popen):
    """Forks for ``python -m marginbench...``, and starts any other command as usual."""

    _server = None
    _lock = threading.Lock()

    def __new__(cls, command, *arguments, **options):
        if command[-2:-1] != ["-m"] or not command[-1].startswith("marginbench."):
            return super().__new__(cls)
        with cls._lock:
            # Libraries choose their threads on import, so the server needs the environment that a solve is given.
            cls._server = cls._server or ForkServer(_PRELOAD, env=options["env"])
        return cls._server.start(f"import runpy; runpy.run_module({command[-1]!r}, run_name='__main__')", **options)


def dask_setup(worker):
    subprocess.Popen = ForkingPopen
