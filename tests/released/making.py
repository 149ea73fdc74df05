"""What the scripts that write a release's fixtures share.

In an archive, paths start with /release, the host is "host" and the user is "user".
"""

import getpass
import json
import os
import pickle
import pickletools
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, closing, contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

import marginbench

HERE = Path(__file__).resolve().parent
FUNCTION = {"name": "laplace", "_target_": "my_methods.laplace", "gamma": 0.25}
MIXED = {
    "name": "mixed",
    "kernels": [
        {"type": "rbf", "columns": ["colour", "height"], "normalize": "trace"},
        {"type": "poly", "degree": 2, "normalize": "cosine", "center": True},
        {"type": "linear", "normalize": "variance"},
    ],
}
BY_COLUMN = [
    {"type": "rbf", "columns": ["width"], "normalize": "trace"},
    {"type": "poly", "degree": 2, "normalize": "cosine", "center": True},
    {"type": "linear", "columns": ["height"], "normalize": "variance"},
]


@contextmanager
def archived(commit):
    """Work in a new folder that holds the commit's inputs, and pack what is left there as COMMIT.tar.xz."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        folder = Path.cwd()
        shutil.copy(HERE / "inputs/my_methods.py", folder)
        shutil.copytree(
            HERE / "inputs" / commit, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
        )
        sys.path.append(str(folder))
        yield
        remove_leftovers()
        check_neutral()
        pack(HERE / f"{commit}.tar.xz")


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "marginbench", *arguments], check=False)
    assert done.returncode == status, arguments


def write_json(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(value, indent=2) + "\n")


# Datasets


def plants(count, seed):
    """Three overlapping species, with two numeric columns, a categorical one and a few missing cells."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    angles = 2 * np.pi * labels / 3
    colours = np.where(random.random(count) < 0.4, labels, random.integers(3, size=count))
    table = pd.DataFrame(
        {
            "height": (5 + np.cos(angles) + 0.5 * random.normal(size=count)).round(2),
            "width": (3 + np.sin(angles) + 0.5 * random.normal(size=count)).round(2),
            "colour": np.array(["red", "green", "white"])[colours],
            "species": np.array(["rose", "fern", "lily"])[labels],
        }
    )
    table.loc[4, "height"] = table.loc[7, "colour"] = None
    return table


def write_plants():
    plants(48, seed=0).to_csv("plants.csv", index=False)
    new = plants(90, seed=1)
    new.loc[2, "colour"] = "blue"  # a category that no model has seen
    new.to_csv("new_plants.csv", index=False)


# The sweep's folder and its MLflow store


def publish():
    """Make the folder sweep/ neutral, publish it to mlflow.db, and record the runs and the logged model."""
    # The tables and the runs are made once the ledger is neutral, because a run carries a hash of its content.
    make_database_neutral("sweep/ledger.sqlite")
    config = Path("sweep/config.yaml")
    config.write_text(neutral(config.read_text()))
    command("report", "sweep", "tracking.uri=sqlite:///mlflow.db")
    make_database_neutral("mlflow.db")
    with closing(sqlite3.connect("mlflow.db")) as store:
        runs = dict(store.execute("SELECT run_uuid, name FROM runs"))
        ((model_id,),) = store.execute("SELECT model_id FROM logged_models")
    model = pickle.loads(Path("sweep/model.pkl").read_bytes())
    predictions = model.predict(pd.read_csv("new_plants.csv")).tolist()
    write_json(
        "expected/mlflow.json",
        {"version": version("mlflow"), "runs": runs, "model_id": model_id, "predictions": predictions},
    )


def local_paths():
    """Each folder of the machine that a fixture could name, with what stands for it."""
    return {
        str(Path.cwd()): "/release",
        str(Path(marginbench.__file__).parents[1]): "/release/source",
        sys.prefix: "/release/environment",
        sys.base_prefix + "/lib": "/release/python/lib",
    }


