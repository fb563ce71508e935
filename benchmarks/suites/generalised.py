"""Poisson, gamma and Tweedie regression beside glum and scikit-learn."""

import json
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import glassfit as gf
from benchmarks.harness import THREADS, best_in_turns, print_table
from benchmarks.suites.linear import EQUAL, synthetic

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@dataclass
class Claims:
    loss: str
    X: pd.DataFrame
    totals: np.ndarray
    exposure: np.ndarray

    def take(self, rows):
        return Claims(self.loss, self.X.iloc[rows], self.totals[rows], self.exposure[rows])

    def fit(self, **settings):
        model = gf.LinearRegressor(loss=self.loss, n_jobs=THREADS, **settings)
        return model.fit(self.X, self.totals, exposure=self.exposure)

    def deviance(self, rates):
        actual = self.totals / self.exposure
        return mean_tweedie_deviance(actual, rates, sample_weight=self.exposure, power=POWERS[self.loss])


def real_tables(data, seed=0):
    """Each table's entry in the index, and its shuffled 75/25 split."""
    index = data / "counts" / "index.json"
    for entry in json.loads(index.read_text()) if index.exists() else []:
        X = pd.read_parquet(index.parent / entry["file"])
        totals, exposure = (X.pop(entry[key]).to_numpy(float) for key in ("target", "exposure"))
        X = X.astype(dict.fromkeys(X.columns.difference(X.select_dtypes("number").columns), "category"))
        parts = train_test_split(np.arange(len(X)), test_size=0.25, random_state=seed)
        yield entry, *map(Claims(entry["task"], X, totals, exposure).take, parts)


def dense_tables():
    rng, X = np.random.default_rng(1), synthetic(100_000, 100, 0.5)[0]
    means, ones = np.exp(X @ rng.normal(0, 0.06, 100)), np.ones(len(X))
    counts = rng.poisson(means)
    for loss, y in {"poisson": counts, "tweedie": rng.gamma(counts), "gamma": rng.gamma(2, means)}.items():
        yield f"100,000 x 100, {loss}", Claims(loss, pd.DataFrame(X), 1.0 * y, ones)


def loosest(make, X, table, lowest):
    """A fit at the loosest tolerance that reaches the deviance."""
    for tol in 10.0 ** -np.arange(2, 9):
        work = partial(make(tol).fit, X, table.totals / table.exposure, sample_weight=table.exposure)
        if table.deviance(work().predict(X)) <= lowest * (1 + EQUAL):
            break
    return work


def speed(data):
    """glassfit and glum take the frame. scikit-learn's one-hot, standardised matrix is made off the clock."""
    rows = []
    for name, table in [*((entry["name"], train) for entry, train, _ in real_tables(data)), *dense_tables()]:
        power, lowest = POWERS[table.loss], table.deviance(table.fit().predict(table.X))
        matrix = np.ascontiguousarray(
            StandardScaler().fit_transform(pd.get_dummies(table.X, drop_first=True))
        )
        glum = partial(
            GeneralizedLinearRegressor, family=f"tweedie ({power})", link="log", alpha=0, drop_first=True
        )
        newton = partial(TweedieRegressor, power=power, link="log", alpha=0, solver="newton-cholesky")
        works = [
            table.fit,
            loosest(lambda tol, glum=glum: glum(gradient_tol=tol), table.X, table, lowest),
            loosest(lambda tol, newton=newton: newton(tol=tol), matrix, table, lowest),
        ]
        times = dict(zip(("glassfit s", "glum s", "scikit-learn s"), best_in_turns(works, 3), strict=True))
        own, *peers = times.values()
        rows.append({"table": name, **times, "ratio": min(peers) / own})
    print_table(
        "Unpenalised fits at equal deviance (target: 2x; only glassfit's include standard errors)", rows
    )


def run(data):
    with warnings.catch_warnings(), threadpool_limits(THREADS):
        warnings.simplefilter("ignore")
        speed(data)
