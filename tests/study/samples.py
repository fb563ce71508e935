"""Small made-up tables for the study's tests."""

import numpy as np
import polars as pl

import glassfit as gf
from glassfit.runtime.errors import collecting_warnings

QUICK = {"boosting.n_estimators": 30, "kernel.gamma": 0.1}


def houses(n=400, seed=0):
    """The price is linear in the inputs, and the number of rooms follows the area."""
    rng = np.random.default_rng(seed)
    area = rng.uniform(40, 200, n)
    table = pl.DataFrame(
        {
            "area": area,
            "rooms": area / 30 + rng.normal(0, 0.3, n),
            "age": rng.uniform(0, 80, n),
            "garden": rng.choice(["no", "yes"], n),
            "zone": rng.choice(["None", "01234", "west"], n),
        }
    )
    price = 100 + 2 * table["area"] - table["age"] + 40 * (table["garden"] == "yes").cast(pl.Int64)
    return table.with_columns(price=price + pl.Series(rng.normal(0, 15, n)))


def loans(n=800, seed=0):
    rng = np.random.default_rng(seed)
    debt, income = rng.normal(size=(2, n))
    bad = rng.random(n) < 1 / (1 + np.exp(1 - 2 * debt + income))
    return pl.DataFrame(
        {"debt": debt, "income": income, "owner": rng.choice(["no", "yes"], n)}
        | {"outcome": np.where(bad, "bad", "good")}
    )


def frauds(n=4000, seed=0):
    """One row in twenty is a fraud. The signal is real, but hardly ever makes fraud the likelier class."""
    rng = np.random.default_rng(seed)
    amount, hour = rng.normal(size=(2, n))
    fraud = rng.random(n) < 1 / (1 + np.exp(3.3 - 0.9 * amount))
    return pl.DataFrame({"amount": amount, "hour": hour, "fraud": np.where(fraud, "yes", "no")})


def quick_fit(table, target, **keywords):
    """A linear study, with its notices left in `notes`."""
    with collecting_warnings():
        return gf.fit(table, target, **{"model": "linear", "n_jobs": 1} | keywords)
