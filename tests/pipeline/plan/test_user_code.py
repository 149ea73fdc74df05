"""Modules that the calling program has imported, the hash of a script's code, and the libraries behind the targets."""

import importlib
import os
import sys
from importlib.metadata import version
from types import ModuleType

import pytest

import marginbench
from marginbench import InputError
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan import fingerprints, live_objects
from marginbench._plan.plan import make_plan

BASE = {"datasets": ["iris"], "folds": 2, "output": "out", "tracking": {"enabled": False}}
KNOB = """
from dataclasses import dataclass

K = 3
OPTIONS = {"sizes": [1]}
UNUSED = 0
WIDTH = 1
RIDGE = 1
LIMIT = 1


@dataclass
class Options:
    depth: int = 1


SETTINGS = Options()


def set_limit(limit):
    global LIMIT
    LIMIT = limit


def helper(shift=0):
    return shift


class Model:
    label = 0

    def fit(self, X, y):
        self.label = self.label + 0 * (K + OPTIONS["sizes"][0] + SETTINGS.depth + LIMIT + helper())

    def predict(self, X):
        return [self.label] * len(X)


def kernel(X, Y):
    return WIDTH * X @ Y.T


def solve(problem):
    return RIDGE


def load():
    return [[row % 7] for row in range(10 * K)], [0, 1] * 5 * K
"""
ORDINARY = """
import functools, itertools, logging, os, threading, time
import numpy as np
from rich.console import Console
from sklearn.base import BaseEstimator, ClassifierMixin

print("imported")
LOG, CONSOLE, LOCK = logging.getLogger(__name__), Console(), threading.Lock()
STARTED, RANDOM, IDS = time.time_ns(), np.random.default_rng(0), itertools.count()
CACHE, HISTORY, CALLS, TABLE = {}, [], 0, None


def memoised(function):
    known = {}

    @functools.wraps(function)
    def wrapper(n):
        wrapper.calls += 1
        return known.setdefault(n, function(n))

    wrapper.calls = 0
    return wrapper


@memoised
def square(n, seen=[]):
    seen.append(n)
    return n * n


@functools.cache
def cube(n):
    return n**3


class Statistics:
    def __init__(self):
        self.fits = 0

    def count(self):
        self.fits += self.step

    @functools.cached_property
    def step(self):
        return 1


STATISTICS, DOUBLE = Statistics(), np.vectorize(cube)


class Model(ClassifierMixin, BaseEstimator):
    instances = 0

    def __init__(self):
        Model.instances += 1

    def fit(self, X, y):
        global CALLS, TABLE
        with LOCK:
            CALLS += 1
            TABLE = TABLE or [square(2), cube(2), DOUBLE([1])]
            CACHE[len(X)] = RANDOM.normal()
        HISTORY.append((next(IDS), STARTED))
        STATISTICS.count()
        LOG.info("fitted")
        CONSOLE.log("fitted")
        return self

    def predict(self, X):
        return [0] * len(X)
"""


