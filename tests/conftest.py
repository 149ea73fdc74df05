import os
import signal
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# A suite started in the background ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def external():
    """The folder of datasets that may not be redistributed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / "external"
    if not folder.is_dir():
        pytest.skip("../shared/data/external is absent")
    return folder
