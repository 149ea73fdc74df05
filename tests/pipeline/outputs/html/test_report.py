import html
import io
import os
import re
import shlex
from dataclasses import replace

import matplotlib
import pandas as pd
import pytest
from rich.console import Console

from marginbench._analysis.exponents import fit_exponents
from marginbench._outputs.caveats import Topic, caveats
from marginbench._outputs.console import print_results
from marginbench._outputs.html import failures
from marginbench._outputs.html.build import write_report
from marginbench._outputs.html.figures import Palette, plotting
from marginbench._outputs.html.provenance import config_text
from marginbench._outputs.html.scaling import scaling_plot
from marginbench._outputs.html.solvers import convergence_plot
from marginbench._store.row_table import RowTable
from marginbench.tasks._common.catalog import catalog

FIGURES = {
    *("accuracy_by_noise", "certified_accuracy_by_noise", "accuracy_by_r_a", "certified_accuracy_by_r_a"),
    *("accuracy_by_time", "critical_difference", "profiles", "scaling_solve_seconds", "kernel_weights", "convergence"),
}


def findings(path):
    return html.unescape(path.read_text(encoding="utf-8").split('id="findings"')[1].split("</section>")[0])


@pytest.mark.slow
def test_findings(full_report):
    lines = findings(full_report)
    assert "All 132 fold-solves have an outcome: 130 solved, 1 timed out, 1 ended in an error." in lines
    assert "Best or tied for best by accuracy, of 6 comparisons: mkl_newton in 6." in lines
    assert "The lead is real in 6 of them: mkl_newton in 6." in lines
    assert "Of 60 fold-solves of robust_ipm, 1 ended in an error, on iris. The cause: ValueError" in lines
    order = [lines.index(heading) for heading in ("Which method", "<h2>What to distrust", "Other findings")]
    assert order == sorted(order)
    assert "2 methods that ran the same 30 MKL problems at tol 0.001, the fastest to solve all is mkl_newton" in lines
    assert "exponent 2.0 (qcqp_unfolded/scs) in examples" in lines
    assert "inside our 95% interval in 0 of 1 settled case." in lines


@pytest.mark.slow
def test_a_rule_that_looks_at_the_true_label_wins_nothing(sweep, edited, tmp_path):
    results = sweep(tmp_path, recorded=15)
    results = edited(results, ties=lambda frame: frame["configuration"].map({"c0": "correct", "c1": "lowest"}))
    results = edited(results, accuracy=lambda rows: rows["accuracy"].mask(rows["ties"] == "correct", 1.0))
    results = edited(results, trace=[[[0.1, None], [0.2, float("inf")]]] * 15)
    lines = findings(write_report(results))
    assert "<b>mkl_newton</b>" in lines
    assert "It is not ranked" in (tmp_path / "tables/accuracy.md").read_text(encoding="utf-8")
    for name in ("paired", "paper_accuracy"):
        assert "=correct" not in (tmp_path / f"tables/{name}.md").read_text(encoding="utf-8")
    assert " 100.0 (0.0)! " in (tmp_path / "tables/accuracy.md").read_text(encoding="utf-8")


def test_files(full_report):
    figures = list((full_report.parent / "figures").iterdir())
    assert {path.stem for path in figures} == FIGURES
    assert all(path.read_bytes().startswith(b"%PDF") and b"/Type3" not in path.read_bytes() for path in figures)
    for suffix in ("md", "tex"):
        tables = {path.stem for path in full_report.parent.glob(f"tables/*.{suffix}")}
        assert tables >= {"accuracy", "paired", "ranks", "speed", "outcomes", "exponents", "best"}
        assert {name for name in tables if name.startswith("paper")} == {
            *("paper_accuracy_noise_0", "paper_accuracy_noise_0.3", "paper_exponents", "paper_fit_exponents")
        }
    assert (full_report.parent / "tables/accuracy.md").read_text(encoding="utf-8").count(r"\[4/5\]") == 3
    assert "marks a mean over only" in (full_report.parent / "tables/paired.md").read_text(encoding="utf-8")
    assert "timed out at size 320" in (full_report.parent / "tables/exponents.tex").read_text(encoding="utf-8")


