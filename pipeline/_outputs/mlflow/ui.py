"""``marginbench ui``: MLflow's own server on a store, on loopback, in a process that ends with this one."""

import json
import os
import queue
import secrets
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from subprocess import Popen
from typing import Any

import psutil
from sqlalchemy.exc import DBAPIError

from marginbench._config.secrets import redact
from marginbench._config.tracking import is_database, sqlite_path
from marginbench._outputs.mlflow import database, lifeline
from marginbench._outputs.mlflow.ui_port import HOST, TOKEN_HEADER, choose_port, is_our_server
from marginbench.tasks._common.errors import InputError, MarginbenchError

# MLflow's defaults start over a dozen processes, for jobs that browsing never runs.
_NO_JOBS = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
# Starts the one line of the helper's output that is meant for this process. The other lines are MLflow's log.
_REPLY_PREFIX = "marginbench-reply:"
_MLFLOW_APP, _OUR_APP = "mlflow.server.fastapi_app:app", "marginbench._outputs.mlflow.ui_app:app"
_LOG_LINES_SHOWN = 10
_START_SECONDS = 300  # it usually takes 15, but importing MLflow from a busy network disk can take minutes
_STOP_SECONDS = 5


def serve(uri: str, port: int | None = None) -> int:
    """Serve the store at a resolved URI until Ctrl-C, on ``port`` or else a free one. Returns the exit status."""
    if not is_database(uri):
        print(f"This store has its own UI: open {redact(uri)}")
        return 0
    port, token = choose_port(port), secrets.token_hex(16)
    _check_file(uri)
    print("Starting MLflow's UI...", flush=True)
    # The URI is not an argument, which other users of the machine could read.
    server = lifeline.start(__name__, {**_NO_JOBS, "MLFLOW_BACKEND_STORE_URI": uri})
    output = _HelperOutput(server)
    try:
        print(json.dumps([port, token]), file=server.stdin, flush=True)
        if (page := _wait_until_serving(server, output, port, token)) is not None:
            print(f"MLflow's UI is at http://{HOST}:{port}/{page}")
            print(
                "A sweep's own run holds its report, and its configurations follow it. Ctrl-C stops the UI.", flush=True
            )
        server.wait()
    except KeyboardInterrupt:
        return 0
    finally:
        lifeline.stop(server, _STOP_SECONDS)
    output.join(1)
    print(f"MLflow's server stopped:\n{output.last_lines()}", file=sys.stderr)
    return 1


class _HelperOutput(threading.Thread):
    """Reads all that the helper prints. ``replies`` gets its reply, and None once it has ended."""

    def __init__(self, server: Popen[str]) -> None:
        super().__init__(daemon=True)
        self.replies: queue.SimpleQueue[dict[str, str] | None] = queue.SimpleQueue()
        self._server = server
        self._log: deque[str] = deque(maxlen=_LOG_LINES_SHOWN)
        self.start()

    def run(self) -> None:
        assert self._server.stdout is not None
        with self._server.stdout as lines:
            for line in lines:
                if line.startswith(_REPLY_PREFIX):
                    self.replies.put(json.loads(line.removeprefix(_REPLY_PREFIX)))
                else:
                    self._log.append(line)
        self.replies.put(None)

    def last_lines(self) -> str:
        return redact("".join(self._log))


def _check_file(uri: str) -> None:
    path = sqlite_path(uri)
    if path is not None and not path.is_file():
        raise InputError(
            f"there is no MLflow store at {path}; start from the folder where the sweep ran, set MLFLOW_TRACKING_URI, "
            "or publish a sweep here with `marginbench report FOLDER`"
        )


def _wait_until_serving(server: Popen[str], output: _HelperOutput, port: int, token: str) -> str | None:
    """Wait until our own server answers, and return the page to open. None if the helper died first."""
    deadline = time.monotonic() + _START_SECONDS
    with suppress(queue.Empty):
        if (reply := output.replies.get(timeout=_START_SECONDS)) is None:
            return None
        if "refusal" in reply:
            raise InputError(reply["refusal"])
        while time.monotonic() < deadline:
            if server.poll() is not None:
                return None
            if is_our_server(port, token):
                return reply["page"]
            time.sleep(0.2)
    raise MarginbenchError(f"MLflow's server did not start within {_START_SECONDS} seconds\n{output.last_lines()}")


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
            return {"page": _page(None)}
        database.follow_move(path)
        latest = database.latest_experiment(path)
    except database.IncompatibleStoreError as error:
        return {"refusal": str(error)}
    except InputError as error:
        return {"refusal": f"{refusal}: {error}"}
    except DBAPIError as error:
        return {"refusal": redact(f"{refusal}: {error.orig}")}
    return {"page": _page(latest)}


def _page(experiment_id: str | None) -> str:
    """The part of the UI's address that leads to an experiment's runs, or else to the list of experiments."""
    runs = "" if experiment_id is None else f"/{experiment_id}/runs"
    return f"#/experiments{runs}?workflowType=machine_learning"


def _serve_our_app() -> None:
    """Make ``mlflow server`` start ``ui_app.py`` in place of the application that it extends.

    The command's own option takes only installed plugins. An MLflow that starts its server in another way is left to
    serve its plain page.
    """
    from mlflow import server

    if build := getattr(server, "_build_uvicorn_command", None):

        def with_our_app(*args: Any, **kwargs: Any) -> list[str]:
            return [_OUR_APP if word == _MLFLOW_APP else word for word in build(*args, **kwargs)]

        server._build_uvicorn_command = with_our_app


def _run_server() -> None:
    """The helper process: open the store, then run MLflow's command, which starts the web server as a child."""
    parent = lifeline.take(0)
    os.dup2(1, 2)  # the parent shows the last lines if the server stops
    port, token = json.loads(parent.readline())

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

    _serve_our_app()
    marking = f"--header {TOKEN_HEADER}:{token}"
    cli(["server", "--host", HOST, "--port", str(port), "--workers", "1", "--uvicorn-opts", marking])


if __name__ == "__main__":
    _run_server()
