"""Rows that repeat an entity or run in time, when the user has named neither."""

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.runtime import progress
from glassfit.runtime.keywords import naming_flags
from glassfit.study.data.problem import TEST, TRAINING
from glassfit.study.data.structure import find_dependences
from glassfit.study.evaluation import assessment
from glassfit.study.options import Options
from glassfit.study.pipeline import open_problem
from glassfit.tables.options import ReadOptions

N = 480
IN_TURN = np.arange(N) // 12


def table_with(name, values, effect, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N)
    return pl.DataFrame({name: values, "x": x, "y": 2 * x + effect + rng.normal(size=N)})


def effects(codes, scale=2.0):
    return np.random.default_rng(1).normal(0, scale, codes.max() + 1)[codes]


def as_text(codes):
    return np.char.add("k", codes.astype(str))


def drawn(n_levels):
    return np.random.default_rng(2).integers(0, n_levels, N)


def dependent(study):
    return [finding for finding in study.findings if finding.code in ("repeated-entities", "time-order")]


SHUFFLED = np.random.default_rng(3).permutation(IN_TURN)
DAYS = np.datetime64("2020-01-01") + np.random.default_rng(4).permutation(N)
COLUMNS = {
    "adjacent text": ("plot", as_text(np.sort(drawn(30))), effects(np.sort(drawn(30))), "group"),
    "balanced text": ("plot", as_text(SHUFFLED), effects(SHUFFLED), "group"),
    "numbered in turn": ("plot", IN_TURN, effects(IN_TURN), "group"),
    "named": ("shopId", 7 * drawn(30), effects(drawn(30)), "group"),
    "many small levels": ("plot", as_text(drawn(150)), effects(drawn(150)), "group"),
    "an ordinary category": ("job", as_text(drawn(20)), effects(drawn(20)), None),
    "a sorted category of few levels": ("species", as_text(IN_TURN // 10), IN_TURN // 10, None),
    "a sorted category of unequal levels": ("area", as_text(np.sort(drawn(60) ** 2 // 300)), 0, None),
    "a category with missing values": ("sex", [["f", "m", None][code] for code in drawn(3)], 0, None),
    "a dose": ("dose", IN_TURN, IN_TURN / 5, None),
    "an age": ("age", 20 + drawn(50), 0, None),
    "a month": ("month", SHUFFLED % 12, effects(SHUFFLED % 12), None),
    "a date": ("sold", DAYS, 0, "time"),
    "a sorted year": ("when", 1980 + IN_TURN, 0, "time"),
    "a shuffled year": ("Year", 1980 + SHUFFLED, 0, "time"),
    "a year of building": ("year_built", 1980 + drawn(40), drawn(40) / 5, None),
    "a date of birth": ("birth_date", DAYS, 0, None),
    "a duration": ("time", drawn(40), 0, None),
}


@pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
@pytest.mark.parametrize("kind", COLUMNS)
def test_entities_and_times_are_told_from_ordinary_columns(kind):
    name, values, effect, option = COLUMNS[kind]
    problem, *_ = open_problem(table_with(name, values, effect), Options(target="y"), ReadOptions())
    found = find_dependences(problem, problem.design.rows(TRAINING))
    assert [(each.option, each.column) for each in found] == ([(option, name)] if option else [])


def test_the_score_on_unseen_entities_is_the_true_one():
    table = table_with("plot", as_text(IN_TURN), effects(IN_TURN))
    with naming_flags():
        study = gf.fit(table, "y", model="linear")
    [finding] = dependent(study)
    assert (study.verdict, finding.code, finding.columns) == ("caution", "repeated-entities", ("plot",))
    assert finding.evidence["random_split_score"] == pytest.approx(1.1, rel=0.15)
    assert finding.evidence["score"] == pytest.approx((1 + effects(IN_TURN).var()) ** 0.5, rel=0.15)
    assert "--group plot" in finding.remedy
    assert dependent(gf.fit(table, "y", model="linear", group="plot")) == []


def test_entities_that_the_model_cannot_learn_show_in_its_errors():
    [finding] = dependent(gf.fit(table_with("plot", IN_TURN, effects(IN_TURN)), "y", model="linear"))
    variance = effects(IN_TURN).var()
    assert finding.evidence["intraclass_correlation"] == pytest.approx(variance / (variance + 1), abs=0.1)


def test_a_trend_that_does_not_last_is_found():
    [finding] = dependent(
        gf.fit(table_with("year", 1980 + IN_TURN, -abs(IN_TURN - 28) / 2), "y", model="linear")
    )
    assert (finding.code, finding.columns) == ("time-order", ("year",))
    assert finding.evidence["score"] > 1.5 * finding.evidence["random_split_score"]
    assert "time='year'" in finding.remedy


@pytest.mark.parametrize("column", [("plot", as_text(IN_TURN), 0), ("year", 1980 + IN_TURN, IN_TURN / 10)])
def test_entities_that_do_not_matter_and_a_trend_that_lasts_are_quiet(column):
    for seed in range(3):
        assert dependent(gf.fit(table_with(*column, seed), "y", model="linear")) == []


@pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
def test_the_test_rows_play_no_part():
    table = table_with("plot", as_text(IN_TURN), effects(IN_TURN))
    study = gf.fit(table, "y", model="linear")
    changed = table["y"].scatter(study._design.rows(TEST), 1000.0)
    assert dependent(gf.fit(table.with_columns(changed), "y", model="linear")) == dependent(study) != []


def test_without_time_the_check_is_listed_as_not_run(monkeypatch):
    check = assessment.check_dependence

    def out_of_time(*arguments):
        with progress.time_limit(-1):
            return check(*arguments)

    monkeypatch.setattr(assessment, "check_dependence", out_of_time)
    study = gf.fit(table_with("plot", as_text(IN_TURN), effects(IN_TURN)), "y", model="linear")
    assert dependent(study) == []
    assert "time limit" in study.skipped_checks["repeated-entities"]


def test_errors_that_drift_with_the_named_time_are_not_blamed_on_a_missing_curve():
    table = table_with("day", np.arange(N), 4 * np.sin(np.arange(N) / 25))
    study = gf.fit(table, "y", time="day", model="linear", folds=2)
    [finding] = [each for each in study.findings if each.code == "curved-residuals"]
    assert "from one period of 'day' to the next" in finding.message
    assert "Refit often" in finding.remedy
