"""A Dask worker's ``--preload``, after which its solves run in forks that have the libraries loaded already.

A sweep starts new processes to solve in, and each would spend seconds on imports and milliseconds on solving.
"""

import subprocess
import threading

from forking import ForkServer

CHILD = "marginbench.tasks._worker.child"
# The fits load the code that Numba has compiled.
_PRELOAD = """
import cvxpy, sklearn.model_selection, sklearn.svm, marginbench.tasks._worker.runner
from marginbench import MKLClassifier, RobustSVC
for estimator in (MKLClassifier(), RobustSVC()):
    estimator.fit([[0, 0], [0, 1], [3, 0], [3, 1], [6, 3], [6, 4]], [0, 0, 1, 1, 2, 2])
"""


class ForkingPopen(subprocess.Popen):
    """Forks for the process that solves run in, and starts any other command as usual."""

    _server = None
    _lock = threading.Lock()

    def __new__(cls, command, *arguments, **options):
        if CHILD not in command:
            return super().__new__(cls)
        with cls._lock:
            # Libraries choose their threads on import, so the server needs the environment that a solve is given.
            cls._server = cls._server or ForkServer(_PRELOAD, env=options["env"])
        code = f"import runpy; runpy.run_module({CHILD!r}, run_name='__main__')"
        return cls._server.start(code, *command[command.index(CHILD) + 1 :], **options)


def dask_setup(worker):
    subprocess.Popen = ForkingPopen
