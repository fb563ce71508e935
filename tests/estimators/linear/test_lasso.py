"""The L1 penalty, its duality gap, and the path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, QuantileRegressor, lars_path

import glassfit as gf
from glassfit.engines.linear.solvers import proximal
from tests.estimators.contract import mixed_table
from tests.export.runtime import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


def correlated(n=200, width=30):
    """Only the first three columns matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, width)) + rng.normal(size=(n, 1))
    return X, X[:, :3] @ [1, -1, 0.5] + rng.normal(0, 0.7, n)


MODELS = {
    "squared": (gf.LinearRegressor(), lambda y: y),
    "poisson": (gf.LinearRegressor(loss="poisson"), lambda y: np.floor(np.exp(y / 2))),
    "gamma": (gf.LinearRegressor(loss="gamma"), lambda y: np.exp(y / 2)),
    "tweedie": (gf.LinearRegressor(loss="tweedie"), lambda y: np.maximum(y, 0)),
    "huber": (gf.LinearRegressor(loss="huber"), lambda y: y),
    "binary": (gf.LinearClassifier(), lambda y: 1.0 * (y > 0)),
    "softmax": (gf.LinearClassifier(), lambda y: 1.0 * np.digitize(y, [-1, 1])),
    "quantiles": (gf.LinearRegressor(quantile=[0.3, 0.8]), lambda y: y),
}
SMOOTH = list(MODELS)[:-1]


def case(name, *shape, **settings):
    (model, target), (X, y) = MODELS[name], correlated(*shape)
    return clone(model).set_params(**settings), X, target(y)


def assert_optimal(model, X, y, tolerance=1e-3):
    """The conditions of Karush, Kuhn and Tucker, for the penalty as the manual states it."""
    coef, lasso = np.atleast_2d(model.coef_), model.alpha * model.l1_ratio
    gradients = np.atleast_2d(model._loss.gradient(y, model.predict_raw(X)).T)
    slopes = gradients @ X + (model.alpha - lasso) * coef
    assert 0 < np.count_nonzero(coef) < coef.size
    assert_allclose(slopes[coef != 0], -lasso * np.sign(coef[coef != 0]), atol=tolerance)
    assert np.abs(slopes[coef == 0]).max() <= lasso + tolerance
    assert not model.fit_intercept or np.abs(gradients.sum(axis=1)).max() < tolerance


@pytest.mark.parametrize(("l1_ratio", "shape", "intercept"), [(1, (200, 30), True), (0.4, (60, 150), False)])
@pytest.mark.parametrize("name", SMOOTH)
def test_each_loss_reaches_its_optimum_with_exact_zeros(name, l1_ratio, shape, intercept):
    model, X, y = case(name, *shape, alpha=5.0, l1_ratio=l1_ratio, standardize=False, fit_intercept=intercept)
    assert_optimal(model.fit(X, y), X, y)
    assert model.trace_.stop_reason == "converged"
    assert model.trace_.details["duality_gap"] < 1e-5


@pytest.mark.parametrize("name", SMOOTH)
def test_a_sparse_table_too_wide_for_a_hessian_reaches_it_too(name, monkeypatch):
    monkeypatch.setattr(proximal, "_MOST_NON_ZERO", 0)
    model, X, y = case(name, alpha=5.0, l1_ratio=0.9, standardize=False, tol=1e-7)
    X = sparse.hstack([X, sparse.random_array((200, 2100), density=0.01, random_state=0)], "csr")
    assert_optimal(model.fit(X, y), X, y)
    assert model.trace_.solver == "owl-qn"


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_least_squares_is_scikit_learns_elastic_net_with_alpha_times_the_rows(l1_ratio):
    X, y = correlated()
    model = gf.LinearRegressor(0.05 * 200, l1_ratio=l1_ratio, standardize=False).fit(X, y)
    peer = ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5).fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-9)
    assert ((model.coef_ == 0) == (peer.coef_ == 0)).all()


def test_a_quantile_is_scikit_learns_with_alpha_times_the_rows():
    X, y = correlated()
    model = gf.LinearRegressor(0.03 * 200, l1_ratio=1, loss="quantile", quantile=0.7, standardize=False)
    peer = QuantileRegressor(quantile=0.7, alpha=0.03).fit(X, y)
    assert_allclose(model.fit(X, y).coef_, peer.coef_, atol=1e-7)
    assert ((model.coef_ == 0) == (peer.coef_ == 0)).all()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("name", MODELS)
def test_the_gap_of_a_fit_cut_short_bounds_what_it_has_left(name, l1_ratio):
    model, X, y = case(name, alpha=4.0, l1_ratio=l1_ratio)
    best = model.fit(X, y).trace_.details["objective"]
    for max_iter in (1, 2):
        last = model.set_params(max_iter=max_iter).fit(X, y).trace_.steps.row(-1, named=True)
        assert last["objective"] - last["duality_gap"] <= best + 1e-9


