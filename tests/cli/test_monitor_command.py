import json

import polars as pl
import pytest

import glassfit as gf
from glassfit.cli.main import run
from tests.study.samples import houses, quick_fit


@pytest.fixture(scope="module")
def study():
    return quick_fit(houses(600), "price")


@pytest.fixture(autouse=True)
def files(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gf.save(study, "houses.glassfit")
    later = houses(1200, 1).with_columns(week=pl.int_range(pl.len()) // 40 + 1)
    later.write_csv("same.csv")
    later.with_columns(pl.col("price") + 40 * (pl.col("week") >= 9)).write_csv("broken.csv")


def test_the_status_comes_first_and_only_the_page_is_written(tmp_path, capsys):
    before = (tmp_path / "houses.glassfit").read_bytes()
    assert run(["monitor", "houses.glassfit", "broken.csv", "--time", "week"]) == 0
    screen = capsys.readouterr().out
    assert screen.split()[:6] == ["degraded", "It", "broke", "in", "week", "9:"]
    weeks = [
        line.split()[0] for line in screen.splitlines() if line.split()[-1:] in (["steady"], ["degraded"])
    ]
    assert {"8", "9", "30"} <= set(weeks)
    assert len(weeks) <= 16
    assert "It broke in week 9" in (tmp_path / "houses.monitor.html").read_text()
    assert (tmp_path / "houses.glassfit").read_bytes() == before


@pytest.mark.parametrize(
    ("table", "status", "code"), [("same.csv", "steady", 0), ("broken.csv", "degraded", 3)]
)
def test_a_scheduled_job_gets_json_and_an_exit_status(study, capsys, table, status, code):
    assert run(["monitor", "houses.glassfit", table, "--json", "--strict", "-o", "page.html"]) == code
    printed = json.loads(capsys.readouterr().out)
    assert (printed["status"], printed["output"], printed["periods"]) == (status, "page.html", [])
    assert printed["metrics"] == study.monitor(table).metrics.to_dicts()
    assert len(printed["drift"]) == 5


def test_it_will_not_write_over_what_it_reads_or_monitor_a_bare_estimator(study, capsys):
    gf.save(study.model, "bare.glassfit")
    assert run(["monitor", "bare.glassfit", "same.csv"]) == 2
    assert "Use glassfit fit" in capsys.readouterr().err
    for path in ("houses.glassfit", "same.csv"):
        assert run(["monitor", "houses.glassfit", "same.csv", "-o", path]) == 2
        assert "also read as input" in capsys.readouterr().err
