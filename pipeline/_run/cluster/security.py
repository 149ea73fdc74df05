"""Keeping a machine's other users out of the clusters that we start. Whoever can connect to one can run code on it."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask
from distributed import Security

from marginbench.tasks._common.checks import flag, optional, text
from marginbench.tasks._common.errors import InputError

TLS = "tls://"
_AUTHENTICATING_PROTOCOLS = ("tls", "wss")
_ROLES = ("scheduler", "worker", "client")
_CHOOSE_FOLDER = "Set cluster.options.shared_temp_directory to a folder of yours that the compute nodes can read"


def private_scratch(stack: ExitStack) -> Path:
    """Give Dask a temporary folder of our own. It imports modules from there, and by default all users share one."""
    scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    stack.enter_context(dask.config.set({"temporary-directory": scratch}))
    return Path(scratch)


def job_scratch(backend: str | None, stack: ExitStack) -> str | None:
    """Give the scheduler a ``private_scratch``, and return each job's own, unless Dask's config names a folder."""
    configured, scratch = dask.config.get("temporary-directory", None), private_scratch(stack)
    # The job's shell makes the folder on its node. HTCondor would take $(...) for a macro, and `local` has no shell.
    return None if configured else str(scratch) if backend == "local" else "`mktemp -d`"


def local_security() -> Security:
    """The certificates of Dask's config, or else new ones that are kept in memory."""
    return Security() if _has_configured_certificates() else Security.temporary()


def job_security(options: Mapping[str, Any], stack: ExitStack, say: Callable[[str], None]) -> dict[str, Any]:
    """The arguments ``protocol`` and ``security`` of a job queue's cluster with these options."""
    scheduler = options["scheduler_options"]
    temporary = optional(flag)("cluster.options.security", options.get("security"))
    chosen = scheduler.get("protocol") or options.get("protocol") or ("tcp://" if temporary is False else TLS)
    protocol = text("cluster.options.protocol", chosen)
    if protocol.removesuffix("://") not in _AUTHENTICATING_PROTOCOLS:
        say(f"Warning: the protocol is {protocol}, so whoever can reach the scheduler or a worker can run code as you.")
        temporary = False
    elif temporary is None:
        temporary = "security" not in scheduler and not _has_configured_certificates()
    if not temporary:
        return {"protocol": protocol, "security": None}  # each process then reads Dask's config
    key_file = _write_temporary_key(options.get("shared_temp_directory", "~"), stack)
    say(f"The jobs read their TLS key from {key_file.parent}, which the compute nodes must see.")
    files = {f"tls_{role}_{part}": str(key_file) for role in _ROLES for part in ("cert", "key")}
    return {"protocol": protocol, "security": Security(require_encryption=True, tls_ca_file=str(key_file), **files)}


def _has_configured_certificates() -> bool:
    """Whether Dask's config has enough for a whole cluster, and not only for joining someone else's."""
    return all(files["ca_file"] and files["cert"] for files in map(Security().get_tls_config_for_role, _ROLES))


def _write_temporary_key(shared_folder: str, stack: ExitStack) -> Path:
    """A file with a new certificate and its key, which only this user can read. It is deleted with ``stack``.

    dask-jobqueue would write them to the working folder, and leave their deletion to the garbage collector.
    """
    shared_folder = text("cluster.options.shared_temp_directory", shared_folder)
    parent = os.path.abspath(os.path.expanduser(os.path.expandvars(shared_folder)))
    if any(map(str.isspace, parent)):  # dask-jobqueue does not quote a job's command
        raise InputError(f"the jobs' TLS key cannot be in {parent}, whose name has a space. {_CHOOSE_FOLDER}")
    credentials = Security.temporary()
    try:
        folder = tempfile.TemporaryDirectory(prefix=".marginbench-tls-", dir=parent, ignore_cleanup_errors=True)
        key_file = Path(stack.enter_context(folder), "cluster.pem")
        key_file.touch(mode=0o600)
        key_file.write_text(credentials.tls_worker_cert + credentials.tls_worker_key, encoding="ascii")
    except OSError as error:
        raise InputError(f"cannot write the jobs' TLS key in {parent}: {error.strerror}. {_CHOOSE_FOLDER}") from error
    return key_file
