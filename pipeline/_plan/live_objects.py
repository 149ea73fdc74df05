"""Targets that workers cannot import, because a script, a notebook or a function defines them.

They travel as pickles of their code. Such a pickle differs from one process to the next, so a result's key holds a hash
of the code itself, and of all the values that it refers to. The rest of a script can then change without a new solve.
"""

import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

from marginbench._plan.fingerprints import Fingerprint, References, is_importable
from marginbench.tasks._common.catalog import UNIMPORTABLE
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.shipped_code import pickled_by_value


def is_live(target: str) -> bool:
    return target in UNIMPORTABLE or target.replace(":", ".").startswith("__main__.")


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
    fingerprint = Fingerprint(References())
    try:
        pickled = pickled_by_value(value)
        return pickled, fingerprint.of(value), fingerprint.references
    except Exception as error:  # pickling runs the user's code
        raise InputError(
            f"{target} cannot be sent to the workers: {type(error).__name__}: {error}. Define it in a file of its own"
        ) from error
