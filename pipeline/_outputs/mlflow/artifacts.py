"""The files of a sweep's folder as artifacts of its run, and its refitted model as an MLflow pyfunc model."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.models import Model

from marginbench import __version__
from marginbench._config.tracking import is_server
from marginbench._outputs.mlflow.ownership import SWEEP_TAG
from marginbench._store.contents import TABLES
from marginbench._store.files import is_inside
from marginbench._store.model import HOLDS_SECRET, PICKLE, description
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._common.secrets import redact
from marginbench.tasks._worker import refitted

# These quote the config, so passwords are removed from them before they are uploaded.
_WITH_CONFIG = ("report.html", "config.yaml")
_PUBLISHED = (*_WITH_CONFIG, *TABLES, "figures", "tables")
_MODEL_URI_TAG, _MODEL_KEY_TAG = "model_uri", "marginbench.model_key"
_MODEL_REQUIRES = ("cloudpickle", "numpy", "pandas", "scikit-learn", "scipy")


def publish_files(client: MlflowClient, run: Run, folder: Path) -> None:
    """Upload the folder's files, smallest first, so that a limit on size holds up the fewest."""
    run_id, location = run.info.run_id, run.info.artifact_uri
    if location.startswith("mlflow-artifacts:") and not is_server(client.tracking_uri):
        raise MarginbenchError(
            "the runs are published, but no files or model, because the experiment was created through an MLflow "
            "server, which keeps its artifacts. Set tracking.uri to that server's http(s) address, or "
            "tracking.experiment to a new name"
        )
    paths = [path for name in _PUBLISHED for path in (folder / name, *(folder / name).rglob("[!.]*"))]
    files = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file() and is_inside(path, folder)}
    for name in _listed(client, run_id) - files.keys():  # an old table would pass for a current one
        client.log_text(run_id, "The sweep no longer has this file, and MLflow's client cannot delete it.", name)
    for name, path in sorted(files.items(), key=lambda item: item[1].stat().st_size):
        if name in _WITH_CONFIG:
            client.log_text(run_id, redact(path.read_text(encoding="utf-8")), name)
        else:
            client.log_artifact(run_id, str(path), name.rpartition("/")[0] or None)


def _listed(client: MlflowClient, run_id: str) -> set[str]:
    """The run's files, without those that a user added under other names."""
    entries, files = [entry for entry in client.list_artifacts(run_id) if entry.path in _PUBLISHED], set()
    while entries:
        if (entry := entries.pop()).is_dir:
            entries += client.list_artifacts(run_id, entry.path)
        else:
            files.add(entry.path)
    return files


def publish_model(client: MlflowClient, run: Run, folder: Path) -> str:
    """Log the folder's model unless it has been logged, and point the run at it. Returns a remark for the user."""
    run_id, about, remark = run.info.run_id, description(folder), ""
    if about is not None and about.get(HOLDS_SECRET):
        remark = f" The refitted model holds a secret among its arguments, so it is only in {folder / PICKLE}"
    elif about is not None and (model_id := _model(client, run, folder, about)):
        if run.outputs is None or all(output.model_id != model_id for output in run.outputs.model_outputs):
            client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
        client.set_tag(run_id, _MODEL_URI_TAG, f"models:/{model_id}")
        client.set_tag(run_id, _MODEL_KEY_TAG, about["key"])
        return f" The refitted model is models:/{model_id}"
    if _MODEL_URI_TAG in run.data.tags:
        client.delete_tag(run_id, _MODEL_URI_TAG)
    return remark


def _model(client: MlflowClient, run: Run, folder: Path, about: dict[str, Any]) -> str | None:
    """The id of the logged model, which is logged if need be. None if it was, and a user has deleted it."""
    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    tags = {SWEEP_TAG: run.data.tags[SWEEP_TAG], "key": about["key"], "configuration": about["configuration"]}
    condition = f"tags.{SWEEP_TAG} = '{tags[SWEEP_TAG]}' AND tags.`key` = '{about['key']}'"
    for model in client.search_logged_models([experiment_id], condition):
        if model.status == "READY":
            return str(model.model_id)
        client.delete_logged_model(model.model_id)  # its upload was cut short
    if run.data.tags.get(_MODEL_KEY_TAG) == about["key"]:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        # Only copied, never unpickled here. No signature: one with column names would refuse plain arrays.
        mlflow.pyfunc.save_model(
            saved := str(Path(scratch, "model")),
            loader_module=refitted.__name__,
            data_path=str(folder / PICKLE),
            code_paths=[str(folder / path) for path in about["code"]] or None,
            pip_requirements=[f"marginbench=={__version__}", *(f"{name}=={version(name)}" for name in _MODEL_REQUIRES)],
            mlflow_model=Model(run_id=run_id),
            metadata={"feature_names": about["feature_names"], **tags},
        )
        model_id: str = client.create_logged_model(experiment_id, "refit", run_id, tags).model_id
        client.log_model_artifacts(model_id, saved)
    client.finalize_logged_model(model_id, "READY")
    return model_id
