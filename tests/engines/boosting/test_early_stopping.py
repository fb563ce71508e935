import numpy as np
import pytest

import glassfit as gf
from glassfit.engines.boosting.early_stopping import stops_early


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, True),
        ({"early_stopping": False, "tol": 0.1}, False),
        ({"n_estimators": 5}, False),
        ({"n_estimators": 5, "n_iter_no_change": 2}, True),
        ({"n_estimators": 5, "refit": False}, False),
        ({"preset": "plain"}, False),
        ({"preset": "plain", "validation_fraction": 0.3}, True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_the_policy_says_what_a_fit_does(parameters, expected):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = gf.BoostingRegressor(n_jobs=1, **parameters).fit(X, X[:, 0])
    assert stops_early(model.preset, model._given()) is expected
    assert (model.trace_.patience is not None) is expected
