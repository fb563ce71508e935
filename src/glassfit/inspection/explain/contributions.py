"""Why a model gave each row its raw score: one additive contribution a column."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BOOSTING, LINEAR, Family
from glassfit.inspection.explain.shapley import Shapley
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError, collecting_warnings, listing
from glassfit.runtime.threads import thread_count

# From encoded rows and an output's number to (row, column) contributions and their base.
Explainer = Callable[[Matrix, int], tuple[Floats, float]]

_EXPLAINERS: dict[Family, Callable[[Estimator], Explainer]] = {
    LINEAR: lambda model: model.model_.contributions,
    BOOSTING: lambda model: partial(Shapley(model.model_).explain, n_threads=thread_count(model.n_jobs)),
}


def explain(model: Any, X: Any, *, label: Any = None, base_margin: Any = None) -> pl.DataFrame:
    """A column for each of the model's input columns, then `base`; each row sums to its raw score.

    Boosting gets exact Shapley values (TreeSHAP), and a linear model coefficient times deviation from the
    training mean. Other models have no exact explanation and are refused.

    Args:
        model: A fitted linear or boosting estimator.
        X: New rows. Columns are matched by name, or without names by position.
        label: The class whose score is explained. By default it is the second of two classes, and of more,
            each row's predicted class.
        base_margin: As in boosting's `predict_raw`. It becomes part of `base`.

    Returns:
        A Polars frame with a row for each row of `X`.

    Examples:
        >>> import glassfit as gf
        >>> model = gf.LinearRegressor().fit([[1], [2], [3]], [3, 5, 7])
        >>> [round(part, 9) for part in gf.explain(model, [[3]]).row(0)]
        [2.0, 5.0]
    """
    explainer = _explainer(model)
    values = model._encode(X)
    outputs, sign = _outputs(model, X, len(values), label, base_margin)
    contributions, base = np.zeros(values.shape, order="F"), np.zeros(len(values))
    with one_blas_thread():
        for output in np.unique(outputs).tolist():
            rows = slice(None) if (outputs == output).all() else outputs == output
            contributions[rows], base[rows] = explainer(values[rows], output)
    if base_margin is not None or "base_margin" in model.trace_.details:
        base = _raw_scores(model, X, base_margin)[np.arange(len(base)), outputs] - contributions.sum(axis=1)
    name = "base"
    while name in model.schema_.names:
        name += "_"
    columns = dict(zip(model.schema_.names, sign * contributions.T, strict=True))
    return pl.DataFrame(columns | {name: sign * base})


def _explainer(model: Any) -> Explainer:
    if not isinstance(model, Estimator):
        hint = " Pass study.model." if hasattr(model, "model") else ""
        raise InputError(f"explain needs a fitted glassfit estimator, not a {type(model).__name__}.{hint}")
    model._check_fitted()
    if model._family.can_explain:
        return _EXPLAINERS[model._family](model)
    raise InputError(
        f"A {type(model).__name__} has no exact explanation: its score does not split into one part a "
        f"column. Linear and boosting models have one."
    )


def _raw_scores(model: Estimator, X: Any, base_margin: Any) -> Floats:
    if base_margin is not None and model._family is not BOOSTING:
        raise InputError(f"base_margin is for boosting; a {type(model).__name__} has none.")
    margin = {} if base_margin is None else {"base_margin": base_margin}
    with collecting_warnings():  # encoding has raised them once already
        raw: Floats = model.predict_raw(X, **margin)
    return raw[:, None] if raw.ndim == 1 else raw


def _outputs(model: Estimator, X: Any, n_rows: int, label: Any, base_margin: Any) -> tuple[Ints, float]:
    """Which raw score each row explains, and its sign: the first of two classes has the second's negative."""
    classes = model._task.labels
    if label is None:
        if len(classes) > 2:
            return _raw_scores(model, X, base_margin).argmax(axis=1), 1.0
        return np.zeros(n_rows, np.int64), 1.0
    if not classes:
        raise InputError(f"label chooses a class, but a {type(model).__name__} has none.")
    if np.ndim(label) or label not in classes:
        raise InputError(f"label must be one of the classes {listing(classes, 10)}, not {label!r}.")
    if len(classes) == 2:
        return np.zeros(n_rows, np.int64), 1.0 if classes.index(label) else -1.0
    return np.full(n_rows, classes.index(label)), 1.0
