"""``marginbench ui``: MLflow's own server on a store, on loopback, in a process that ends with this one."""

import json
import os
import socket
import sqlite3
import sys
import threading
import time
from collections import deque
from contextlib import closing, suppress
from subprocess import Popen

import psutil

from marginbench._config.tracking import is_database, redact, sqlite_path
from marginbench._outputs.mlflow import database, lifeline, view
from marginbench.tasks._common.errors import InputError

_HOST = "127.0.0.1"
# MLflow's defaults start over a dozen processes, for jobs that browsing never runs.
_LIGHT = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def serve(uri: str, port: int) -> int:
    """Serve the store at a resolved URI until Ctrl-C. Returns the exit status."""
    if not is_database(uri):
        print(f"This store has its own UI: open {redact(uri)}")
        return 0
    _check_port(port)
    page = _first_page(uri)
    print("Starting MLflow's UI...", flush=True)
    # The URI is not an argument, which other users of the machine could read.
    server = lifeline.start(__name__, {**_LIGHT, "MLFLOW_BACKEND_STORE_URI": uri})
    last_lines: deque[str] = deque(maxlen=10)
    reader = threading.Thread(target=last_lines.extend, args=(server.stdout,), daemon=True)
    reader.start()
    try:
        print(json.dumps(port), file=server.stdin, flush=True)
        if _comes_up(server, port):
            print(f"MLflow's UI is at http://{_HOST}:{port}/{page}")
            print("The + beside a sweep shows its configurations. Ctrl-C stops the UI.", flush=True)
        server.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        lifeline.stop(server, 5)
    reader.join(1)
    print(f"MLflow's server stopped:\n{redact(''.join(last_lines))}", file=sys.stderr)
    return 1


def _check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"the port must be from 1 to 65535, not {port}")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"cannot use port {port}: {os.strerror(error.errno or 0)}; choose another with --port"
        ) from None


def _first_page(uri: str) -> str:
    """The runs of the experiment that was last published to. Refuses a SQLite file that is no store."""
    path = sqlite_path(uri)
    if path is None:
        return view.page()
    if not path.is_file():
        raise InputError(
            f"there is no MLflow store at {path}; start from the folder where the sweep ran, set MLFLOW_TRACKING_URI, "
            "or publish a sweep here with `marginbench report FOLDER`"
        )
    try:
        database.follow_move(path)
        with closing(sqlite3.connect(path)) as store:
            latest = store.execute(
                "SELECT experiment_id, experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?) "
                "FROM runs WHERE lifecycle_stage = 'active' ORDER BY end_time DESC LIMIT 1",
                (view.VIEW_TAG,),
            ).fetchone()
    except sqlite3.Error as error:
        raise InputError(f"cannot open {path} as an MLflow store: {error}") from None
    return view.page(str(latest[0]), has_view=bool(latest[1])) if latest else view.page()


def _comes_up(server: Popen[str], port: int) -> bool:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return True
        time.sleep(0.2)
    return False


def _run_server() -> None:
    """The helper process: MLflow's command, which starts the web server as its child."""
    parent = lifeline.take(0)
    os.dup2(1, 2)  # the parent shows the last lines if the server stops
    port = json.loads(parent.readline())

    def end_with_parent() -> None:
        parent.read()
        children = psutil.Process().children(recursive=True)
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        psutil.wait_procs(children, timeout=2)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    from mlflow.cli import cli

    cli(["server", "--host", _HOST, "--port", str(port), "--workers", "1"])


if __name__ == "__main__":
    _run_server()
