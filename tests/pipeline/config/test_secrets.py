"""No file of a sweep's folder holds a credential, or what the config read from the environment."""

import json
import random
import string

import pytest
import yaml
from omegaconf import OmegaConf

import marginbench
from marginbench.tasks._common.secrets import Secrets, lacks_credentials, redact

SECRET = "hunter2-Zq"
VAULT = """
import os
from sklearn.datasets import load_iris
from specimens import Majority

def rows(password, url=None):
    assert os.environ["DB_PASS"] in (password or url)
    return load_iris(return_X_y=True)

class Client(Majority):
    def __init__(self, password=None, url=None, fails=False):
        super().__init__()
        self.password, self.url, self.fails = password, url, fails

    def fit(self, X, y):
        if self.fails:
            raise OSError(f"{self.url} refuses {self.password!r}")
        return super().fit(X, y)
"""


@pytest.fixture
def vault(lab, monkeypatch):
    (lab.folder / "vault.py").write_text(VAULT)
    monkeypatch.setenv("DB_PASS", SECRET)


def leaking(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ada:p@ss:w/rd@localhost:5000/x", "https://***@localhost:5000/x"),
        ("http://TOKEN@localhost", "http://***@localhost"),
        ("https://TOKEN:x-oauth-basic@localhost", "https://***@localhost"),
        ("mysql://ada@example:secret@localhost/runs", "mysql://ada@example:***@localhost/runs"),
        ('postgresql://ada:two "words"@localhost', "postgresql://ada:***@localhost"),
        ("postgresql://localhost/runs?password=x&user=ada", "postgresql://localhost/runs?password=***&user=ada"),
        (
            "see https://localhost/a?X-Amz-Signature=x&api_key=y",
            "see https://localhost/a?X-Amz-Signature=***&api_key=***",
        ),
        ("postgresql://ada:2024/x@localhost/runs", "postgresql://ada:***@localhost/runs"),
        ("https://ada:2024#x@localhost/#access_token=y", "https://***@localhost/#access_token=***"),
        ("postgresql://ada@localhost/runs", None),
        ("https://localhost:8443/package@1.0?monkey=1", None),
        ("https://${oc.env:HOST}/package@1.0", None),
        ("postgresql://ada:${oc.env:PASSWORD}@localhost?token=${oc.env:TOKEN}", None),
        ("<td>http://localhost:5000</td><td>a@b</td>", None),
    ],
)
def test_redact(text, expected):
    assert redact(text) == redact(redact(text)) == (expected or text)
    assert lacks_credentials(redact(text)) == (expected is not None)


def test_any_password_is_masked_wherever_its_url_stands():
    generator = random.Random(0)
    for _ in range(2000):
        password = "Zq" + "".join(generator.choices(string.ascii_letters + "019%@:/?#&=!.-_~[]", k=8)) + "Zq"
        url = f"{generator.choice(['https', 'postgresql+psycopg', 'redis'])}://ada:{password}@localhost:1/x"
        assert "Zq" not in redact(generator.choice(["{}", "cannot reach {} now", "url='{}'"]).format(url)), url


def test_a_value_is_replaced_only_as_a_whole_word():
    assert Secrets({"pass": "${A}", "pass word": "${B}"}).hide("pass word, pass, bypass") == "${B}, ${A}, bypass"


