"""The auto preset, and the features that it derives."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

import glassfit as gf
from glassfit.engines.boosting.features import projection
from glassfit.engines.boosting.features.derived import CalendarPart
from glassfit.engines.boosting.features.target_statistics import COUNT, Statistics
from glassfit.engines.boosting.scores import Dataset
from glassfit.runtime import progress


def choices_of(model):
    return {choice.name: choice.value for choice in model.trace_.choices}


def test_thirty_rows_of_a_line_are_learned():
    X = np.random.default_rng(0).normal(size=(30, 2))
    assert gf.BoostingRegressor().fit(X, 3 * X[:, 0]).score(X, 3 * X[:, 0]) > 0.97


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_balanced_xor_is_learned(jitter):
    corners = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1))
    X, y = corners + np.random.default_rng(0).uniform(-jitter, jitter, (400, 2)), corners.sum(axis=1) % 2
    assert gf.BoostingClassifier().fit(X, y).score(X, y) == 1


def test_rare_levels_are_not_memorised():
    rng = np.random.default_rng(0)
    levels, x = (
        pd.Series(rng.integers(0, 5000, 10_000).astype(str)).mask(rng.random(10_000) < 0.05),
        rng.normal(size=10_000),
    )
    table, y = pd.DataFrame({"code": levels, "x": x}), x + rng.normal(size=10_000)
    model = gf.BoostingRegressor().fit(table, y)
    assert model.score(table, y) < 0.53
    assert r2_score(x, model.predict(table)) > 0.97


def test_a_ratio_is_found_named_and_explained_in_the_tables_columns():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.lognormal(size=(1500, 3)), schema=["rooms", "homes", "noise"])
    y = np.sin(3 * np.log(table["rooms"] / table["homes"])) + rng.normal(0, 0.1, 1500)
    model = gf.BoostingRegressor().fit(table, y)
    assert {"rooms / homes", "homes / rooms"} & set(model.trace_.details["derived_features"])
    assert model.feature_importances_[2] < 0.05
    np.testing.assert_allclose(
        gf.explain(model, table[:50]).sum_horizontal(), model.predict(table[:50]), atol=1e-5
    )


def test_features_that_do_not_help_are_left_out():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 3))
    model = gf.BoostingRegressor().fit(
        X, 5.0 * (X[:, 0] > 0) + 3.0 * (X[:, 1] > 1) + rng.normal(0, 0.3, 2500)
    )
    assert (
        choices_of(model)["combinations"],
        choices_of(model)["linear_estimates"],
        model.model_.derived,
    ) == (0, 0, ())


def test_a_weekly_pattern_carries_on_past_the_last_date():
    days = np.datetime64("2023-01-01") + np.arange(500)
    y = 10.0 * ~np.is_busday(days)
    model = gf.BoostingRegressor().fit(pl.DataFrame({"day": days[:400]}), y[:400])
    np.testing.assert_allclose(model.predict(pl.DataFrame({"day": days[400:]})), y[400:], atol=0.5)


def test_calendar_parts_match_pandas():
    seconds = np.random.default_rng(0).uniform(-2e9, 4e9, 500)
    moments = pd.to_datetime(seconds, unit="s")
    parts = {"hour": moments.hour, "weekday": moments.day_of_week, "day": moments.day, "month": moments.month}
    for part, expected in (parts | {"day of year": moments.day_of_year}).items():
        computed = CalendarPart((0,), part).compute(np.append(seconds, np.nan)[:, None])
        np.testing.assert_array_equal(computed, np.append(expected, np.nan))


def test_a_statistic_is_the_shrunken_mean_and_never_reads_a_rows_own_target():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(0, 20, (400, 1)).astype(float), rng.normal(size=400)
    statistics = Statistics(Dataset(codes, y), np.array([21]), 0, 0)
    lookup, own = statistics.learn((0,), 0)
    members = codes[:, 0] == codes[0, 0]
    expected = (y[members].sum() + 2 * y.mean()) / (members.sum() + 2)
    np.testing.assert_allclose(
        lookup.compute(np.array([codes[0], [20], [-1], [np.nan]])), [expected, *[y.mean()] * 3]
    )
    assert statistics.learn((0,), COUNT)[1][0] == members.sum() - 1

    other = np.flatnonzero(~members)[0]
    y[[0, other]] += [100, -100]  # the overall mean stays
    assert Statistics(Dataset(codes, y), np.array([21]), 0, 0).learn((0,), 0)[1][0] == pytest.approx(own[0])


def test_a_projection_is_ridge_regression_and_training_rows_are_left_out(monkeypatch):
    monkeypatch.setattr(projection, "_PENALTIES", np.array([3.0]))
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(150, 2)), rng.integers(0, 3, 150)])
    y = X[:, 0] + (X[:, 2] == 1) + rng.normal(size=150)
    [(feature, own)] = projection.learn_projections(Dataset(X, y), (0, 1, 2), np.array([-1, -1, 3]), 0, [0])
    terms = np.column_stack([X[:, :2] / X[:, :2].std(axis=0), np.eye(3)[X[:, 2].astype(int)]])
    oracle = RidgeCV([3.0], fit_intercept=False, store_cv_results=True).fit(
        terms - terms.mean(axis=0), y - y.mean()
    )
    np.testing.assert_allclose(feature.compute(X), oracle.predict(terms - terms.mean(axis=0)), atol=1e-9)
    np.testing.assert_allclose((y - y.mean() - own) ** 2, oracle.cv_results_[:, 0], atol=1e-9)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_log_link_learns_in_any_unit(loss):
    X = np.random.default_rng(0).normal(size=(300, 2))
    for unit in (1e-6, 1e20):
        y = unit * np.exp(X[:, 0])
        assert gf.BoostingRegressor(loss, n_estimators=60).fit(X, y).score(X, y) > 0.9


def test_the_plain_preset_adds_nothing():
    days = np.datetime64("2023-01-01") + np.arange(400)
    table = pl.DataFrame({"day": days, "shop": (np.arange(400) % 50).astype(str)})
    model = gf.BoostingRegressor(preset="plain").fit(table, np.sin(np.arange(400)))
    assert (model.model_.derived, model.n_estimators_, model.trace_.validation_looks) == ((), 100, 0)
    assert model.trace_.steps["rows"][1:].to_list() == [400] * 100
    np.testing.assert_array_equal(
        model.predict(table),
        model.set_params(random_state=1).fit(table, np.sin(np.arange(400))).predict(table),
    )


def test_trials_take_only_a_share_of_a_time_limit(monkeypatch):
    clock = itertools.count()  # a second passes at each look
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    X = np.random.default_rng(0).normal(size=(1000, 5))
    with progress.time_limit(150):
        model = gf.BoostingRegressor(n_jobs=1).fit(X, X[:, 0] * X[:, 1])
    assert model.score(X, X[:, 0] * X[:, 1]) > 0.8
    assert "combinations" not in choices_of(model)


@pytest.mark.parametrize(("strength", "is_small"), [(0.2, True), (30, False)])
def test_rare_claims_get_small_trees_and_frequent_ones_with_interactions_do_not(strength, is_small):
    rng = np.random.default_rng(0)
    X, years = rng.uniform(-1, 1, (3000, 4)), rng.uniform(0.2, 1, 3000)
    signal = X[:, 0] if is_small else X[:, :3].prod(axis=1) * 3
    model = gf.BoostingRegressor("poisson", derived_features=False)
    model.fit(X, rng.poisson(strength * years * np.exp(signal)), exposure=years)
    assert (model.trace_.details["settings"]["max_leaf_nodes"] == 5) is is_small
