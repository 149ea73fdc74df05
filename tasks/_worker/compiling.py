"""What a child tells its worker when Numba compiles or loads one of our loops, which may happen in any phase."""

from dataclasses import dataclass

COMPILING_TOPIC = "marginbench-compiling"  # of the Dask event by which a worker passes it on to the driver


@dataclass(frozen=True, kw_only=True)
class Compiling:
    """The limits are suspended from now. ``is_new`` says that the code is not on disk yet, so that it takes seconds."""

    is_new: bool


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """They hold again. It took these wall ``seconds``, and all compiling so far holds these resident ``bytes``."""

    seconds: float
    bytes: int
