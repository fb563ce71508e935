import pickle
from functools import partial, reduce
from itertools import pairwise

import numpy as np
import pytest

from glassfit.engines.kernel import algebra
from glassfit.engines.kernel.centres import MemoryBudget, choose_centres
from glassfit.engines.kernel.ridge import low_rank
from glassfit.engines.kernel.ridge.fit import RidgeSettings, fit_ridge
from glassfit.engines.kernel.ridge.search import TuningSample
from glassfit.engines.kernel.rows import KernelBlock, KernelRows
from glassfit.engines.reduction import add
from glassfit.estimators.kernel.ridge import target_columns
from glassfit.kernels import RBF, Linear

KERNEL, CODE = RBF(0.4), partial(target_columns, 0)


def table(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, 5 + np.sin(X[:, 0]) * X[:, 1] + 0.2 * rng.normal(size=n), rng.uniform(1, 2, n)


def rows_of(X, y, weight=None, **block):
    return KernelRows(len(X), KernelBlock(X, y, weight, **block).apply, np.asarray, CODE)


def settings(n_centers=None, alpha=0.3, **others):
    return RidgeSettings(alpha, False, True, MemoryBudget(n_centers, 256), 1e-14, 50, **others)


def plain_fit(X, y, weight, centres, alpha=0.3):
    """Least squares on the centres' functions and a constant; returns the predictor."""
    values, vectors = np.linalg.eigh(KERNEL(centres))
    root = np.sqrt(weight)[:, None]
    design = np.block(
        [
            [root * KERNEL(X, centres), root],
            [np.sqrt(alpha * np.abs(values))[:, None] * vectors.T, 0 * centres[:, :1]],
        ]
    )
    coef = np.linalg.lstsq(design, np.concatenate([root[:, 0] * y, np.zeros(len(centres))]))[0]
    return lambda new: KERNEL(new, centres) @ coef[:-1] + coef[-1]


def test_the_blocked_factor_is_lapacks():
    matrix = KERNEL(table(700)[0]) + np.eye(700)
    factor = algebra.cholesky(matrix.copy(), n_threads=2)
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrix), atol=1e-12)
    np.testing.assert_allclose(
        algebra.times_transpose(factor, algebra.invert_lower(factor).copy()),
        factor @ np.linalg.inv(factor).T,
        atol=1e-10,
    )


def test_conjugate_gradients_reach_the_direct_solution():
    X, y, weight = table(4 * low_rank.LEAST_SAMPLE)
    machine, trace, _ = fit_ridge(rows_of(X, y, weight), KERNEL, settings(60))
    assert 3 < trace.best_step < 25
    np.testing.assert_allclose(
        machine.raw(X)[:, 0], plain_fit(X, y, weight, X[machine.support])(X), atol=1e-5
    )
    assert trace.history["train_loss"][-1] == pytest.approx(
        np.average((y - machine.raw(X)[:, 0]) ** 2, weights=weight)
    )


def test_any_division_of_the_rows_gives_the_same_model():
    X, y, weight = table(9000)
    blocks = [KernelBlock(X[a:b], y[a:b], weight[a:b], a) for a, b in pairwise([0, 7, 7, 5000, 9000])]

    def sum_elsewhere(function):
        return reduce(add, map(pickle.loads(pickle.dumps(function)), reversed(blocks)), ())

    wanted = settings(50, alpha=None, scored=True)
    whole = fit_ridge(rows_of(X, y, weight, n_threads=2), KERNEL, wanted).machine
    parts = fit_ridge(KernelRows(9000, sum_elsewhere, np.asarray, CODE), KERNEL, wanted).machine
    np.testing.assert_array_equal(parts.support, whole.support)
    np.testing.assert_allclose(parts.raw(X), whole.raw(X), atol=1e-8)


def test_the_approximation_error_is_the_missing_share_of_the_trace():
    X, y, _ = table(400)
    errors = []
    for rank in (5, 20, 80):
        centres = choose_centres(rows_of(X, y), KERNEL, rank)
        across = KERNEL(X, X[centres.support])
        approximation = across @ np.linalg.solve(KERNEL(X[centres.support]), across.T)
        assert centres.error == pytest.approx(1 - approximation.trace() / 400, abs=1e-9)
        errors.append(centres.error)
    assert errors == sorted(errors, reverse=True)


def test_no_more_centres_are_taken_than_the_rank():
    X, y, _ = table(400)
    assert len(choose_centres(rows_of(X, y), Linear(), 50).support) == 4
    assert len(choose_centres(rows_of(np.tile(X[:7], (50, 1)), y[:350]), KERNEL, 50).support) == 7


@pytest.mark.parametrize("n_centers", [None, 15])
def test_held_out_scores_are_those_of_refitting_without_the_row(n_centers):
    X, y, weight = table(60)
    machine, _, held_out = fit_ridge(rows_of(X, y, weight), KERNEL, settings(n_centers, scored=True))
    refitted = [
        plain_fit(X, y, weight * (np.arange(60) != i), X[machine.support])(X[[i]])[0] for i in range(60)
    ]
    np.testing.assert_allclose(held_out.scores[:, 0], refitted, atol=1e-6)


def test_a_trial_scores_what_it_did_not_fit():
    X, y, weight = table(60)
    trial = TuningSample(rows_of(X, y, weight).gather(), 60, 0.3, True, 0).trial(KERNEL)
    exact = fit_ridge(rows_of(X, y, weight), KERNEL, settings(scored=True)).held_out
    np.testing.assert_allclose(trial.held_out.scores, exact.scores, atol=1e-6)

    later = np.arange(60) >= 45
    trial = TuningSample(rows_of(X, y, weight, validation=later).gather(), 60, 0.3, True, 0).trial(KERNEL)
    predicted = plain_fit(X[:45], y[:45], weight[:45], X[:45])(X[45:])
    assert trial.error == pytest.approx(np.average((predicted - y[45:]) ** 2, weights=weight[45:]), rel=1e-5)
