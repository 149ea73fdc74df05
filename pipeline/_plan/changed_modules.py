"""Finding where the running program's copy of a user's module is not what a worker gets by importing its file."""

import ast
import io
import os
import pickle
import random
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from marginbench._plan.fingerprints import BOOKKEEPING, Fingerprint, References, enclosed_variables
from marginbench.tasks._common.errors import InputError

_ENUM_CACHES = {"_value2member_map_", "_inverted_"}
# The methods by which code fills or empties a cache or a log.
_MUTATORS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop", "popitem"),
    *("popleft", "remove", "setdefault", "update"),
}
# Objects that change merely by being used.
_CONSUMED = (io.IOBase, Iterator, random.Random, np.random.Generator, np.random.RandomState)
# Set in the process that imports the user's modules afresh.
_COMPARING = "MARGINBENCH_COMPARING_MODULES"


def changed_variables(sources: Mapping[str, bytes], names: Iterable[str], roots: Iterable[Path]) -> list[str]:
    """The variables, functions and classes of imported modules that are not what a new process gets from their files.

    Only those that ``names`` lead to are compared. Those that this code itself writes to are taken for caches, and
    those that differ from one import to the next, such as a time, cannot be compared.

    Args:
        sources: The text of each module's file, by the module's name.
        names: What the code that matters is called in those modules.
        roots: The folders that hold the modules.
    """
    references = _reached(sources.keys(), names)
    written = frozenset(name for text in sources.values() for name in _written_names(text, references.functions))
    scope = _Scope(modules=tuple(sources), names=frozenset(references.names - written), written=written)
    request = scope, os.pathsep.join(map(str, [*sys.path, *roots])), tuple(sources.values())
    live, first = scope.hashes(), _hashes_in_new_process(*request)
    if live == first:
        return []
    second = _hashes_in_new_process.__wrapped__(*request)
    return sorted(name for name in {*live, *first} if live.get(name) != first.get(name) == second.get(name))


@dataclass(frozen=True, kw_only=True)
class _Scope:
    """What to compare: the variables with these ``names`` in these ``modules``, apart from any ``written`` parts."""

    modules: tuple[str, ...]
    names: frozenset[str]
    written: frozenset[str] = frozenset()

    def hashes(self, references: References | None = None) -> dict[str, str]:
        """The hash of each variable in this process, by its dotted name."""
        hashes = {}
        for module in self.modules:
            for name, value in list(vars(import_module(module)).items()):
                # A package gains an attribute for each submodule that anything imports.
                is_submodule = value is sys.modules.get(f"{module}.{name}", ...)
                if name in self.names and not name.startswith("__") and not is_submodule:
                    with suppress(Exception):  # hashing runs the user's code
                        hashes[f"{module}.{name}"] = _ModuleFingerprint(references or References(), self).of(value)
        return hashes


def _reached(modules: Iterable[str], names: Iterable[str]) -> References:
    """All that the modules' variables with these names refer to, directly or not."""
    references, followed = References(names=set(names)), set[str]()
    while pending := frozenset(references.names - followed):
        _Scope(modules=tuple(modules), names=pending).hashes(references)
        followed |= pending
    return references


class _ModuleFingerprint(Fingerprint):
    """Hashes the classes and functions of the scope's modules by content, and leaves out what use would change."""

    def __init__(self, references: References, scope: _Scope) -> None:
        super().__init__(references)
        self._scope = scope

    def of(self, value: Any) -> str:
        return "consumed" if isinstance(value, _CONSUMED) else super().of(value)

    def _parts(self, value: Any) -> Iterator[Any]:
        attributes = getattr(value, "__dict__", {})
        if isinstance(value, FunctionType) and value.__globals__.get("__name__") in self._scope.modules:
            # Its global variables are compared under their own names.
            code = value.__code__
            defaults = zip(code.co_varnames[: code.co_argcount][::-1], (value.__defaults__ or ())[::-1], strict=False)
            held = (dict(defaults), value.__kwdefaults__ or {}, enclosed_variables(value), attributes)
            yield from (code, *map(self._unwritten, held))
        elif "__wrapped__" in attributes:  # a library's wrapper, which may hold a cache
            yield attributes["__wrapped__"]
        elif isinstance(value, type) and value.__module__ in self._scope.modules:
            yield from (value.__bases__, self._unwritten(attributes))
        elif type(value).__module__ == "builtins" or isinstance(value, type | cached_property):
            yield from super()._parts(value)
        elif type(value).__module__ in self._scope.modules or _can_be_pickled(value):  # a lock or a console cannot
            # A pickle holds an instance's attributes as a dict.
            yield from (self._unwritten(part) if type(part) is dict else part for part in super()._parts(value))

    def _unwritten(self, variables: Mapping[Any, Any]) -> dict[Any, Any]:
        left_out = self._scope.written | BOOKKEEPING | _ENUM_CACHES
        return {name: variables[name] for name in sorted(variables.keys() - left_out, key=str)}


def _can_be_pickled(value: Any) -> bool:
    with suppress(Exception):  # pickling runs the user's code
        return bool(cloudpickle.dumps(value))
    return False


def _written_names(source: bytes, functions: Set[str]) -> Iterator[str]:
    """The variables and attributes that these functions of a file keep state in, as in ``CACHE[key] = value``."""
    with suppress(SyntaxError):  # reported when the file is imported
        for name, function in _functions(ast.parse(source)):
            if name in functions:
                yield from _written_by(function)


def _functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    """Each function with its qualified name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield prefix + child.name, child
            yield from _functions(child, f"{prefix}{child.name}.<locals>.")
        else:
            yield from _functions(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)


def _written_by(function: ast.FunctionDef) -> Iterator[str]:
    if any("cached_property" in ast.unparse(decorator) for decorator in function.decorator_list):
        yield function.name
    nodes = list(ast.walk(function))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    yield from assigned & shared
    for node in nodes:
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()) if name[0] != "_":
                pass  # a parameter or a fitted value, which may share its name with a setting of the class
            case ast.Attribute(attr=name, ctx=ast.Store()) | ast.AugAssign(target=ast.Attribute(attr=name)):
                yield name
            case ast.Subscript(value=container, ctx=ast.Store() | ast.Del()):
                yield from {_container_name(container)} - assigned
            case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in _MUTATORS:
                yield from {_container_name(container)} - assigned


def _container_name(node: ast.expr) -> str:
    """The ``b`` of ``b``, ``a.b`` or ``a.b[c]``."""
    if isinstance(node, ast.Subscript):
        return _container_name(node.value)
    return getattr(node, "attr", getattr(node, "id", ""))


@lru_cache
def _hashes_in_new_process(scope: _Scope, path: str, sources: tuple[bytes, ...]) -> dict[str, str]:
    """``scope.hashes()`` as a worker would find them. ``sources`` serves only to renew the cache after an edit."""
    if _COMPARING in os.environ:
        raise InputError('importing it starts a sweep; put that call under `if __name__ == "__main__"`')
    code = f"from {__name__} import _answer_with_hashes; _answer_with_hashes()"
    done = subprocess.run(
        [sys.executable, "-P", *["-O"] * sys.flags.optimize, "-c", code],
        input=pickle.dumps(scope),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": path, _COMPARING: "1"},
        check=False,
    )
    if done.returncode or not done.stdout:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"a new process, such as a worker, cannot import {', '.join(scope.modules)}: {reason}")
    return pickle.loads(done.stdout)


def _answer_with_hashes() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # what the modules print must not enter the answer
        pickle.dump(pickle.load(sys.stdin.buffer).hashes(), answer)
