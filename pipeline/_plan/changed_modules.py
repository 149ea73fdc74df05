"""Finding where the running program's copy of a user's module is not what a worker gets by importing its file."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from marginbench._plan.fingerprints import BOOKKEEPING, Fingerprint, References, enclosed_variables
from marginbench.tasks._common.errors import InputError

_ENUM_CACHES = {"_value2member_map_", "_inverted_"}
# Set in the process that imports the user's modules afresh.
_COMPARING = "MARGINBENCH_COMPARING_MODULES"


def changed_variables(sources: Mapping[str, bytes], names: Iterable[str], roots: Iterable[Path]) -> list[str]:
    """The variables, functions and classes of imported modules that are not what a new process gets from their files.

    Only those that ``names`` lead to are compared. Those that differ from one import to the next, such as a time,
    cannot be.

    Args:
        sources: The text of each module's file, by the module's name.
        names: What the code that matters is called in those modules.
        roots: The folders that hold the modules.
    """
    scope = _reached(tuple(sources), names)
    request = scope, os.pathsep.join(map(str, [*sys.path, *roots])), tuple(sources.values())
    live, first = scope.hashes(), _hashes_in_new_process(*request)
    if live == first:
        return []
    second = _hashes_in_new_process.__wrapped__(*request)
    return sorted(name for name in {*live, *first} if live.get(name) != first.get(name) == second.get(name))


@dataclass(frozen=True, kw_only=True)
class _Scope:
    """What to compare: the variables with these ``names`` in these ``modules``."""

    modules: tuple[str, ...]
    names: frozenset[str]

    def hashes(self, references: References | None = None) -> dict[str, str]:
        """The hash of each variable in this process, by its dotted name."""
        hashes = {}
        for module in self.modules:
            for name, value in list(vars(import_module(module)).items()):
                # A package gains an attribute for each submodule that anything imports.
                is_submodule = value is sys.modules.get(f"{module}.{name}", ...)
                if name in self.names and not name.startswith("__") and not is_submodule:
                    with suppress(Exception):  # hashing runs the user's code
                        hashes[f"{module}.{name}"] = _ModuleFingerprint(references or References(), self.modules).of(
                            value
                        )
        return hashes


def _reached(modules: tuple[str, ...], names: Iterable[str]) -> _Scope:
    """The modules' variables with these names, and all that they refer to, directly or not."""
    references, followed = References(names=set(names)), frozenset[str]()
    while pending := frozenset(references.names - followed):
        _Scope(modules=modules, names=pending).hashes(references)
        followed |= pending
    return _Scope(modules=modules, names=followed)


class _ModuleFingerprint(Fingerprint):
    """Hashes the classes and functions of some modules by content, though they can be imported."""

    def __init__(self, references: References, modules: tuple[str, ...]) -> None:
        super().__init__(references)
        self._modules = modules

    def _parts(self, value: Any) -> Iterator[Any]:
        attributes = getattr(value, "__dict__", {})
        if isinstance(value, FunctionType) and value.__globals__.get("__name__") in self._modules:
            # Its global variables are compared under their own names.
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, enclosed_variables(value), attributes)
        elif "__wrapped__" in attributes:  # a library's wrapper, which may hold a cache
            yield attributes["__wrapped__"]
        elif isinstance(value, type) and value.__module__ in self._modules:
            yield value.__bases__
            yield {name: attributes[name] for name in sorted(attributes.keys() - BOOKKEEPING - _ENUM_CACHES)}
        elif type(value).__module__ in ("builtins", *self._modules) or _can_be_hashed(value):
            yield from super()._parts(value)


def _can_be_hashed(value: Any) -> bool:
    """A library's lock or console cannot. It is passed over, so that the rest of what holds it is still compared."""
    with suppress(Exception):  # pickling runs the user's code
        return isinstance(value, type | cached_property) or bool(cloudpickle.dumps(value))
    return False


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