def neutral(text):
    for path, replacement in local_paths().items():
        text = text.replace(path, replacement)
    # A worker keeps the user's code in a temporary folder, which a traceback names.
    text = re.sub(rf"{re.escape(tempfile.gettempdir())}/marginbench-code-\w+", "/release/worker", text)
    text = re.sub(r'"(host|cpu)":"[^"]*"', r'"\1":"\1"', text)
    return {getpass.getuser(): "user", socket.gethostname(): "host"}.get(text, text)


def make_database_neutral(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.create_function("neutral", 1, neutral)
        columns = database.execute(
            "SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns "
            "WHERE tables.type = 'table'"
        ).fetchall()
        for table, column in columns:
            database.execute(
                f'UPDATE "{table}" SET "{column}" = neutral("{column}") WHERE typeof("{column}") = \'text\''
            )
        database.execute("PRAGMA journal_mode = DELETE")
        database.execute("VACUUM")


# Pickles


def save(name, value):
    path = Path("pickles", f"{name}.pkl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(value))
    return path


def estimator_inputs():
    """Training rows, labels and new rows: plain, with column names, with two classes, and as one and two kernels."""
    from my_methods import laplace

    train, test = plants(36, seed=2).dropna(), plants(15, seed=3).dropna()
    columns = ["height", "width"]
    X, new = ((table[columns].to_numpy() - [5, 3]) / 2 for table in (train, test))
    y = train["species"].to_numpy(dtype=str)
    matrices, new_matrices = (np.dstack([laplace(rows, X, gamma) for gamma in (0.5, 2)]) for rows in (X, new))
    features = {"X": X, "y": y, "new": new}
    named = {**features, "columns": columns}
    two_classes = {**features, "y": (y == "rose").astype(int)}
    one_matrix = {"X": matrices[..., 0], "y": y, "new": new_matrices[..., 0]}
    two_matrices = {"X": matrices, "y": y, "new": new_matrices}
    return features, named, two_classes, one_matrix, two_matrices


def fit_and_save(estimators):
    """Pickle each estimator beside its inputs. ``estimators`` holds a pair of them for each name."""
    for name, (estimator, inputs) in estimators.items():
        if not name.endswith("unfitted"):
            X = pd.DataFrame(inputs["X"], columns=inputs["columns"]) if "columns" in inputs else inputs["X"]
            estimator.fit(X, inputs["y"])
        np.savez(save(f"estimators/{name}", estimator).with_suffix(".npz"), **inputs)


def write_expected_uses():
    uses = json.loads(subprocess.check_output([sys.executable, HERE / "use_pickles.py", Path.cwd()]))
    for name, seen in uses.items():
        assert "traceback" not in seen, seen["traceback"]
        assert len(set(seen.get("predict", "no model"))) > 1, f"{name} predicts one class, which would prove little"
    write_json("expected/pickles.json", uses)


# Packing


def remove_leftovers():
    """Remove caches and locks, and the large files that ``marginbench report`` makes again."""
    for pattern in ("__pycache__", "*.lock", "report.html", "figures", "tables"):
        for path in list(Path().rglob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def check_neutral():
    """Fail if any file names a folder, the host or the user of the machine."""
    names = re.compile(rf"\b({re.escape(socket.gethostname())}|{re.escape(getpass.getuser())})\b")
    folders = [*local_paths(), f"{Path.home()}/", f"{tempfile.gettempdir()}/"]
    for path in filter(Path.is_file, Path().rglob("*")):
        content = path.read_bytes()
        assert not any(folder.encode() in content for folder in folders), path
        # A short name may occur by chance among binary numbers, so names are looked for in text alone.
        if path.suffix in (".sqlite", ".db"):
            with closing(sqlite3.connect(path)) as database:
                text = "\n".join(database.iterdump())
        elif content.startswith(pickle.PROTO):
            text = "\n".join(value for _, value, _ in pickletools.genops(content) if isinstance(value, str))
        else:
            text = "" if path.suffix in (".npy", ".npz") or "saved" in path.parts else content.decode()
        assert not names.search(text), path


def pack(destination):
    with tarfile.open(destination, "w:xz") as archive:
        for path in sorted(filter(Path.is_file, Path().rglob("*"))):
            member = tarfile.TarInfo(path.as_posix())  # with no owner and no date
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)
