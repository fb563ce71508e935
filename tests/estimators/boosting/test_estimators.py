import os
import signal
import threading

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import glassfit as gf
from glassfit.runtime import progress
from tests.estimators.contract import ClassifierContract, RegressorContract, mixed_table


class TestRegressor(RegressorContract):
    tolerance = 1e-12

    def make(self, **settings):
        return gf.BoostingRegressor(**settings)

    def make_quick(self, **settings):
        return self.make(
            learning_rate=0.3, n_estimators=40, early_stopping=True, derived_features=False, **settings
        )

    def make_exact(self, **settings):
        return self.make(preset="plain", min_samples_leaf=3, **settings)


class TestClassifier(ClassifierContract):
    tolerance = 1e-12

    def make(self, **settings):
        return gf.BoostingClassifier(**settings)

    def make_quick(self, **settings):
        return self.make(
            learning_rate=0.3, n_estimators=40, early_stopping=True, derived_features=False, **settings
        )

    def make_exact(self, **settings):
        return self.make(preset="plain", min_samples_leaf=3, **settings)


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@parametrize_with_checks(
    [
        gf.BoostingRegressor(),
        gf.BoostingClassifier(),
        gf.BoostingRegressor(preset="plain", min_samples_leaf=2, n_estimators=30),
        gf.BoostingClassifier(preset="plain", min_samples_leaf=2, n_estimators=30),
    ],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def noisy(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + rng.normal(size=n)


@pytest.mark.parametrize("preset", ["plain", "auto"])
class TestExactSplits:
    def fit(self, preset, x, y):
        model = gf.BoostingRegressor(preset=preset, learning_rate=1.0, min_samples_leaf=1)
        return model.fit(x[:, None], y).predict(x[:, None])

    @pytest.mark.parametrize("dtype", [np.int64, np.float64])
    def test_large_neighbouring_integers_stay_apart(self, preset, dtype):
        days, seconds = np.arange(20240301, 20240309), 1_700_000_000 + np.arange(60)
        for x, y in ((days, days % 2), (seconds, seconds > seconds[37])):
            assert r2_score(y, self.fit(preset, x.astype(dtype), y)) == pytest.approx(1, abs=1e-9)

    def test_missing_is_not_infinity(self, preset):
        x = np.array([0, 1, np.inf, np.nan])
        np.testing.assert_allclose(self.fit(preset, x, np.isnan(x)), [0, 0, 0, 1], atol=1e-9)


@pytest.mark.parametrize("task", ["number", "two classes", "four classes"])
@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_the_model_is_the_same_for_any_number_of_threads(task, preset):
    table, y = mixed_table(70_000 if preset == "plain" else 1500)
    kind = gf.BoostingRegressor if task == "number" else gf.BoostingClassifier
    y = {"number": y, "two classes": y > 4, "four classes": np.digitize(y, [2, 4, 6])}[task]
    settings = {"n_estimators": 3, "subsample": 0.9} if preset == "plain" else {}
    models = [kind(preset=preset, n_jobs=n_jobs, **settings).fit(table, y) for n_jobs in (1, 2, 5)]
    for model in models[1:]:
        np.testing.assert_array_equal(model.model_.splits, models[0].model_.splits)
        np.testing.assert_array_equal(model.predict_raw(table), models[0].predict_raw(table))
        assert model.trace_.steps.drop("seconds").equals(models[0].trace_.steps.drop("seconds"))


def test_early_stopping_keeps_and_saves_the_best_stage(tmp_path):
    (X, y), (X_val, y_val) = noisy(), noisy(seed=1)
    model = gf.BoostingRegressor(preset="plain", n_estimators=500, n_iter_no_change=30)
    trace = model.fit(X, y, X_val=X_val, y_val=y_val).trace_
    losses = trace.steps["validation_loss"]
    assert (trace.stop_reason, trace.patience, trace.min_improvement) == ("early_stopping", 30, 0.0)
    assert trace.best_step == losses.arg_min() == len(losses) - 31 == model.n_estimators_
    assert trace.validation_looks == len(losses)
    gf.save(model, tmp_path / "model.glassfit")
    assert np.mean((gf.load(tmp_path / "model.glassfit").predict(X_val) - y_val) ** 2) == pytest.approx(
        losses.min()
    )


def test_a_gain_below_tol_does_not_renew_patience():
    model = gf.BoostingRegressor(preset="plain", n_iter_no_change=3, tol=10.0).fit(*noisy())
    assert model.trace_.steps["step"].to_list() == [0, 1, 2, 3]
    assert model.trace_.steps["rows"][1] in (540, 541)


def test_validation_rows_are_held_out_and_then_refitted():
    X, y = noisy()
    held, settings = np.arange(600) >= 400, {"preset": "plain", "early_stopping": True}
    apart = gf.BoostingRegressor(**settings).fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    refitted = gf.BoostingRegressor(refit=True, **settings).fit(X, y, validation_rows=held)
    assert refitted.trace_.steps["validation_loss"].equals(apart.trace_.steps["validation_loss"])
    on_all = gf.BoostingRegressor(preset="plain", n_estimators=apart.n_estimators_).fit(X, y)
    np.testing.assert_array_equal(refitted.predict(X), on_all.predict(X))


def test_the_trace_records_each_stage_and_each_choice():
    X, y = noisy()
    model = gf.BoostingRegressor(n_estimators=4, max_depth=2, subsample=1.0).fit(X, y)
    steps, chosen = model.trace_.steps, {choice.name for choice in model.trace_.choices}
    assert steps.select("step", "rows", "leaves", "depth").row(4) == (4, 600, 4, 2)
    assert steps["train_loss"][0] == pytest.approx(y.var())
    assert {"learning_rate", "min_samples_leaf"} <= chosen
    assert not {"n_estimators", "subsample"} & chosen


def test_a_drawn_seed_is_recorded_and_gives_the_model_again():
    X, y = noisy()
    model = gf.BoostingRegressor(n_estimators=4, random_state=None).fit(X, y)
    again = gf.BoostingRegressor(n_estimators=4, random_state=model.trace_.seed).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), again.predict(X))


