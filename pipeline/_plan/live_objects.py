"""Targets that workers cannot import, because a script, a notebook or a function defines them.

They travel as pickles of their code. Such a pickle differs from one process to the next, so a result's key holds a hash
of the code itself, and of all the values that it refers to. The rest of a script can then change without a new solve.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copyreg import dispatch_table
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from marginbench.tasks._common.catalog import UNIMPORTABLE
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.shipped_code import pickled_by_value

# What Python adds to a class by itself, some of it only once the class has been used.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "__annotations__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__", "__static_attributes__"),
}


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


def packed(target: str, value: Any) -> tuple[bytes, str, set[str]]:
    """The object's pickle, the hash of its code, and the modules and importable objects that it refers to."""
    fingerprint = _Fingerprint()
    try:
        pickled = pickled_by_value(value)
        return pickled, fingerprint.of(value), fingerprint.imported
    except Exception as error:  # pickling runs the user's code
        raise InputError(
            f"{target} cannot be sent to the workers: {type(error).__name__}: {error}. Define it in a file of its own"
        ) from error


class _Fingerprint:
    """Hashes an object by its content. ``imported`` collects the names of what is only referred to."""

    def __init__(self) -> None:
        self.imported: set[str] = set()
        self._open: list[int] = []

    def of(self, value: Any) -> str:
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) in self._open:  # it refers to itself
            return f"outer {self._open.index(id(value))}"
        self._open.append(id(value))
        hashes = [self.of(part) for part in self._parts(value)]
        self._open.pop()
        # The order of a set differs between processes.
        ordered = sorted(hashes) if isinstance(value, set | frozenset) else hashes
        return self.of(repr((type(value).__name__, ordered)).encode())

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, ModuleType):
            self.imported |= {value.__name__} - {"__main__"}
            yield value.__name__
        elif isinstance(value, type | FunctionType | BuiltinFunctionType) and is_importable(value):
            self.imported.add(value.__module__)
            yield from (value.__module__, value.__qualname__)
        elif isinstance(value, type):
            yield from (value.__name__, value.__bases__)
            yield from sorted(item for item in vars(value).items() if item[0] not in _BOOKKEEPING)
        elif isinstance(value, FunctionType):
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, _variables(value), vars(value))
        elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            # A compiled function's pickle has an id that is new in every process.
            self.imported.add("numba")
            yield from (value.__wrapped__, getattr(value, "targetoptions", None))
        elif isinstance(value, CodeType):
            self.imported |= {own.argval for own in dis.get_instructions(value) if own.opname == "IMPORT_NAME"}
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


def _variables(function: FunctionType) -> Mapping[str, Any]:
    """The global variables that the function reads, and those of the functions around it."""

    def names(code: CodeType) -> Iterator[str]:
        yield from (own.argval for own in dis.get_instructions(code) if own.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        for constant in code.co_consts:
            yield from names(constant) if isinstance(constant, CodeType) else ()

    found = {name: function.__globals__[name] for name in names(function.__code__) if name in function.__globals__}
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
