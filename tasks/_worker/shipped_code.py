"""The user's code in the process that solves: making it importable, and pickling models that need it."""

import io
import pickle
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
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

    modules_by_value: Collection[str]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED_FUNCTION and value.__module__ in self.modules_by_value:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    """Saved models name this function, so it may not move."""
    return lru_cache(**parameters)(function)


def pickled_by_value(value: object, modules: Sequence[ModuleType] = ()) -> bytes:
    """A pickle that holds the classes and functions that cannot be imported, and those of ``modules``."""
    pickler = _ScriptPickler(file := io.BytesIO())
    pickler.modules_by_value = {"__main__", *(module.__name__ for module in modules)}
    with ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickler.dump(value)
    return file.getvalue()


def pickled_with_code(model: object) -> bytes:
    """A pickle that holds the user's classes and functions themselves, so that it loads without their files."""
    loaded = list(sys.modules.values()) if _folders else []
    files = ((module, str(getattr(module, "__dict__", {}).get("__file__"))) for module in loaded)
    return pickled_by_value(model, [module for module, file in files if file.startswith(tuple(_folders))])
