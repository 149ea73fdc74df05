"""Which jobs an adaptive cluster submits and retires."""

import asyncio
from types import SimpleNamespace

import pytest

from marginbench._run.cluster.job_queue import _JobScaling


def recommendation(wanted, *, connected, busy, holding=(), checks=3):
    """For three jobs, a, b and c, with two workers each, after that many checks."""
    names = {f"{job}-{number}" for job in "abc" for number in range(2)}
    workers = {
        name: SimpleNamespace(name=name, processing=name in busy, has_what=name in holding) for name in connected
    }
    cluster = SimpleNamespace(
        worker_spec={job: {"group": ["-0", "-1"]} for job in "abc"},
        workers={},
        plan=names,
        requested=names,
        observed=set(connected),
        scheduler=SimpleNamespace(workers=workers),
    )
    adaptive = _JobScaling(cluster, is_slurm=False, interval=0, wait_count=3)
    found = [asyncio.run(adaptive.recommendations(wanted)) for _ in range(checks)][-1]
    return found["status"], sorted(found.get("workers", ()))


ALL = [f"{job}-{number}" for job in "abc" for number in range(2)]


@pytest.mark.parametrize(
    ("wanted", "state", "expected"),
    [
        (3, {"connected": ALL, "busy": ["a-0", "b-1", "c-0"]}, ("same", [])),
        (1, {"connected": ALL, "busy": ["b-1"]}, ("down", ["a-0", "a-1", "c-0", "c-1"])),
        (1, {"connected": ALL, "busy": ["b-1"], "checks": 2}, ("same", [])),
        (0, {"connected": ALL, "busy": ["b-1"], "holding": ["c-0"]}, ("down", ["a-0", "a-1"])),
        (0, {"connected": ["a-0", "b-0", "c-0"], "busy": ["a-0", "b-0", "c-0"]}, ("same", [])),  # half of each has died
        (3, {"connected": ALL[:4], "busy": []}, ("down", ["c-0", "c-1"])),
        (5, {"connected": ALL, "busy": []}, ("same", [])),
        (7, {"connected": ALL, "busy": ALL}, ("up", [])),
    ],
)
def test_only_a_job_that_is_wholly_idle_and_not_needed_is_retired(wanted, state, expected):
    assert recommendation(wanted, **state) == expected
