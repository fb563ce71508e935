import numpy as np
import pytest

from glassfit.engines.kernel.gram import CachedGram, open_gram
from glassfit.engines.kernel.svm import smo
from glassfit.engines.kernel.svm.smo import COLUMNS, SMOLimits, solve_dual
from glassfit.kernels import RBF
from glassfit.kernels.base import Custom

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
SIGNAL = X[:, 0] * X[:, 1] + 0.3 * RNG.normal(size=400)
K = RBF(0.5)(X)


def problem(epsilon):
    bounds = 1 + np.arange(400) % 3 * 1.0
    if epsilon:
        return SIGNAL, -bounds, bounds
    return np.sign(SIGNAL), -bounds * (SIGNAL < 0), bounds * (SIGNAL > 0)


def plain_smo(target, low, high, epsilon, iterations):
    """Second-order selection, one pair at a time; a tie goes to the last row."""
    coef = np.zeros(len(target))
    for _ in range(iterations):
        residual = target - K @ coef
        gain = np.where(coef < high, residual - np.where(coef >= 0, epsilon, -epsilon), -np.inf)
        cost = np.where(coef > low, residual + np.where(coef <= 0, epsilon, -epsilon), np.inf)
        i = gain.argmax()
        slope, curvature = np.maximum(gain[i] - cost, 0), np.maximum(K[i, i] + K.diagonal() - 2 * K[i], 1e-12)
        j = (slope**2 / curvature).argmax()
        room = (0 if coef[i] < 0 else high[i]) - coef[i], coef[j] - (0 if coef[j] > 0 else low[j])
        step = min(slope[j] / curvature[j], *room)
        coef[i], coef[j] = coef[i] + step, coef[j] - step
    return coef


def test_the_iterations_are_those_of_the_textbook():
    solved = solve_dual(
        open_gram(RBF(0.5), X, 2**30), *problem(0.1), 0.1, SMOLimits(1e-3, 40, 2**30, True), 1
    )
    assert solved.stop_reason == "max_iter"
    np.testing.assert_allclose(solved.coef, plain_smo(*problem(0.1), 0.1, 40), atol=1e-10)


@pytest.mark.parametrize("epsilon", [0.0, 0.2])
@pytest.mark.parametrize("kernel", [RBF(0.5), Custom(RBF(0.5))])
@pytest.mark.parametrize(("cache_bytes", "shrinking"), [(2**30, True), (2**15, True), (2**15, False)])
def test_every_route_reaches_the_optimum(epsilon, kernel, cache_bytes, shrinking):
    target, low, high = problem(epsilon)
    limits = SMOLimits(1e-6, None, cache_bytes, shrinking)
    coef, intercept, rounds, reason = solve_dual(
        open_gram(kernel, X, cache_bytes), target, low, high, epsilon, limits, 1
    )
    assert reason == "converged"
    assert abs(coef.sum()) < 1e-9
    assert ((low <= coef) & (coef <= high)).all()

    error, norm = target - K @ coef - intercept, coef @ K @ coef
    loss = high @ np.maximum(error - epsilon, 0) - low @ np.maximum(-error - epsilon, 0)
    dual = target @ coef - epsilon * np.abs(coef).sum() - norm / 2
    history = dict(zip(COLUMNS, rounds.T, strict=True))
    assert history["dual_objective"][-1] == pytest.approx(dual, rel=1e-9)
    assert history["duality_gap"][-1] == pytest.approx(loss + norm / 2 - dual, abs=1e-8)
    assert history["duality_gap"][-1] < 1e-6 * dual
    assert (np.diff(history["dual_objective"]) >= 0).all()
    assert (history["active_rows"].min() < 400) == (shrinking and cache_bytes < 2**30)


def test_a_tolerance_below_rounding_ends(monkeypatch):
    monkeypatch.setattr(smo, "_ROUND_ITERATIONS", 4)
    solved = solve_dual(
        open_gram(RBF(0.5), X, 2**30), *problem(0.0), 0.0, SMOLimits(1e-300, 10**5, 2**30, True), 1
    )
    assert solved.rounds[-1, COLUMNS.index("violation")] < 1e-12


def test_the_cache_is_bounded_and_spares_the_kernel():
    computed = []

    def counting(A, B):
        computed.append(len(A))
        return RBF(0.5)(A, B)

    gram, everyone = CachedGram(Custom(counting), X, cache_bytes=10 * 8 * 400), np.arange(400)
    for members, new in [
        (np.arange(6), 6),
        (np.arange(3, 9), 3),
        (np.arange(25), 16),
        (np.arange(20, 25), 0),
    ]:
        computed.clear()
        coef = np.sin(members + 1.0)[:, None]
        np.testing.assert_allclose(gram.product(everyone, members, coef, 1), K[:, members] @ coef, atol=1e-12)
        assert sum(computed) == new
