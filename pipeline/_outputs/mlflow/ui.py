"""``marginbench ui``: MLflow's own server on a store, on loopback, in a process that ends with this one."""

import json
import os
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from subprocess import Popen

import psutil
from sqlalchemy.exc import DBAPIError

from marginbench._config.tracking import is_database, redact, sqlite_path
from marginbench._outputs.mlflow import database, lifeline, view
from marginbench.tasks._common.errors import InputError

_HOST = "127.0.0.1"
# MLflow's defaults start over a dozen processes, for jobs that browsing never runs.
_NO_JOBS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
# Starts the one line of the helper's output that is meant for this process. The other lines are MLflow's log.
_REPLY_PREFIX = "marginbench-reply:"
_LOG_LINES_SHOWN = 10
_STOP_SECONDS = 5


def serve(uri: str, port: int) -> int:
    """Serve the store at a resolved URI until Ctrl-C. Returns the exit status."""
    if not is_database(uri):
        print(f"This store has its own UI: open {redact(uri)}")
        return 0
    _check_port(port)
    _check_file(uri)
    print("Starting MLflow's UI...", flush=True)
    # The URI is not an argument, which other users of the machine could read.
    server = lifeline.start(__name__, {**_NO_JOBS, "MLFLOW_BACKEND_STORE_URI": uri})
    last_lines: deque[str] = deque(maxlen=_LOG_LINES_SHOWN)
    reader = threading.Thread(target=last_lines.extend, args=(server.stdout,), daemon=True)
    try:
        print(json.dumps(port), file=server.stdin, flush=True)
        page = _receive_first_page(server, last_lines)
        reader.start()
        if page is not None and _wait_until_listening(server, port):
            print(f"MLflow's UI is at http://{_HOST}:{port}/{page}")
            print("The + beside a sweep shows its configurations. Ctrl-C stops the UI.", flush=True)
        server.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        lifeline.stop(server, _STOP_SECONDS)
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


def _check_file(uri: str) -> None:
    path = sqlite_path(uri)
    if path is not None and not path.is_file():
        raise InputError(
            f"there is no MLflow store at {path}; start from the folder where the sweep ran, set MLFLOW_TRACKING_URI, "
            "or publish a sweep here with `marginbench report FOLDER`"
        )


def _receive_first_page(server: Popen[str], log: deque[str]) -> str | None:
    """Wait for the helper to open the store, and raise its refusal if there is one. None if it died first."""
    assert server.stdout is not None
    for line in server.stdout:
        if line.startswith(_REPLY_PREFIX):
            reply: dict[str, str] = json.loads(line.removeprefix(_REPLY_PREFIX))
            if "refusal" in reply:
                server.stdout.close()
                raise InputError(reply["refusal"])
            return reply["page"]
        log.append(line)
    return None


def _wait_until_listening(server: Popen[str], port: int) -> bool:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return True
        time.sleep(0.2)
    return False


def _open_store(uri: str) -> dict[str, str]:
    """The helper's reply: the ``page`` of the experiment last published to, or the ``refusal`` of a database.

    This needs MLflow, so it runs in the helper, which has to import MLflow anyway.
    """
    path = sqlite_path(uri)
    refusal = f"cannot open {path or redact(uri)} as an MLflow store"
    try:
        if not database.check_schema(uri):
            return {"refusal": f"{refusal}: it is empty; publish a sweep to it with `marginbench report FOLDER`"}
        if path is None:
            return {"page": view.page()}
        database.follow_move(path)
        latest = database.latest_experiment(path, view.VIEW_TAG)
    except database.IncompatibleStoreError as error:
        return {"refusal": str(error)}
    except DBAPIError as error:
        return {"refusal": redact(f"{refusal}: {error.orig}")}
    except ImportError as error:  # of the database's driver
        return {"refusal": f"{refusal}: {error}"}
    return {"page": view.page(latest.id, has_view=latest.has_tag) if latest else view.page()}


def _run_server() -> None:
    """The helper process: open the store, then run MLflow's command, which starts the web server as a child."""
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
    reply = _open_store(os.environ["MLFLOW_BACKEND_STORE_URI"])
    print(_REPLY_PREFIX + json.dumps(reply), flush=True)
    if "refusal" in reply:
        os._exit(1)  # before the server, which would migrate the database or add its tables to it
    from mlflow.cli import cli

    cli(["server", "--host", _HOST, "--port", str(port), "--workers", "1"])


if __name__ == "__main__":
    _run_server()
