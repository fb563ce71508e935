import numpy as np
import pytest
from scipy.spatial.distance import cdist

import glassfit as gf
from glassfit.kernels import RBF, Linear, check_mercer

X = np.random.default_rng(0).normal(size=(30, 2))


@pytest.mark.parametrize("method", ["lapack", "jacobi"])
def test_a_failure_comes_with_a_witness(method):
    check = check_mercer(cdist, X, method=method)
    assert not check
    assert check.witness @ cdist(X, X) @ check.witness == pytest.approx(check.eigenvalues[0])
    assert check.eigenvalues[0] < -1
    assert check_mercer(RBF(), X, method=method).witness is None


def test_asymmetry_alone_fails():
    check = check_mercer("precomputed", [[2.0, 1.0], [0.5, 2.0]])
    assert (check.valid, check.symmetry_gap, check.witness) == (False, 0.5, None)
    assert "not symmetric" in repr(check)


@pytest.mark.parametrize("method", ["lapack", "jacobi"])
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_the_tolerance_is_relative(scale, method):
    assert check_mercer(scale * Linear(), X, method=method).valid
    assert not check_mercer(lambda A, B: scale * cdist(A, B), X, method=method).valid


def test_float32_rounding_is_no_failure_but_a_small_real_fault_is():
    assert check_mercer("precomputed", Linear()(X).astype(np.float32)).valid
    assert not check_mercer("precomputed", Linear()(X) - 1e-7 * np.eye(30)).valid
    assert check_mercer("precomputed", Linear()(X) - 1e-7 * np.eye(30), tol=1e-6).valid


@pytest.mark.parametrize("n", [1, 2, 9, 40])
def test_jacobi_agrees_with_lapack(n):
    half = np.random.default_rng(n).normal(size=(n, n))
    for matrix in (half + half.T, np.ones((n, n)), np.zeros((n, n))):
        check = check_mercer("precomputed", matrix, method="jacobi")
        np.testing.assert_allclose(check.eigenvalues, np.linalg.eigvalsh(matrix), atol=1e-12)
        norms = check.off_diagonal_norms
        assert norms[0] == pytest.approx(np.linalg.norm(matrix - np.diag(matrix.diagonal())))
        assert (np.diff(norms) < 0).all()
        assert norms[-1] < 1e-13
        assert len(norms) < 12


def test_bad_requests_are_named():
    with pytest.raises(gf.InputError, match="method"):
        check_mercer(RBF(), X, method="qr")
    with pytest.raises(gf.InputError, match="square"):
        check_mercer("precomputed", X)
