"""The code in the running program, where it is not what a worker would get by importing it.

A target that a script, a notebook or a function defines travels as a pickle of its code. Such a pickle differs from one
process to the next, so a result's key holds a hash of the code itself, and of all the values that it refers to. The
rest of a script can then change without a new solve.

A module travels as its file. ``changed_variables`` finds where the program's copy of it differs from that.
"""

import ast
import dis
import hashlib
import io
import os
import pickle
import random
import subprocess
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from copyreg import dispatch_table
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from marginbench.tasks._common.catalog import UNIMPORTABLE
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.shipped_code import pickled_by_value

# What Python adds to a class by itself, some of it only once the class has been used.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "__annotations__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__", "__static_attributes__"),
}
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


@dataclass(kw_only=True)
class References:
    """What some code refers to.

    Attributes:
        modules: The modules that it imports, or takes classes and functions from.
        names: The variables and attributes that it may read.
        functions: The names of the functions that it consists of.
    """

    modules: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)

    def update(self, other: "References") -> None:
        self.modules |= other.modules
        self.names |= other.names
        self.functions |= other.functions


def is_live(target: str) -> bool:
    return target in UNIMPORTABLE or target.replace(":", ".").startswith("__main__.")


def is_importable(value: Any) -> bool:
    """Whether another process finds this class or function under its own name."""
    module = getattr(value, "__module__", None) or "__main__"
    found: Any = sys.modules.get(module)
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return module != "__main__" and found is value


def name_for(value: Any) -> str:
    """The ``_target_`` that stands for a class or a function that was given itself."""
    if not hasattr(value, "__qualname__"):
        raise InputError(f"a _target_ is a class, a function or its dotted name, not {value!r}; list its arguments")
    name = f"{value.__module__}.{value.__qualname__}"
    if is_importable(value):
        # By its public name where it has one, as a sweep file would give it, so that both have the same keys.
        parts = value.__module__.split(".")
        public = ".".join(takewhile(lambda part: not part.startswith("_"), parts))
        exported = getattr(sys.modules.get(public), value.__qualname__, None) is value
        return f"{public}.{value.__qualname__}" if exported else name
    while name in UNIMPORTABLE and UNIMPORTABLE[name]() is not value:  # such as two lambdas
        name += "_"
    UNIMPORTABLE[name] = lambda: value
    return name


def script_folders() -> list[Path]:
    """The folder of the running script, whose modules it may import. A notebook has none."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    return [Path(script).resolve().parent] if script else []


def packed(target: str, value: Any) -> tuple[bytes, str, References]:
    """The object's pickle, the hash of its code, and what that code refers to."""
    fingerprint = _Fingerprint(References())
    try:
        pickled = pickled_by_value(value)
        return pickled, fingerprint.of(value), fingerprint.references
    except Exception as error:  # pickling runs the user's code
        raise InputError(
            f"{target} cannot be sent to the workers: {type(error).__name__}: {error}. Define it in a file of its own"
        ) from error


def references_of(value: Any) -> References:
    """What a function or class refers to, without reading its data, which may be large or impossible to pickle."""
    references = References()
    with suppress(Exception):  # hashing runs the user's code
        _CodeFingerprint(references).of(value)
    return references


@dataclass(frozen=True, kw_only=True)
class _Hashed:
    """An object that has been hashed. Holding it keeps its id from being reused.

    Attributes:
        outer: The ids of the objects that contain it and that it refers back to. Its digest gives only their depths.
        number: How many objects with such references had been hashed by then.
    """

    value: Any
    digest: str
    outer: Set[int]
    number: int


