"""The refitted model of a sweep, as an MLflow pyfunc model."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from marginbench import __version__
from marginbench._outputs.mlflow.failures import is_missing_endpoint
from marginbench._outputs.mlflow.observer import PublishingObserver
from marginbench._outputs.mlflow.store import Store
from marginbench._store.model import HOLDS_SECRET, PICKLE, chosen_with_true_labels, description
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._worker import refitted

_URI_TAG, _KEY_TAG = "model_uri", "marginbench.model_key"
_REQUIRED = ("cloudpickle", "numpy", "pandas", "scikit-learn", "scipy")


def publish_model(store: Store, run_id: str, folder: Path, sweep_id: str, observer: PublishingObserver) -> str:
    """Log the folder's model unless it has been logged, and point the run at it. Returns a remark for the user."""
    run, about = store.client.get_run(run_id), description(folder)
    if about is not None and about.get(HOLDS_SECRET):
        _stop_offering(store, run)
        return f" The refitted model holds a secret among its arguments, so it is only in {folder / PICKLE}"
    if about is None or chosen_with_true_labels(about):
        _stop_offering(store, run)
        return ""
    tags = {"sweep_id": sweep_id, "key": about["key"], "configuration": about["configuration"]}
    try:
        model_id = _find(store, tags)
        if model_id is None and run.data.tags.get(_KEY_TAG) != about["key"]:
            model_id = _log(store, run_id, folder, about, tags, observer)
    except MlflowException as error:
        if not is_missing_endpoint(error):
            raise
        raise MarginbenchError(
            "the runs and files are published, but not the refitted model, because the server's MLflow is older than "
            "3.0 and has no logged models. Upgrade the server, or set tracking.uri to another store. "
            f"The model is in {folder / PICKLE}"
        ) from None
    if model_id is None:  # it was logged, and a user has deleted it
        _stop_offering(store, run)
        return ""
    if run.outputs is None or all(output.model_id != model_id for output in run.outputs.model_outputs):
        store.client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    store.tag(run_id, {_URI_TAG: f"models:/{model_id}", _KEY_TAG: about["key"]})
    return f" The refitted model is models:/{model_id}"


def _stop_offering(store: Store, run: Run) -> None:
    if run.data.tags.get(_URI_TAG):
        store.client.delete_tag(run.info.run_id, _URI_TAG)


def _find(store: Store, tags: dict[str, str]) -> str | None:
    condition = f"tags.sweep_id = '{tags['sweep_id']}' AND tags.`key` = '{tags['key']}'"
    found = None
    for model in store.client.search_logged_models([store.experiment_id], condition):
        if model.status == "READY":
            found = model.model_id
        else:  # its upload was cut short
            store.client.delete_logged_model(model.model_id)
    store.alive()
    return found


def _log(
    store: Store, run_id: str, folder: Path, about: dict[str, Any], tags: dict[str, str], observer: PublishingObserver
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model")
        # Only copied, never unpickled here. No signature: one with column names would refuse plain arrays.
        mlflow.pyfunc.save_model(
            str(saved),
            loader_module=refitted.__name__,
            data_path=str(folder / PICKLE),
            code_paths=[str(folder / path) for path in about["code"]] or None,
            pip_requirements=[f"marginbench=={__version__}", *(f"{name}=={version(name)}" for name in _REQUIRED)],
            mlflow_model=Model(run_id=run_id),
            metadata={"feature_names": about["feature_names"], **tags},
        )
        model = store.client.create_logged_model(store.experiment_id, "refit", run_id, tags)
        store.alive()
        with observer.uploading("the refitted model", sum(path.stat().st_size for path in saved.rglob("*"))):
            store.client.log_model_artifacts(model.model_id, str(saved))
    store.alive()
    store.client.finalize_logged_model(model.model_id, "READY")
    return model.model_id
