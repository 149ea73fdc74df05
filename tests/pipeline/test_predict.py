"""``marginbench predict``, and the models that it uses."""

import io
import json
import pickle
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import marginbench
from marginbench._store import model
from marginbench.tasks._data.preparation import Encoder
from marginbench.tasks._data.raw import RawFeatures
from marginbench.tasks._families.classifier.predictor import ClassifierPredictor
from marginbench.tasks._worker.refitted import Refitted

LOGISTIC = {"name": "logistic", "_target_": "sklearn.linear_model.LogisticRegression"}
NOISY = """
class Noisy:
    def fit(self, X, y):
        self.label = y[0]

    def predict(self, X):
        print("predicting")
        return [self.label] * len(X)
"""


@pytest.fixture(autouse=True)
def _bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)


@pytest.fixture
def homes(lab):
    rng = np.random.default_rng(0)
    kind = np.resize([0, 1, 2], 45)
    frame = pd.DataFrame({"id": [f"{row:03}" for row in range(45)], "size": (kind + rng.normal(0, 0.3, 45)).round(3)})
    frame = frame.assign(housing=rng.choice(["own", "rent"], 45), status=np.array(["late", "-1", "=good"])[kind])
    frame.loc[7, "housing"] = "boat"
    frame.to_csv("homes.csv", index=False)
    return frame


class Sign:
    def scores(self, examples):
        return examples.features * [-1, 1]

    def __call__(self, examples):
        return self.scores(examples).argmax(axis=1)


@pytest.fixture
def folder(lab, monkeypatch):
    """One with a model that needs no sweep, and new.csv for it."""
    encoder = Encoder(origins=np.arange(1), fill=np.zeros(1), indicators=np.arange(0), levels=np.arange(0))
    raw = RawFeatures(names=("x",), categories={})
    refitted = Refitted(raw=raw, encoder=encoder, predictor=Sign(), class_names=np.array(["no", "+1"]))
    about = {"configuration": "c", "key": "k", "settings": {}, "feature_names": ["x"]}
    model.save(Path("out"), pickle.dumps(refitted), about, {})
    Path("new.csv").write_text("x,id\n-2,007\n3,=1+1\n")
    return Path("out")


def test_ids_and_classes_stay_text(lab, folder, monkeypatch):
    monkeypatch.setattr("marginbench._cli.predict._BATCH_ROWS", 1)
    expected = "id,predicted,score_+1,score_no\n007,no,-2.0,2.0\n'=1+1,+1,3.0,-3.0\n"
    assert lab("predict", folder, "new.csv").out == expected
    ran = lab("predict", folder, "--output", "out/mine.csv", "new.csv", "separator=,")
    assert (ran.out, Path("out/mine.csv").read_text()) == ("", expected)


@pytest.mark.parametrize(
    "output", ["new.csv", "link.csv", "out/model.pkl", "out/results.csv", "out/tables/a.csv", "out"]
)
def test_it_overwrites_neither_its_input_nor_the_folders_files(lab, folder, output):
    Path("link.csv").hardlink_to("new.csv")
    before = {path: path.is_file() and path.read_bytes() for path in lab.folder.rglob("*")}
    assert lab("predict", folder, "new.csv", "--output", output).status == 2
    assert {path: path.is_file() and path.read_bytes() for path in lab.folder.rglob("*")} == before


def test_bad_rows_leave_the_output_as_it_was_and_a_key_mends_them(lab, folder):
    Path("new.csv").write_text("x,id\n1,a\nunknown,b\n")
    Path("said.csv").write_text("earlier")
    ran = lab("predict", folder, "new.csv", "--output", "said.csv")
    assert (ran.status, Path("said.csv").read_text()) == (2, "earlier")
    assert all(words in ran.err for words in ("line 3, column 'x'", "under missing", "KEY=VALUE"))
    assert lab("predict", folder, "new.csv", "missing=[unknown]").out.count("\n") == 3
    assert "unknown key 'label'" in lab("predict", folder, "new.csv", "label=x").err


def test_a_doubt_stops_with_the_command_that_settles_it(lab, folder):
    Path("new rows.tsv").write_text("id\tx\na\t1.064\nb\t310\n")
    ran = lab("predict", folder, "new rows.tsv")
    assert (ran.status, ran.out) == (2, "")
    assert "a,+1,1064.0," in lab(*shlex.split(ran.err.partition("the command is: marginbench")[2])).out


