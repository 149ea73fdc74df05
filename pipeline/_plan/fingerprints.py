"""Hashing Python objects by their code and content, alike in every process, and noting what they refer to."""

import dis
import hashlib
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from copyreg import dispatch_table
from dataclasses import dataclass, field
from functools import cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

# What Python adds to a class by itself, some of it only once the class has been used.
BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "__annotations__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__", "__static_attributes__"),
    *("__annotate_func__", "__annotations_cache__"),
}


@dataclass(kw_only=True)
class References:
    """What some code refers to.

    Attributes:
        modules: The modules that it imports, or takes classes and functions from.
        names: The variables and attributes that it may read.
        functions: The qualified names of the functions that it consists of.
    """

    modules: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)

    def update(self, other: "References") -> None:
        self.modules |= other.modules
        self.names |= other.names
        self.functions |= other.functions


def is_importable(value: Any) -> bool:
    """Whether another process finds this class or function under its own name."""
    module = getattr(value, "__module__", None) or "__main__"
    found: Any = sys.modules.get(module)
    for name in getattr(value, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return module != "__main__" and found is value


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


class Fingerprint:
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
            yield from sorted(item for item in vars(value).items() if item[0] not in BOOKKEEPING)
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
            self.references.functions.add(value.co_qualname)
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


class _CodeFingerprint(Fingerprint):
    """Follows only code."""

    def _parts(self, value: Any) -> Iterator[Any]:
        for part in super()._parts(value):
            for item in part.values() if type(part) is dict else part if type(part) is tuple else [part]:
                if callable(item) or isinstance(item, ModuleType | CodeType | classmethod | property):
                    yield item


def _variables(function: FunctionType) -> Mapping[str, Any]:
    """The global variables that the function reads, and those of the functions around it."""

    def names(code: CodeType) -> Iterator[str]:
        yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        for constant in code.co_consts:
            yield from names(constant) if isinstance(constant, CodeType) else ()

    found = {name: function.__globals__[name] for name in names(function.__code__) if name in function.__globals__}
    return found | enclosed_variables(function)


def enclosed_variables(function: FunctionType) -> dict[str, Any]:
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
