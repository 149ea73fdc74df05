"""The user's code in the process that solves: making it importable, and pickling models that need it."""

import pickle
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cloudpickle

from marginbench.tasks._common.catalog import UNIMPORTABLE

# Among the user's files: a pickle of the pickled targets that no file defines, by name.
OBJECTS_FILE = "objects.pickle"
_folders: list[str] = []


def use(folder: str) -> None:
    """Let ``_target_``s name what the driver sent in this folder."""
    sys.path.insert(0, folder)
    _folders.append(folder)
    if (path := Path(folder, OBJECTS_FILE)).is_file():
        # Opened on first use, so that a failure is reported as that of the solve which needs it.
        pickles = pickle.loads(path.read_bytes())
        UNIMPORTABLE.update({name: partial(pickle.loads, content) for name, content in pickles.items()})


def pickled_with_code(model: object) -> bytes:
    """A pickle that holds the user's classes and functions themselves, so that it loads without their files."""
    with ExitStack() as stack:
        for module in list(sys.modules.values()) if _folders else ():
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(tuple(_folders)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(model)
