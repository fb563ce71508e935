"""An awkward table, and ways to cut it."""

import itertools
import warnings
from dataclasses import fields

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.base import clone

import glassfit as gf

UNEVEN = (0, 1, 1, 700, 700, 730)  # empty partitions, one of a single row, and a long last one


def awkward(n_rows=1500):
    """The table and its targets. Rows 700 to 730 alone have the city Ulm and the class `rare`."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=n_rows), "b": rng.normal(size=n_rows).astype(np.float32)})
    X["count"], X["flag"] = rng.poisson(2, n_rows), rng.random(n_rows) < 0.3
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D")
    X["city"] = rng.choice(["Oslo", "Bern", "Rome", "Lima", None], n_rows)
    X.loc[700:729, "city"] = "Ulm"
    amount = X.a * X.b + np.sin(X["count"]) + (X.city == "Ulm") * 3 - (X.city == "Bern") + X.a
    amount = (amount + rng.normal(size=n_rows)).rename("y")
    X.loc[rng.random(n_rows) < 0.1, "a"] = np.nan
    kind = pd.Series(np.where(amount > 0.5, "high", np.where(X.flag, "flagged", "low")), name="y")
    kind[705:720] = "rare"
    return X, {"amount": amount, "binary": amount > 0, "kind": kind}


def cut(table, at=UNEVEN):
    """A Dask frame or series whose partitions end at these rows."""
    parts = [table.iloc[a:b] for a, b in itertools.pairwise((0, *at, len(table)))]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, parts)), meta=table.iloc[:0], verify_meta=False)


def both(estimator, X, y, weight=None, at=UNEVEN):
    """The fit on one machine, and on the cluster."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gf.FitWarning)
        local = clone(estimator).fit(X, y, weight)
        return local, gf.dask.fit(clone(estimator), cut(X, at), cut(y, at), weight)


def assert_same_forest(one, other):
    assert one.schema_ == other.schema_
    assert one.trace_.fingerprint == other.trace_.fingerprint
    assert len(one.model_.splits)
    for field in fields(one.model_):
        mine, theirs = (getattr(model.model_, field.name) for model in (one, other))
        if field.name == "binnings":
            mine, theirs = ([[b.source, *b.edges, *b.level_codes] for b in each] for each in (mine, theirs))
        np.testing.assert_equal(mine, theirs, field.name)
