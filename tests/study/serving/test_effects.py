import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import glassfit as gf
from glassfit.study.postprocess.calibration import Calibration
from tests.report.pages import quiet_fit
from tests.support import PENGUINS

KINDS = {"high": 15.0, "middle": 0.0, "low": -15.0}


def numbers_of(found, column):
    own = found.filter(column=column).drop_nulls("value")
    return own["value"].cast(pl.Float64).to_numpy(), own["effect"].to_numpy(), own["rows"].to_numpy()


def levels_of(found, column):
    return dict(found.filter(column=column).select("value", "effect").rows())


def miss(effects, truth, rows):
    """The root mean square error of a curve, as a share of the true curve's spread."""
    effects, truth = (own - np.average(own, weights=rows) for own in (effects, truth))
    return np.sqrt(np.average((effects - truth) ** 2, weights=rows) / np.average(truth**2, weights=rows))


@pytest.mark.parametrize(
    ("model", "most"),
    [(gf.BoostingRegressor(n_jobs=1), 0.12), (gf.KernelRidgeRegressor(alpha=0.05, n_jobs=1), 0.08)],
)
def test_an_additive_truth_with_correlated_columns_is_recovered(model, most):
    rng, n = np.random.default_rng(0), 1_500
    a, b, kind = rng.normal(size=n), rng.normal(size=n), rng.choice(list(KINDS), n)
    X = pl.DataFrame({"a": a, "b": b, "c": 0.8 * a + 0.6 * rng.normal(size=n), "kind": kind})
    parts = {"a": lambda a: 6 * a, "b": lambda b: 4 * b**2, "c": lambda c: -9 * c}
    y = sum(part(X[name].to_numpy()) for name, part in parts.items()) + X["kind"].replace_strict(KINDS)
    found = gf.effects(model.fit(X, y + rng.normal(size=n)), X)
    assert found.columns == ["column", "value", "effect", "rows"]
    assert found.select((pl.col("effect") * pl.col("rows")).sum().over("column").abs().max()).item() < 1e-6
    assert found.group_by("column").agg(pl.col("rows").sum())["rows"].to_list() == [n] * 4
    for name, part in parts.items():
        # The two ends rest on one row each, which no model learns.
        values, effects, rows = (own[1:-1] for own in numbers_of(found, name))
        assert miss(effects, part(values), rows) < most
    mean = X["kind"].replace_strict(KINDS).mean()
    assert levels_of(found, "kind") == pytest.approx(
        {name: own - mean for name, own in KINDS.items()}, abs=0.7
    )


def test_a_linear_model_gives_its_coefficients_for_every_kind_of_column():
    rng, n = np.random.default_rng(0), 1_200
    days, flag, shop = rng.integers(400, size=n), rng.random(n) < 0.3, rng.integers(60, size=n)
    size, blank = rng.normal(size=n), rng.random(n) < 0.2
    X = pl.DataFrame(
        {
            "day": [datetime.date(2024, 1, 1) + datetime.timedelta(int(own)) for own in days],
            "flag": flag,
            "shop": [None if own == 0 else f"shop {own}" for own in shop],
            "size": np.where(blank, np.nan, size),
        }
    )
    y = 0.5 * days + 7 * flag + shop + np.where(blank, 10, 2 * size)
    found = gf.effects(gf.LinearRegressor(alpha=0).fit(X, y), X)
    by_day = found.filter(column="day")
    np.testing.assert_allclose(
        by_day["effect"].diff()[1:], by_day["value"].str.to_date().to_physical().diff()[1:] / 2
    )
    assert levels_of(found, "flag") == pytest.approx(
        {"false": -7 * flag.mean(), "true": 7 * (1 - flag.mean())}
    )
    shops = {f"shop {own}" if own else None: own - shop.mean() for own in range(60)}
    assert levels_of(found, "shop") == pytest.approx(shops)
    values, effects, _ = numbers_of(found, "size")
    np.testing.assert_allclose(levels_of(found, "size")[None] - effects, 10 - 2 * values)
    assert found.filter(pl.col("value").is_null(), column="size")["rows"].item() == blank.sum()