class _Fingerprint:
    """Hashes objects by their content, visiting each once. What can be imported is hashed by its name."""

    def __init__(self, references: References) -> None:
        self.references = references
        self._open: dict[int, int] = {}  # the depth of each object that is being hashed, by its id
        self._outer: set[int] = set()  # those of them that the innermost has referred back to
        self._hashed: ChainMap[int, _Hashed] = ChainMap()
        self._number = 0

    def of(self, value: Any) -> str:
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) in self._open:  # it refers to itself
            self._outer.add(id(value))
            return f"outer {self._open[id(value)]}"
        hashed = self._hashed.get(id(value)) or self._visit(value)
        if not self._open.keys() >= hashed.outer:  # the depths in its digest now stand for other objects
            return f"earlier {hashed.number}"
        self._outer |= hashed.outer
        return hashed.digest

    def _visit(self, value: Any) -> _Hashed:
        self._open[id(value)] = len(self._open)
        enclosing, self._outer = self._outer, set()
        if isinstance(value, set | frozenset):
            hashes = sorted(map(self._of_member, self._parts(value)))
        else:
            hashes = [self.of(part) for part in self._parts(value)]
        del self._open[id(value)]
        outer, self._outer = self._outer - {id(value)}, enclosing
        self._number += bool(outer)
        digest = self.of(repr((type(value).__name__, hashes)).encode())
        self._hashed[id(value)] = _Hashed(value=value, digest=digest, outer=outer, number=self._number)
        return self._hashed[id(value)]

    def _of_member(self, member: Any) -> str:
        """Hash a set's member and forget having done so, since the order of a set differs between processes."""
        hashed, number = self._hashed, self._number
        self._hashed = hashed.new_child()
        digest = self.of(member)
        self._hashed, self._number = hashed, number
        return digest

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, ModuleType):
            self.references.modules |= {value.__name__} - {"__main__"}
            yield value.__name__
        elif isinstance(value, type | FunctionType | BuiltinFunctionType) and is_importable(value):
            self.references.modules.add(value.__module__)
            self.references.names.update(value.__qualname__.split("."))
            yield from (value.__module__, value.__qualname__)
        elif isinstance(value, type):
            yield from (value.__name__, value.__bases__)
            yield from sorted(item for item in vars(value).items() if item[0] not in _BOOKKEEPING)
        elif isinstance(value, FunctionType):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value), vars(value))
        elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            # A compiled function's pickle has an id that is new in every process.
            self.references.modules.add("numba")
            yield from (value.__wrapped__, getattr(value, "targetoptions", None))
        elif isinstance(value, CodeType):
            steps = dis.get_instructions(value)
            self.references.modules |= {step.argval for step in steps if step.opname == "IMPORT_NAME"}
            # Any text may be a name for getattr.
            self.references.names.update(value.co_names, (text for text in value.co_consts if type(text) is str))
            self.references.functions.add(value.co_name)
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, staticmethod | classmethod | cached_property):
            yield value.func if isinstance(value, cached_property) else value.__func__
        elif type(value) in (list, tuple, set, frozenset):
            yield from value
        elif type(value) is dict:
            yield from value.items()
        else:
            yield from _reduced(value)


class _CodeFingerprint(_Fingerprint):
    """Follows only code."""

    def _parts(self, value: Any) -> Iterator[Any]:
        for part in super()._parts(value):
            for item in part.values() if type(part) is dict else part if type(part) is tuple else [part]:
                if callable(item) or isinstance(item, ModuleType | CodeType | classmethod | property):
                    yield item


def _variables(function: FunctionType) -> Mapping[str, Any]:
    """The global variables that the function reads, and those of the functions around it."""

    def names(code: CodeType) -> Iterator[str]:
        yield from (own.argval for own in dis.get_instructions(code) if own.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        for constant in code.co_consts:
            yield from names(constant) if isinstance(constant, CodeType) else ()

    found = {name: function.__globals__[name] for name in names(function.__code__) if name in function.__globals__}
    return found | _enclosed(function)


def _enclosed(function: FunctionType) -> dict[str, Any]:
    """The variables that the function takes from the functions around it."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _reduced(value: Any) -> list[Any]:
    """What a pickle would rebuild the object from."""
    try:
        reduced = dispatch_table[type(value)](value) if type(value) in dispatch_table else value.__reduce_ex__(4)
    except TypeError:  # one of the interpreter's own kinds, which only cloudpickle can handle
        return [cloudpickle.dumps(value)]
    if isinstance(reduced, str):  # a global by name, such as a function with a cache around it
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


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


class _ModuleFingerprint(_Fingerprint):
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
            held = (dict(defaults), value.__kwdefaults__ or {}, _enclosed(value), attributes)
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
        left_out = self._scope.written | _BOOKKEEPING | _ENUM_CACHES
        return {name: variables[name] for name in sorted(variables.keys() - left_out, key=str)}


def _can_be_pickled(value: Any) -> bool:
    with suppress(Exception):  # pickling runs the user's code
        return bool(cloudpickle.dumps(value))
    return False


def _written_names(source: bytes, functions: Set[str]) -> Iterator[str]:
    """The variables and attributes that these functions of a file keep state in, as in ``CACHE[key] = value``."""
    with suppress(SyntaxError):  # reported when the file is imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef) and node.name in functions:
                yield from _written_by(node)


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
