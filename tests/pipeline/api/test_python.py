"""``marginbench.run`` and ``load``, from a script, from a notebook and on the user's own client."""

import asyncio
import logging
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import hydra
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

import marginbench
from marginbench import InputError, MarginbenchError
from marginbench._plan.live_objects import packed

BASE = {"datasets": ["wine"], "folds": 2, "output": "out", "tracking": {"enabled": False}}
CELL = """
import functools
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

WORDS = {"a", "b", "c"}

@functools.cache
def label():
    return LABEL if "a" in WORDS and "b" in {"b", "c", "d"} else None

class Fixed(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), label())
"""


@pytest.fixture
def client(running):
    with Client(running["address"], set_as_default=False) as client:
        yield client


@pytest.fixture
def notebook(monkeypatch):
    """Runs code as a notebook's cell does: in a ``__main__`` that has no file."""
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))

    def cell(code):
        exec(code, vars(main))
        return main

    return cell


@pytest.mark.slow
def test_the_manuals_script_runs_without_a_main_guard_and_resumes_in_a_new_process(tmp_path):
    page = (Path(__file__).parents[3] / "docs/python.md").read_text(encoding="utf-8")
    script = re.search(r"```python\n(.*?)```", page, re.S)[1]
    script = script.replace('"folds=3"', '"folds=3", "tracking.enabled=false", "cluster.workers=1"')
    outputs = []
    for text in (script, f"# An edit that moves every line.\nUNRELATED = 1\n{script}"):
        (tmp_path / "script.py").write_text(text)
        done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        outputs.append(done.stdout)
    assert ["(9 run now)" in outputs[0], "(0 run now)" in outputs[1]] == [True, True]
    assert "['setosa' 'setosa']" in outputs[1]


@pytest.mark.slow
def test_a_notebooks_class_runs_in_an_event_loop_and_is_solved_again_only_when_it_changes(
    lab, client, notebook, capsys
):
    async def run(target):
        entry = {"name": "fixed", "_target_": target}
        return marginbench.run({**BASE, "formulations": [entry], "save": "models", "refit": True}, client=client)

    for label, by_name, solved, share in ((0, True, 2, 59), (0, False, 0, 59), (1, False, 2, 71)):
        main = notebook(f"LABEL = {label}\n{CELL}")
        sweep = asyncio.run(run("__main__.Fixed" if by_name else main.Fixed))
        assert f"({solved} run now)" in capsys.readouterr().out
        assert sweep.summary["accuracy"].tolist() == pytest.approx([share / 178])
    del main.Fixed
    for model in (sweep.model(sweep.results["key"][0]), pd.read_pickle("out/model.pkl")):
        assert model.predict(np.ones((1, 13))).tolist() == ["class_1"]
    assert client.submit(abs, -1).result() == 1
    assert "Only the script or notebook" in lab("run", "out/config.yaml").err


@pytest.mark.slow
def test_the_hash_of_a_scripts_class_is_the_same_in_every_process():
    code = f"LABEL = 0\n{CELL}\nfrom marginbench._plan.live_objects import packed\nprint(packed('', Fixed)[1])"
    runs = [subprocess.Popen([sys.executable, "-c", code], env={"PYTHONHASHSEED": seed}, stdout=-1) for seed in "12"]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second != b""


@pytest.mark.parametrize(
    "template",
    [
        "def f(x={}): pass",
        "def f(*, x={}): pass",
        "def f(): pass\nf.n = {}",
        "import numba\n@numba.njit\ndef g(): return {}\ndef f(): return g()",
        "import functools\n@functools.cache\ndef g(): return {}\ndef f(): return g()",
        "f = (lambda k: lambda: k)({})",
        "import numpy as np\nA = np.arange(5000.0)\nA[2500] = {}\ndef f(): return [A for _ in 'a']",
        "class Base:\n    def g(self): return {}\nclass f(Base):\n    def g(self): return super().g()",
        "class f:\n    @property\n    def g(self): return {}",
        "class f:\n    @staticmethod\n    def g(): return f, {}",
        "from dataclasses import dataclass\n@dataclass\nclass f:\n    x: int = {}",
        "from functools import partial\ng = partial(max, {})\ndef f(): return g",
        "from sklearn.svm import SVC\nMODEL = SVC(C={})\ndef f(): return MODEL",
        "import enum\nclass E(enum.Enum):\n    A = {}\ndef f(): return E.A",
    ],
)
def test_that_hash_covers_all_that_the_code_refers_to(notebook, template):
    first, again, other = (packed("f", notebook(template.format(value)).f)[1] for value in (1, 1, 2))
    assert first == again != other


