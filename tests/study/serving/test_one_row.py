"""One row as a dict takes a short way, which must give what the long one does."""

import datetime
import warnings
from inspect import signature

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import glassfit as gf

_RELATIVE = "rel_tol" if "rel_tol" in signature(assert_frame_equal).parameters else "rtol"  # older Polars

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning")


def rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    a, days = rng.normal(size=n_rows), rng.integers(0, 300, n_rows).tolist()
    columns = {"a": a, "near_a": a + 0.1 * rng.normal(size=n_rows), "n": rng.integers(0, 90, n_rows)}
    columns |= {"gaps": np.where(rng.random(n_rows) < 0.2, np.nan, a**2), "flag": rng.random(n_rows) < 0.5}
    columns |= {"shop": rng.choice(["a", "b", "7"], n_rows), "years": rng.uniform(0.1, 1, n_rows)}
    return pl.DataFrame(columns | {"day": [datetime.date(2020, 1, 1) + datetime.timedelta(d) for d in days]})


ODD = [{"a": 50.0}, {"a": 1.5, "near_a": -1.5}, {"a": None}, {"gaps": None}, {"shop": "B "}, {"shop": "z"}]
ODD += [{"shop": 7}, {"n": "12"}, {"n": True}, {"flag": 1}, {"day": "2020-03-01"}, {"n": np.int64(3)}]
ODD += [{"day": datetime.datetime(2031, 1, 1, 12)}, {"n": 10**400}, {"years": 0}, {"a": np.inf}]


def outcome(predict, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return predict(data), [str(each.message) for each in caught]
        except (gf.InputError, OverflowError) as error:
            return None, str(error)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear", "time": "day", "log_target": True},
        {"model": "boosting", "quantiles": [0.1, 0.5], "exposure": "years", "set": {"n_estimators": 5}},
        {"model": "kernel", "task": "classification", "cost": "fn=3,fp=1", "review_cost": 0.4},
    ],
    ids=["numbers", "quantiles", "classes"],
)
def test_a_dict_gives_what_a_table_of_one_row_gives(options):
    X = rows(400, 0)
    y = np.exp(X["a"] + np.random.default_rng(0).normal(size=400))
    study = gf.fit(X.with_columns(y=y > 1 if "task" in options else y), "y", folds=2, **options)
    new = rows(30, 1).to_dicts()
    assert sum(study._scorer().one_row(row) is not None for row in new) >= 27
    for row in new + [new[0] | change for change in ODD]:
        (short, said), (long, told) = outcome(study.predict, row), outcome(study.predict, [row])
        assert said == told
        if short is not None:
            assert_frame_equal(short, long, **{_RELATIVE: 1e-12})


def test_no_row_builds_a_query(monkeypatch):
    X = rows(200, 0).drop("day")
    study = gf.fit(X.with_columns(y=X["a"] > 0.2 * X["n"] - 9), "y", model="linear", folds=2)
    monkeypatch.setattr(pl.DataFrame, "lazy", None)
    row = X.row(0, named=True)
    assert [study.predict(row | change)["flags"][0] for change in ({}, {"shop": "z"})] == ["", "unseen:shop"]


@pytest.mark.parametrize("kind", [gf.LinearClassifier, gf.BoostingClassifier, gf.KernelRidgeClassifier])
def test_an_estimator_takes_dicts(kind):
    X = rows(150, 0)
    model = kind().fit(X, X["a"] > 0)
    expected = model.predict_proba(X[:3])
    for given, n_rows in (
        (X.row(0, named=True), 1),
        (X[:3].to_dicts(), 3),
        (X[:3].to_dict(as_series=False), 3),
    ):
        np.testing.assert_allclose(model.predict_proba(given), expected[:n_rows], rtol=1e-6)
    with pytest.warns(gf.DataWarning, match="not seen in training"):
        model.predict(X.row(0, named=True) | {"shop": "z"})
    with pytest.raises(gf.InputError, match="'shop'"):
        model.predict(X.drop("shop").row(0, named=True))
