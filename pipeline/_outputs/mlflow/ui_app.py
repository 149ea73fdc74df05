"""The plug-in for ``mlflow server --app-name marginbench``: MLflow's application, with a script added to its page.

MLflow drops a saved view on Back or a reload, and returns to the state that the browser keeps. So the script puts each
experiment's view there. Only the web server imports this module.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

import flask
import psutil
from fastapi import FastAPI
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.server import app
from mlflow.server.fastapi_app import create_fastapi_app

from marginbench._outputs.mlflow.ui import COMMAND_VARIABLE, STORE_VARIABLE
from marginbench._outputs.mlflow.view import VIEW_TAG, read_view

_SCRIPT = Path(__file__).with_name("browser_defaults.html.jinja")


def create_app() -> FastAPI:
    app.before_request(_page_with_defaults)
    if command := os.environ.get(COMMAND_VARIABLE):
        threading.Thread(target=_end_with, args=[int(command)], daemon=True).start()
    return create_fastapi_app(app)


def _end_with(process_id: int) -> None:
    """Leave no server behind when ``marginbench ui`` is killed."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(process_id).wait()
    os._exit(0)


def _page_with_defaults() -> flask.Response | None:
    """MLflow's one page with the script added. None leaves the request to MLflow."""
    if flask.request.path != "/" or STORE_VARIABLE not in os.environ:
        return None
    try:
        page = Path(app.static_folder or "", "index.html").read_text(encoding="utf-8")
        client = MlflowClient(os.environ[STORE_VARIABLE])
        experiments = client.search_experiments(filter_string=f"tags.`{VIEW_TAG}` LIKE '%'")
    except (OSError, MlflowException):  # MLflow's page then says what is wrong
        return None
    states = {found.experiment_id: read_view(found.tags[VIEW_TAG]) for found in experiments}
    script = flask.render_template_string(_SCRIPT.read_text(encoding="utf-8"), states=states)
    return flask.Response(page.replace("<head>", f"<head>{script}", 1), headers={"Cache-Control": "no-store"})
