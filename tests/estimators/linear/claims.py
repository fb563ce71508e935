"""An insurance table with a known rate."""

import numpy as np
import polars as pl
import statsmodels.api as sm

LOG = sm.families.links.Log()
FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
}


def claims(loss, n=800, seed=0):
    """The table, its design matrix, each row's total, and its years."""
    rng = np.random.default_rng(seed)
    age, region, years = rng.uniform(18, 80, n), rng.choice(3, n, p=[0.5, 0.3, 0.2]), rng.uniform(0.1, 2, n)
    rate = np.exp(0.5 - 0.015 * age + 0.4 * region)
    counts = rng.poisson(rate * years)
    totals = {
        "squared_error": rate * years + rng.normal(size=n) * years**0.5,
        "poisson": 1.0 * counts,
        "gamma": rng.gamma(2 * years, 500 * rate),
        "tweedie": rng.gamma(counts, 300.0),
    }
    table = pl.DataFrame({"age": age, "region": np.array(["east", "north", "west"])[region]})
    return table, np.c_[np.ones(n), age, region == 1, region == 2], totals[loss], years


def oracle(loss, design, y, years, **options):
    """statsmodels' fit: to counts with an exposure, and to other rates with variance weights."""
    if loss == "poisson":
        model = sm.GLM(y, design, FAMILIES[loss], exposure=years)
    else:
        model = sm.GLM(y / years, design, FAMILIES[loss], var_weights=years)
    return model.fit(tol=1e-13, tol_criterion="params", **options)
