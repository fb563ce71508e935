"""Laws that every built-in loss obeys. A new loss inherits them by being storable."""

import numpy as np
import pytest

import glassfit as gf
from glassfit.losses import Loss, MultinomialLogLoss, Quantile, SquaredError, check_gradient
from glassfit.losses.base import UNWEIGHTED
from glassfit.losses.regression import KinkedLoss
from glassfit.runtime.storable import TYPE_BY_NAME

LOSSES = [kind() for kind in TYPE_BY_NAME.values() if issubclass(kind, Loss)] + [
    Quantile(0.9),
    MultinomialLogLoss(5),
]
every_loss = pytest.mark.parametrize("loss", LOSSES, ids=repr)


def sample(loss, n=1201):
    rng = np.random.default_rng(0)
    if loss.link in ("logit", "softmax"):
        y = rng.integers(0, max(2, loss.n_outputs), n).astype(float)
    else:
        y = rng.gamma(2.0, 1.5, n)
    return y, rng.normal(0, 2, (n, loss.n_outputs) if loss.n_outputs > 1 else n), rng.integers(1, 4, n)


def constant_scores(constant, raw):
    return np.broadcast_to(constant, raw.shape)


@every_loss
def test_derivatives_match_central_differences(loss):
    check = check_gradient(loss)
    assert check.gradient_error < 1e-8
    assert check.hessian_error < 1e-8


@every_loss
def test_no_nearby_constant_is_better_than_the_best(loss):
    y, raw, weight = sample(loss)
    best = loss.best_constant(y, weight * 1.0)
    lowest = loss.mean(y, constant_scores(best, raw), weight)
    for nudge in np.vstack([np.eye(loss.n_outputs), -np.eye(loss.n_outputs)]):
        assert loss.mean(y, constant_scores(best + 1e-3 * nudge, raw), weight) >= lowest


@every_loss
def test_weights_equal_repeats(loss):
    y, _, weight = sample(loss)
    np.testing.assert_allclose(
        loss.best_constant(y, weight * 1.0), loss.best_constant(np.repeat(y, weight)), rtol=1e-11
    )


@every_loss
@pytest.mark.parametrize("weighted", [False, True])
def test_the_engines_pass_agrees_with_the_formulas(loss, weighted):
    y, raw, weight = sample(loss)
    weight = weight * 1.0 if weighted else UNWEIGHTED
    by_output, out = np.ascontiguousarray(raw.reshape(len(y), -1).T), np.zeros((loss.n_outputs, len(y), 2))
    total = loss._evaluate(y, by_output, weight, out, 7, len(y))
    y, raw = y[7:], raw[7:]
    assert total == pytest.approx(np.sum(loss.value(y, raw) * (weight[7:] if weighted else 1)), rel=1e-12)
    np.testing.assert_allclose(out[:, 7:, 0].T.reshape(raw.shape), loss.gradient(y, raw), atol=1e-14)
    np.testing.assert_allclose(out[:, 7:, 1].T.reshape(raw.shape), loss._curvature(y, raw), atol=1e-14)
    assert not out[:, :7].any()


@pytest.mark.parametrize(
    "loss", [each for each in LOSSES if each.link != "logit" and each.n_outputs == 1], ids=repr
)
def test_a_leaf_takes_the_optimum_of_its_rows(loss):
    y, margin, weight = sample(loss)
    x = (np.arange(len(y)) % 2)[:, None]
    y = y * (1 + 2 * x[:, 0])
    model = gf.BoostingRegressor(loss, preset="plain", n_estimators=1, learning_rate=1.0)
    raw = model.fit(x, y, weight, base_margin=margin / 4).predict_raw(x, base_margin=margin / 4)
    assert model.trace_.steps["leaves"][1] == 2
    for side in (x[:, 0] == 0, x[:, 0] == 1):
        at = [loss.mean(y[side], raw[side] + nudge, weight[side]) for nudge in (0, 1e-4, -1e-4)]
        assert at[0] <= min(at[1:]) + (1e-15 if isinstance(loss, KinkedLoss) else 0)


@every_loss
def test_a_loss_states_its_terms(loss):
    assert set(loss.describe()) == {"name", "domain", "raw_score", "differentiated", "link"}
    assert loss.differentiated != Loss.differentiated


def test_log_loss_survives_extreme_scores():
    y, raw, out = np.array([0.0, 1.0, 0.0]), np.array([[-1e4, 1e4, 1e4]]), np.empty((1, 3, 2))
    assert gf.losses.BinaryLogLoss()._evaluate(y, raw, UNWEIGHTED, out, 0, 3) == 1e4
    np.testing.assert_allclose(out[0, :, 0], [0, 0, 1], atol=1e-200)


def test_softmax_shares_one_probability():
    np.testing.assert_allclose(
        MultinomialLogLoss().predict(np.array([[2.0, 1, 0]])), [[0.665, 0.245, 0.090]], atol=5e-4
    )


def test_the_check_fails_for_a_wrong_gradient_and_for_a_useless_step():
    class Backwards(SquaredError):
        def gradient(self, y, raw):
            return y - raw

    assert not check_gradient(Backwards())
    assert not check_gradient(gf.losses.BinaryLogLoss(), h=1e-15)


def test_a_subclass_that_redefines_a_built_in_loss_is_the_one_fitted():
    class AimsHigh(SquaredError):
        def value(self, y, raw):
            return (y + 5 - raw) ** 2 / 2

        def gradient(self, y, raw):
            return raw - y - 5

    x = np.repeat([0.0, 1.0], 50)[:, None]
    model = gf.BoostingRegressor(AimsHigh(), preset="plain", learning_rate=1.0, n_estimators=2).fit(
        x, x[:, 0]
    )
    np.testing.assert_allclose(model.predict(x[[0, -1]]), [5, 6])