@pytest.mark.parametrize("as_levels", [False, True])
def test_the_model_is_not_asked_about_rows_that_cannot_occur(as_levels, monkeypatch):
    """Partial dependence would average over pairs that are far apart, where this model is wild."""
    rng = np.random.default_rng(0)
    grade, names = rng.choice(8, 2_000, p=np.array([4, 5, 6, 7, 6, 5, 4, 3]) / 40), np.array(list("hcafbged"))
    X = pl.DataFrame(
        {"grade": names[grade] if as_levels else grade, "twin": grade + rng.uniform(-0.7, 0.7, 2_000)}
    )
    model = gf.LinearRegressor().fit(X, grade)

    def predict(rows):
        own, twin = model._encode(rows).T
        own = np.argsort(names)[own.astype(int)] if as_levels else own
        return own + 1_000 * (np.abs(own - twin) > 2)

    monkeypatch.setattr(model, "predict", predict)
    labels = names if as_levels else map(str, range(8))
    truth = dict(zip(labels, np.arange(8) - grade.mean(), strict=True))
    assert levels_of(gf.effects(model, X, "grade"), "grade") == pytest.approx(truth)


def test_weights_count_as_repeats_and_a_study_uses_its_own():
    rng, n = np.random.default_rng(0), 300
    table = pl.DataFrame({"a": rng.integers(5, size=n), "b": rng.normal(size=n)})
    table = table.with_columns(w=1 + 4 * (pl.col("b") > 0), y=(0.3 * pl.col("a") + pl.col("b")).exp())
    study = quiet_fit(table, "y", model="linear", weight="w", log_target=True)
    repeated = table[np.arange(n).repeat(table["w"])].drop("w")
    weighted = gf.effects(study, table, "a")["effect"]
    np.testing.assert_allclose(weighted, gf.effects(study, repeated, "a")["effect"])
    assert np.ptp(weighted.to_numpy()) > 1.3 * np.ptp(
        gf.effects(study, table, "a", sample_weight=1)["effect"].to_numpy()
    )


@pytest.mark.parametrize("through", ["log_target", "link"])
def test_a_logarithm_is_undone(through):
    rng, n = np.random.default_rng(0), 3_000
    X = pl.DataFrame({"a": rng.integers(12, size=n) / 4, "b": rng.uniform(-1, 1, n)})
    y = 100 * (0.7 * X["a"] + 0.5 * X["b"]).exp()
    if through == "link":
        model = gf.BoostingRegressor(loss="poisson", preset="plain", n_estimators=150, n_jobs=1).fit(X, y)
    else:
        model = quiet_fit(X.with_columns(y=y), "y", model="linear", log_target=True)
    values, effects, rows = numbers_of(gf.effects(model, X, ["a"]), "a")
    assert miss(effects, 100 * np.exp(0.7 * values) * (0.5 * X["b"]).exp().mean(), rows) < 0.03


@pytest.mark.parametrize(("positive", "sign"), [("yes", 1), ("no", -1)])
def test_a_study_gives_the_calibrated_probability_of_its_positive_class(positive, sign):
    rng, n = np.random.default_rng(0), 4_000
    x = rng.normal(size=n)
    table = pl.DataFrame({"x": x, "y": np.where(rng.random(n) < expit(2 * x), "yes", "no")})
    study = quiet_fit(table, "y", model="linear", positive=positive)
    values, effects, rows = numbers_of(gf.effects(study, table), "x")
    assert miss(effects, sign * expit(2 * values), rows) < 0.05
    study.calibration = Calibration(0.3, np.array([0.0, 0.5]))
    stated = study.predict(pl.DataFrame({"x": values}))[f"p_{positive}"].to_numpy()
    assert (
        miss(gf.effects(study, table)["effect"].to_numpy(), stated, rows) < 1e-6 < miss(effects, stated, rows)
    )


