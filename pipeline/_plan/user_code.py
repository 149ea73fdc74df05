"""Users' Python: finding it, checking it, hashing it for result keys and packing it for the workers."""

import ast
import hashlib
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakSet

import psutil

from marginbench._config.argument_grids import GRID, with_values
from marginbench._config.grids import Grid
from marginbench._config.spaces import EXAMPLE_RANGE, combinations, covering, is_distribution
from marginbench._plan import live_objects
from marginbench._plan.changed_modules import changed_variables
from marginbench._plan.expansion import kernels_at_sizes
from marginbench._plan.fingerprints import References, references_of
from marginbench.tasks._common.catalog import catalog, locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.keys import FIRST_REVISION, digest
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import declared_revisions
from marginbench.tasks._kernels import fitted
from marginbench.tasks._worker.shipped_code import OBJECTS_FILE
from marginbench.tasks._worker.software import installed_versions

_INSTALLED = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
# The modules that planning has imported from a sweep's folder. The calling program has had no chance to change them.
_UNTOUCHED: WeakSet[ModuleType] = WeakSet()

# The text of each of the user's files, by the folder on the import path and the path within it.
Sources = dict[tuple[Path, str], bytes]


@dataclass(frozen=True, kw_only=True, eq=False)
class UserCode:
    """The code that a sweep names by ``_target_``.

    Attributes:
        hashes: A hash of the source behind each target.
        payloads: Empty, or the one payload with the user's files that must travel to the workers, by its name.
        packages: The top-level packages that hold the targets, datasets' too, or that the user's code imports.
    """

    hashes: Mapping[str, str]
    payloads: Mapping[str, bytes]
    packages: frozenset[str]

    def revision(self, targets: Iterable[str]) -> str:
        hashes = [self.hashes[target] for target in targets]
        return digest(hashes) if hashes else ""

    def of_values(self, values: Mapping[str, Sequence[Any]]) -> dict[str, str]:
        """The hash of each target among the values of a ``_grid_``, as the ledger's ``entries`` hold it."""
        return {f"code {target}": self.hashes[target] for target in _targets(list(values.values()))}

    def with_revision(self, formulation: Formulation) -> Formulation:
        """A user's formulation with the hash of its source as its revision. One of ours declares its own."""
        if formulation.shipped:
            return formulation
        return replace(formulation, revision=self.revision(_formulation_targets(formulation)))


def read_user_code(folders: Sequence[Path], grids: Sequence[Grid]) -> UserCode:
    """Make the modules in ``folders`` importable, and check and hash every target that the grids name."""
    folders = [folder.resolve() for folder in folders]
    # Last, so that a stray file cannot shadow a library.
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    imported_before = set(sys.modules)
    hashes: dict[str, str] = {}
    travelling: dict[str, bytes] = {}
    objects: dict[str, bytes] = {}
    for_workers = References()

    def module_hash(module: str, sent: Sequence[Path]) -> str:
        sources = _sources([module])
        travelling.update({name: text for (root, name), text in sources.items() if root in sent})
        return digest({name: _sha256(text) for (_, name), text in sources.items()})

    for target in dict.fromkeys(target for grid in grids for target in _grid_targets(grid)):
        found = locate(target)
        module = target.replace(":", ".")
        references = _references_by_name(target)
        if live_objects.is_live(target):
            objects[target], code, references = live_objects.packed(target, found)
            sent = [*folders, *live_objects.script_folders()]
            imported = {name: (module_hash(name, sent), _version(name)) for name in references.modules}
            hashes[target] = digest(code, imported)
        elif _root(module.partition(".")[0]) is not None:
            hashes[target] = module_hash(module, folders)
        else:
            hashes[target] = _declared_hash(found) or _installed_hash(target, found)
        for_workers.update(references)
    for grid in {(grid.formulation.name, grid.search): grid for grid in grids if not grid.formulation.shipped}.values():
        with blaming(grid.formulation):
            _refuse_distributions(grid)
            for _, formulation in variants_of(grid):
                grid.family.check_target(formulation)
    for_datasets = _dataset_references(grids)
    sources, dataset_sources = _sources(for_workers.modules), _sources(for_datasets.modules)
    for (root, _), module in _loaded(sources | dataset_sources).items():
        if root in folders and module not in imported_before:
            _UNTOUCHED.add(sys.modules[module])
    _check_unchanged(sources, for_workers.names, imported_before)
    # A dataset's function runs in this process and sees the program's values, so only an edit can be missed.
    if any((root / name).stat().st_mtime > psutil.Process().create_time() for root, name in dataset_sources):
        _check_unchanged(dataset_sources, for_datasets.names, imported_before)
    if objects:
        travelling[OBJECTS_FILE] = pickle.dumps(objects)
    payload = pickle.dumps(dict(sorted(travelling.items())))
    modules = [*for_workers.modules, *for_datasets.modules]
    modules += [module for (_, name), text in (sources | dataset_sources).items() for module in _imports(text, name)]
    return UserCode(
        hashes=hashes,
        payloads={f"code-{_sha256(payload)[:20]}": payload} if travelling else {},
        packages=frozenset(module.partition(".")[0] for module in modules),
    )


@cache  # listing the installed distributions is slow
def library_versions(packages: frozenset[str]) -> Mapping[str, str]:
    """The version of each installed distribution that provides one of these packages, other than marginbench."""
    libraries = packages - {"marginbench"} - sys.stdlib_module_names
    providers = metadata.packages_distributions() if libraries else {}
    return installed_versions(*sorted({name for library in libraries for name in providers.get(library, ())}))


