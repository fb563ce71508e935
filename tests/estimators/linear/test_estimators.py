"""The two linear estimators against the shared contract, scikit-learn's checks and their own parameters."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import glassfit as gf
from tests.estimators.contract import ClassifierContract, RegressorContract, mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class TestRegressor(RegressorContract):
    tolerance = 1e-12

    def make(self, **settings):
        return gf.LinearRegressor(**settings)


class TestSearchingRegressor(RegressorContract):
    def make(self, **settings):
        return gf.LinearRegressor(alpha="auto", **settings)


class TestDescendingRegressor(RegressorContract):
    def make(self, **settings):
        return gf.LinearRegressor(solver="gd", **settings)


class TestClassifier(ClassifierContract):
    def make(self, **settings):
        return gf.LinearClassifier(**settings)


class TestSearchingClassifier(ClassifierContract):
    def make(self, **settings):
        return gf.LinearClassifier(alpha="auto", **settings)

    def make_exact(self, **settings):
        return gf.LinearClassifier(alpha=0.3, solver="newton", **settings)


@parametrize_with_checks([gf.LinearRegressor(), gf.LinearRegressor(alpha="auto"), gf.LinearClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (gf.LinearRegressor(learning_rate=0.1), "learning_rate"),
        (gf.LinearRegressor(batch_size=8), "batch_size"),
        (gf.LinearRegressor(max_iter=5), "max_iter"),
        (gf.LinearRegressor(tol=0.1), "tol"),
        (gf.LinearRegressor(standardize=False), "standardize"),
        (gf.LinearClassifier(C=3, alpha=2), "C"),
        (gf.LinearClassifier(learning_rate=0.1), "learning_rate"),
    ],
)
def test_a_parameter_without_effect_is_reported(model, name):
    table, y = mixed_table()
    with pytest.warns(gf.FitWarning, match=f"{name}=.* has no effect"):
        model.fit(table, np.round(y) % 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"alpha": -1},
        {"alpha": "best"},
        {"C": 0},
        {"solver": "exact"},
        {"class_weight": {0: "heavy"}},
        {"batch_size": 0},
        {"learning_rate": 0},
    ],
)
def test_a_bad_parameter_is_refused_by_name(settings):
    with pytest.raises(gf.InputError, match=f"{next(iter(settings))} must be"):
        gf.LinearClassifier(**settings).fit([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize("kind", [gf.LinearRegressor, gf.LinearClassifier])
def test_every_bit_is_the_same_for_any_number_of_threads(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 9))
    y = (X[:, 0] + rng.logistic(size=len(X)) > 0) * 1.0
    first, *others = (kind(n_jobs=n).fit(X, y).coef_ for n in (1, 2, 5))
    np.testing.assert_array_equal(others, [first, first])


@pytest.mark.parametrize("kind", [gf.LinearRegressor, gf.LinearClassifier])
def test_five_thousand_levels_never_become_a_dense_matrix(kind):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 5000, 40_000), rng.normal(size=40_000)
    table = pl.DataFrame({"shop": [f"s{code}" for code in codes], "x": x})
    y = (x + rng.normal(size=len(x)) > 0) * 1.0
    model = kind().fit(table[:200], y[:200])
    assert peak_bytes(lambda: model.fit(table, y).predict(table)) < len(y) * 200 * 8
    assert len(model.term_names_) <= 502
    assert model.score(table, y) > 0.3


def test_least_squares_copies_under_a_quarter_of_its_table():
    X = np.random.default_rng(0).normal(size=(150_000, 50))
    model = gf.LinearRegressor(n_jobs=1).fit(X[:100], X[:100, 0])
    assert peak_bytes(lambda: model.fit(X, X[:, 0])) < X.nbytes / 4


def test_a_model_with_the_wrong_number_of_classes_is_refused_on_loading():
    state = gf.LinearClassifier().fit(np.arange(9.0)[:, None], np.arange(9) % 3).to_state()
    with pytest.raises(gf.InputError, match="damaged"):
        gf.LinearClassifier.from_state(state | {"classes": np.arange(5)})


def test_pooled_levels_and_a_column_left_with_none_are_reported():
    x = np.linspace(0, 1, 100)
    table = pl.DataFrame(
        {"x": x, "id": [f"row {i // 4}" for i in range(100)], "kind": ["a", "b"] * 49 + ["c", "d"]}
    )
    with pytest.warns(gf.FitWarning, match="constant term.*'id is rare'"):
        model = gf.LinearRegressor().fit(table, x)
    assert [(choice.name, choice.value) for choice in model.trace_.choices[:2]] == [
        ("pooled levels of id", 25),
        ("pooled levels of kind", 2),
    ]


@pytest.mark.parametrize("unit", [1e-320, 1e-307])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_column_too_small_to_divide_by_counts_as_constant(unit, intercept):
    values = np.random.default_rng(0).random((50, 2)) * [1.0, unit]
    with pytest.warns(gf.FitWarning, match="x1"):
        model = gf.LinearRegressor(fit_intercept=intercept).fit(values, 3e4 * values[:, 0])
    np.testing.assert_allclose(model.coef_, [3e4, 0.0], rtol=1e-12)
