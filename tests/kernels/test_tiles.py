import numpy as np
import pytest

from glassfit.kernels import RBF, Laplacian, Matern, tiles


def table(n, seed):
    """Four numbers and twelve columns that are mostly one value."""
    rng = np.random.default_rng(seed)
    return np.hstack([rng.normal(1e4, 1, (n, 4)), 7.0 + (rng.random((n, 12)) < 0.1)])


def test_mostly_constant_columns_are_compared_by_products_and_agree():
    A, B = table(50, 0), table(300, 1)
    assert tiles.plan_layout(RBF(0.2)._form, B).sparse.tolist() == list(range(4, 16))
    A[0, 5] = 1e9
    np.testing.assert_allclose(RBF(0.2)(A, B), np.exp(-0.2 * ((A[:, None] - B) ** 2).sum(axis=2)), atol=1e-14)


@pytest.mark.parametrize("kernel", [RBF(0.2), Laplacian(0.2), Matern(2.5, 2.0)])
@pytest.mark.parametrize(("single", "tolerance"), [(False, 1e-12), (True, 2e-5)])
def test_products_equal_the_matrix_times_the_coefficients(kernel, single, tolerance):
    A, B = table(131, 0), table(333, 1)
    A[0, :6] = 1e200
    coef = np.random.default_rng(2).normal(size=(333, 3))
    coef[64:200, 1] = coef[128:192] = coef[300:] = 0
    layout = tiles.plan_layout(kernel._form, B, single)
    assert layout.dtype is (np.float32 if single else np.float64)
    terms = tiles.plan_terms(*np.nonzero(coef), coef[coef != 0], 3, layout.dtype)

    def products(rows):
        return tiles.products(layout.points(A), rows, layout.points(B), np.arange(333), terms, 3, 1)

    np.testing.assert_allclose(products(np.arange(131)), kernel(A, B) @ coef, atol=tolerance)
    np.testing.assert_array_equal(products(np.array([77, 3])), products(np.arange(131))[[77, 3]])


def test_float32_is_declined_where_it_cannot_place_the_rows():
    far_apart = np.array([[0.0], [1.0], [1e6], [1e6 + 1]])
    assert tiles.plan_layout(RBF(1.0)._form, far_apart, single=True).dtype is np.float64


def test_threads_change_nothing():
    X = table(1500, 0)
    np.testing.assert_array_equal(RBF()(X, n_jobs=1), RBF()(X, n_jobs=3))