@pytest.mark.slow
def test_local_functions_serve_as_dataset_kernel_and_solver(lab, client):
    def data(rows):
        return np.arange(2.0 * rows).reshape(rows, 2) ** 0.5, np.arange(rows) // 10

    def zero(problem):
        weights = np.zeros((problem.n_classes, problem.features.shape[1]))
        return marginbench.Solution(model=marginbench.RobustModel(weights=weights, intercept=weights[:, 0]))

    kernels = [
        {"name": "dot", "_target_": lambda X, Y: X @ Y.T},
        {"name": "flat", "_target_": lambda X, Y: 0 * X @ Y.T},
    ]
    config = {**BASE, "datasets": [{"_target_": data, "name": "line", "arguments": {"rows": 20}}], "kernels": kernels}
    config |= {"formulations": ["svc", {"name": "zero", "_target_": zero, "family": "robust"}]}
    accuracy = marginbench.run(config, client=client).summary["accuracy"].tolist()
    assert accuracy[0] > 0.8
    assert accuracy[1:] == [0.5] * 3


@pytest.mark.slow
def test_a_dict_a_file_and_the_command_give_the_same_sweep(lab, running, client):
    entry = {"_target_": LogisticRegression, "_grid_": {"C": np.array([0.5, 2])}}
    first = marginbench.run(
        {**BASE, "output": Path("first"), "formulations": ("svc", entry), "seed": range(2)}, client=client
    )
    entry = {"_target_": "sklearn.linear_model.LogisticRegression", "_grid_": {"C": [0.5, 2.0]}}
    file = lab.sweep(datasets="wine", formulations=["svc", entry], cluster=running)
    second = marginbench.run(file, overrides=["seed=[0,1]"])
    assert "(0 run now)" in lab("run", file, "seed=[0,1]").out
    columns = ["key", "accuracy", "roc_auc"]
    assert first.results[columns].equals(second.results[columns])
    for name in ("results", "summary"):
        assert list(getattr(second, name)) == list(lab.table(name))
    assert second.results["accuracy"].tolist() == pytest.approx(lab.table()["accuracy"].tolist())
    assert (len(second.exponents), "exponent" in second.exponents) == (0, True)


@pytest.mark.slow
def test_two_folders_with_a_module_of_one_name_each_run_their_own(lab, client):
    for label, share in ((0, 59), (1, 71)):
        (folder := lab.folder / f"project{label}").mkdir()
        (folder / "mine.py").write_text(f"LABEL = {label}\n{CELL}")
        file = lab.sweep(f"project{label}/sweep.yaml", datasets="wine", formulations=[{"_target_": "mine.Fixed"}])
        assert marginbench.run(file, client=client).summary["accuracy"][0] == pytest.approx(share / 178)


def test_the_callers_logging_hydra_and_import_path_are_left_alone(lab, running):
    logger = logging.getLogger("test_python")
    logger.addHandler(handler := logging.FileHandler("own.log", "w"))
    logging.getLogger("distributed").setLevel(logging.INFO)
    (lab.folder / "own.yaml").write_text("mine: 1")
    path = list(sys.path)
    with hydra.initialize_config_dir(str(lab.folder), version_base="1.3"):
        marginbench.run({**BASE, "formulations": "svc", "cluster": running})
        assert hydra.compose("own").mine == 1
    logger.warning("still logging")
    logger.removeHandler(handler)
    handler.close()
    assert (lab.folder / "own.log").read_text() == "still logging\n"
    assert (sys.path, logging.getLogger("distributed").level) == (path, logging.INFO)


