"""The columns of ``results.csv``. Released columns keep their names and meanings."""

# What names a configuration. An axis that the formulation does not use is empty.
LABELS: dict[str, type] = {
    "dataset": str,
    "noise": float,
    "radius": float,
    "r_a": float,
    "n_components": int,  # components asked for by count, in place of r_a
    "kernel": str,
    "formulation": str,
    "family": str,  # robust, mkl, baseline or classifier
    "solver": str,
    "c": float,
    "nu": float,
    "kappa": float,
    "norm": float,
    "loss": str,
    "tol": float,
    "seed": int,
    "split": str,  # "10 folds", "holdout 0.2" or "fixed test"
    "feature_scaling": str,
    "noise_on": str,
    "components_from": str,
    "ties": str,
    "select": str,  # the candidates of inner cross-validation, "c=0.1|1|10 nu=0.05|0.5"; rows hold the chosen values
    "axis": str,  # in a scaling sweep: examples, classes or kernels
    "size": int,  # the size on that axis
    "base": str,  # the sizes held fixed, "classes=3 kernels=3"
}

# What one fold-solve recorded. Only status is never empty.
MEASURES: dict[str, type] = {
    "problem": str,
    "status": str,
    "message": str,
    "accuracy": float,  # present exactly when there is a model
    "certified_accuracy": float,
    "attacked_accuracy": float,
    "objective": float,
    "gap": float,
    "iterations": int,
    "attempts": int,
    "variables": int,
    "nonzeros": int,
    "n_train": int,
    "n_test": int,
    "n_classes": int,
    "n_kernels": int,
    "components": int,
    "r_t": float,
    "approximation": str,
    "fused_pairs": int,
    "tied": int,  # test examples whose best scores tie
    "never_predicted": int,  # classes
    "prepare_seconds": float,  # CPU time, as are the next three
    "build_seconds": float,
    "solve_seconds": float,
    "certify_seconds": float,
    "wall_seconds": float,
    "peak_mb": float,  # the process's resident peak during this fold-solve
    "rise_mb": float,  # how far it rose while building and solving
    "limit_seconds": float,
    "limit_mb": float,
    "threads": int,
    "host": str,
    "cpu": str,
    "version": str,
    "finished": str,  # ISO 8601, UTC
}

# Structured values: Python objects in a loaded table, None where absent.
DETAILS = (
    "kernel_weights",  # {kernel name: weight}
    "selected",  # {axis: the value that inner cross-validation chose}
    "confusion",  # [[true class, predicted class, count], ...], numbered as the dataset's class_names
    "trace",  # [[seconds, gap], ...]
    "traceback",
)

# `key` identifies the solve, and `configuration` the labels.
IDENTITY: dict[str, type] = {"key": str, "configuration": str, "repeat": int, "fold": int}

COLUMNS = (*IDENTITY, *LABELS, *MEASURES, *DETAILS)
