"""Poisson, gamma and Tweedie regression beside glum and scikit-learn."""

import json
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import glassfit as gf
from benchmarks.harness import THREADS, best_in_turns, print_table
from benchmarks.suites.linear import EQUAL, synthetic

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@dataclass
class Claims:
    loss: str
    X: pd.DataFrame | np.ndarray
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
    rng, X = np.random.default_rng(1), synthetic(100_000, 50, 0.5)[0]
    means, ones = np.exp(X @ rng.normal(0, 0.1, 50)), np.ones(len(X))
    counts = rng.poisson(means)
    for loss, y in {"poisson": counts, "tweedie": rng.gamma(counts), "gamma": rng.gamma(2, means)}.items():
        yield f"100,000 x 50, {loss}", Claims(loss, X, 1.0 * y, ones)


def peers(table):
    """Each makes a model from a tolerance. scikit-learn needs a frame's categories encoded first."""
    power = POWERS[table.loss]

    def glum(tol):
        family = f"tweedie ({power})"
        return GeneralizedLinearRegressor(
            family=family, link="log", alpha=0, drop_first=True, gradient_tol=tol
        )

    def newton(tol):
        model = TweedieRegressor(power=power, link="log", alpha=0, solver="newton-cholesky", tol=tol)
        if isinstance(table.X, np.ndarray):
            return model
        encoder = (
            OneHotEncoder(drop="first", sparse_output=False),
            make_column_selector(dtype_include="category"),
        )
        return Pipeline(
            [("terms", make_column_transformer(encoder, remainder="passthrough")), ("model", model)]
        )

    return glum, newton


def loosest(make, table, reaches):
    """A fit at the loosest tolerance whose predictions `reaches` accepts."""
    for tol in 10.0 ** -np.arange(2, 11):
        model = make(tol)
        weight = {"model__sample_weight" if isinstance(model, Pipeline) else "sample_weight": table.exposure}
        work = partial(model.fit, table.X, table.totals / table.exposure, **weight)
        if reaches(work().predict(table.X)):
            break
    return work


def race(table):
    best = table.fit().predict(table.X)
    goals = {
        "equal deviance": lambda rates: table.deviance(rates) <= table.deviance(best) * (1 + EQUAL),
        "six digits": lambda rates: np.abs(rates / best - 1).max() <= EQUAL,
    }
    for goal, reaches in goals.items():
        own, glum, newton = best_in_turns(
            [table.fit, *(loosest(make, table, reaches) for make in peers(table))], 2
        )
        yield {
            "peers reach": goal,
            "glassfit s": own,
            "glum s": glum,
            "scikit-learn s": newton,
            "ratio": min(glum, newton) / own,
        }


def speed(data):
    tables = [*((entry["name"], train) for entry, train, _ in real_tables(data)), *dense_tables()]
    rows = [{"table": name, **row} for name, table in tables for row in race(table)]
    print_table("Unpenalised fits (target: 2x; only glassfit's include standard errors and AIC)", rows)


def run(data):
    with warnings.catch_warnings(), threadpool_limits(THREADS):
        warnings.simplefilter("ignore")
        speed(data)