def test_a_solvers_own_gaps_are_marked_and_stand_beside_the_certified_one(sweep, tmp_path):
    rows = sweep(tmp_path, recorded=1).rows
    rows["trace"], rows["gap"], rows["solve_seconds"] = [[[0.1, 0.5], [0.2, 1e-7]]], 0.2, 0.25
    with plotting():
        (plot,) = convergence_plot(rows, Palette(rows["formulation"]))
        (uncertified,) = convergence_plot(
            rows.assign(gap=float("nan"), status="uncertified"), Palette(rows["formulation"])
        )
    stars = [line.get_xydata().tolist() for line in plot.figure.axes[0].lines if line.get_marker() == "*"]
    assert stars == [[[0.25, 0.2]]]
    assert [[words.get_text() for words in own.figure.legends[0].texts] for own in (plot, uncertified)] == [
        ["robust_ipm, self-reported", "certified gap"],
        ["robust_ipm, self-reported (uncertified)", "certified gap"],
    ]
    assert plot.points[["source", "seconds", "gap"]].to_numpy().tolist() == [
        ["self-reported", 0.1, 0.5],
        ["self-reported", 0.2, 1e-7],
        ["certified", 0.25, 0.2],
    ]


def test_the_points_of_the_convergence_curves_are_exported(full_report):
    points = pd.read_csv(full_report.parent / "tables/convergence.csv")
    assert set(points.groupby("key")["gap"].agg(tuple)) == {(0.5, 0.01, 0.0, -1e-9)}


@pytest.mark.slow
def test_times_from_unlike_workers_are_named_at_the_top_and_where_they_are_compared(sweep, edited, tmp_path):
    results = sweep(tmp_path)
    results = edited(results, cpu=lambda rows: rows["cpu"].mask(rows["solver"] == "scs", "Epyc"))
    lines = findings(write_report(results))
    assert "Not all times were taken alike" in lines
    assert "processor Epyc and Xeon" in (tmp_path / "tables/speed.md").read_text(encoding="utf-8")
    assert (tmp_path / "tables/accuracy.md").read_text(encoding="utf-8").count("s^") == 3


@pytest.mark.slow
def test_the_terminal_and_the_report_show_the_same_caveats_the_gravest_first(sweep, tmp_path):
    changed = {0: {"status": "error", "message": "no\x1b[2J"}, 12: {"collapse": "one class", "has_model": True}}
    results = sweep(
        tmp_path, datasets=("ir\x1bis",), sizes=(10, 20), failures=changed | {15: {"cpu": "Epyc", "solve_seconds": 1}}
    )
    found = caveats(results)
    assert list(dict.fromkeys(caveat.topic for caveat in found)) == [
        Topic.FAILURES,
        Topic.COLLAPSE,
        Topic.SCORES,
        Topic.EXPONENTS,
        Topic.TIMING,
    ]
    assert caveats(results, Topic.COLLAPSE) == found[1:2]
    print_results(results, console := Console(file=io.StringIO()))
    assert "".join(f"- {caveat.text}\n" for caveat in found) in console.file.getvalue()
    assert "\x1b" not in console.file.getvalue()
    assert "".join(f"<li>{caveat.text}</li>\n" for caveat in found) in findings(write_report(results))


def test_text_stays_text_and_passwords_stay_out(full_report):
    page = full_report.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<img src=x|secret", page)
    assert "https://***@tracking.example/" in page


@pytest.mark.skipif(os.name == "nt", reason="POSIX quoting")
def test_each_failure_has_its_command(full_report):
    commands = re.findall("<code>(.*?)</code>", full_report.read_text(encoding="utf-8"))
    expected = [["marginbench", "rerun", str(full_report.parent.resolve()), key] for key in ("c0-0", "c29-1")]
    assert [shlex.split(html.unescape(command)) for command in commands] == expected