@pytest.mark.parametrize("name", MODELS)
def test_the_automatic_penalty_keeps_the_true_columns_and_drops_many_others(name):
    model, X, y = case(name, 400, 60, alpha="auto", l1_ratio=1)
    used = np.atleast_2d(model.fit(X, y).coef_) != 0
    assert used[:, :3].any(axis=0).all()
    assert used.mean() < 0.7


def test_copies_of_a_column_and_all_levels_of_a_category_do_not_stall_it():
    table, y = mixed_table()
    table = table.with_columns(copy=table[table.columns[0]])
    for model, target in [(gf.LinearRegressor(0.01), y), (gf.LinearClassifier(), np.digitize(y, [2, 5]))]:
        assert model.set_params(l1_ratio=1).fit(table, target).trace_.details["duality_gap"] < 1e-5


@pytest.mark.parametrize("name", ["squared", "softmax", "quantiles"])
def test_replay_files_and_onnx_agree_with_the_fit(name, tmp_path):
    model, X, y = case(name, 100, 6, alpha=3.0, l1_ratio=0.8)
    gf.save(model.fit(X, y), tmp_path / "m.glassfit")
    model = gf.load(tmp_path / "m.glassfit")
    shown = gf.replay(model, X, y, [model.n_iter_], rows=[0]).row(0, named=True)
    assert shown["objective"] == pytest.approx(model.trace_.details["objective"])
    assert (np.array(shown["W"]) == 0).tolist() == (np.atleast_2d(model.coef_)[0] == 0).tolist()
    if name != "quantiles":  # whose optimum lies on the kinks of some rows
        assert_allclose(shown["dW"], shown["dW_numeric"], atol=1e-7)
    assert_agrees(model, X)


def test_the_lasso_path_is_that_of_least_angle_regression():
    X, y = correlated(40, 70)
    path = gf.path(gf.LinearRegressor(l1_ratio=1, standardize=False), X, y)
    knots, _, coef = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")
    expected = [np.interp(path.alphas / 40, knots[::-1], own[::-1]) for own in coef]
    assert_allclose(path.coef.T, expected, atol=1e-7)
    assert path.steps["n_nonzero"][:2].to_list() == [0, 1]
    assert path.steps["duality_gap"].max() < 1e-8


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize("name", ["squared", "poisson", "softmax", "quantiles"])
def test_each_point_of_a_path_is_the_fit_at_its_alpha(name, l1_ratio):
    model, X, y = case(name, 100, 8, l1_ratio=l1_ratio)
    path = gf.path(model, X, y, alphas=5)
    assert not hasattr(model, "coef_")
    model.set_params(alpha=path.alphas[2]).fit(X, y)
    assert_allclose(path.coef[2], model.coef_, atol=1e-5)
    assert_allclose(path.intercept[2], model.intercept_, atol=1e-5)
    assert np.abs(path.coef[0]).max() < 0.1 * np.abs(path.coef[-1]).max()
    assert {curve.name.split(" ")[0] for curve in gf.plot(path).data if curve.showlegend} >= {"x0", "x1"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: gf.LinearRegressor(1, l1_ratio=1.5).fit(X, y), "l1_ratio must be a number from 0 to 1"),
        (lambda X, y: gf.LinearRegressor(1, l1_ratio=1, solver="gd").fit(X, y), "l1_ratio .* solver='gd'"),
        (lambda X, y: gf.LinearRegressor(1, l1_ratio=1, splines=True).fit(X, y), "l1_ratio .* splines"),
        (lambda X, y: gf.path(gf.BoostingRegressor(), X, y), "needs a LinearRegressor"),
        (lambda X, y: gf.path(gf.LinearRegressor(), X, y, alphas=[1, 0]), "alphas must be"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(gf.InputError, match=message):
        call(*correlated())


def test_a_ratio_without_a_penalty_is_said_to_be_idle():
    with pytest.warns(gf.FitWarning, match="l1_ratio=1 has no effect without a penalty"):
        gf.LinearRegressor(l1_ratio=1).fit(*correlated())


@pytest.mark.filterwarnings("error")
def test_a_target_far_from_zero_and_a_wide_table_with_few_rows_near_the_fit_converge():
    X, y = correlated()
    far, near = (gf.LinearRegressor(5.0, l1_ratio=1).fit(X, y + offset) for offset in (1e12, 0))
    assert_allclose(far.coef_, near.coef_, atol=1e-4)
    wide = sparse.random_array((200, 2500), density=0.01, random_state=0)
    assert gf.LinearRegressor(2.0, l1_ratio=1, loss="huber").fit(wide, y).trace_.details["duality_gap"] < 1e-4
