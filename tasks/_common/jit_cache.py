"""Making Numba's cache safe for processes that compile at once, as on unlike machines with one home folder.

Numba lists a function's variants, one for each CPU type and signature, in one index, and numbers their files. It takes
no lock. So two processes can both take number 1, and the index of one then leads to the machine code of the other.

This module uses Numba's internals.
"""

import hashlib
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile

_DIGEST_LETTERS = 12  # few, since Windows limits the length of a path


def keep_variants_apart(compiled: Any) -> None:
    """Give each variant of a cached function its own index. Whoever writes the same file then writes the same code."""
    cache = compiled._cache
    cache._cache_file = _VariantFiles(cache.cache_path, cache._impl.filename_base, cache._cache_file._source_stamp)


class _VariantFiles:
    """Stands in for Numba's ``IndexDataCacheFile``."""

    def __init__(self, folder: str, name: str, source_stamp: object) -> None:
        self._folder, self._name, self._source_stamp = folder, name, source_stamp

    def load(self, key: object) -> object:
        return self._files(key).load(key)

    def save(self, key: object, data: object) -> None:
        self._files(key).save(key, data)

    def flush(self) -> None:
        for index in Path(self._folder).glob(f"{self._name}.*.nbi"):
            index.unlink(missing_ok=True)

    def _files(self, key: object) -> IndexDataCacheFile:
        """Numba's ``key`` holds the signature, and the CPU's name and features."""
        digest = hashlib.sha256(repr((key, self._source_stamp, numba.__version__)).encode()).hexdigest()
        return IndexDataCacheFile(self._folder, f"{self._name}.{digest[:_DIGEST_LETTERS]}", self._source_stamp)