@pytest.mark.slow
def test_in_a_browser(browser, full_report, hostile):
    with browser.new_page(offline=True) as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(full_report.as_uri())
        assert (len(requests), errors) == (1, [])
        assert page.title() == "it's mine: marginbench report"
        assert hostile in page.inner_text("#findings")
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 300).length") == len(FIGURES)
        assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
        page.click("#failures summary")
        assert "</pre> in solve" in page.inner_text("#failures")
        for width in (1280, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_empty_and_unfinished_sweeps(sweep, tmp_path):
    assert "of 0 planned" in findings(write_report(sweep(tmp_path, datasets=())))
    assert "Nothing has an outcome yet, of 24" in findings(write_report(sweep(tmp_path, sizes=(1, 2), recorded=0)))
    lines = findings(write_report(sweep(tmp_path, sizes=(1, 2), recorded=1)))
    assert "unfinished. 1 of 24" in lines
    assert " [1/5]</td>" in lines
    assert re.search("1 of 1 exponents have not settled", lines)


def test_a_sweep_where_all_failed_lists_every_failure(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "_MOST_SHOWN", 10)
    outcomes = {place: {"status": "crashed", "message": "rare" if place == 40 else "signal 11"} for place in range(44)}
    path = write_report(sweep(tmp_path, datasets=("a", "b"), sizes=(1, 2), failures=outcomes))
    assert "No fold-solve gave a model" in findings(path)
    assert "Only the first 10 of 44" in path.read_text(encoding="utf-8")
    assert "<div>rare</div>" in path.read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "tables/failures.csv")["command"].nunique() == 44


@pytest.mark.slow
def test_stale_files_go_and_the_user_s_stay(sweep, tmp_path):
    settings = dict(matplotlib.rcParams)
    write_report(sweep(tmp_path, datasets=(), sizes=(10, 20, 40)))
    assert (tmp_path / "figures/scaling_solve_seconds.pdf").exists()
    assert "published exponent" not in findings(tmp_path / "report.html")
    (tmp_path / "figures/mine.pdf").touch()
    write_report(sweep(tmp_path, datasets=()))
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.pdf"]
    assert not (tmp_path / "tables/exponents.md").exists()
    assert dict(matplotlib.rcParams) == settings


def test_the_scaling_plot_shows_the_line_and_the_timed_out_size(sweep, tmp_path):
    results = sweep(tmp_path, datasets=(), sizes=(10, 20, 40, 80), failures={-1: {"status": "timeout"}})
    with plotting():
        (panel,) = scaling_plot(results, fit_exponents(results), Palette()).figure.axes
    fitted, left_out, line, mark = (list(own.get_xdata()) for own in panel.lines)
    assert (fitted, left_out, mark) == ([10, 10, 20, 20, 40, 40], [80], [80])
    assert (line[0], line[-1]) == (10, 40)
    assert (panel.get_xscale(), panel.get_yscale()) == ("log", "log")
    assert scaling_plot(replace(results, table=RowTable([results.rows[:0]])), fit_exponents(results), Palette()) is None


def test_every_formulation_has_a_look_of_its_own():
    names = [*catalog("formulations"), *(f"mine{number}" for number in range(20))]
    palette = Palette(names)
    assert len({tuple(palette.look(name).values()) for name in names}) == len(names)
    assert palette.look("svc") == Palette(["svc"]).look("svc")
    few = ["robust_ipm", "svc", "forest", "knn"]
    assert len({Palette(few).look(name)["color"] for name in few}) == 4
    variants = palette.lines({str(number): "svc" for number in range(16)})
    assert len({tuple(look.values()) for look in variants.values()}) == 16


@pytest.mark.parametrize("uri", ["http://me:se/cret@h", "http://secret@h", "mssql://h/db?PWD=secret"])
def test_no_kind_of_password_is_in_the_config(sweep, tmp_path, uri):
    assert "cret" not in config_text(sweep(tmp_path, config={"tracking": {"uri": uri}}))
