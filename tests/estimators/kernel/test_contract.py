"""What all kernel estimators share."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import glassfit as gf
from glassfit.engines.kernel import gaussian_process
from glassfit.kernels import RBF, Laplacian, Linear, Matern, Polynomial
from glassfit.runtime import progress
from tests.estimators.contract import ClassifierContract, RegressorContract

KINDS = [
    gf.KernelPerceptron,
    gf.SVMClassifier,
    gf.SVMRegressor,
    gf.KernelRidgeClassifier,
    gf.KernelRidgeRegressor,
    gf.GaussianProcessRegressor,
    gf.KernelPCA,
]
pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")


class TestKernelRidgeRegressor(RegressorContract):
    make = staticmethod(gf.KernelRidgeRegressor)


class TestSearchedKernelRidge(RegressorContract):
    def make(self, **settings):
        return gf.KernelRidgeRegressor(alpha="auto", gamma="search", n_centers=60, **settings)

    def make_exact(self, **settings):
        return gf.KernelRidgeRegressor(alpha="auto", gamma="search", **settings)


class TestKernelRidgeClassifier(ClassifierContract):
    make = staticmethod(gf.KernelRidgeClassifier)


class TestSVMRegressor(RegressorContract):
    make = staticmethod(gf.SVMRegressor)

    def make_exact(self, **settings):
        return self.make(tol=1e-10, **settings)


class TestSVMClassifier(ClassifierContract):
    make = staticmethod(gf.SVMClassifier)

    def make_exact(self, **settings):
        return self.make(tol=1e-10, **settings)


class TestKernelPerceptron(ClassifierContract):
    make = staticmethod(gf.KernelPerceptron)


class TestGaussianProcess(RegressorContract):
    make = staticmethod(gf.GaussianProcessRegressor)
    tolerance = 1e-4

    @pytest.fixture(autouse=True)
    def _smaller_likelihood(self, monkeypatch):
        monkeypatch.setattr(gaussian_process, "_LIKELIHOOD_ROWS", 300)


def expected_failures(estimator):
    name = "check_sample_weight_equivalence_on_dense_data"
    if isinstance(estimator, gf.KernelPerceptron):
        return {name: "the check shuffles the rows, and a perceptron depends on their order"}
    if estimator.kernel == "precomputed":
        invalid = "the check's Gram matrix has a negative eigenvalue, and is refused"
        return {
            "check_positive_only_tag_during_fit": invalid,
            "check_estimators_dtypes": invalid,
            "check_estimators_nan_inf": "the check's matrix has the wrong width, which is refused first",
        }
    if isinstance(estimator, gf.SVMClassifier | gf.SVMRegressor) and estimator.tol > 1e-9:
        return {name: "the check wants 1e-7, and the default tol is 1e-3; it passes with a tighter one"}
    return {}


@parametrize_with_checks(
    [*(kind() for kind in KINDS), gf.SVMClassifier(tol=1e-11), gf.SVMRegressor("precomputed")],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def sample(kind, n=120):
    X = np.random.default_rng(0).normal(size=(n, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    return X, np.digitize(y, [-0.5, 0.7]) if is_classifier(kind()) else y


def fixed(kind, kernel, **settings):
    if kind is gf.GaussianProcessRegressor:
        settings |= {"optimizer": None, "alpha": 0.1}
    if kind in (gf.SVMClassifier, gf.SVMRegressor):
        settings |= {"tol": 1e-9}
    return kind(kernel=kernel, standardize=False, **settings)


def own_kernel(A, B):
    return np.exp(-0.4 * cdist(A, B, "sqeuclidean"))


@pytest.mark.parametrize("kind", KINDS)
class TestEveryKind:
    def test_a_kernel_is_the_same_however_it_is_given(self, kind):
        X, y = sample(kind)
        weight = np.arange(120) % 3
        expected = fixed(kind, "rbf", gamma=0.4).fit(X, y, weight)
        assert (weight[expected.support_] > 0).all()
        np.testing.assert_array_equal(expected.support_vectors_, X[expected.support_])
        for kernel, table in [
            (RBF(0.4), X),
            (own_kernel, X),
            (RBF(0.1) * RBF(0.3), X),
            ("precomputed", own_kernel(X, X)),
        ]:
            model = fixed(kind, kernel).fit(table, y, weight)
            np.testing.assert_allclose(model.predict_raw(table[:50]), expected.predict_raw(X[:50]), atol=1e-6)
            np.testing.assert_array_equal(model.support_, expected.support_)

    def test_a_shift_of_1_7e9_changes_nothing(self, kind):
        x = np.linspace(0, 20, 641)[:, None]
        y = np.sin(x[:, 0]) > 0 if is_classifier(kind()) else np.sin(x[:, 0])
        for kernel in (RBF(1.0), RBF()):
            near, far = (fixed(kind, kernel).fit(X, y).predict_raw(X) for X in (x, x + 1.7e9))
            np.testing.assert_allclose(far, near, atol=1e-6)

    def test_a_distance_is_refused_with_its_negative_eigenvalue(self, kind):
        X, y = sample(kind)
        lowest = f"negative eigenvalue, {np.linalg.eigvalsh(cdist(X, X))[0]:.4g}"
        with pytest.raises(gf.InputError, match=lowest):
            fixed(kind, cdist).fit(X, y)
        with pytest.raises(gf.InputError, match=lowest):
            fixed(kind, "precomputed").fit(cdist(X, X), y)

    @pytest.mark.parametrize(
        "settings",
        [
            {"kernel": "linear", "gamma": 2.0},
            {"degree": 2},
            {"coef0": 0.0},
            {"kernel": RBF(1.0), "gamma": 2.0},
        ],
    )
    def test_a_parameter_without_effect_is_reported(self, kind, settings):
        with pytest.warns(gf.FitWarning, match=f"{list(settings)[-1]}=.* has no effect"):
            kind(**settings).fit(*sample(kind, 40))

    def test_parameters_that_act_are_not_reported(self, kind):
        model = kind(kernel="poly", degree=2, gamma=0.5, coef0=2.0).fit(*sample(kind, 40))
        assert "unused-parameter" not in [finding.code for finding in model.trace_.findings]

    def test_only_a_model_that_needs_code_is_refused_a_file(self, kind, tmp_path):
        X, y = sample(kind, 60)
        path = tmp_path / "model.glassfit"
        for kernel in (own_kernel, Linear() + own_kernel):
            with pytest.raises(gf.InputError, match="your own function, own_kernel"):
                gf.save(fixed(kind, kernel).fit(X, y), path)
        assert not path.exists()
        combined = 0.5 * Matern() + Laplacian() * Polynomial(2)
        for kernel, table in [("precomputed", own_kernel(X, X)), (combined, X), ("linear", X)]:
            model = fixed(kind, kernel).fit(table, y)
            gf.save(model, path)
            np.testing.assert_array_equal(gf.load(path).predict_raw(table), model.predict_raw(table))
            assert gf.load(path).get_params() == model.get_params()

    def test_a_damaged_model_is_refused(self, kind):
        model = kind().fit(*sample(kind, 40))
        state, machine = model.to_state(), model.model_.machine
        state["model"] = replace(model.model_, machine=replace(machine, centres=machine.centres[:, :2]))
        with pytest.raises(gf.InputError, match="damaged"):
            kind.from_state(state)

    def test_a_large_column_under_a_linear_kernel_is_named(self, kind):
        X, y = sample(kind)
        table = pd.DataFrame({"age": X[:, 0], "income": 5e4 + 1e4 * X[:, 2], "score": X[:, 1]})
        with pytest.warns(gf.FitWarning, match="'income' is far from unit scale"):
            model = kind(kernel="linear", standardize=False).fit(table, y)
        assert np.isfinite(model.predict_raw(table)).all()
        assert model.n_iter_ < 2_000_000

    def test_a_large_table_never_has_its_gram_matrix(self, kind, monkeypatch):
        monkeypatch.setattr(gaussian_process, "_LIKELIHOOD_ROWS", 100)
        X, y = sample(kind, 8000)
        small = {"max_memory": 1} if "max_memory" in kind().get_params() else {"max_iter": 2}
        small = {} if "C" in kind().get_params() else small
        kind(**small).fit(X[:2100], y[:2100])
        tracemalloc.start()
        one = kind(n_jobs=1, **small).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * 8000**2 / 10
        np.testing.assert_array_equal(kind(n_jobs=3, **small).fit(X, y).predict_raw(X), one.predict_raw(X))
        if "max_memory" in small:
            assert "low-rank" in one.trace_.solver
            assert 0 < one.trace_.details["approximation_error"] < 0.05
            assert "beyond max_memory" in repr(one.trace_)


def test_a_precomputed_matrix_is_cut_both_ways_by_cross_validation():
    X, y = sample(gf.KernelRidgeRegressor)
    given = cross_val_predict(gf.KernelRidgeRegressor("precomputed"), own_kernel(X, X), y)
    np.testing.assert_allclose(given, cross_val_predict(fixed(gf.KernelRidgeRegressor, RBF(0.4)), X, y))
    for table, weight in ((X, None), (np.c_[own_kernel(X, X), X], np.arange(120) % 3)):
        with pytest.raises(gf.InputError, match="square"):
            gf.SVMRegressor("precomputed").fit(table, y, weight)


def test_a_subclass_may_leave_parameters_out():
    class Soft(gf.SVMClassifier):
        def __init__(self, C=0.1):
            super().__init__(C=C)

    X, y = sample(Soft)
    np.testing.assert_array_equal(Soft().fit(X, y).dual_coef_, gf.SVMClassifier(C=0.1).fit(X, y).dual_coef_)


@pytest.mark.parametrize(
    "model",
    [
        gf.SVMClassifier(),
        gf.KernelPerceptron(),
        gf.KernelRidgeClassifier(n_centers=30),
        gf.GaussianProcessRegressor(n_centers=30),
    ],
)
def test_a_fit_out_of_time_keeps_what_it_has_and_says_so(model):
    X, y = sample(gf.SVMClassifier, 9000)
    reports = []
    with progress.time_limit(0), progress.watching(lambda *report: reports.append(report)):
        model.fit(X, y)
    assert model.trace_.stop_reason == "time_limit"
    assert "unfinished" in [finding.code for finding in model.trace_.findings]
    assert reports
    assert np.isfinite(model.predict_raw(X)).all()