@pytest.fixture
def imported(lab):
    """Writes a module in the working folder and imports it, as a script would."""
    sys.path.append(str(lab.folder))

    def module(name, source):
        (lab.folder / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return module


@pytest.fixture
def script(monkeypatch):
    """Runs code in a new ``__main__``."""

    def run(code):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        exec(code, vars(main))
        return main

    return run


def plan_of(lab, **keys):
    return make_plan(parse_settings(compose([lab.sweep(**keys)])[0]))


def test_each_change_that_workers_would_miss_is_refused_by_name(lab, imported):
    knob = imported("knob", KNOB)
    knob.K = knob.UNUSED = knob.WIDTH = knob.RIDGE = knob.SETTINGS.depth = knob.Model.label = 2
    knob.OPTIONS["sizes"].append(2)
    knob.set_limit(2)
    knob.helper = lambda shift=0: 1
    formulations = ["svc", {"_target_": knob.Model}, {"_target_": knob.solve, "family": "robust"}]
    names = ("K", "LIMIT", "Model", "OPTIONS", "RIDGE", "SETTINGS", "WIDTH", "helper")
    with pytest.raises(InputError, match=f"changed {', '.join(f'knob.{name}' for name in names)} since"):
        marginbench.run({**BASE, "formulations": formulations, "kernels": [{"_target_": knob.kernel}]})
    assert not (lab.folder / "out").exists()


def test_a_write_by_a_method_of_an_unused_class_hides_no_change(lab, imported):
    imported("knob", f"{KNOB}\nclass Unused:\n    def fit(self): OPTIONS['fits'] = 1").OPTIONS["sizes"] = [70]
    with pytest.raises(InputError, match=r"changed knob\.OPTIONS since"):
        plan_of(lab, formulations=[{"_target_": "knob.Model"}])


def test_a_change_is_found_through_a_scripts_class(lab, imported, script):
    imported("knob", KNOB)
    script("import knob\nknob.K = knob.WIDTH = knob.RIDGE = 90\nclass Mine(knob.Model):\n    def fit(*_): knob.RIDGE")
    with pytest.raises(InputError, match=r"changed knob\.K, knob\.RIDGE since"):
        plan_of(lab, formulations=[{"_target_": "__main__.Mine"}])


def test_a_datasets_module_that_was_edited_is_refused_until_it_is_reloaded(lab, imported):
    knob = imported("knob", KNOB)
    (lab.folder / "knob.py").write_text(KNOB.replace("K = 3", "K = 10"))
    with pytest.raises(InputError, match=r"knob\.K since .* reload"):
        plan_of(lab, datasets=[{"name": "mine", "_target_": "knob.load"}])
    importlib.reload(knob)
    assert plan_of(lab, datasets=[{"name": "mine", "_target_": "knob.load"}]).datasets["mine"]["rows"] == 100


def test_a_datasets_function_gets_the_programs_value(lab, imported):
    imported("knob", KNOB).K = 9
    os.utime(lab.folder / "knob.py", (0, 0))
    assert plan_of(lab, datasets=[{"name": "mine", "_target_": "knob.load"}]).datasets["mine"]["rows"] == 90


@pytest.mark.slow
def test_a_module_whose_caches_and_logs_were_used_keeps_its_keys(lab, imported):
    (lab.folder / "ordinary.py").write_text(ORDINARY)
    untouched = plan_of(lab, formulations=[{"_target_": "ordinary.Model"}])
    del sys.modules["ordinary"]
    ordinary = imported("ordinary", ORDINARY)
    ordinary.LOG.setLevel("DEBUG")
    ordinary.Model().fit([[0]], [0]).get_params()
    used = plan_of(lab, formulations=[{"_target_": "ordinary.Model"}])
    assert used.configurations[0].content == untouched.configurations[0].content


@pytest.mark.slow
def test_a_module_that_starts_a_sweep_when_imported_is_refused(imported):
    config = {**BASE, "formulations": [{"_target_": "eager.Model"}]}
    with pytest.raises(InputError, match=r"cannot import eager: .*importing it starts a sweep"):
        imported("eager", f"{KNOB}\nimport marginbench\nmarginbench.run({config})")


def test_functions_that_refer_to_each_other_are_each_hashed_once(script, monkeypatch):
    names = [f"f{number}" for number in range(30)]
    code = "\n".join(f"def {name}(): return {', '.join(names)}" for name in names)
    visited, variables = [], fingerprints._variables
    monkeypatch.setattr(fingerprints, "_variables", lambda function: visited.append(function) or variables(function))
    first, again, other = (live_objects.packed("f0", script(text).f0)[1] for text in (code, code, f"{code}, 1"))
    assert first == again != other
    assert len(visited) == 3 * len(names)


def test_the_hash_tells_apart_like_parts_of_two_cycles(script):
    code = "A, B = [1], [2]\nA.append([A])\nB.append([B])\nSTART = {}[1]\ndef f(): return A, B, START"
    first, again, other = (live_objects.packed("f", script(code.format(name)).f)[1] for name in "AAB")
    assert first == again != other


def test_the_hash_does_not_depend_on_the_order_of_a_set_whose_members_form_a_cycle(script):
    code = "class Node:\n    def __hash__(self): return 0\nA, B = Node(), Node()\nA.n, A.to, B.n, B.to = 1, B, 2, A\n"
    first, second = (script(f"{code}S = {{{order}}}\ndef f(): return S").f for order in ("A, B", "B, A"))
    assert [node.n for node in first()] != [node.n for node in second()]
    assert live_objects.packed("f", first)[1] == live_objects.packed("f", second)[1]


def test_a_plan_names_the_libraries_behind_its_targets(lab, script):
    (lab.folder / "kernels.py").write_text("import json, inner\ndef dot(X, Y): return X @ Y.T")
    (lab.folder / "inner.py").write_text("def unused():\n    from yaml import safe_load\n    import not_installed")
    script(
        "import threading, psutil\nLOCK = threading.Lock()\n"
        "def load(): return LOCK and psutil and ([[row % 7] for row in range(20)], [0, 1] * 10)"
    )
    nested = {"_target_": "marginbench.MKLClassifier", "kernels": {"_target_": "sklearn.gaussian_process.kernels.RBF"}}
    plan = plan_of(
        lab,
        datasets=[{"_target_": "__main__.load"}],
        kernels=[{"_target_": "kernels.dot"}],
        formulations=["svc", nested],
    )
    assert plan.libraries == {name: version(name) for name in ("PyYAML", "psutil", "scikit-learn")}
    assert plan_of(lab).libraries == {}
