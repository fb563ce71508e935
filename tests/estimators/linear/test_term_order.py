import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel

import glassfit as gf

NAMES = ["flag=yes", "weak", "weak is missing", "shop=b", "shop=c", "strong"]
COEF = [1.0, 0.1, 0.5, -2.0, 3.0, 10.0]


def table(n=400):
    """A frame, its terms as a matrix, and a target that is exactly linear in them."""
    rng = np.random.default_rng(0)
    flag, shop = rng.random(n) < 0.3, rng.choice(list("aaabc"), n)
    weak, strong = rng.normal(size=(2, n))
    weak[::7] = np.nan
    X = pd.DataFrame({"flag": np.where(flag, "yes", "no"), "weak": weak, "shop": shop, "strong": strong})
    filled = np.where(np.isnan(weak), np.nanmean(weak), weak)
    terms = np.column_stack([flag, filled, np.isnan(weak), shop == "b", shop == "c", strong])
    return X, terms, terms @ COEF


def test_coefficients_names_summary_and_replay_follow_the_columns():
    X, _, y = table()
    model = gf.LinearRegressor().fit(X, y)
    assert model.term_names_ == NAMES == model.summary()["term"].to_list()[1:]
    assert_allclose(model.coef_, COEF)
    last = gf.replay(model, X, y, steps=[model.trace_.best_step], rows=[0])
    assert_allclose(last["W"][0], model.summary()["standardized_coef"][1:])
    first = gf.replay(model, X, y, steps=[0], rows=[0])
    assert_allclose(first["dW"][0], first["dW_numeric"][0], atol=1e-6)


def test_a_classifier_s_coefficients_multiply_the_terms_in_that_order():
    X, terms, y = table()
    noisy = y + 10 * np.random.default_rng(1).normal(size=len(y))
    model = gf.LinearClassifier(alpha=0).fit(X, np.digitize(noisy, [-5, 5]))
    assert_allclose(terms @ model.coef_.T + model.intercept_, model.predict_raw(X), atol=1e-9)


def test_a_linear_kernel_s_slopes_and_support_vectors():
    X, terms, y = table()
    model = gf.KernelRidgeRegressor("linear", alpha=1e-6).fit(X, y)
    # A kernel keeps every level: flag=no, flag=yes, weak, weak is missing, shop=a, shop=b, shop=c, strong.
    assert_allclose(model.support_vectors_[:, [1, 2, 3, 5, 6, 7]], terms, atol=1e-9)
    assert_allclose(model.support_vectors_ @ model.coef_[0] + model.intercept_, y, atol=1e-4)


def test_importances_are_the_spread_of_each_column_s_effect():
    X, terms, y = table()
    spreads = np.add.reduceat(terms * COEF, [0, 1, 3, 5], axis=1).std(axis=0)
    assert_allclose(gf.LinearRegressor().fit(X, y).feature_importances_, spreads / spreads.sum())


def test_selectors_pick_the_strong_column():
    X, _, y = table()
    single = X[["flag", "weak", "strong"]].fillna(0)
    selector = SelectFromModel(gf.LinearRegressor(), max_features=1).fit(single, y)
    assert selector.get_feature_names_out().tolist() == ["strong"]


@pytest.mark.parametrize("selector", [SelectFromModel, RFE])
def test_selectors_with_several_terms_to_a_column(selector):
    X, _, y = table()
    count = {"n_features_to_select": 1} if selector is RFE else {"max_features": 1}
    columns = X[["weak", "strong"]] if selector is RFE else X  # RFE takes only numbers
    fitted = selector(gf.LinearRegressor(), importance_getter="feature_importances_", **count).fit(columns, y)
    assert fitted.get_feature_names_out().tolist() == ["strong"]
