"""``marginbench predict`` uses the model in a release's folder, as that folder stands."""

import sys

import pandas as pd
import pytest


@pytest.fixture(params=["9ec8f12", "dc57d13"])
def release(request, unpacked):
    return unpacked(request.param)


def test_it_predicts_what_the_release_did(moved_copy, release, expected, command, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    assert "'blue' (1 row)" in command("predict", "sweep", "new_plants.csv", "--output", "said.csv")
    assert pd.read_csv("said.csv")["predicted"].tolist() == expected["mlflow"]["predictions"]
    assert (moved_copy / "sweep/ledger.sqlite").read_bytes() == (release / "sweep/ledger.sqlite").read_bytes()