@pytest.mark.parametrize("model", [gf.LinearClassifier(), gf.SVMClassifier(), gf.KernelPerceptron()])
@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
def test_each_class_is_named(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": rng.uniform(0, 3, 300), "other": rng.normal(size=300)})
    found = gf.effects(model.fit(X, np.array(["low", "middle", "high"])[X["income"].astype(int)]), X, 0)
    curves = {
        name: own["effect"].to_numpy() for (name,), own in found.partition_by("class", as_dict=True).items()
    }
    np.testing.assert_allclose(sum(curves.values()), 0, atol=1e-9)
    assert curves["high"][-1] - curves["high"][0] > 0.7 > -0.7 > curves["low"][-1] - curves["low"][0]
    assert curves["middle"][11] > 0.4 + max(curves["middle"][[0, -1]])


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
def test_the_boundary_between_classes_that_lie_apart_is_not_missed():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = rng.normal(size=(400, 2)) + 5 * y[:, None]
    model = gf.LinearClassifier(alpha=1).fit(X, y)
    values, effects, rows = numbers_of(gf.effects(model, X, 0), "x0")
    truth = np.array(
        [model.predict_proba(np.c_[np.full(400, value), X[:, 1]])[:, 1].mean() for value in values]
    )
    assert np.ptp(effects) > 0.5
    assert miss(effects, truth, rows) < 1e-3


def test_a_column_that_is_mostly_zero_still_gets_a_curve():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((2_000, 1)) < 0.93, 0, rng.lognormal(size=(2_000, 1)))
    assert gf.effects(gf.LinearRegressor().fit(X, X[:, 0]), X).height > 10


def test_odd_rows_are_described_as_the_model_takes_them():
    X = pl.DataFrame({"x": [0.0, 1, 2, np.inf, None] * 20, "kind": list("ab") * 50, "same": 1.0})
    model = gf.BoostingRegressor(preset="plain", n_estimators=5).fit(X, np.arange(100.0) % 5)
    with pytest.warns(gf.DataWarning, match="not seen in training"):
        found = gf.effects(model, X.with_columns(kind=pl.Series(["a", "new"] * 50)))
    assert list(levels_of(found, "x")) == ["0", "1", "2", None]
    assert list(levels_of(found, "kind")) == ["(unseen)", "a"]
    assert levels_of(found, "same") == {"1": 0}
    assert gf.effects(model, X[4:5])["effect"].to_list() == [0, 0, 0]


def test_a_study_reads_a_file_as_predict_does():
    study = quiet_fit(PENGUINS, "species", model="linear")
    assert gf.effects(study, PENGUINS).equals(gf.effects(study, gf.read_table(PENGUINS)))


def test_a_study_reads_text_as_it_did_in_training():
    prices = np.arange(1_000, 1_400, 2)
    table = pl.DataFrame({"price": [f"${price:,}" for price in prices], "y": 3 * prices + np.sin(prices)})
    values, effects, rows = numbers_of(
        gf.effects(quiet_fit(table, "y", model="linear", use="price"), table), "price"
    )
    assert miss(effects, 3 * values, rows) < 0.01


def test_bad_input_is_refused_by_its_cause():
    X = pl.DataFrame({"age": [1.0, 2, 3, 5], "b": [0.0, 1, 0, 1]})
    model = gf.LinearRegressor().fit(X, [1, 2, 4, 4])
    for arguments, cause in [
        ((model, X, "ages"), "Did you mean 'age'"),
        ((model, X, []), "columns is empty"),
        ((model, X.clear()), "no rows"),
        ((model, X.drop("b")), "'b'"),
        ((X, model), "not a DataFrame"),
        ((gf.KernelPCA(n_components=1).fit(X), X), "makes no predictions"),
    ]:
        with pytest.raises(gf.InputError, match=cause):
            gf.effects(*arguments)
    with pytest.raises(gf.InputError, match="weight is zero"):
        gf.effects(model, X, sample_weight=[0] * 4)


def test_a_pandas_frame_of_integers_gives_the_effects_of_its_coefficients():
    X = pl.DataFrame(np.random.default_rng(0).integers(9, size=(300, 2)), ["a", "b"]).to_pandas()
    model = gf.LinearRegressor(alpha=0).fit(X, 3 * X["a"] - X["b"])
    values, effects, _ = numbers_of(gf.effects(model, X), "a")
    np.testing.assert_allclose(effects, 3 * (values - X["a"].mean()), atol=1e-9)
