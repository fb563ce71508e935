"""Cases built from arrays, and leaks to plant in them."""

from dataclasses import replace

import numpy as np
import polars as pl

from glassfit.estimators.task import Task
from glassfit.inspection.checks.case import Case
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame
from glassfit.tables.metadata import RowMetadata


def case_of(columns, y, *, classes=False, **fields):
    schema, values, _ = learn_schema(open_frame(pl.DataFrame(columns)))
    labels, target = np.unique(y, return_inverse=True) if classes else (np.empty(0), np.asarray(y))
    task, metadata = Task(labels), RowMetadata(target.astype(float), fields.pop("weight", None))
    case = Case(schema, values, metadata, np.arange(len(y)), task, task.loss)
    return replace(case, **fields)


def codes(findings):
    return [finding.code for finding in findings]


def normal_columns(rng, n, names="abc"):
    return {name: rng.normal(size=n) for name in names}


def two_columns(p):
    return np.column_stack([1 - p, p])


def numeric_leaks(y, rng):
    """Ways in which a column can be made from a numeric target."""
    y = np.asarray(y, float)

    def noisy(share):
        return y + share * y.std() * rng.normal(size=len(y))

    def named(numbers):
        return np.char.add("level ", numbers.astype(str))

    return {
        "copy": y,
        "rescaled": 7 - 0.3 * y,
        "logarithm": np.log1p(y - y.min()),
        "cube": (y - y.min()) ** 3,
        "noise of 1%": noisy(0.01),
        "noise of 10%": noisy(0.1),
        "noise of 20%": noisy(0.2),
        "relative noise": y * rng.normal(1, 0.05, len(y)),
        "rounded": np.round(y / y.std() * 4),
        "half filled": np.where(rng.random(len(y)) < 0.5, y, np.nan),
        "text": named(y),
        "quartiles": named(np.quantile(y, [0.25, 0.5, 0.75]).searchsorted(y)),
        "equal widths": named(np.linspace(y.min(), y.max(), 6)[1:-1].searchsorted(y)),
        "above the median": y > np.median(y),
        "blank in the top fifth": np.where(y > np.quantile(y, 0.8), np.nan, rng.normal(size=len(y))),
    }


def class_leaks(y, rng):
    """Ways in which a column can be made from class labels."""
    code = np.unique(y, return_inverse=True)[1]
    n, n_classes = len(code), code.max() + 1
    rarest = code == np.bincount(code).argmin()

    def flipped(share):
        return np.where(rng.random(n) < share, (code + rng.integers(1, n_classes, n)) % n_classes, code)

    return {
        "copy": code,
        "text": np.char.add("level ", rng.permutation(n_classes)[code].astype(str)),
        "1% flipped": flipped(0.01),
        "5% flipped": np.char.add("level ", flipped(0.05).astype(str)),
        "noise of 0.01": code + 0.01 * rng.normal(size=n),
        "noise of 0.1": 100 * (code + 0.1 * rng.normal(size=n)),
        "one class": rarest,
        "blank in one class": np.where(rarest, np.nan, rng.normal(size=n)),
        "filled for part of a class": np.where(rarest & (rng.random(n) < 0.6), rng.normal(size=n), np.nan),
        "zero outside one class": np.where(rarest, rng.normal(size=n), 0),
        "zero for a class and a few more": np.where(
            rarest | (rng.random(n) < 0.02), 0, rng.exponential(size=n)
        ),
        "constant in one class": np.where(rarest, 52, rng.integers(0, 52, n)),
    }
