"""``marginbench.run`` and ``marginbench.load``. They import the driver's libraries only when they are called."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marginbench.tasks._common.errors import InputError, MarginbenchError

if TYPE_CHECKING:
    from distributed import Client

    from marginbench._api.sweep import Sweep

# A run changes what all threads share: Hydra, the import path, the loaded modules and Dask's config.
_ONE_AT_A_TIME = threading.RLock()


def run(
    config: "Mapping[str, Any] | str | os.PathLike[str] | None" = None,
    overrides: Sequence[str] = (),
    *,
    client: "Client | None" = None,
) -> "Sweep":
    """Run, resume or extend a sweep, as ``marginbench run`` does. Calls from several threads take turns.

    Parameters
    ----------
    config : dict, path or None, default=None
        A sweep file, or the keys that one would hold. In a dict, paths start from the working folder, and a
        ``_target_`` may be the class or function itself. None leaves everything to ``overrides``.
    overrides : list of str, default=()
        As on the command line, such as ``["folds=5", "c=[1,10]"]``.
    client : distributed.Client or None, default=None
        A Dask client to solve on, in place of the config's ``cluster``. It stays open.

    Returns
    -------
    sweep : Sweep
        As ``load`` returns it. A fold-solve that failed raises nothing: its row has the ``status`` and the ``message``.

    Raises
    ------
    InputError
        For a bad config or bad data, before any solve.
    MarginbenchError
        If the sweep cannot go on, as when the disk is full. What has been solved is kept.

    References
    ----------
    .. [1] docs/python.md, and docs/sweeps.md for the keys.

    Examples
    --------
    >>> import marginbench, tempfile
    >>> config = {"datasets": ["iris"], "output": tempfile.mkdtemp()}
    >>> try:
    ...     sweep = marginbench.run(config, ["folds=1"])
    ... except marginbench.InputError as error:
    ...     print(error)
    folds must be a whole number of at least 2, not 1
    """
    with _ONE_AT_A_TIME, _as_our_error():
        from marginbench._api import arguments
        from marginbench._api.running import run_sweeps
        from marginbench._api.surroundings import left_as_found
        from marginbench._config.compose import compose_in_python
        from marginbench.tasks._common.catalog import UNIMPORTABLE

        try:
            sweep = compose_in_python(arguments.config_of(config), arguments.overrides_of(overrides))
            with left_as_found(sweep.data["relative_to"].values()):
                ((folder, _),) = run_sweeps([sweep], arguments.client_of(client))
        finally:
            UNIMPORTABLE.clear()  # the names that config_of gave to classes and functions
        return load(folder)


def load(folder: "str | os.PathLike[str]") -> "Sweep":
    """Open a sweep's results as they stand, even while it runs. Nothing in its folder is changed.

    Parameters
    ----------
    folder : path
        The sweep's ``output``.

    Returns
    -------
    sweep : Sweep
        It has the DataFrames ``results``, ``summary`` and ``exponents``, and the methods ``predictions`` and ``model``.

    Raises
    ------
    InputError
        If the folder is not a sweep's, or its ledger is damaged.

    References
    ----------
    .. [1] docs/python.md, and docs/sweeps.md for the columns.

    Examples
    --------
    >>> import marginbench
    >>> try:
    ...     sweep = marginbench.load("nowhere")
    ... except marginbench.InputError as error:
    ...     print(error)
    nowhere is not a sweep's folder: it has no ledger.sqlite
    """
    from marginbench._api.sweep import Sweep

    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"load takes the path of a sweep's folder, not {folder!r}")
    with _as_our_error():
        return Sweep(Path(folder).expanduser())


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MarginbenchError(str(error)) from error
