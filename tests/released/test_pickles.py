"""Both releases' pickles load with plain ``pickle.load``, and behave as they did."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# A new fit may stop anywhere within its certified gap, which by default is 1e-6 and 1e-3.
OBJECTIVE_TOLERANCE = {"RobustSVC": 2e-6, "MKLClassifier": 2e-3}
# The search for a certified radius may stop this share short of where a release's did.
RADIUS_TOLERANCE = 0.01


@pytest.fixture(params=["9ec8f12", "dc57d13"])
def release(request, unpacked):
    return unpacked(request.param)


def differences(current, released, where, tolerance=1e-7):
    """Yield each place where two JSON values differ. A mapping may have gained keys, such as a new parameter."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            # A solver's objective has a tolerance of its own; the stored attribute is called ``objective_``.
            allowed = OBJECTIVE_TOLERANCE[released["class"]] if key == "fitted_again" else tolerance
            now = current.get(key, "absent")
            if key == "certified_radius" and isinstance(now, list):  # a tighter bound may prove more
                now, allowed = list(map(min, now, value)), RADIUS_TOLERANCE
            yield from differences(now, value, f"{where}.{key}", allowed)
    elif isinstance(released, list) and isinstance(current, list) and len(current) == len(released):
        for index, pair in enumerate(zip(current, released, strict=True)):
            yield from differences(*pair, f"{where}[{index}]", tolerance)
    elif current != (pytest.approx(released, rel=tolerance, abs=1e-9) if isinstance(released, float) else released):
        yield f"{where} is {current!r}, and was {released!r}"


@pytest.mark.slow
def test_the_pickles_load_in_a_new_process_and_behave_as_they_did(release, expected):
    """One test for all of them, so that the libraries are imported once however the tests are shared out."""
    script = Path(__file__).with_name("use_pickles.py")
    done = subprocess.run([sys.executable, "-B", script, release], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    current, failures = json.loads(done.stdout), []
    for name, released in expected["pickles"].items():
        if "traceback" in current[name]:
            failures.append(f"{name}: {current[name]['traceback']}")
        else:
            failures += list(differences(current[name], released, name))[:3]
    assert not failures, "\n".join(failures)
