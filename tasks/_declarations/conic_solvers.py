"""The values of the axis ``solver``, and which of them are installed. Checking a name does not import CVXPY."""

from importlib.util import find_spec

from marginbench.tasks._common.errors import InputError, unknown

# Left to itself, SCS factorises with Intel's MKL where its build has that, and otherwise with QDLDL. Their times differ
# severalfold, so each has a name here, and the plain one stands for QDLDL, which every build has.
SCS_LINEAR_SOLVERS = {"scs": "qdldl", "scs_mkl": "mkl"}
# Each solver, and the module that it needs.
_MODULES = {"scs": "scs", "clarabel": "clarabel", "scs_mkl": "scs._scs_mkl"}
SOLVERS = tuple(_MODULES)


def installed_solvers() -> list[str]:
    return list(filter(_is_installed, SOLVERS))


def _is_installed(solver: str) -> bool:
    module = _MODULES[solver]
    return find_spec(module.partition(".")[0]) is not None and find_spec(module) is not None


def check_solver(solver: str) -> None:
    if solver not in SOLVERS:
        raise unknown("solver", solver, SOLVERS)
    if not _is_installed(solver):
        raise InputError(f"solver {solver!r} is not installed; installed: {', '.join(installed_solvers()) or 'none'}")
