"""The web application of ``marginbench ui``: MLflow's own, with a script in its page that sets the browser's defaults.

MLflow drops a saved view on Back or a reload, and returns to the state that the browser keeps. So the script puts each
experiment's view there. Only the web server imports this module.
"""

import os
from pathlib import Path

import flask
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.server import app as flask_app
from mlflow.server.fastapi_app import app

from marginbench._outputs.mlflow.saved_view import VIEW_TAG, read_view

__all__ = ["app"]

_SCRIPT = Path(__file__).with_name("browser_defaults.html.jinja")


@flask_app.before_request
def _page_with_defaults() -> flask.Response | None:
    """MLflow's one page with the script added. None leaves the request to MLflow."""
    if flask.request.path != "/":
        return None
    try:
        page = Path(flask_app.static_folder or "", "index.html").read_text(encoding="utf-8")
        client = MlflowClient(os.environ["MLFLOW_BACKEND_STORE_URI"])
        experiments = client.search_experiments(filter_string=f"tags.`{VIEW_TAG}` LIKE '%'")
    except (OSError, MlflowException):  # MLflow's page then says what is wrong
        return None
    states = {found.experiment_id: read_view(found.tags.get(VIEW_TAG)).state() for found in experiments}
    script = flask.render_template_string(_SCRIPT.read_text(encoding="utf-8"), states=states)
    return flask.Response(page.replace("<head>", f"<head>{script}", 1), headers={"Cache-Control": "no-store"})
