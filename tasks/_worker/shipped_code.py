"""The user's code in the process that solves: making it importable, and pickling models that need it."""

import io
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cloudpickle

from marginbench.tasks._common.catalog import UNIMPORTABLE

# Among the user's files: a pickle of the pickled targets that no file defines, by name.
OBJECTS_FILE = "objects.pickle"
_CACHED_FUNCTION: Any = type(lru_cache(len))
_folders: list[str] = []


def use(folder: str) -> None:
    """Let ``_target_``s name what the driver sent in this folder."""
    sys.path.insert(0, folder)
    _folders.append(folder)
    if (path := Path(folder, OBJECTS_FILE)).is_file():
        # Opened on first use, so that a failure is reported as that of the solve which needs it.
        pickles = pickle.loads(path.read_bytes())
        UNIMPORTABLE.update({name: partial(pickle.loads, content) for name, content in pickles.items()})


class _ScriptPickler(cloudpickle.Pickler):
    """Also pickles a function under ``functools.cache`` by value, where cloudpickle would give only its name."""

    def reducer_override(self, value: Any) -> Any:
        is_cached = type(value) is _CACHED_FUNCTION
        if is_cached and value.__module__ in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    """Saved models name this function, so it may not move."""
    return lru_cache(**parameters)(function)


def pickled_by_value(value: object) -> bytes:
    """A pickle that holds whichever of its classes and functions cannot be imported."""
    file = io.BytesIO()
    _ScriptPickler(file).dump(value)
    return file.getvalue()


def pickled_with_code(model: object) -> bytes:
    """A pickle that holds the user's classes and functions themselves, so that it loads without their files."""
    with ExitStack() as stack:
        for module in list(sys.modules.values()) if _folders else ():
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(tuple(_folders)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return pickled_by_value(model)
