"""The worked examples of docs/kernels.md."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles

import glassfit as gf
from glassfit.kernels import RBF, Linear, Polynomial, check_mercer

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
KERNELS = (Linear(), Polynomial(degree=2), RBF(gamma=1))


def test_degree_two_is_a_dot_product_of_six_features():
    X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    (a, b), r = X.T, np.sqrt(2)
    features = np.column_stack([a**0, r * a, r * b, a**2, r * a * b, b**2])
    np.testing.assert_allclose(Polynomial(degree=2).feature_map(X).to_numpy(), features, rtol=0, atol=1e-15)
    np.testing.assert_allclose(Polynomial(degree=2)(X), features @ features.T, rtol=0, atol=1e-14)


@pytest.mark.parametrize("method", ["lapack", "jacobi"])
def test_nine_points_pass_three_kernels_and_fail_the_distance(method):
    X = np.random.default_rng(0).normal(size=(9, 2))
    assert all(check_mercer(kernel, X, method=method).valid for kernel in KERNELS)
    assert abs(check_mercer(Linear(), X, method=method).eigenvalues[0]) < 1e-14
    assert (check_mercer(cdist, X, method=method).eigenvalues < 0).sum() == 8


def accuracy(kernel, X, y):
    return gf.KernelPerceptron(kernel, standardize=False).fit(X, y).score(X, y)


def test_rings_need_a_curved_kernel():
    rings = [make_circles(200, factor=0.5, noise=0.05, random_state=seed) for seed in range(20)]
    linear, squared, gaussian = ([accuracy(kernel, X, y) for X, y in rings] for kernel in KERNELS)
    assert (round(np.mean(linear), 2), round(min(linear), 2), round(max(linear), 2)) == (0.54, 0.37, 0.65)
    assert squared == gaussian == [1.0] * 20


def test_so_does_xor():
    X, y = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), np.array([0, 1, 1, 0])
    assert [accuracy(kernel, X, y) for kernel in KERNELS] == [0.5, 1.0, 1.0]


def test_squared_coordinates_part_the_rings_along_a_line():
    X, inner = make_circles(200, factor=0.5, noise=0.05, random_state=0)
    squares = Polynomial(degree=2).feature_map(X).select("x0^2", "x1^2")
    model = gf.SVMClassifier("linear", C=100, standardize=False).fit(squares, inner)
    assert model.score(squares, inner) == 1
    assert model.coef_[0, 0] / model.coef_[0, 1] == pytest.approx(1, abs=0.15)