def test_a_damaged_or_absent_model_is_refused(lab, folder):
    (folder / "model.pkl").write_bytes(b"other")
    assert "out of date or damaged" in lab("predict", folder, "new.csv").err
    (folder / "model.pkl").unlink()
    (folder / "config.yaml").touch()
    assert (
        f"marginbench run {shlex.quote(str(folder / 'config.yaml'))} refit=true"
        in lab("predict", folder, "new.csv").err
    )


def test_one_probability_for_two_classes_is_the_seconds():
    class Constant:
        classes_ = (3, 5)

        def predict_proba(self, X):
            return np.full(len(X), 0.2)

    predictor = ClassifierPredictor(classifier=Constant(), inputs=np.array, n_classes=2, labels=np.array([5, 3]))
    assert predictor.probabilities([[0]]).tolist() == [[0.2, 0.8]]


@pytest.mark.slow
def test_from_a_file_to_probabilities(lab, running, homes):
    keys = {"datasets": ["homes.csv"], "formulations": [LOGISTIC], "output": "my out"}
    ran = lab("run", lab.sweep(**keys, refit=True, save=["models"], cluster=running))
    (command,) = [line.partition(": marginbench ")[2] for line in ran.out.splitlines() if "marginbench predict" in line]
    homes.assign(housing=homes["housing"].str.title().replace("Boat", "tent")).to_csv("new.csv", index=False)
    ran = lab(*shlex.split(command)[:-1], "new.csv")
    assert "'housing'" in ran.err
    assert ran.err.endswith("knows: 'tent' (1 row)\n")
    said, refitted = pd.read_csv(io.StringIO(ran.out), dtype={"id": str}), pd.read_pickle("my out/model.pkl")
    assert list(said) == ["id", "predicted", "probability_-1", "probability_=good", "probability_late"]
    assert said["id"].equals(homes["id"])
    assert (said["predicted"].str.lstrip("'") == homes["status"]).mean() > 0.8
    assert_allclose(said.drop(7).iloc[:, 2:], probabilities := refitted.predict_proba(homes.drop(7)))
    assert (refitted.classes_[probabilities.argmax(axis=1)] == refitted.predict(homes.drop(7))).all()

    sweep = marginbench.load("my out")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for key in sweep.results["key"]:
            sweep.model(key).predict_proba(homes.to_dict("records"))
    assert [(str(warning.message)[-14:], warning.filename) for warning in caught] == [("'boat' (1 row)", __file__)]


@pytest.mark.slow
def test_a_model_follows_its_file_and_is_refitted_only_if_it_must_be(lab, running, homes):
    def run(refit=True, **keys):
        datasets = [{"path": "homes.csv", **keys}]
        return lab("run", lab.sweep(datasets=datasets, formulations=["svc"], refit=refit, cluster=running)).out

    run()
    assert not hasattr(pd.read_pickle("out/model.pkl"), "predict_proba")
    homes.rename(columns={"id": "house"}).to_csv("homes.csv", index=False, sep="!")
    assert "withdrawn" not in run(refit=False, separator="!", drop=["house"])
    assert lab("predict", "out", "homes.csv").out.startswith("house,predicted,score_-1,")
    assert "Refitting" not in run(separator="!", drop=["house"])
    assert "Refitting" in run(separator="!", drop=["house"], spelling="exact")
    with pytest.warns(UserWarning, match="'Own'"):
        pd.read_pickle("out/model.pkl").predict({"size": 1, "housing": "Own"})


@pytest.mark.slow
def test_a_model_of_the_users_code_on_a_shipped_dataset(lab, running):
    Path("mine.py").write_text(NOISY)
    lab("run", lab.sweep(formulations=[{"name": "noisy", "_target_": "mine.Noisy"}], refit=True, cluster=running))
    Path("mine.py").unlink()
    Path("new.csv").write_text("5.1,3.5,1.4,0.2\n")
    code = "import sys; from marginbench._cli import main; main(); print(list(sys.modules), file=sys.stderr)"
    ran = subprocess.run([sys.executable, "-c", code, "predict", "out", "new.csv"], capture_output=True, text=True)
    assert (ran.stdout, "there are no scores" in ran.stderr) == ("predicted\nsetosa\n", True)
    loaded = json.loads(ran.stderr.splitlines()[-1].replace("'", '"'))
    assert {"dask", "hydra", "mlflow", "cvxpy", "numba", "matplotlib"} & set(loaded) == set()