def test_staged_predictions_follow_the_trace():
    X, y = noisy()
    model = gf.BoostingRegressor(preset="plain", n_estimators=5).fit(X, y)
    stages = list(model.staged_predict(X))
    np.testing.assert_allclose(
        [np.mean((each - y) ** 2) for each in stages], model.trace_.steps["train_loss"][1:]
    )
    np.testing.assert_array_equal(stages[-1], model.predict(X))
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"quantile": 0.9},
        {"huber_delta": 2.0},
        {"quantile": [0.1, 0.9], "smoothing": 0.5},
        {"early_stopping": False, "n_iter_no_change": 5},
        {"early_stopping": False, "tol": 0.1},
    ],
)
def test_a_parameter_with_no_effect_is_named(settings):
    with pytest.warns(gf.FitWarning, match=f"{list(settings)[-1]}=.* has no effect"):
        gf.BoostingRegressor(preset="plain", n_estimators=2, **settings).fit(*noisy())


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        ({"learning_rate": 0}, {}, "learning_rate must be a number above 0"),
        ({"loss": "l2"}, {}, "loss must be 'squared_error'"),
        ({"max_bins": 256}, {}, "from 2 to 255"),
        ({"monotonic_cst": [1, 0]}, {}, "2 entries for 4 columns"),
        ({"monotonic_cst": {"x9": 1}}, {}, "'x9', which is not a column"),
        ({"loss": "gamma"}, {}, "above zero, but it is not in row 0"),
        ({"loss": "poisson"}, {}, "zero or more, but it is not in row 0"),
        ({"learning_rate": 1e200}, {}, "not finite after 1 stages"),
        ({}, {"base_margin": [0.0]}, r"shape \(600,\)"),
        ({}, {"y_val": [0.0]}, "without X_val"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(settings, keywords, message):
    X, y = noisy()
    with pytest.raises(gf.InputError, match=message):
        gf.BoostingRegressor(preset="plain", **settings).fit(X, np.append(-1, y[1:]), **keywords)


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_a_median_moves_off_the_majority_value(preset):
    x = np.repeat([0.0, 1.0], [700, 300])[:, None]
    model = gf.BoostingRegressor("quantile", quantile=0.5, preset=preset).fit(x, -10 * x[:, 0])
    np.testing.assert_allclose(model.predict([[0], [1]]), [0, -10], atol=1e-3)


@pytest.mark.parametrize("preset", ["plain", "auto"])
@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "quantile", "huber", "poisson", "gamma", 2, 3]
)
def test_monotonic_constraints_hold_everywhere(loss, preset):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 8, (800, 3))
    y = (
        6
        + X[:, 0]
        + 2 * np.sin(2 * X[:, 0])
        + np.cos(3 * X[:, 1])
        - X[:, 1] / 4
        + X[:, 2] / 4
        + rng.uniform(0, 2, 800)
    )
    settings = {"preset": preset, "monotonic_cst": {"x0": 1, "x1": -1}, "learning_rate": 0.2}
    if isinstance(loss, int):
        model = gf.BoostingClassifier(**settings).fit(X, np.digitize(y, [10, 12][: loss - 1]))
    else:
        model = gf.BoostingRegressor(loss, **settings).fit(X, y)
        assert model.score(X, y) > 0.6
    for column, direction in enumerate([1, -1]):
        grid = np.repeat(X[:20, None], 400, axis=1)
        grid[..., column] = np.linspace(-1, 9, 400)
        assert (
            direction * np.diff(model.predict_raw(grid.reshape(-1, 3)).reshape(20, 400, -1), axis=1) >= 0
        ).all()


