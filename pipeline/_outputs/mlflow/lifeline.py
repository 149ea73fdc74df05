"""Helper processes that end with their parent, however the parent ends.

The parent holds the helper's standard input open. When the parent closes it or dies, the helper reads the end of file.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TextIO

_KILLED_SECONDS = 2


def start(module: str, environment: Mapping[str, str]) -> subprocess.Popen[str]:
    """Run a module as a helper that the terminal's Ctrl-C does not reach. MLflow's telemetry is off by default."""
    return subprocess.Popen(
        # -P keeps files in the user's working folder from shadowing libraries.
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # MLflow's warnings would break into the progress bar, and may quote a password.
        stderr=subprocess.DEVNULL,
        env={"MLFLOW_DISABLE_TELEMETRY": "true", **os.environ, **environment},
        encoding="utf-8",
        errors="replace",
        bufsize=1,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def take(descriptor: int) -> TextIO:
    """In the helper, move standard input (0) or output (1) to a private file that no library can touch.

    Libraries print, and on Windows loading a DLL hangs while another thread is reading standard input.
    """
    private = os.dup(descriptor)
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), descriptor)
    if descriptor == 0:
        return open(private, encoding="utf-8")
    return open(private, "w", encoding="utf-8", buffering=1)


def stop(process: subprocess.Popen[str], seconds: float) -> None:
    """Close a helper's input, which tells it to exit, and kill it if it has not done so within ``seconds``."""
    assert process.stdin is not None
    try:
        process.stdin.close()
        process.wait(seconds)
    except (OSError, subprocess.TimeoutExpired):
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that waits for a dead disk cannot even be killed
            process.wait(_KILLED_SECONDS)
