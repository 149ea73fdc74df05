import pytest

from marginbench._config.tracking import Tracking
from marginbench._outputs.mlflow import cost


@pytest.mark.parametrize(
    ("uri", "count", "words"),
    [
        ("sqlite:///mlflow.db", 1, "1 run at about 2 ms each on SQLite, so under a second and under 1 MB"),
        ("sqlite:///mlflow.db", 20_000, "20,000 runs at about 2 ms each on SQLite, so 40 s and 200 MB"),
        ("postgresql://localhost/runs", 100_000, "10 ms each on a nearby database, so 17 minutes and 1.0 GB"),
        ("http://localhost", 180_000, "50 ms each on a nearby server, so 2.5 hours and 1.8 GB"),
    ],
)
def test_the_note_multiplies_the_cost_of_the_kind_of_store(uri, count, words, monkeypatch):
    costs = {"_SQLITE_SECONDS": 0.002, "_DATABASE_SECONDS": 0.01, "_SERVER_SECONDS": 0.05, "_KILOBYTES": 10}
    for name, value in costs.items():
        monkeypatch.setattr(cost, name, value)
    note = cost.publishing_note(Tracking(uri, "margins"), count)
    assert words in note
    assert "tracking.enabled=false skips it" in note
    assert ("25 times as quick" in note) == uri.startswith("http")


def test_without_tracking_the_note_says_how_to_publish_later():
    assert "report FOLDER tracking.enabled=true" in cost.publishing_note(None, 100)
