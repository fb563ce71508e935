"""`scoring`, `callbacks` and `n_stages`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import get_scorer, make_scorer, mean_absolute_error

import glassfit as gf

PLAIN = {"preset": "plain", "n_estimators": 40, "learning_rate": 0.3, "max_leaf_nodes": 6}


def table(n=400, seed=0, n_classes=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4)).round(1)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n)
    return X, np.array(list("abc"))[np.digitize(y, [0.5, 1.5][: n_classes - 1])] if n_classes else y


@pytest.mark.parametrize(
    ("scoring", "n_classes"),
    [
        ("roc_auc", 2),
        ("average_precision", 2),
        ("neg_log_loss", 2),
        ("f1_macro", 3),
        ("roc_auc_ovr", 3),
        ("neg_mean_absolute_error", 0),
    ],
)
def test_the_trace_has_scikit_learns_score_of_each_stage_and_the_best_is_kept(scoring, n_classes):
    (X, y), (X_val, y_val) = table(n_classes=n_classes), table(200, 1, n_classes)
    y, y_val = (y == "b", y_val == "b") if n_classes == 2 else (y, y_val)
    weight, kind = np.arange(200) % 3 + 1.0, gf.BoostingClassifier if n_classes else gf.BoostingRegressor
    model = kind(**PLAIN, scoring=scoring, n_iter_no_change=4)
    trace = model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weight).trace_
    scores = trace.steps["validation_score"]
    assert trace.best_step == scores.arg_max() == len(scores) - 5 == model.n_estimators_
    assert "Validation score had not improved" in trace.stop_message
    first = kind(**PLAIN | {"n_estimators": 1}).fit(X, y)  # whose scores have many ties
    for fitted, step in ((model, trace.best_step), (first, 1)):
        assert scores[step] == pytest.approx(get_scorer(scoring)(fitted, X_val, y_val, sample_weight=weight))


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.coo_array])
def test_a_function_gets_the_held_out_rows_and_a_model_that_predicts_any(form):
    X, y = table()
    held, seen = np.arange(400) % 4 == 0, []

    def score(estimator, rows, target):
        seen.append((rows, target, estimator.predict(rows), estimator.predict(form(X))))
        return -np.abs(estimator.predict(rows) - target).mean()

    model = gf.BoostingRegressor(**PLAIN, scoring=score).fit(form(X), y, validation_rows=held)
    rows, target, own, of_all = seen[model.n_estimators_]
    assert np.array_equal(rows.toarray() if sparse.issparse(rows) else rows, X[held])
    assert np.array_equal(target, y[held])
    assert np.array_equal(own, model.predict(X[held]))
    assert np.array_equal(of_all, model.predict(X))


def test_a_score_with_an_exposure_compares_totals():
    X, y = table()
    exposure, counts = np.linspace(0.2, 5, 400), np.abs(y).round()
    model = gf.BoostingRegressor("poisson", **PLAIN, scoring="neg_mean_absolute_error")
    model.fit(X, counts, exposure=exposure, X_val=X, y_val=counts, exposure_val=exposure)
    error = mean_absolute_error(counts, model.predict(X, exposure=exposure))
    assert model.trace_.steps["validation_score"][model.n_estimators_] == pytest.approx(-error)


def test_a_model_is_saved_without_its_scoring_function(tmp_path):
    X, y = table()
    scorer = make_scorer(mean_absolute_error, greater_is_better=False)
    model = gf.BoostingRegressor(n_estimators=8, scoring=scorer, derived_features=False).fit(X, y)
    gf.save(model, tmp_path / "m.glassfit")
    loaded = gf.load(tmp_path / "m.glassfit")
    assert loaded.trace_.steps.equals(model.trace_.steps)
    assert np.array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(gf.InputError, match="was not saved"):
        loaded.fit(X, y)


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("roc_au", "Did you mean 'roc_auc'"),
        (mean_absolute_error, "make_scorer"),
        ("roc_auc", "cannot judge this model"),
        (lambda estimator, X, y: np.nan, "not a number"),
    ],
)
def test_a_scoring_that_cannot_work_is_refused(scoring, message):
    with pytest.raises(gf.InputError, match=message):
        gf.BoostingRegressor(**PLAIN, scoring=scoring).fit(*table())


@pytest.mark.parametrize("settings", [PLAIN, {"n_estimators": 30, "scoring": "r2"}])
def test_callbacks_get_the_rows_of_the_trace_and_change_nothing(settings):
    (X, y), rows = table(), []
    model = gf.BoostingRegressor(**settings).fit(X, y, callbacks=[rows.append])
    assert [row | {"kept": None} for row in rows] == [
        row | {"kept": None} for row in model.trace_.steps[1:].to_dicts()
    ]
    assert np.array_equal(model.predict(X), gf.BoostingRegressor(**settings).fit(X, y).predict(X))


def test_a_callback_ends_the_fit_or_raises_out_of_it():
    (X, y), rows = table(), []
    model = gf.BoostingRegressor(**PLAIN).fit(X, y, callbacks=[lambda step: step["step"] == 7, rows.append])
    assert (model.n_estimators_, model.trace_.stop_reason, len(rows)) == (7, "callback", 7)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y, callbacks=[lambda step: 1 / 0])
    assert model.n_estimators_ == 7
    with pytest.raises(gf.InputError, match="a list of functions"):
        model.fit(X, y, callbacks=print)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_n_stages_predicts_as_a_shorter_fit(n_classes):
    X, y = table(n_classes=n_classes)
    kind = gf.BoostingClassifier if n_classes else gf.BoostingRegressor
    long, short = (kind(**PLAIN | {"n_estimators": n}).fit(X, y) for n in (9, 4))
    methods = ["predict_proba", "predict_log_proba", "decision_function"] * bool(n_classes)
    for method in ["predict", "predict_raw", "apply", *methods]:
        assert np.array_equal(getattr(long, method)(X, n_stages=4), getattr(short, method)(X))
    assert len(list(long.staged_predict(X, n_stages=4))) == 4
    assert (long.predict_raw(X, n_stages=0) == long.model_.base).all()
    with pytest.raises(gf.InputError, match="from 0 to 9"):
        long.predict(X, n_stages=10)
