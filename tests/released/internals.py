"""All that these tests need from marginbench's private modules. When one of those moves, only this file changes."""

import hashlib
import json
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from marginbench import RobustSVC
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan import user_code
from marginbench._plan.plan import make_plan
from marginbench._run.execution import Tally
from marginbench.tasks._common.catalog import catalog, locate
from marginbench.tasks._data import preparation
from marginbench.tasks._families.registry import FAMILIES, declared_revisions
from marginbench.tasks._kernels import fitted


def revisions():
    """Those that the code declares. ``labels`` stands for what a user's classifier is given, which keys hold itself."""
    return {**declared_revisions(), "labels": 2}


def planned(*arguments):
    """The configurations that ``marginbench plan ARGUMENTS`` counts, by id.

    ``keys`` and ``problems`` go fold by fold, and within a fold candidate by candidate, as ``inner_keys`` do.
    """
    (sweep,) = compose([*arguments, "tracking.enabled=false"])
    configurations = {}
    for configuration in make_plan(parse_settings(sweep)).configurations:
        places = [(fold, candidate) for fold in configuration.folds for candidate in configuration.candidates]
        jobs = [configuration.job(*place) for place in places]
        inner_jobs = [job for place in places if configuration.selects for job in configuration.inner_jobs(*place)]
        configurations[configuration.id] = {
            "labels": dict(configuration.labels),
            "keys": [job.key for job in jobs],
            "problems": [job.problem for job in jobs],
            "inner_keys": [job.key for job in inner_jobs],
        }
    return configurations


def script_keys():
    """The keys that script.yaml gives to each class in script.py, when that is the running script."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        exec(Path("script.py").read_text(), vars(sys.modules["__main__"]))
        return {found["labels"]["formulation"]: found["keys"] for found in planned("script.yaml").values()}
    finally:
        sys.modules["__main__"] = main


def planned_digest(*arguments):
    """One hash of all the configuration ids, keys and problems that ``planned`` gives, whatever the grid's order."""
    hashes = {
        id_: [found["keys"], found["problems"], found["inner_keys"]] for id_, found in planned(*arguments).items()
    }
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def _hash_of_our_code(found, declared_hash=user_code._declared_hash):
    """Commit 9ec8f12 knew mkl_newton, as a ``_target_``, by a hash of its file."""
    entry = catalog("formulations")["mkl_newton"]
    return (
        "63e3c1a850756fb8c252"
        if entry["revision"] == 1 and found is locate(entry["_target_"])
        else declared_hash(found)
    )


@contextmanager
def declaring(wanted):
    """Make this process declare the ``wanted`` revisions, which are named as in ``revisions()``."""
    entries = catalog("formulations")
    changed = {name: {**entry, "revision": wanted[name]} for name, entry in entries.items() if name in wanted}
    with (
        patch.dict(entries, changed),
        patch.object(preparation, "REVISION", wanted["preparation"]),
        patch.object(fitted, "REVISION", wanted["kernels"]),
        patch.object(RobustSVC, "_revision", wanted.get("RobustSVC", 1)),
        patch.object(user_code, "_declared_hash", _hash_of_our_code),
        ExitStack() as families,
    ):
        if wanted.get("labels", 1) == 1:
            families.enter_context(
                patch.object(FAMILIES["classifier"], "on_dataset", lambda formulation, **_: formulation)
            )
        for name in FAMILIES.keys() & wanted.keys():
            families.enter_context(patch.object(FAMILIES[name], "revision", wanted[name]))
        yield


def without_drawing():
    """A context in which commands write no report.html and no figures, which take most of their time."""
    return patch("marginbench._outputs.html.build.write_report")


def without_solving():
    """A context in which ``run`` plans and writes its tables, but starts no cluster."""
    return patch("marginbench._api.running.execute", return_value=Tally())


def forget_targets():
    """Empty the cache of imported ``_target_``s."""
    locate.cache_clear()