@pytest.mark.slow
def test_an_interpolation_is_recorded_as_written_and_resumes(lab, running, vault, monkeypatch):
    variable, url = "${oc.env:DB_PASS}", "postgresql://ada:${oc.env:DB_PASS}@localhost/rows"
    keys = {
        "datasets": [{"name": "rows", "_target_": "vault.rows", "password": variable}],
        "formulations": [
            {"name": "tuned", "_target_": "vault.Client", "_grid_": {"password": ["${datasets.0.password}", "open"]}},
            {"name": "failing", "_target_": "vault.Client", "password": variable, "url": url, "fails": True},
            {"name": "here", "_target_": "vault.Client", "password": "${output} \\${literal}"},
        ],
    }
    ran = lab("run", lab.sweep(cluster=running, select=["password"], inner_folds=2, **keys))
    assert (ran.status, leaking(lab.folder / "out"), SECRET in ran.out) == (1, [], False)
    table = lab.table().set_index("formulation")
    assert table.loc["failing", "message"].tolist() == [f"OSError: {url} refuses '{variable}'"] * 2
    assert yaml.safe_load((lab.folder / "out/config.yaml").read_text())["datasets"] == keys["datasets"]

    assert "2 to run" in lab("plan", "out/config.yaml").out  # the two that failed
    again = lab("rerun", "out", table.loc["tuned", "key"].iloc[0])
    assert (again.status, "has changed" in again.out) == (0, False)
    monkeypatch.delenv("DB_PASS")
    for command in (("plan", "out/config.yaml"), ("rerun", "out", table["key"].iloc[0])):
        assert "DB_PASS" in lab(*command).err


@pytest.mark.slow
def test_credentials_in_urls_are_masked_and_asked_for_again(lab, running, vault):
    url = f"postgresql://ada:{SECRET}@localhost/rows"
    file = lab.sweep(
        datasets=[{"name": "rows", "_target_": "vault.rows", "password": None, "url": url}],
        formulations=[{"name": "client", "_target_": "vault.Client", "_grid_": {"url": [url]}}],
        tracking={"enabled": False, "uri": f"http://{SECRET}@127.0.0.1:1"},
        cluster=running,
        refit=True,
    )
    ran = lab("run", file)
    assert (ran.status, leaking(lab.folder / "out"), SECRET in ran.out) == (0, ["model.pkl"], False)
    assert json.loads((lab.folder / "out/model.json").read_text())["holds_secret"]
    assert "0 to run" in lab("plan", file).out

    refused = lab("plan", "out/config.yaml")
    assert (refused.status, "datasets.0.url" in refused.err) == (2, True)
    given = (f"{key}='{url}'" for key in ("datasets.0.url", "formulations.0._grid_.url.0"))
    assert "0 to run" in lab("plan", "out/config.yaml", *given).out


@pytest.mark.parametrize("password", ["${database.password}", "${marginbench_test_vault:database}"])
def test_a_callers_own_config_keeps_its_secrets_unread(lab, running, vault, password):
    OmegaConf.register_new_resolver("marginbench_test_vault", lambda _: SECRET, replace=True)
    dataset = {"name": "rows", "_target_": "vault.rows", "password": password}
    sweep = yaml.safe_load((lab.folder / lab.sweep(cluster=running, formulations=[lab.counting()])).read_text())
    whole = OmegaConf.create({"database": {"password": "${oc.env:DB_PASS}"}, "sweep": {**sweep, "datasets": [dataset]}})
    assert len(marginbench.run(whole.sweep).results) == 2
    assert leaking(lab.folder / "out") == []


@pytest.mark.slow
def test_a_label_shows_a_setting_from_the_environment_and_never_stands_for_two_secrets(
    lab, running, vault, monkeypatch
):
    grid = {"url": ["${oc.env:MODE}"], "password": ["${oc.env:DB_PASS}"]}
    file = lab.sweep(formulations=[{"_target_": "vault.Client", "_grid_": grid}], cluster=running)
    for mode, password, shown in (("quick", "first", 1), ("thorough", "first", 2), ("thorough", "second", 1)):
        monkeypatch.setenv("MODE", mode)
        monkeypatch.setenv("DB_PASS", password)
        assert "(2 run now)" in lab("run", file).out
        labels = lab.table("summary")["arguments"].tolist()
        assert (len(labels), labels[-1]) == (shown, f"password=${{oc.env:DB_PASS}} url={mode}")


def test_a_refusal_does_not_repeat_a_secret(lab, vault):
    dataset = {"_target_": "sklearn.datasets.load_iris", "as_frame": "${oc.env:DB_PASS}"}
    refused = lab("plan", lab.sweep(datasets=[dataset]))
    assert (refused.status, "'${oc.env:DB_PASS}'" in refused.err, SECRET in refused.err) == (2, True, False)
