"""Numba's cache of compiled code, made safe to share, and never a reason for a call to fail.

Numba lists a function's variants, one for each CPU type and signature, in one index, and numbers their files. It takes
no lock. So two processes, as on unlike machines with one home folder, can both take number 1, and the index of one then
leads to the machine code of the other. Here each variant has its own index.

This module uses Numba's internals.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_DIGEST_LETTERS = 12  # few, since Windows limits the length of a path
_PATIENCE_SECONDS = 60  # far longer than any loop takes to compile, so the other process must be suspended


class SharedCache(FunctionCache):
    """Code that cannot be read is compiled again, and code that cannot be written serves this process alone.

    Making one raises RuntimeError if no folder is writable.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        cache: Any = self
        self._cache_file = _VariantFiles(cache.cache_path, cache._impl.filename_base, cache._cache_file._source_stamp)
        self._lock_path = Path(cache.cache_path, f"{cache._impl.filename_base}.lock")

    def has(self, sig: object, target_context: Any) -> bool:
        return self._cache_file.has(self._index_key(sig, target_context.codegen()))

    def lock(self) -> ExitStack:
        """Wait while another process compiles this function, so that its code can be loaded.

        Callers are locked before their callees, so no two processes wait for each other.
        """
        stack = ExitStack()
        with suppress(OSError, NotImplementedError):  # a timeout, a full disk, or a file system without locks
            stack.enter_context(FileLock(self._lock_path, timeout=_PATIENCE_SECONDS))
        return stack

    def load_overload(self, sig: object, target_context: object) -> object:
        with suppress(Exception):  # a damaged pickle can raise anything
            # Numba's own method imports all that it can compile, for a third of a second. Loading needs only this.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _VariantFiles:
    """Stands in for Numba's ``IndexDataCacheFile``. Whoever writes the same file writes the same code.

    The code is stored with a checksum, since damaged machine code would crash the process or give wrong numbers.
    """

    def __init__(self, folder: str, name: str, source_stamp: object) -> None:
        self._folder, self._name, self._source_stamp = folder, name, source_stamp

    def has(self, key: object) -> bool:
        return os.path.exists(self._files(key)._index_path)

    def load(self, key: object) -> object:
        match self._files(key).load(key):
            case (checksum, code) if checksum == hashlib.sha256(code).digest():
                return pickle.loads(code)
        return None

    def save(self, key: object, data: object) -> None:
        files, code = self._files(key), dumps(data)
        files.flush()  # saving reads the index first, so replace one that may be damaged
        files.save(key, (hashlib.sha256(code).digest(), code))

    def flush(self) -> None:
        for index in Path(self._folder).glob(f"{self._name}.*.nbi"):
            index.unlink(missing_ok=True)

    def _files(self, key: object) -> IndexDataCacheFile:
        """Numba's ``key`` holds the signature, and the CPU's name and features."""
        digest = hashlib.sha256(repr((key, self._source_stamp, numba.__version__)).encode()).hexdigest()
        return IndexDataCacheFile(self._folder, f"{self._name}.{digest[:_DIGEST_LETTERS]}", self._source_stamp)
