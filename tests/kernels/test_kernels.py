"""Laws that every kernel obeys, each against a plain NumPy twin."""

import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import kv

import glassfit as gf
from glassfit.kernels import RBF, Laplacian, Linear, Matern, Polynomial, check_mercer


def distance(A, B, power=2):
    return (np.abs(A[:, None] - B) ** power).sum(axis=2) ** (1 / power)


def matern(nu, length_scale):
    def twin(A, B):
        r = math.sqrt(2 * nu) * np.maximum(distance(A, B), 1e-30) / length_scale
        return 2 ** (1 - nu) / math.gamma(nu) * r**nu * kv(nu, r)

    return twin


def gaussian(A, B):
    return np.exp(-0.3 * distance(A, B) ** 2)


STATIONARY = [
    (RBF(0.3), gaussian),
    (Laplacian(0.3), lambda A, B: np.exp(-0.3 * distance(A, B, 1))),
    *((Matern(nu, 1.7), matern(nu, 1.7)) for nu in (0.5, 1.5, 2.5, 0.8, 4.0)),
]
FINITE = [
    (Linear(), lambda A, B: 1 + A @ B.T),
    (Linear(coef0=0), lambda A, B: A @ B.T),
    (Polynomial(degree=2), lambda A, B: (1 + A @ B.T) ** 2),
    (Polynomial(5, gamma=0.2, coef0=0.5), lambda A, B: (0.5 + 0.2 * A @ B.T) ** 5),
    (Polynomial(3, coef0=0), lambda A, B: (A @ B.T) ** 3),
    (2 * Linear() + Linear(0) * Polynomial(2), lambda A, B: 2 + 2 * A @ B.T + A @ B.T * (1 + A @ B.T) ** 2),
]
COMBINED = [
    (np.float64(2.5) * RBF(0.3) + Linear(), lambda A, B: 2.5 * gaussian(A, B) + 1 + A @ B.T),
    (gaussian * Linear(), lambda A, B: gaussian(A, B) * (1 + A @ B.T)),
    (sum([RBF(0.3), RBF(0.3) * 2]), lambda A, B: 3 * gaussian(A, B)),
]
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(70, 3)), RNG.normal(size=(37, 3))


@pytest.mark.parametrize(
    ("kernel", "twin"), STATIONARY + FINITE + COMBINED, ids=lambda value: repr(value)[:12]
)
def test_a_kernel_is_its_formula_and_is_valid(kernel, twin):
    np.testing.assert_allclose(kernel(A, B), twin(A, B), rtol=1e-11, atol=1e-12)
    np.testing.assert_allclose(kernel._diagonal(A), twin(A, A).diagonal(), rtol=1e-11)
    assert check_mercer(kernel, A).valid
    assert pickle.loads(pickle.dumps(kernel)) == kernel


@pytest.mark.parametrize(("kernel", "twin"), STATIONARY)
def test_distances_lose_nothing_far_from_the_origin(kernel, twin):
    clusters = np.vstack([A[:10], A[10:20] + 1.7e9, A[20:30] - 1e5])
    np.testing.assert_allclose(kernel(clusters), np.nan_to_num(twin(clusters, clusters)), atol=1e-12)
    assert (kernel(clusters).diagonal() == 1).all()
    np.testing.assert_array_equal(kernel([[1e300], [-1e300]], [[0.0]]), 0)


@pytest.mark.parametrize(("kernel", "twin"), FINITE)
def test_a_feature_map_gives_the_kernel(kernel, twin):
    left, right = kernel.feature_map(A).to_numpy(), kernel.feature_map(B).to_numpy()
    np.testing.assert_allclose(left @ right.T, twin(A, B), rtol=1e-10, atol=1e-10)


def test_features_are_named_after_the_columns():
    names = ["1", "a", "b", "a^2", "a b", "b^2"]
    for table in (pd.DataFrame(A[:, :2], columns=["a", "b"]), pl.DataFrame(A[:, :2], schema=["a", "b"])):
        assert Polynomial(degree=2).feature_map(table).columns == names
    assert Polynomial(degree=2).feature_map(pl.DataFrame({"a": [2.0], "a^2": [3.0]})).width == 6


@pytest.mark.parametrize("kernel", [RBF(), Laplacian(), Matern(), RBF() + Linear()])
def test_a_kernel_of_distance_has_no_finite_map(kernel):
    with pytest.raises(gf.InputError, match="no finite feature map"):
        kernel.feature_map(A)


def test_two_tables_are_matched_by_name():
    table = pd.DataFrame(A, columns=["x2", "x0", "x1"])
    np.testing.assert_allclose(RBF()(table, table[["x1", "x2", "x0"]]), RBF()(A))
    np.testing.assert_allclose(RBF()(table), RBF()(A))


def test_an_enormous_map_is_refused_at_once():
    with pytest.raises(gf.InputError, match="limit"):
        Polynomial(degree=30).feature_map(np.ones((1, 100)))


@pytest.mark.parametrize("kernel", [RBF(), Laplacian(), Matern(), 2 * RBF() + Matern(0.5)])
def test_a_default_width_follows_the_data(kernel):
    np.testing.assert_allclose(kernel(1e4 * A + 50), kernel(A), atol=1e-12)
    np.testing.assert_array_equal(kernel(A[:5], A), kernel(A)[:5])
    assert 0.1 < np.median(kernel(A)) / kernel(A)[0, 0] < 0.6


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: RBF(-1), "gamma of RBF"),
        (lambda: Polynomial(degree=1.5), "degree"),
        (lambda: Polynomial(coef0=-1), "coef0"),
        (lambda: Matern(nu=0), "nu"),
        (lambda: -2 * RBF(), "positive multiple"),
        (lambda: RBF() - Linear(), "difference"),
        (lambda: RBF() + 3, "not 3"),
        (lambda: RBF()(A, B[:, :2]), "3 columns but B has 2"),
        (lambda: RBF()([1.0, 2.0]), "reshape"),
        (lambda: RBF()(pl.DataFrame({"a": [1.0, None]})), "row 1, column 'a'"),
        (lambda: RBF()(np.array([["2024-01-01"], ["NaT"]], "M8[D]")), "datetime64"),
        (lambda: RBF()(np.ma.masked_equal([[1.0], [-999.0]], -999)), "row 1"),
        (lambda: Polynomial(200, gamma=100).feature_map([[1.0]]), "overflows"),
        (lambda: RBF()([["x"]]), "table of numbers"),
        (lambda: (RBF() + (lambda A, B: 1.0))(A), "two matrices"),
    ],
)
def test_bad_input_is_named(attempt, words):
    with pytest.raises(gf.InputError, match=words):
        attempt()
