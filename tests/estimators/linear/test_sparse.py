"""A sparse table gives the model of the dense one, and is never made dense."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

import glassfit as gf
from tests.export.runtime import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def awkward(n=300):
    """Rare columns beside a time stamp, a constant, an empty column, gaps and a category."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 12)) * (rng.random((n, 12)) < 0.2)
    signal = X[:, :6] @ [1, -1, 0.5, 0, 2, 0] + rng.normal(size=n)
    X[:, 7], X[:, 8], X[:, 9], X[:, 10] = 1.7e9 + signal + rng.normal(0, 3, n), 0.1, 0, rng.integers(0, 3, n)
    X[::17, 11], X[:, 6] = np.nan, X[:, 6] * 1e-6
    return X, signal, rng.integers(0, 4, n)


@pytest.mark.parametrize(
    "model",
    [
        gf.LinearRegressor(),
        gf.LinearRegressor("auto"),
        gf.LinearRegressor(3.0, standardize=False),
        gf.LinearRegressor(solver="gd", max_iter=5, batch_size=100),
        gf.LinearRegressor(loss="tweedie"),
        gf.LinearRegressor("auto", loss="poisson"),
        gf.LinearRegressor(1.0, quantile=[0.2, 0.7]),
        gf.LinearClassifier(alpha=0),
        gf.LinearClassifier(solver="lbfgs", tol=1e-10),
    ],
    ids=repr,
)
def test_the_model_is_that_of_the_dense_table(model):
    X, signal, weight = awkward()
    y = np.digitize(signal, [-1, 1]) if hasattr(model, "predict_proba") else np.exp(signal / 2)
    model.set_params(categorical_features=[10])
    dense, fitted = clone(model).fit(X, y, weight), model.fit(sparse.csc_matrix(X), y, weight)
    for table in (X, sparse.coo_array(X)):
        assert_allclose(fitted.predict_raw(table), dense.predict_raw(X), atol=2e-6)
    for name in ("coef", "std_error", "robust_std_error"):
        assert_allclose(fitted.summary()[name], dense.summary()[name], rtol=1e-5, atol=1e-8)


def test_pandas_sparse_columns_may_stand_beside_text():
    X, y, _ = awkward()
    dense = pd.DataFrame(X[:, :6], columns=list("abcdef")).assign(kind=np.where(y > 0, "up", "down"))
    frame = dense.astype(dict.fromkeys("abcdef", pd.SparseDtype(float, 0)))
    fitted, expected = (gf.LinearRegressor().fit(table, y) for table in (frame, dense))
    assert_allclose(fitted.predict_interval(frame), expected.predict_interval(dense), atol=1e-10)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 20_000), density=0.001, random_state=rng, format="csr")
    X = sparse.hstack([sparse.random_array((1500, 5), density=0.5, random_state=rng), X], "csr")
    return X, X[:, :5] @ [3, -3, 2, 0, 1] + rng.normal(size=1500)


def test_a_wide_table_agrees_with_scikit_learn_in_little_memory(wide):
    X, y = wide
    for model, peer, target in [
        (gf.LinearRegressor(2.0, standardize=False), Ridge(2.0, tol=1e-12), y),
        (gf.LinearClassifier(standardize=False), LogisticRegression(tol=1e-10), np.digitize(y, [0, 2])),
    ]:
        model.fit(X[:50], target[:50])
        tracemalloc.start()
        model.fit(X, target).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * X.shape[0] * X.shape[1] / 5
        assert_allclose(model.coef_, peer.fit(X, target).coef_, atol=1e-4)
        assert model.trace_.stop_reason == "converged"


def test_a_wide_quantile_is_near_the_exact_one(wide):
    X, y = wide[0][:400, :2100], wide[1][:400]
    model = gf.LinearRegressor(1.0, loss="quantile", quantile=0.8, standardize=False)
    rounded, exact = (clone(model).fit(table, y) for table in (X, X.toarray()[:, X.sum(axis=0) > 0]))
    assert rounded.trace_.details["objective"] == pytest.approx(exact.trace_.details["objective"], rel=0.005)
    assert rounded.trace_.steps["train_loss"][-1] == pytest.approx(
        model.fit(X, y)._loss.mean(y, model.predict(X))
    )


def test_a_wide_model_replays_explains_saves_and_exports(wide, tmp_path):
    X, y = wide[0][:300, :2500], wide[1][:300]
    fitted = gf.LinearRegressor("auto", standardize=False, max_iter=500).fit(X, y)
    assert not fitted.trace_.findings
    gf.save(fitted, tmp_path / "m.glassfit")
    model = gf.load(tmp_path / "m.glassfit")
    predicted = model.predict(X[:3])
    assert_allclose(gf.replay(model, X, y, [model.n_iter_], rows=range(3), h=0)["prediction"], predicted)
    assert_allclose(gf.explain(model, X[:3]).to_numpy().sum(axis=1), predicted)
    assert_agrees(model, X[:3].toarray())


@pytest.mark.parametrize("settings", [{"splines": True}, {"solver": "gd"}], ids=str)
def test_what_a_wide_table_lacks_is_refused_by_name(wide, settings):
    with pytest.raises(gf.InputError, match=f"{next(iter(settings))}.* sparse table"):
        gf.LinearRegressor(**settings).fit(*wide)
