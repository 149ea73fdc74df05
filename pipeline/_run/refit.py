"""Saving the model of a plan's refit, and telling whether the folder has it already."""

import pickle
from collections.abc import Mapping
from typing import Any

from marginbench._plan.candidates import Candidate
from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan
from marginbench._store import model
from marginbench.tasks._common.nested import with_texts
from marginbench.tasks._data.raw import names_in
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._worker.job import Fold, Job
from marginbench.tasks._worker.shipped_code import OBJECTS_FILE

ALL_ROWS = Fold(repeat=0, index=None)


def is_saved(plan: Plan, job: Job) -> bool:
    about = model.description(plan.settings.output)
    return about is not None and about["key"] == _key(job)


def is_outdated(plan: Plan, earlier: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether the plan would give the folder's model other names for classes, columns or categories, or another key.

    ``earlier`` describes the datasets as they were before this plan.
    """
    if (about := model.description(plan.settings.output)) is None:
        return False
    planned = next((found for found in plan.configurations if found.id == about["configuration"]), None)
    if planned and not planned.template.search:
        return about["key"] not in (_key(planned.job(ALL_ROWS, candidate)) for candidate in planned.candidates)
    # An earlier run's configuration, or one that searches, has no key to compare. Its dataset may be in this plan.
    name = about["settings"].get("dataset")
    return name in earlier and name in plan.datasets and names_in(earlier[name]) != names_in(plan.datasets[name])


def update_layout(plan: Plan) -> None:
    """Tell the folder's model how its dataset's file is laid out now. Its fit does not depend on that."""
    if (about := model.description(plan.settings.output)) is None:
        return
    dataset = plan.datasets.get(about["settings"].get("dataset"), {})
    if dataset.get("feature_names") == about["feature_names"] and dataset.get(model.LAYOUT) != about.get(model.LAYOUT):
        model.amend(plan.settings.output, {**about, model.LAYOUT: dataset[model.LAYOUT]})


def save(plan: Plan, configuration: Configuration, candidate: Candidate, job: Job, pickled: bytes) -> None:
    about = {
        "configuration": configuration.id,
        "key": _key(job),
        "settings": with_texts({**configuration.labels, **candidate.labels}, plan.settings.secrets.hide),
        **{key: plan.datasets[configuration.labels["dataset"]][key] for key in ("feature_names", model.LAYOUT)},
        model.HOLDS_SECRET: plan.settings.secrets.are_in(pickled),
    }
    sources = pickle.loads(plan.payloads[plan.code]) if plan.code else {}
    sources.pop(OBJECTS_FILE, None)  # the model's pickle holds those that it needs
    model.save(plan.settings.output, pickled, about, sources)


def _key(job: Job) -> str:
    """Unlike a result's key, this covers the names of the classes and columns, which the model carries."""
    # The payload's name ends with the rows' positions in their file, which the model does not carry.
    return digest(job.key, job.data.partition("+")[0])
