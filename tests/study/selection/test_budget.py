"""The clock here moves only when a fit reports a step, so that nothing depends on the machine's speed."""

import time

import numpy as np
import polars as pl
import pytest

from glassfit.runtime import progress
from glassfit.study.evaluation import assessment
from glassfit.study.selection.budget import in_a_command
from tests.study.samples import houses, loans, quick_fit


@pytest.fixture(autouse=True)
def _a_step_takes_a_second(monkeypatch):
    now = [0.0]
    stop_if_cancelled = progress.stop_if_cancelled

    def step():
        now[0] += 1
        stop_if_cancelled()

    monkeypatch.setattr(progress, "stop_if_cancelled", step)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])


def slowly(limit, **keywords):
    settings = {"preset": "plain", "n_estimators": 200, "learning_rate": 0.01}
    return quick_fit(houses(), "price", model="boosting", set=settings, time_limit=limit, **keywords)


def test_a_short_limit_is_kept_and_the_scores_are_those_of_the_model_that_ships():
    study = slowly(200)
    assert study.seconds <= 200 * 1.25
    assert (study.n_folds, study.model.trace_.stop_reason) == (1, "time_limit")
    assert study.metrics["value"][0] == pytest.approx(study.test().score, rel=0.2)
    codes = [finding.code for finding in study.findings]
    assert "time-limit" in codes
    assert "underfitting" not in codes


def test_a_longer_limit_buys_whole_fits_on_fewer_folds():
    study = slowly(2000)
    assert 1 < study.n_folds < 5
    assert f"The time limit left room for {study.n_folds} of 5 folds." in study.notes
    assert study.model.n_estimators_ == 200
    assert study.seconds <= 2000 * 1.25


def test_a_linear_fit_that_was_cut_short_ships_with_the_steps_that_were_scored():
    study = quick_fit(loans(), "outcome", set={"solver": "gd", "learning_rate": 0.01, "C": 1}, time_limit=100)
    assert "time-limit" in [finding.code for finding in study.findings]
    assert study.model.n_iter_ == study.curves["linear"]["step"].max()


def test_a_refit_is_paid_for_too():
    assert slowly(300, refit=True).seconds <= 300 * 1.25


def test_a_command_pays_for_its_start_and_its_files():
    with in_a_command(100):
        seconds = slowly(450).seconds
    assert seconds <= 450 - 100 < slowly(450).seconds


def test_a_study_whose_checks_were_left_undone_is_not_called_usable(monkeypatch):
    examine = assessment.examine

    def late(*arguments, **keywords):
        with progress.time_limit(-1):
            return examine(*arguments, **keywords)

    assert quick_fit(loans(), "outcome", time_limit=1e6).verdict == "usable"
    monkeypatch.setattr(assessment, "examine", late)
    study = quick_fit(loans(), "outcome", time_limit=1e6)
    assert study.verdict == "caution"
    assert "weak-slice" in study.findings[-1].evidence["checks"]


def test_boosting_is_what_always_finishes():
    study = quick_fit(loans(), "outcome", model="auto", time_limit=1)
    assert study.chosen == "boosting"


def test_an_ample_limit_changes_nothing():
    assert slowly(1e6).metrics.equals(slowly(None).metrics)


def test_time_is_blamed_when_no_model_had_enough():
    x = np.random.default_rng(0).normal(size=300)
    settings = {"preset": "plain", "n_estimators": 5000, "learning_rate": 1e-6}
    study = quick_fit(pl.DataFrame({"x": x, "y": x**2}), "y", model="boosting", set=settings, time_limit=50)
    assert study.verdict == "do-not-use"
    assert study.reason.endswith("Time ran out first, so this says nothing about the data.")
    assert study.findings[0].remedy.startswith("Raise time_limit")
