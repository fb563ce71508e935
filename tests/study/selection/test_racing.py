import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.study.selection.candidates import Candidate
from glassfit.study.selection.racing import rounds

QUICK = {"n_estimators": 40}


@pytest.fixture(scope="module")
def table():
    """A line with little noise, which trees fit far worse."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 5))
    return pl.DataFrame(X).with_columns(y=pl.Series(X.sum(axis=1) + 0.1 * rng.normal(size=700)))


@pytest.fixture
def fits(monkeypatch):
    """The name of each candidate that is fitted, and how it validates."""
    seen, holdout = [], Candidate._holdout

    def recording(self, *arguments):
        keywords = holdout(self, *arguments)
        seen.append((self.name, "validation_rows" in keywords))
        return keywords

    monkeypatch.setattr(Candidate, "_holdout", recording)
    return seen


def test_rounds_end_with_every_fold():
    assert [rounds(n) for n in (1, 2, 3, 5, 10)] == [[1], [1, 2], [1, 3], [1, 3, 5], [1, 3, 10]]


def test_a_family_far_behind_is_fitted_once_and_its_score_is_near_the_full_one(table, fits):
    raced = gf.fit(table, "y", set=QUICK)
    assert [name for name, _ in fits].count("boosting") == 1
    assert any("boosting model was dropped after 1 of 5 folds, far behind" in note for note in raced.notes)

    full = gf.fit(table, "y", set=QUICK, max_size=1e9)
    assert not any("dropped" in note for note in full.notes)
    early, whole = (study.comparison.row(2, named=True) for study in (raced, full))
    assert (early["model"], early["status"], whole["status"]) == ("boosting", "worse", "worse")
    assert early["difference_low"] < whole["difference"] < early["difference_high"]
    assert raced.chosen == full.chosen
    assert raced.metrics.equals(full.metrics)


@pytest.mark.parametrize(
    ("settings", "rates"), [({}, [0.08, 0.08, "auto"]), ({"learning_rate": 0.3}, [0.3] * 3)]
)
def test_large_folds_learn_at_a_higher_rate_unless_one_is_set(settings, rates, monkeypatch):
    seen, holdout = [], Candidate._holdout
    monkeypatch.setattr(
        Candidate, "_holdout", lambda *own: seen.append(own[1].learning_rate) or holdout(*own)
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=21_000)
    study = gf.fit({"x": x, "y": x + rng.normal(size=len(x))}, "y", model="boosting", folds=2, set=settings)
    assert seen == rates
    assert any("learning_rate=0.08" in note for note in study.notes) == (not settings)


def test_families_that_are_level_run_every_fold(table):
    noisy = table.with_columns(pl.col("y") + pl.Series(np.random.default_rng(1).normal(0, 6, table.height)))
    assert not any("dropped" in note for note in gf.fit(noisy, "y").notes)


def test_folds_choose_on_one_split_and_the_final_model_is_the_default_one(table, fits):
    study = gf.fit(table, "y", model="boosting", folds=4, set={"learning_rate": 0.3})
    assert fits == [("boosting", True)] * 4 + [("boosting", False)]
    X, y, *_ = study.training_data()
    alone = gf.BoostingRegressor(learning_rate=0.3, random_state=study.seed).fit(X, y)
    np.testing.assert_array_equal(study.model.predict(X), alone.predict(X))
