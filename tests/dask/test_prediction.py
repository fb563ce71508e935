import time

import dask.array as da
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import glassfit as gf
from tests.dask.tables import awkward, cut

pytestmark = pytest.mark.usefixtures("client")
X, TARGETS = awkward()


def test_a_frame_gives_labels_and_probabilities_with_its_index():
    model, table = gf.LinearClassifier().fit(X, TARGETS["kind"]), X.set_axis(X.index * 2)
    labels = gf.dask.predict(model, cut(table[table.columns[::-1]])).compute()
    assert labels.index.equals(table.index)
    assert labels.tolist() == model.predict(X).tolist()
    probabilities = gf.dask.predict(model, cut(table), method="predict_proba").compute()
    assert list(probabilities) == ["p_flagged", "p_high", "p_low", "p_rare"]
    np.testing.assert_allclose(probabilities, model.predict_proba(X))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "predict_raw"])
def test_an_array_gives_an_array(method):
    values = X[["a", "b", "count"]].to_numpy(float)
    model = gf.BoostingClassifier(preset="plain", n_estimators=3).fit(values, TARGETS["binary"])
    lazy = gf.dask.predict(model, da.from_array(values, ((0, 1, 1499), (1, 2))), method=method)
    expected = getattr(model, method)(values)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize(
    ("model", "method", "names"),
    [
        (gf.KernelPCA(), "predict_raw", ["kernelpca0", "kernelpca1"]),
        (gf.SVMClassifier(), "decision_function", ["raw_0", "raw_1", "raw_2"]),
        (
            gf.SVMClassifier(decision_function_shape="ovo"),
            "decision_function",
            ["raw_0_vs_1", "raw_0_vs_2", "raw_1_vs_2"],
        ),
    ],
)
def test_each_column_of_scores_is_named_for_what_it_holds(model, method, names):
    table = X[:200]
    model.fit(table, np.digitize(TARGETS["amount"][:200], [0, 1]))
    scores = gf.dask.predict(model, cut(table, ()), method=method).compute()
    assert list(scores) == names
    np.testing.assert_allclose(scores, getattr(model, method)(table))


def test_a_precomputed_kernel_takes_its_matrix_by_rows():
    gram = gf.kernels.RBF()(X[["b", "count"]][:50])
    model = gf.KernelRidgeRegressor("precomputed").fit(gram, X["b"][:50])
    np.testing.assert_allclose(gf.dask.predict(model, da.from_array(gram, 25)).compute(), model.predict(gram))


def test_a_notice_on_a_worker_reaches_the_caller(recwarn):
    model = gf.LinearRegressor().fit(X, TARGETS["amount"])
    gf.dask.predict(model, cut(X.assign(city="Graz"), ())).compute()
    deadline = time.monotonic() + 240
    while gf.DataWarning not in [each.category for each in recwarn] and time.monotonic() < deadline:
        time.sleep(0.02)
    assert "'Graz'" in str(recwarn.pop(gf.DataWarning).message)


def test_slips_are_refused_before_anything_is_computed():
    model = gf.LinearRegressor().fit(X, TARGETS["amount"])
    with pytest.raises(gf.InputError, match="lacks a column that the model needs: 'day'"):
        gf.dask.predict(model, cut(X.drop(columns="day")))
    with pytest.raises(gf.InputError, match="not 'predict_proba'"):
        gf.dask.predict(model, cut(X), method="predict_proba")
    with pytest.raises(NotFittedError):
        gf.dask.predict(gf.LinearRegressor(), cut(X))
