"""The private modules that have moved, and that stored pickles still name.

A pickle names each class by its module, and an MLflow model names its loader. Users load these with plain
``pickle.load``, so importing ``marginbench`` makes the old paths importable. When you move anything that a fitted
estimator or a saved model holds, add its module to ``MOVED``.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module with the module that now has its names, both within ``marginbench``.
MOVED = {
    "_tracking.model": "tasks._worker.refitted",
    "tasks._errors": "tasks._common.errors",
    "tasks._estimators.mkl": "tasks._families.mkl.estimator",
    "tasks._estimators.robust": "tasks._families.robust.estimator",
    "tasks._kernels.examples": "tasks._data.examples",
    "tasks._mkl.problem": "tasks._families.mkl.problem",
    "tasks._robust.problem": "tasks._families.robust.problem",
    "tasks._solution": "tasks._families._base.solution",
    "tasks._worker.classifier_trial": "tasks._families.classifier.predictor",
    "tasks._worker.mkl_trial": "tasks._families.mkl.predictor",
    "tasks._worker.robust_trial": "tasks._families.robust.predictor",
}
_NEW_PATHS = {f"marginbench.{old}": f"marginbench.{new}" for old, new in MOVED.items()}
_OLD_PACKAGES = {old.rpartition(".")[0] for old in _NEW_PATHS}


class _MovedModuleImporter:
    """An import hook that answers for the old modules, and for the old packages that held them."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _NEW_PATHS or name in _OLD_PACKAGES:
            return ModuleSpec(name, self, is_package=name in _OLD_PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _NEW_PATHS:
            names = vars(import_module(_NEW_PATHS[module.__name__]))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def install() -> None:
    """Add the hook last, so that it is asked only about modules that do not exist."""
    sys.meta_path.append(_MovedModuleImporter())