def test_class_weights_are_row_weights():
    X, y = noisy()
    labels, settings = np.where(y > 1, "rare", "usual"), {"preset": "plain", "n_estimators": 5}
    by_class = gf.BoostingClassifier(class_weight={"rare": 3}, **settings).fit(X, labels)
    by_row = gf.BoostingClassifier(**settings).fit(X, labels, np.where(y > 1, 3, 1))
    np.testing.assert_array_equal(by_class.predict_raw(X), by_row.predict_raw(X))
    assert gf.BoostingClassifier(class_weight="balanced", **settings).fit(
        X, labels
    ).model_.base == pytest.approx(0)


def test_max_features_limits_each_split_but_not_the_model():
    X, y = noisy()
    forest = gf.BoostingRegressor(preset="plain", max_features=0.25).fit(X, y).model_
    roots = forest.splits[forest.tree_starts[:-1], 1]
    assert np.bincount(roots).min() > 10
    assert max(len(set(forest.tree(index)[0].splits[:, 1])) for index in range(100)) == 2


def test_thousands_of_levels_are_each_learned():
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=1500), rng.integers(0, 1500, 45_000)
    table, y = pl.DataFrame({"shop": codes.astype(str)}), effects[codes] + rng.normal(0, 0.3, 45_000)
    model = gf.BoostingRegressor(preset="plain").fit(table, y)
    assert r2_score(effects[codes], model.predict(table)) > 0.98


class LogCosh:
    def value(self, y, raw):
        return np.log(np.cosh(raw - y))

    def gradient(self, y, raw):
        return np.tanh(raw - y)


def test_a_users_loss_trains_and_its_model_saves(tmp_path):
    X, y = noisy()
    model = gf.BoostingRegressor(LogCosh(), preset="plain", n_estimators=30).fit(X, y)
    assert model.score(X, y) > 0.5
    gf.save(model, tmp_path / "model.glassfit")
    np.testing.assert_array_equal(gf.load(tmp_path / "model.glassfit").predict(X), model.predict(X))


def test_a_users_loss_with_the_wrong_sign_is_refused():
    class Backwards(LogCosh):
        def gradient(self, y, raw):
            return np.tanh(y - raw)

    with pytest.raises(gf.InputError, match="sign is wrong"):
        gf.BoostingRegressor(Backwards()).fit(*noisy())


def test_ctrl_c_ends_a_fit_and_leaves_the_estimator_unfitted(request):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    model = gf.BoostingRegressor(preset="plain", n_estimators=20_000, n_jobs=2)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    interrupt = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with (
        progress.watching(lambda _, done, total: done == 3 and interrupt.start()),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(*noisy(20_000))
    assert not hasattr(model, "model_")


def test_a_time_limit_keeps_what_was_fitted():
    with progress.time_limit(0):
        model = gf.BoostingRegressor(preset="plain").fit(*noisy())
    assert (model.trace_.stop_reason, model.n_estimators_) == ("time_limit", 1)


def test_rules_use_the_tables_names_and_units():
    day = np.datetime64("2024-01-01") + np.arange(200) % 20
    table = pl.DataFrame({"sold": day, "kind": ["a", "b", "c", None] * 50})
    y = 10.0 * (day > np.datetime64("2024-01-12")) + (table["kind"] == "b").fill_null(False).to_numpy()
    rules = gf.BoostingRegressor(preset="plain", learning_rate=1.0, max_depth=2).fit(table, y).rules(1)
    assert rules.splitlines()[:4] == [
        "Stage 1",
        "  if sold <= 2024-01-12 12:00:00:",
        "    if kind is not in {'b'} or missing: leaf 0 adds -4.25 (90 rows)",
        "    if kind is in {'b'}: leaf 2 adds -3.25 (30 rows)",
    ]
