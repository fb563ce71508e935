import os

import numpy as np
import onnxruntime
import polars as pl
import pytest

import glassfit as gf
from tests.export.runtime import assert_agrees


@pytest.mark.skipif("GLASSFIT_ONNXRUNTIME" not in os.environ, reason="no release was asked for")
def test_the_release_that_was_asked_for_is_the_one_imported():
    assert onnxruntime.__version__ == os.environ["GLASSFIT_ONNXRUNTIME"]


@pytest.mark.parametrize("container", [np.asarray, lambda X: pl.DataFrame(X, orient="row")])
@pytest.mark.parametrize("kind", [gf.LinearRegressor, gf.BoostingRegressor, gf.KernelRidgeRegressor])
def test_minus_zero_is_zero_in_a_number_a_ratio_and_a_category(kind, container):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 3, 1500), rng.integers(-9, 10, 1500), rng.integers(-4, 5, 1500)].astype(float)
    y = 3 * (X[:, 0] == 0) + np.tanh(X[:, 1] / (X[:, 2] + 1e-9)) + 0.1 * rng.normal(size=1500)
    plus, minus = container(X), container(np.where((X == 0) & (rng.random(X.shape) < 0.5), -0.0, X))
    model, other = (kind(categorical_features=[0]).fit(table, y) for table in (plus, minus))
    assert model.trace_.fingerprint == other.trace_.fingerprint
    np.testing.assert_array_equal(other.predict(plus), model.predict(plus))
    np.testing.assert_array_equal(model.predict(minus), model.predict(plus))
    assert_agrees(model, minus, 1e-7)
