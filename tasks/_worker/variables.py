"""The environment variables of the process in which solves run, whatever the worker was started with."""

import re
from collections.abc import Mapping

ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "RAYON_NUM_THREADS",
    ),
    "1",
) | {"JOBLIB_MULTIPROCESSING": "0"}  # for code that makes its own back end, or starts another Python
# The order of a set of strings depends on this. It is the value that Dask's nanny gives its workers.
_HASH_SEED = "6640"
# Variables that tune or debug an allocator, or overrule the thread counts above. Dask's nanny sets the first kind.
_DROPPED = re.compile(
    r"MALLOC_\w+|Malloc\w+|PYTHONMALLOC\w*|PYTHONTRACEMALLOC|PYTHONDEVMODE|NUMPY_MADVISE_HUGEPAGE"
    r"|MKL_DOMAIN_NUM_THREADS"
)
# Variables that hold lists, each with the items to drop: glibc's settings for malloc, and libraries that replace it.
_OTHER_ALLOCATOR = re.compile(r"(jemalloc|tcmalloc|mimalloc|tbbmalloc)[^/]*$")
_DROPPED_ITEMS = {
    "GLIBC_TUNABLES": re.compile(r"^glibc\.malloc\."),
    "LD_PRELOAD": _OTHER_ALLOCATOR,
    "DYLD_INSERT_LIBRARIES": _OTHER_ALLOCATOR,
}


def solving_variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """``inherited`` with one thread for every library, and without whatever changes how memory is allocated."""
    variables = {name: value for name, value in inherited.items() if not _DROPPED.fullmatch(name)}
    for name, dropped in _DROPPED_ITEMS.items():
        items = re.split(r"[:\s]+", variables.get(name, ""))
        if any(map(dropped.search, items)):
            variables[name] = ":".join(item for item in items if not dropped.search(item))
    return {**variables, **ONE_THREAD, "PYTHONHASHSEED": _HASH_SEED}
