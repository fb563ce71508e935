"""Rows are matched by position, with a notice where pandas would have matched them otherwise."""

import numpy as np
import pandas as pd
import pytest

import glassfit as gf
from glassfit.runtime.errors import collecting_warnings
from tests.study.samples import quick_fit

X = pd.DataFrame({"a": np.arange(40.0)}, index=np.arange(100, 140))
Y, ONES = 3 * X["a"], X["a"] * 0 + 1


def booster():
    return gf.BoostingRegressor(n_estimators=2)


CALLS = {
    "y": lambda cut: gf.KernelRidgeRegressor().fit(X, cut(Y)),
    "sample_weight": lambda cut: gf.LinearRegressor().fit(X, Y, cut(ONES)),
    "y of classes": lambda cut: gf.LinearClassifier().fit(X, Y > 50).score(X, cut(Y > 50)),
    "y to score": lambda cut: gf.LinearRegressor().fit(X, Y).score(X, cut(Y)),
    "y to check": lambda cut: gf.diagnose(gf.LinearRegressor().fit(X, Y), X, cut(Y)),
    "y_val": lambda cut: booster().fit(X, Y, X_val=X, y_val=cut(Y)),
    "validation_rows": lambda cut: booster().fit(X, Y, validation_rows=cut(Y > 90)),
    "base_margin": lambda cut: booster().fit(X, Y, base_margin=cut(ONES)),
    "base_margin to predict": lambda cut: booster().fit(X, Y).predict_raw(X, base_margin=cut(ONES)),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_same_labels_in_another_order_get_a_notice(call):
    def notices(cut):
        with collecting_warnings() as caught:
            CALLS[call](cut)
        return [str(warning) for warning in caught if "another order" in str(warning)]

    [notice] = notices(lambda series: series[::-1])
    assert notice.startswith(f"{call.split()[0]} has the index labels of X")
    assert not notices(lambda series: series.reset_index(drop=True))


def test_a_dict_of_series():
    assert any(
        "'y' has the index labels of 'a'" in note
        for note in quick_fit({"a": X["a"], "y": Y[::-1]}, "y").notes
    )
