"""The refitted model in a sweep's folder: ``model.pkl``, the user's code that it needs, and ``model.json``."""

import json
import pickle
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan
from marginbench._store.files import replacing
from marginbench.tasks._families.registry import label_blind_defaults
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.keys import digest


def is_saved(plan: Plan, job: Job) -> bool:
    folder = plan.settings.output
    index = folder / "model.json"
    return index.is_file() and (folder / "model.pkl").is_file() and _key(job).encode() in index.read_bytes()


def withdraw(folder: Path) -> None:
    """Stop offering the folder's model as the sweep's."""
    (folder / "model.json").unlink(missing_ok=True)


def objection(folder: Path, replaced: Collection[str] = ()) -> str | None:
    """Why the folder's model is not to be offered as the sweep's, if it has one. ``replaced`` has configurations."""
    index = folder / "model.json"
    if not index.is_file():
        return None
    about = json.loads(index.read_bytes())
    if label_blind_defaults(about["settings"]):  # as release 0.1.0 allowed
        return "it was chosen by a rule that looks at the true label"
    return "its configuration has left the tables" if about["configuration"] in replaced else None


def save(plan: Plan, configuration: Configuration, job: Job, model: bytes, *, selected: Mapping[str, Any]) -> None:
    folder = plan.settings.output
    # model.json is removed first and written last, so that it never describes another model.
    withdraw(folder)
    shutil.rmtree(folder / "model_code", ignore_errors=True)
    sources: dict[str, bytes] = pickle.loads(plan.payloads[plan.code]) if plan.code else {}
    index = {
        "configuration": configuration.id,
        "key": _key(job),
        "settings": {**configuration.labels, **selected},
        "feature_names": plan.datasets[configuration.labels["dataset"]]["feature_names"],
        "code": sorted({f"model_code/{name.partition('/')[0]}" for name in sources}),
    }
    files = {f"model_code/{name}": source for name, source in sources.items()}
    for name, content in {**files, "model.pkl": model, "model.json": json.dumps(index, indent=2).encode()}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)


def _key(job: Job) -> str:
    """Unlike a result's key, this covers the names of the classes and columns, which the model carries."""
    return digest(job.key, job.data)