@pytest.mark.slow
def test_a_client_whose_workers_are_threads_works(lab, monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with Client(processes=False, n_workers=1, threads_per_worker=1, **loopback) as client:
        assert marginbench.run({**BASE, "formulations": "svc"}, client=client).summary["models"].tolist() == [2]
    with pytest.raises(InputError, match="client is closed"):
        marginbench.run(BASE, client=client)


class Exits:
    def __init__(self):
        sys.exit("no")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": 3}, "config is a dict"),
        ({"config": "missing.yaml"}, "cannot read .*missing.yaml"),
        ({"config": {}}, "names no datasets"),
        ({"config": {**BASE, "fold": 3}}, "did you mean 'folds'"),
        ({"config": {**BASE, "c": "${nowhere}"}}, "nowhere"),
        ({"config": {**BASE, "output": "${oops"}}, "oops"),
        (
            {"config": {**BASE, "formulations": [LogisticRegression()]}},
            "formulations.0 is a LogisticRegression, .* Write an object as",
        ),
        ({"config": {**BASE, "formulations": [{"_target_": Exits}]}}, "Exits"),
        ({"config": {**BASE, "datasets": [pd.DataFrame()]}}, "is a DataFrame, .* returns"),
        ({"config": {**BASE, "datasets": [(np.eye(3), [0, 1, 0])]}}, "is a ndarray, .* returns"),
        ({"overrides": "folds=3"}, "list of texts"),
        ({"overrides": ["--help"]}, "KEY=VALUE"),
        ({"overrides": ["seed=0,1"]}, r"seed=\[0,1\]"),
        ({"overrides": ["c=("]}, "cannot read"),
        ({"overrides": ["experiment=none"]}, "unknown experiment"),
        ({"client": "tcp://127.0.0.1:1"}, "cluster.address"),
    ],
)
def test_bad_input_raises_our_error_and_writes_nothing(lab, arguments, message):
    with pytest.raises(InputError, match=message):
        marginbench.run(**{"config": BASE, **arguments})
    assert not (lab.folder / "out").exists()


def test_load_refuses_what_is_no_folder_and_changes_nothing(lab, running):
    for wrong in (None, "nowhere", "x" * 5000):
        with pytest.raises(MarginbenchError):
            marginbench.load(wrong)
    lab("run", lab.sweep(formulations="svc", save="predictions", cluster=running))
    before = {path: path.stat().st_mtime_ns for path in (lab.folder / "out").rglob("*")}
    assert len(marginbench.load(Path("out")).predictions()) == 150
    assert before == {path: path.stat().st_mtime_ns for path in (lab.folder / "out").rglob("*")}


def test_a_saved_model_keeps_its_own_kernel_function(lab, client, notebook):
    main = notebook("def kernel(X, Y): return (X @ Y.T + 1) ** 2")
    config = {**BASE, "formulations": "svc", "kernels": [{"_target_": "__main__.kernel"}], "save": "models"}
    sweep = marginbench.run({**config, "refit": True}, client=client)
    notebook("def kernel(X, Y): return 0 * X @ Y.T")
    X, y = load_wine(return_X_y=True)
    for model in (sweep.model(sweep.results["key"][0]), pd.read_pickle("out/model.pkl")):
        assert np.mean(model.predict(X) == np.char.add("class_", y.astype(str))) > 0.9
    assert not main.kernel(X, X).any()


@pytest.mark.slow
def test_an_edit_to_a_datasets_module_is_seen_though_its_folder_is_on_the_path(lab, client):
    sys.path.append(str(lab.folder))
    for rows in (20, 100):
        (lab.folder / "mine.py").write_text(
            f"def load(): return [[i % 7] for i in range({rows})], [0, 1] * ({rows} // 2)"
        )
        sweep = marginbench.run({**BASE, "datasets": [{"_target_": "mine.load"}], "formulations": "svc"}, client=client)
        assert sweep.results["n_test"].sum() == rows
