import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import glassfit as gf
from glassfit.study.data.problem import TRAINING, Design, Problem
from glassfit.study.data.splits import Fold
from glassfit.study.data.target import Target
from glassfit.study.evaluation.importance import importance_frame
from tests.report.pages import quiet_fit

N_NOISE = 10
NAMES = ["real", *(f"noise {at}" for at in range(N_NOISE))]


def simulated(seed, n_held, kind, model=None):
    """A model fitted on 100 rows, which leans a little on each column of noise, and its importance."""
    rng, n = np.random.default_rng(seed), 100 + n_held
    X = rng.normal(size=(n, len(NAMES)))
    y = X[:, 0] + (rng.standard_t(3, n) if kind == "heavy tails" else rng.normal(size=n))
    target = Target("y")
    if kind == "classes":
        y, target = (rng.random(n) < expit(2 * X[:, 0] - 1)) * 1, Target("y", np.array([0, 1]), 1)
    table = pl.DataFrame(X, NAMES).with_columns(y=y, w=rng.lognormal(size=n))
    design = Design(target, NAMES, np.full(n, TRAINING, np.int8), seed, "w" if kind == "weights" else None)
    problem, fold = Problem(table, design), Fold(np.arange(100), np.arange(100, n))
    model = model or (gf.LinearClassifier() if kind == "classes" else gf.LinearRegressor())
    model.fit(**problem.fit_arguments(fold.training, model))
    return model, importance_frame(model, problem, problem.held_out([fold]))


@pytest.mark.parametrize("kind", ["plain", "heavy tails", "classes", "weights"])
def test_noise_is_seldom_significant_and_a_real_column_is(kind):
    found = pl.concat(simulated(seed, 300, kind)[1] for seed in range(30))
    is_real = found["column"] == "real"
    assert found.filter(~is_real)["significant"].mean() <= 0.04
    assert found.filter(is_real)["significant"].mean() >= 0.9
    assert (found["significant"] == (found["low"] > 0)).all()


def test_the_interval_covers_the_true_rise_of_the_fitted_model():
    covered = []
    for seed in range(100):
        model, found = simulated(seed, 200, "plain")
        errors = model.coef_ - np.eye(len(NAMES))[0]
        before = 1 + errors @ errors + model.intercept_**2
        after = before - errors[0] ** 2 + 1 + model.coef_[0] ** 2
        low, high = found.filter(column="real").select("low", "high").row(0)
        covered.append(low <= after**0.5 - before**0.5 <= high)
    assert 0.9 <= np.mean(covered) < 1


def test_rounding_error_in_an_exact_fit_is_not_importance():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(200, len(NAMES))), NAMES)
    study = quiet_fit(table.with_columns(y=3 * pl.col("real")), "y", model="linear", set={"alpha": 0})
    assert study.importance.filter("significant")["column"].to_list() == ["real"]
