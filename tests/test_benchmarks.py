"""What the scripts in reports/benchmarks measure."""

from pathlib import Path

import pytest

from marginbench.tasks._worker import host

BENCHMARKS = Path(__file__).resolve().parents[1] / "reports" / "benchmarks"
CASE = """
import numpy as np
from speed_cases import Measured, host

def frees_what_it_took(megabytes):
    np.ones(megabytes * 10**6, dtype=np.uint8)
    return Measured(seconds=0, peak_mb=host.peak(), extra={"left_mb": host.reset_peak()})
"""


@pytest.mark.slow
def test_a_measured_peak_includes_memory_that_was_freed(tmp_path, monkeypatch):
    if not host.instruments().exact_peak:
        pytest.skip("this system cannot reset the peak")
    (tmp_path / "freeing_case.py").write_text(CASE)
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    from freeing_case import frees_what_it_took
    from speed_runs import measure

    result = measure(frees_what_it_took, 200)
    assert result.peak_mb - result.extra["left_mb"] == pytest.approx(200, abs=20)
