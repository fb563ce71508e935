"""Simulations of the checks on known predictions. The tests run them small, and the `checks` suite large.

Each function makes a `Case` from a random generator and a number of rows.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from glassfit.estimators.task import Task
from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.errors import curvature, dominance, slices, spread
from glassfit.inspection.checks.fit import baseline
from glassfit.losses.links import sigmoid
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame
from glassfit.tables.metadata import RowMetadata


def _columns(rng, n):
    return {"a": rng.normal(size=n), "b": rng.normal(size=n), "shop": rng.choice(list("pqrs"), n)}


def _case(columns, y, predicted, classes=(), named=False):
    schema, values, _ = learn_schema(open_frame(pl.DataFrame(columns)))
    task = Task(np.array(classes))
    case = Case(schema, values, RowMetadata(y * 1.0), np.arange(len(y)), task, task.loss, predicted=predicted)
    return replace(case, slices=tuple(case.columns("category"))) if named else case


def _binary(rng, columns, true_score, score, named=False):
    y, p = rng.random(len(score)) < sigmoid(true_score), sigmoid(score)
    return _case(columns, y, np.column_stack([1 - p, p]), (0, 1), named)


def rare_class(rng, n, rate=0.01, curve=0.0):
    """The model has the true probabilities, but for a `curve` in one column."""
    columns = _columns(rng, n)

    def at_the_rate(score):
        for _ in range(20):
            score = score + np.log(rate / sigmoid(score).mean())
        return score

    line = 1.5 * columns["a"]
    return _binary(rng, columns, at_the_rate(line + curve * np.abs(columns["b"])), at_the_rate(line))


def other_base_rate(rng, n, slope=1.5, named=True, blind=False):
    """One shop has far more positives, and the model knows. If `blind`, column `a` tells nothing there."""
    columns = _columns(rng, n)
    in_shop = columns["shop"] == "p"
    score = np.where(in_shop, 0.0, np.where(columns["shop"] == "q", -2.0, -3.5))
    score += slope * columns["a"] * ~(in_shop & blind)
    return _binary(rng, columns, score, score, named)


NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t(3)": lambda rng, n: rng.standard_t(3, n),
    "t(2)": lambda rng, n: rng.standard_t(2, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n) - np.exp(0.5),
}


def noisy_line(rng, n, noise="t(3)", mistyped=0):
    """The model has the true mean. Some targets may be `mistyped`: ten times too large."""
    columns = _columns(rng, n)
    mean = 20 + 4 * columns["a"]
    y = mean + NOISES[noise](rng, n)
    y[:mistyped] *= 10
    return _case(columns, y, mean, named=True)


def long_tail(rng, n, slope=0.6, log=False):
    """A lognormal target, and a line fitted to as many other rows: to the target, or to its logarithm."""
    columns = _columns(rng, 2 * n)
    a = columns["a"]
    y = np.exp(slope * a + 2 * rng.normal(size=2 * n))
    line = np.polyval(np.polyfit(a[n:], (np.log(y) if log else y)[n:], 1), a[:n])
    case = _case({name: values[:n] for name, values in columns.items()}, y[:n], np.exp(line) if log else line)
    return replace(case, baseline=np.full(n, y[n:].mean()), transform=(np.log, np.exp) if log else None)


def curved(case):
    return bool(curvature.check(case))


def weak_slice(case):
    return bool(slices.check(case))


def any_warning(case):
    findings = [
        found for module in (baseline, curvature, spread, dominance, slices) for found in module.check(case)
    ]
    return any(finding.severity != "info" for finding in findings)


def no_better(case):
    return any(finding.code == "no-better-than-baseline" for finding in baseline.check(case))


def share_of_tables(n_tables, fires, make, n_rows, **settings):
    return np.mean([fires(make(np.random.default_rng(seed), n_rows, **settings)) for seed in range(n_tables)])


# The check, the tables, and the settings of each kind of table.
FALSE_ALARMS = {
    "curved-residuals, rare class": (curved, rare_class, [{"rate": 0.01}, {"rate": 0.003}]),
    "weak-slice, another base rate": (weak_slice, other_base_rate, [{}, {"slope": 0}, {"named": False}]),
    "any warning, heavy-tailed noise": (any_warning, noisy_line, [{"noise": name} for name in NOISES]),
    "no-better-than-baseline, long tail": (no_better, long_tail, [{}, {"log": True}]),
}
FAULTS = {
    "curved-residuals, rare class": (curved, rare_class, [{"rate": 0.01, "curve": 2.5}]),
    "weak-slice, no skill in a shop": (weak_slice, other_base_rate, [{"blind": True}]),
    "any warning, mistyped targets": (
        any_warning,
        noisy_line,
        [{"noise": "normal", "mistyped": 1}, {"noise": "normal", "mistyped": 3}, {"mistyped": 1}],
    ),
    "no-better-than-baseline, no signal": (no_better, long_tail, [{"slope": 0}, {"slope": 0, "log": True}]),
}
