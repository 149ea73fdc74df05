import sys

import psutil
import pytest

from marginbench._config.cluster import parse_cluster
from marginbench._config.compose import compose
from marginbench._config.defaults import defaults
from marginbench._config.settings import parse_settings
from marginbench._run.cluster.connection import Cluster
from marginbench._run.resuming import kept_outcomes
from marginbench.tasks._common.wording import COMPILING

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits are exact only on Linux")


@pytest.mark.slow
def test_exactly_the_bad_solves_fail_each_with_its_cause(lab, unforked):
    faults = ["hang", "hog", "exit", "segfault", "chatter", "large"]
    formulations = [*(lab.faulty(fault) for fault in faults), lab.counting(), "svc"]
    limits = {"seconds": 8, "memory": "900MB"}
    ran = lab("run", lab.sweep(formulations=formulations, holdout=0.2, limits=limits, cluster=unforked))
    rows = lab.table().set_index("formulation")
    assert ran.status == 1
    assert rows["status"].to_dict() == {
        "hang": "timeout",
        "hog": "out_of_memory",
        "exit": "crashed",
        "segfault": "crashed",
        **dict.fromkeys(["chatter", "large", "counting", "svc"], "uncertified"),
    }
    for fault, words in {"hang": "limits.seconds", "hog": "900 MB", "exit": "status 3", "segfault": "SIGSEGV"}.items():
        assert words in rows.loc[fault, "message"]
    assert "specimens.py" in rows.loc["segfault", "traceback"]
    assert "Extension modules" not in rows.loc["segfault", "traceback"]  # a list that can outgrow what is kept
    assert "noisenoise" not in ran.out


@pytest.mark.slow
def test_peak_memory_is_each_solves_own(lab, unforked):
    formulations = [*map(lab.faulty, ("large", "medium", "leak")), lab.counting()]
    sweep = lab.sweep(formulations=formulations, folds=3, cluster=unforked)
    assert lab("run", sweep).status == 0
    rows = lab.table().groupby("formulation")
    assert rows["peak_mb"].min()["large"] - rows["peak_mb"].max()["counting"] > 280
    assert rows["rise_mb"].min()["large"] == pytest.approx(320, abs=15)
    assert rows["rise_mb"].max()["counting"] < 15
    # The allocator keeps blocks of this size when they are freed, and they must not hide the next solve's.
    assert rows.get_group("medium")["rise_mb"].tolist() == pytest.approx([24] * 3, abs=3)


@pytest.mark.slow
def test_preparing_a_fold_is_limited_too(lab, running):
    (lab.folder / "slow.py").write_text(
        "import time\n\ndef kernel(X, Y):\n    time.sleep(600 * (len(X) == 120))\n    return X @ Y.T\n"
    )
    keys = {"kernels": [{"_target_": "slow.kernel"}], "holdout": 0.2, "limits": {"seconds": 1}, "c": [1, 2]}
    assert lab("run", lab.sweep(formulations="svc", cluster=running, **keys)).status == 1
    rows = lab.table()
    assert rows["status"].tolist() == ["timeout"] * 2
    assert rows["message"].str.startswith("still preparing after limits.seconds of 1").all()


@pytest.mark.slow
def test_a_solve_that_cannot_fit_is_refused_before_it_allocates(lab, unforked):
    keys = {"datasets": "letter", "kernels": "poly", "holdout": 0.1, "limits": {"memory": "1GB"}}
    assert lab("run", lab.sweep(formulations="qcqp_unfolded", cluster=unforked, **keys)).status == 1
    (row,) = lab.table().to_dict("records")
    assert (row["status"], "needs at least" in row["message"], row["peak_mb"] < 600) == ("out_of_memory", True, True)


def test_the_default_limit_shares_the_machines_memory(lab, running):
    assert lab("run", lab.sweep(formulations=[lab.counting()], cluster=running)).status == 0
    assert 0 < lab.table()["limit_mb"].max() <= psutil.virtual_memory().total / 2e6


@pytest.mark.slow
def test_only_a_raised_limit_retries_what_hit_it(lab, unforked):
    formulations = [lab.counting("slow", seconds=2), lab.faulty("large", log=str(lab.log))]
    sweep = lab.sweep(
        formulations=formulations, holdout=0.2, limits={"seconds": 1.5, "memory": "300MB"}, cluster=unforked
    )
    for overrides, statuses, fits in [
        ([], ["timeout", "out_of_memory"], 2),
        (["limits.seconds=1"], ["timeout", "out_of_memory"], 2),
        (["limits.seconds=60"], ["uncertified", "out_of_memory"], 3),
        (["limits.seconds=60", "limits.memory=null"], ["uncertified", "uncertified"], 4),
    ]:
        lab("run", sweep, *overrides)
        assert (lab.table()["status"].tolist(), len(lab.fits())) == (statuses, fits)


def test_more_memory_for_each_job_counts_as_a_raised_limit():
    record = {"status": "out_of_memory", "limit_mb": 539.9}
    settings = parse_settings(compose(["datasets=[iris]"])[0])
    for memory, stands in (("600MB", True), ("3GB", False)):
        cluster = parse_cluster(
            {**defaults()["cluster"], "backend": "slurm", "workers": 1, "options": {"cores": 1, "memory": memory}}
        )
        kept = kept_outcomes([("key", record)], settings, Cluster(cluster, print).default_memory)
        assert bool(kept) == stands


COSTLY_TO_COMPILE = """
import time
import numpy as np
from numba.extending import overload
from sklearn.dummy import DummyClassifier
from marginbench.tasks._common.jit import jit

KEPT = []

def costly(x): ...

@overload(costly)
def _(x):
    if not KEPT:
        KEPT.append(np.ones(600 * 10**6, np.uint8))
        time.sleep(1.5)
    return lambda x: x

@jit
def loop(x):
    return costly(x)

class Classifier(DummyClassifier):
    def fit(self, X, y):
        np.ones(50 * 10**6, np.uint8)
        loop(1), loop(1.0)
        time.sleep(0.1)
        return super().fit(X, y)
"""


@pytest.mark.slow
def test_compiling_in_the_middle_of_a_solve_is_announced_and_counts_against_nothing(lab, unforked):
    (lab.folder / "costly.py").write_text(COSTLY_TO_COMPILE)
    keys = {"formulations": [{"_target_": "costly.Classifier"}], "limits": {"seconds": 1, "memory": "500MB"}}
    ran = lab("run", lab.sweep(cluster=unforked, holdout=0.2, **keys))
    (row,) = lab.table().itertuples()
    assert (row.status, ran.out.count(COMPILING)) == ("uncertified", 1)
    assert 0.1 < row.wall_seconds < 1
    assert row.rise_mb == pytest.approx(50, abs=10)
