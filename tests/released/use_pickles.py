"""Load each pickle as a user would, use it, and print what it did as JSON.

    python use_pickles.py FOLDER

FOLDER is the unpacked archive. The release's output is stored in it, and a test compares the current code's with that.
This file must import nothing of marginbench before the pickles are loaded: they have to find their own classes.
"""

import json
import pickle
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

FIELDS = {
    "RobustProblem": ("features", "labels", "n_classes", "nu", "radii", "sample_weight"),
    "RobustModel": ("weights", "intercept"),
    "RobustMultipliers": ("alpha", "pair_vectors"),
    "MKLProblem": ("kernels", "labels", "n_classes", "c", "sample_weight", "loss", "norm"),
    "MKLModel": ("kernel_weights", "dual_coef", "intercept"),
    "MKLMultipliers": ("alpha",),
    "Solution": (
        *("model", "multipliers", "iterations", "attempts", "build_seconds", "check_seconds"),
        *("variables", "nonzeros", "trace", "message"),
    ),
    "InputError": ("args",),
    "MarginbenchError": ("args",),
}
FITTED_ATTRIBUTES = {
    "RobustSVC": ("n_components_", "r_t_", "approximation_"),
    "MKLClassifier": ("kernel_names_", "kernel_weights_", "dual_coef_"),
}
SHARED_ATTRIBUTES = ("objective_", "gap_", "status_", "formulation_", "n_iter_", "classes_", "intercept_")


def public_name(value):
    """The name under which marginbench exports the class of ``value``."""
    import marginbench

    return next(name for name in marginbench.__all__ if type(value) is getattr(marginbench, name))


def use_estimator(estimator, path):
    name = public_name(estimator)
    X, y, new = read_inputs(path.with_suffix(".npz"))
    seen = {"class": name, "parameters": estimator.get_params()}
    if hasattr(estimator, "classes_"):
        seen |= {key: getattr(estimator, key) for key in (*SHARED_ATTRIBUTES, *FITTED_ATTRIBUTES[name])}
        seen["predict"] = estimator.predict(new)
        seen["decision_function"] = estimator.decision_function(new)
        seen["predict_after_saving_again"] = pickle.loads(pickle.dumps(estimator)).predict(new)
        # A kernel function has no radii. A test notices any others that are missing.
        with suppress(AttributeError, ValueError):
            seen["certified_radius"] = estimator.certified_radius(new)
    estimator.fit(X, y)
    seen["fitted_again"] = {
        "status": estimator.status_,
        "objective": estimator.objective_,
        "predict": estimator.predict(new),
    }
    return seen


def read_inputs(path):
    """An estimator's training rows, their labels, and new rows; as DataFrames if it was fitted with column names."""
    with np.load(path) as arrays:
        X, y, new = arrays["X"], arrays["y"], arrays["new"]
        if "columns" in arrays:
            X, new = (pd.DataFrame(rows, columns=arrays["columns"].tolist()) for rows in (X, new))
    return X, y, new


def use_refitted(model, path):
    rows = pd.read_csv(path.parents[2] / "new_plants.csv").drop(columns="species")
    return {
        "predict": model.predict(rows),
        "predict_reordered_columns": model.predict(rows.iloc[:, ::-1]),
        "predict_array": model.predict(rows.to_numpy(dtype=object)),
        "predict_after_saving_again": pickle.loads(pickle.dumps(model)).predict(rows),
    }


def use_value(value, path):
    """The released fields of a problem, a model, multipliers, a solution or an error."""
    name = public_name(value)
    seen = {"class": name, **{field: getattr(value, field) for field in FIELDS[name]}}
    if name == "Solution":
        seen |= {part: use_value(seen[part], path) for part in ("model", "multipliers")}
    if name == "MKLProblem":
        seen["kernels"] = np.asarray(value.kernels)
    return seen


def main(folder):
    sys.path.append(str(folder))  # for my_methods.py
    uses = {"estimators": use_estimator, "refitted": use_refitted, "values": use_value}
    loaded, seen = {}, {}
    assert "marginbench" not in sys.modules
    for path in sorted(folder.glob("pickles/*/*.pkl")):
        try:
            with path.open("rb") as file:
                loaded[path] = pickle.load(file)
        except Exception:
            seen[f"{path.parent.name}/{path.stem}"] = {"traceback": traceback.format_exc()}
    for path, value in loaded.items():
        try:
            seen[f"{path.parent.name}/{path.stem}"] = uses[path.parent.name](value, path)
        except Exception:
            seen[f"{path.parent.name}/{path.stem}"] = {"traceback": traceback.format_exc()}
    print(json.dumps(seen, default=lambda value: value.__name__ if callable(value) else value.tolist()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
