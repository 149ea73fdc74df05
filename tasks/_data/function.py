"""The function that a dataset names by ``_target_``, and calling it."""

import inspect
import random
import traceback
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.error import URLError

import numpy as np

from marginbench.tasks._common.catalog import locate, parameters_of
from marginbench.tasks._common.errors import InputError, unknown

# Changing it would change the content, and so the keys, of every dataset that is drawn without a seed of its own.
_GLOBAL_SEED = 0
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetFunction:
    """A function's dotted name and its arguments. Two are equal if they make the same call.

    Attributes:
        withheld: The entry's keys that are marginbench's own, and so are not passed on. Only messages use them.
    """

    target: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    withheld: Collection[str] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatasetFunction) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> Hashable:
        return self.target, _hashable(self.arguments)

    def call(self) -> object:
        """What the function returns. Any failure is an InputError."""
        function = locate(self.target)
        if not callable(function):
            raise InputError(f"_target_ {self.target!r} is not a function")
        parameters = parameters_of(function) or {}
        self._check_arguments(parameters)
        # A copy, since a function that changed a list in place would change this object's hash.
        arguments = _with_tuples(deepcopy(dict(self.arguments)), function, parameters)
        try:
            with _seeded_globals():
                return function(**arguments)
        except (Exception, SystemExit) as error:  # a user's function can raise anything
            raise InputError(f"{self.target} {_failure(error, function)}") from error

    def notes(self) -> Iterator[str]:
        """A note on each key that the user may have meant for the function."""
        parameters = parameters_of(locate(self.target)) or {}
        for key in self.withheld:
            # An OpenML dataset that is chosen by its id needs no name.
            if key in parameters and key not in self.arguments and (key != "name" or "data_id" not in self.arguments):
                yield _not_passed(key, self.target)

    def _check_arguments(self, parameters: Mapping[str, inspect.Parameter]) -> None:
        """Refuse an unknown or missing argument, with more help than Python's TypeError gives."""
        named = {name: parameter for name, parameter in parameters.items() if parameter.kind in _BY_KEYWORD}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        for key in self.arguments:
            if named and not takes_any and key not in named:
                raise unknown(f"argument of {self.target},", key, named)
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in self.arguments:
                advice = f"; {_not_passed(name, 'it')}" if name in self.withheld else ""
                raise InputError(f"{self.target} needs the argument {name!r}{advice}")


def _not_passed(key: str, function: str) -> str:
    return f"{key} is a key of the dataset, and is not passed to {function}; for that, write arguments: {{{key}: ...}}"


def _hashable(value: object) -> Hashable:
    """A config's value in a form that can be hashed, and in which 1, 1.0 and true differ, as they do to a function."""
    if isinstance(value, Mapping):
        return frozenset((repr(key), _hashable(item)) for key, item in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else repr(value)


def _with_tuples(
    arguments: dict[str, Any], function: Callable[..., object], parameters: Mapping[str, inspect.Parameter]
) -> dict[str, Any]:
    """The arguments with a tuple for each list that stands for one. YAML has none, and scikit-learn insists on some."""
    tuples = {name for name, parameter in parameters.items() if isinstance(parameter.default, tuple)}
    if getattr(function, "__name__", None) in ("make_circles", "make_moons") and "sklearn" in function.__module__:
        tuples.add("n_samples")
    return {key: tuple(item) if key in tuples and isinstance(item, list) else item for key, item in arguments.items()}


@contextmanager
def _seeded_globals() -> Iterator[None]:
    """Seed Python's and NumPy's global generators for a while, so that an unseeded draw is the same on every run."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    random.seed(_GLOBAL_SEED)
    np.random.seed(_GLOBAL_SEED)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _failure(error: BaseException, function: Callable[..., object]) -> str:
    """What went wrong. No traceback is shown, so it names the last line that ran in the function's own file."""
    if isinstance(error, URLError):
        return f"could not download its data: {error}"
    file = getattr(inspect.getmodule(function), "__file__", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"raised {type(error).__name__}{place}" + (f": {error}" if str(error) else "")
