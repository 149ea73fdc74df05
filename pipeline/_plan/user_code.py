"""Users' Python: finding it, checking it, hashing it for result keys and packing it for the workers."""

import ast
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._families._base.formulation import Formulation, solver_arguments
from marginbench.tasks._worker.classifier_trial import instantiate
from marginbench.tasks._worker.job import digest

_INSTALLED = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}


class UserCode:
    """Modules in ``folders`` are importable, and travel to the workers with all that they import from there."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [folder.resolve() for folder in folders]
        # Last, so that a stray file cannot shadow a library.
        sys.path += [str(folder) for folder in self._folders if str(folder) not in sys.path]
        self._travelling: dict[str, bytes] = {}

    def checked(self, formulation: Formulation) -> Formulation:
        """The formulation, known to be callable, with the hash of a user's source as its revision."""
        if formulation.shipped:
            return formulation
        entry = {"_target_": formulation.target, **formulation.arguments}
        revision = self.revision(_targets(entry))
        try:
            if formulation.family == "classifier":
                _check_classifier(entry)
            else:
                inspect.signature(locate(formulation.target)).bind(None, **solver_arguments(formulation, tol=1.0))
        except Exception as error:  # the user's constructor can raise anything
            raise InputError(f"formulation {formulation.name!r}: {error}") from error
        return replace(formulation, revision=revision)

    def revision(self, targets: Iterable[str]) -> str:
        hashes = [self._hash(target) for target in targets]
        return digest(hashes) if hashes else ""

    def payload(self) -> bytes | None:
        return pickle.dumps(dict(sorted(self._travelling.items()))) if self._travelling else None

    def _hash(self, target: str) -> str:
        found = locate(target)
        module = target.replace(":", ".")
        package = module.partition(".")[0]
        if _root(package) is None:
            # An installed library: its version stands for the files that the defining one imports.
            home = getattr(inspect.getmodule(found), "__file__", None)
            source = Path(home).read_bytes() if home and home.endswith(".py") else b""
            return digest(str(getattr(sys.modules[package], "__version__", "")), hashlib.sha256(source).hexdigest())
        sources = _sources(module)
        self._travelling.update({name: text for (root, name), text in sources.items() if root in self._folders})
        return digest({name: hashlib.sha256(text).hexdigest() for (_, name), text in sources.items()})


def _check_classifier(entry: Mapping[str, Any]) -> None:
    if inspect.isfunction(found := locate(entry["_target_"])) and "problem" in inspect.signature(found).parameters:
        raise InputError("a solver function needs `family: robust` or `family: mkl`")
    classifier = instantiate(entry)
    if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")):
        raise InputError(f"{entry['_target_']} has no fit and predict methods")


def _targets(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping) and "_target_" in node:
        yield str(node["_target_"])
    for item in node.values() if isinstance(node, Mapping) else node if isinstance(node, list) else ():
        yield from _targets(item)


def _root(package: str) -> Path | None:
    """The folder on the import path that holds a package of the user's own, or None for an installed one."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None or package == "marginbench" or not (spec.has_location or spec.submodule_search_locations):
        return None
    root = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parent.resolve()
    installed = root.name in ("site-packages", "dist-packages") or any(map(root.is_relative_to, _INSTALLED))
    return None if installed else root


def _sources(module: str) -> dict[tuple[Path, str], bytes]:
    """The module's file and the user's files that it imports, directly or not, by root and relative path."""
    sources: dict[tuple[Path, str], bytes] = {}
    pending = [module]
    while pending:
        parts = pending.pop().split(".")
        if not parts[0] or (root := _root(parts[0])) is None:
            continue
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            for name in (f"{stem}.py", f"{stem}/__init__.py"):
                if (root, name) not in sources and (root / name).is_file():
                    sources[root, name] = (root / name).read_bytes()
                    pending += _imports(sources[root, name], package=name.split("/")[:-1])
    return sources


def _imports(source: bytes, package: list[str]) -> Iterator[str]:
    """Every dotted name that the source imports, inside functions too."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # reported with its line if the file is ever imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join(filter(None, [*parent, node.module, alias.name])) for alias in node.names)
