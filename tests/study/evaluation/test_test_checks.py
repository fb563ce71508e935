import json

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.cli.main import run
from tests.study.samples import houses, quick_fit


def series(change, n=600, seed=0):
    """y = 3x until the last fifth of the days, which `change` rewrites."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    day = np.arange(n)
    return pl.DataFrame({"day": day, "x": x, "y": np.where(day < 0.8 * n, 3 * x + noise, change(x, noise))})


def after_test(table):
    study = quick_fit(table, "y", time="day")
    assert study.verdict == "usable"
    return study, [finding.code for finding in study.test().findings]


def test_a_model_that_loses_to_a_constant_on_the_test_must_not_be_used(tmp_path):
    study, codes = after_test(series(lambda x, noise: noise - 3 * x))
    assert (study.verdict, codes) == ("do-not-use", ["failed-test", "low-test-coverage"])
    row = study.test_result.metrics.row(0, named=True)
    assert f"RMSE {row['value']:.3f} against {row['baseline']:.3f} for a constant" in study.reason
    assert "do-not-use" in repr(study)
    assert study.findings[0].remedy.endswith("look for what changed.")  # the time is already given
    gf.save(study, tmp_path / "s.glassfit")
    assert gf.load(tmp_path / "s.glassfit").verdict == "do-not-use"
    study.test(refit=True)
    assert [finding.code for finding in study.findings].count("failed-test") == 1


def test_a_model_that_is_only_worse_than_promised_gets_a_caution():
    study, codes = after_test(series(lambda x, noise: 3 * x + 2 * noise))
    assert (study.verdict, codes) == ("caution", ["worse-on-test", "low-test-coverage"])
    assert study.findings[0].evidence["value"] == pytest.approx(2, rel=0.15)


def test_an_honest_test_leaves_the_verdict_alone():
    assert [quick_fit(houses(seed=seed), "price").test().findings for seed in range(12)] == [()] * 12


def test_the_command_and_the_report_lead_with_a_failed_test(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    series(lambda x, noise: noise - 3 * x).write_csv("t.csv")
    fit = ["fit", "t.csv", "-t", "y", "--time", "day", "--model", "linear"]
    assert run(fit) == 0
    assert "not learned from the latest 120 rows. Test once, then refit" in capsys.readouterr().out
    assert run(["test", "t.glassfit"]) == 0
    assert capsys.readouterr().out.split()[0] == "do-not-use"
    page = (tmp_path / "t.html").read_text("utf-8")
    assert page.index("Do not use") < page.index("Test rows: opened once") < page.index("Expected error")
    assert run([*fit, "--refit", "--strict", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["test_result"]["look"] == 2


def test_fit_can_test_once_and_refit_on_all_rows():
    apart, study = quick_fit(houses(), "price"), quick_fit(houses(), "price", refit=True)
    assert study.test_result.score == apart.test(refit=True).score
    assert (study.test_looks, study.n_training_rows, study.model.trace_.n_rows) == (1, 400, 400)
    assert study.predict(houses()).equals(apart.predict(houses()))
