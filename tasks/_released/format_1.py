"""What ledger format 1 fixed. This is a record of that release: a new axis or measure needs no entry here."""

from collections.abc import Iterable, Sequence

# The axes that have a place in every key, by stage and in the key's order. Each is given with what the key holds for a
# method that does not use it. Any axis that was added later enters a key by name, and only when it is off its default.
KEY_PLACES: dict[str, dict[str, object]] = {
    "kernels": {"r_a": 1.0, "n_components": None, "components_from": "noisy"},
    "problem": {"radius": 0.0, "nu": 0.05, "c": 1.0, "norm": 1.0, "loss": "hinge"},
    "solver": {"solver": None, "tol": 1e-3},
    "scoring": {"ties": "lowest"},
}

# The `protein` and `mfeat` experiments name one of our solvers by `_target_`, and their keys hold a hash of its source
# file as it was then. That hash stands for as long as the solver keeps its revision. By (formulation, revision).
SOLVER_HASHES = {("mkl_newton", "1"): "63e3c1a850756fb8c252"}

# The order of the columns. Scripts may read a table by position, and an MLflow run is recognised by a hash of its
# metrics in order.
LABELS = (
    *("dataset", "noise", "radius", "r_a", "n_components", "kernel", "formulation", "family", "solver", "c", "nu"),
    *("kappa", "norm", "loss", "tol", "seed", "split", "feature_scaling", "noise_on", "components_from", "ties"),
    *("select", "axis", "size", "base"),
)
RESULT_COLUMNS = (
    *("key", "configuration", "repeat", "fold", *LABELS, "problem", "status", "message"),
    *("accuracy", "certified_accuracy", "attacked_accuracy", "objective", "gap", "iterations", "attempts"),
    *("variables", "nonzeros", "n_train", "n_test", "n_classes", "n_kernels", "components", "r_t", "approximation"),
    *("fused_pairs", "tied", "never_predicted", "prepare_seconds", "build_seconds", "solve_seconds"),
    *("certify_seconds", "wall_seconds", "peak_mb", "rise_mb", "limit_seconds", "limit_mb", "threads", "host", "cpu"),
    *("version", "finished", "kernel_weights", "selected", "confusion", "trace", "traceback"),
)
SUMMARY_MEASURES = (
    *("accuracy", "accuracy_std", "certified_accuracy", "attacked_accuracy", "objective", "iterations", "components"),
    *("r_t", "fused_pairs", "tied", "n_train", "n_test", "prepare_seconds", "build_seconds", "solve_seconds"),
    *("certify_seconds", "wall_seconds", "accuracy_low", "accuracy_high", "certified_accuracy_low"),
    *("certified_accuracy_high", "gap", "peak_mb", "rise_mb"),
)
MLFLOW_METRICS = (
    *("accuracy", "accuracy_std", "accuracy_low", "accuracy_high", "certified_accuracy", "attacked_accuracy"),
    *("gap", "objective", "iterations", "components", "r_t"),
    *("prepare_seconds", "build_seconds", "solve_seconds", "certify_seconds", "wall_seconds", "peak_mb", "rise_mb"),
)


def in_order(names: Iterable[str], released: Sequence[str]) -> list[str]:
    """The released names in their order, followed by the new ones."""
    return sorted(names, key=lambda name: released.index(name) if name in released else len(released))
