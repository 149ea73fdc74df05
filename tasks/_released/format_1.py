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

# The axes that a formulation has gained since. Like an added axis, each is left out of an id while at its default.
GAINED_AXES = {"mkl_newton": ("loss",)}

# A sweep may name one of our own solvers or estimators by `_target_`, as the `protein` experiment does. The release
# put a hash of the defining file into such keys. That hash stands until a revision that the target rests on is raised.
REVISION = 1
SOURCE_HASHES = {
    "robust_ipm": "b09f21047a14b3d2e3c8",
    **dict.fromkeys(("socp_primal", "socp_compact", "msvm_primal"), "6799d264708a03af25ac"),
    **dict.fromkeys(("socp_dual", "msvm_dual"), "217832752c4d4f6d91fc"),
    "mkl_newton": "63e3c1a850756fb8c252",
    **dict.fromkeys(("qp_unfolded", "qp_compact", "qcqp_unfolded", "qcqp_compact"), "5e71b040ec1014c97c23"),
    **dict.fromkeys(("silp_unfolded", "silp_compact"), "b5107ca21490d4714119"),
    **dict.fromkeys(("mkl_primal", "block_norm_primal"), "cae4988720a2cfba5dec"),
    "conjugate_dual": "8c19db54f3a583425fa2",
    "RobustSVC": "8bb2c87bf5bfd88b91b2",
    "MKLClassifier": "026c629dbad1b668b2af",
}

# The release recorded no timing method. Its solves ran with the allocator that their worker was started with.
TIMING_METHOD = 1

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