def variants_of(grid: Grid) -> Iterator[tuple[dict[str, Any], Formulation]]:
    """Each combination of the values under ``_grid_`` with its formulation. Of a search, a few that span its spaces."""
    for space in grid.argument_spaces:
        for values in (covering if grid.search else combinations)(space):
            yield values, variant_with(grid.formulation, values)


def variant_with(formulation: Formulation, values: Mapping[str, Any]) -> Formulation:
    return replace(formulation, arguments=with_values(formulation.arguments, values))


def _refuse_distributions(grid: Grid) -> None:
    """Refuse one of SciPy's or Optuna's under ``_grid_``, where it would be passed on as one value."""
    for name, values in grid.arguments.items():
        targets = [value["_target_"] for value in values if isinstance(value, Mapping) and "_target_" in value]
        if any(is_distribution(locate(str(target))) for target in targets):
            raise InputError(
                f"{name} under {GRID} is a distribution. Give a range, as in {name}: {EXAMPLE_RANGE}, and set "
                "search.budget"
            )


@contextmanager
def blaming(formulation: Formulation) -> Iterator[None]:
    """Report whatever the user's constructor raises as a fault of its entry."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"formulation {formulation.name!r}: {error}") from error


def _references_by_name(target: str) -> References:
    dotted = target.replace(":", ".")
    return References(modules={dotted}, names=set(dotted.split(".")))


def _dataset_references(grids: Sequence[Grid]) -> References:
    references = References()
    for target in {grid.dataset.function.target for grid in grids if grid.dataset.function}:
        with suppress(InputError):  # reported under the dataset's name when it is read
            found = locate(target)
            is_live = live_objects.is_live(target)
            references.update(references_of(found) if is_live else _references_by_name(target))
    return references


def _loaded(sources: Sources) -> dict[tuple[Path, str], str]:
    """The name of the module from each of these files that has been imported."""
    names = {file: file[1].removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in sources}
    return {file: name for file, name in names.items() if name in sys.modules and name != "__main__"}


def _check_unchanged(sources: Sources, names: Iterable[str], imported_before: Container[str]) -> None:
    """Refuse modules that the calling program has changed, or whose files were edited after it imported them."""
    loaded = _loaded(sources)
    if not any(module in imported_before and sys.modules[module] not in _UNTOUCHED for module in loaded.values()):
        return
    texts = {module: sources[file] for file, module in loaded.items()}
    if changed := changed_variables(texts, names, sorted({root for root, _ in sources})):
        raise InputError(
            f"this program has changed {', '.join(changed)} since the import, or the file was edited, and a sweep "
            "goes by the file. Pass a value as an argument beside the _target_, or set it in the file. After an edit, "
            "reload the module with importlib.reload"
        )


def _version(module: str) -> object:
    """The version of the library that a module belongs to; for marginbench, the revisions of its results."""
    package = module.partition(".")[0]
    if package == "marginbench":
        return declared_revisions()
    if package in sys.stdlib_module_names or _root(package) is not None:
        return None
    with suppress(ImportError):
        return str(getattr(import_module(package), "__version__", ""))
    return None


def _declared_hash(found: Any) -> str | None:
    """For one of our own solvers or estimators: a hash of the revisions that it rests on, and not of its source."""
    module, name = getattr(found, "__module__", None) or "", getattr(found, "__name__", "")
    if not module.startswith("marginbench."):
        return None
    entries = catalog("formulations").values()
    if family := getattr(found, "_family", None):  # an estimator, which may run any formulation of its family
        revisions = [fitted.REVISION, *(entry["revision"] for entry in entries if entry["family"] == family.name)]
        revisions += [family.revision, *({found._revision} - {FIRST_REVISION})]
    else:
        revisions = [entry["revision"] for entry in entries if entry["_target_"] == f"{module}.{name}"]
    return digest(name, revisions) if revisions else None


def _installed_hash(target: str, found: Any) -> str:
    """For a target in an installed library: its version, which stands for all that it imports, and its own file."""
    package = sys.modules[target.replace(":", ".").partition(".")[0]]
    home = getattr(inspect.getmodule(found), "__file__", None)
    source = Path(home).read_bytes() if home and home.endswith(".py") else b""
    return digest(str(getattr(package, "__version__", "")), _sha256(source))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _grid_targets(grid: Grid) -> Iterator[str]:
    if not grid.formulation.shipped:
        yield from _formulation_targets(grid.formulation)
    for point in kernels_at_sizes(grid):
        yield from point.kernels.targets if point.kernels else ()


def _formulation_targets(formulation: Formulation) -> Iterator[str]:
    return _targets({"_target_": formulation.target, **formulation.arguments})


def _targets(node: Any) -> Iterator[str]:
    """Every ``_target_`` in a config, at any depth."""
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


def _sources(modules: Iterable[str]) -> Sources:
    """The modules' files and the user's files that they import, directly or not."""
    sources: Sources = {}
    pending = sorted(modules)
    while pending:
        parts = pending.pop().split(".")
        if not parts[0] or (root := _root(parts[0])) is None:
            continue
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            for name in (f"{stem}.py", f"{stem}/__init__.py"):
                if (root, name) not in sources and (root / name).is_file():
                    sources[root, name] = (root / name).read_bytes()
                    pending += _imports(sources[root, name], name)
    return sources


def _imports(source: bytes, path: str) -> Iterator[str]:
    """Every dotted name that the file at this relative path imports, inside functions too."""
    package = path.split("/")[:-1]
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
