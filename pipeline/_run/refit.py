"""Saving the model of a plan's refit, and telling whether the folder has it already."""

import pickle

from marginbench._plan.candidates import Candidate
from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan
from marginbench._store import model
from marginbench.tasks._common.nested import with_texts
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.keys import digest
from marginbench.tasks._worker.shipped_code import OBJECTS_FILE


def is_saved(plan: Plan, job: Job) -> bool:
    about = model.description(plan.settings.output)
    return about is not None and about["key"] == _key(job)


def save(plan: Plan, configuration: Configuration, candidate: Candidate, job: Job, pickled: bytes) -> None:
    about = {
        "configuration": configuration.id,
        "key": _key(job),
        "settings": with_texts({**configuration.labels, **candidate.labels}, plan.settings.secrets.hide),
        "feature_names": plan.datasets[configuration.labels["dataset"]]["feature_names"],
        model.HOLDS_SECRET: plan.settings.secrets.are_in(pickled),
    }
    sources = pickle.loads(plan.payloads[plan.code]) if plan.code else {}
    sources.pop(OBJECTS_FILE, None)  # the model's pickle holds those that it needs
    model.save(plan.settings.output, pickled, about, sources)


def _key(job: Job) -> str:
    """Unlike a result's key, this covers the names of the classes and columns, which the model carries."""
    return digest(job.key, job.data)
