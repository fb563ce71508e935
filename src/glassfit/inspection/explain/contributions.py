"""Why a model gave each row its raw score: one additive contribution a column."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

import numpy as np
import polars as pl

from glassfit.estimators import families
from glassfit.estimators.base import Estimator
from glassfit.estimators.linear.text import column_contributions
from glassfit.inspection.explain.sampling import Explanation, representatives, sampled_shapley
from glassfit.inspection.explain.shapley import Shapley
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError, collecting_warnings, listing
from glassfit.runtime.limits import require_memory
from glassfit.runtime.threads import thread_count
from glassfit.tables.rows import Encoded
from glassfit.tables.schema import Schema

# From encoded rows and the numbers of some raw scores to their explanation.
Explainer = Callable[[Matrix, list[int]], Explanation]

_BACKGROUND_ROWS = 64


@overload
def explain(
    model: Any,
    X: Any,
    *,
    label: Any = None,
    base_margin: Any = None,
    return_std: Literal[False] = False,
    quantile: float | None = None,
) -> pl.DataFrame: ...
@overload
def explain(
    model: Any,
    X: Any,
    *,
    label: Any = None,
    base_margin: Any = None,
    return_std: Literal[True],
    quantile: float | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame]: ...
def explain(
    model: Any,
    X: Any,
    *,
    label: Any = None,
    base_margin: Any = None,
    return_std: bool = False,
    quantile: float | None = None,
) -> pl.DataFrame | tuple[pl.DataFrame, pl.DataFrame]:
    """A column for each of the model's input columns, then `base`; each row sums to its raw score.

    A linear model gets coefficient times deviation from the training mean. Boosting gets TreeSHAP values,
    with a derived feature's value shared by what each of its columns did in that row. A kernel model gets
    estimates of its Shapley values, by seeded sampling. A blend gets the weighted sum of its members'.

    Args:
        model: A fitted regressor or classifier, unless its kernel is precomputed.
        X: New rows. Columns are matched by name, or without names by position.
        label: The class whose score is explained. By default it is the second of two classes, and of more,
            the one with each row's highest raw score.
        base_margin: As in boosting's `predict_raw`. It becomes part of `base`.
        return_std: Also return the standard error of each estimate.
        quantile: Of a model's several quantiles, the one whose prediction is explained. By default it is the
            nearest to the median.

    Returns:
        A Polars frame with a row for each row of `X`. With `return_std`, that and a frame of the same shape
        with the errors, which are null for linear and boosting models.

    Examples:
        >>> import glassfit as gf
        >>> model = gf.LinearRegressor().fit([[1], [2], [3]], [3, 5, 7])
        >>> [round(part, 9) for part in gf.explain(model, [[3]]).row(0)]
        [2.0, 5.0]
    """
    explainer = explainer_of(model)
    values = model._encode(X)
    outputs, sign = _outputs(model, X, len(values), label, base_margin)
    if model._quantiles or quantile is not None:
        outputs = _quantile_outputs(model, X, quantile, base_margin)
    has_margin = base_margin is not None or "base_margin" in model.trace_.details
    raw = _raw_scores(model, X, base_margin) if has_margin else None
    size = f"An explanation of {len(values):,} rows and {model.n_features_in_:,} columns"
    require_memory(32 * len(values) * model.n_features_in_, size, "Explain fewer rows at a time.")
    parts = np.zeros((len(values), model.n_features_in_ + 1), order="F")
    errors = np.full(parts.shape if return_std else 0, np.nan)
    for output in np.unique(outputs).tolist():
        rows = slice(None) if (outputs == output).all() else outputs == output
        found = explainer(values[rows], [output])
        parts[rows] = found.parts[0]
        if return_std and found.errors is not None:
            errors[rows] = found.errors[0]
    if raw is not None:
        parts[:, -1] = raw[np.arange(len(parts)), outputs] - parts[:, :-1].sum(axis=1)
    base = "base"
    while base in model.schema_.names:
        base += "_"
    names = [*model.schema_.names, base]
    frame = pl.DataFrame(dict(zip(names, sign * parts.T, strict=True)))
    if return_std:
        return frame, pl.DataFrame(dict(zip(names, errors.T, strict=True)), nan_to_null=True)
    return frame


def explainer_of(model: Any) -> Explainer:
    if not isinstance(model, Estimator):
        hint = " Pass study.model." if hasattr(model, "model") else ""
        raise InputError(f"explain needs a fitted glassfit estimator, not a {type(model).__name__}.{hint}")
    model._check_fitted()
    if not model._family.can_explain:
        raise InputError(
            f"A {type(model).__name__} cannot be explained. Contributions are for the linear, boosting and "
            f"kernel regressors and classifiers."
        )
    explainer = _EXPLAINERS[model._family](model)
    return partial(_by_column, explainer, model.schema_) if model.schema_.text else explainer


def _by_column(explainer: Explainer, schema: Schema, values: Matrix, outputs: list[int]) -> Explanation:
    """A column of text gets the sum of what its labels and its features add."""

    def summed(parts: Floats) -> Floats:
        return np.concatenate([schema.by_column(parts[..., :-1]), parts[..., -1:]], axis=-1)

    parts, errors = found = explainer(values, outputs)
    if parts.shape[-1] == len(schema.columns) + 1:
        return found
    return Explanation(summed(parts), None if errors is None else np.sqrt(summed(errors**2)))


def _each_output(explain_one: Callable[[Matrix, int], tuple[Floats, float]], n_columns: int) -> Explainer:
    """`explain_one` gives the (row, column) contributions to one output, and their base."""

    def explainer(values: Matrix, outputs: list[int]) -> Explanation:
        parts = np.empty((len(outputs), n_columns + 1, len(values))).swapaxes(1, 2)
        with one_blas_thread():
            for own, output in zip(parts, outputs, strict=True):
                own[:, :-1], own[:, -1] = explain_one(values, output)
        return Explanation(parts)

    return explainer


def _linear(model: Any) -> Explainer:
    return _each_output(partial(column_contributions, model.model_, model.schema_), model.n_features_in_)


def _boosting(model: Any) -> Explainer:
    explain_one = partial(Shapley(model.model_).explain, n_threads=thread_count(model.n_jobs))
    return _each_output(explain_one, model.model_.n_columns)


def _kernel(model: Any) -> Explainer:
    """The background comes from the rows that the model keeps, picked to resemble all training rows."""
    fitted, n_threads = model.model_, thread_count(model.n_jobs)
    expansion, centres = fitted.expansion, fitted.machine.centres
    if expansion is None:
        raise InputError(
            f"A {type(model).__name__} with kernel='precomputed' cannot be explained: it sees kernel values, "
            f"not your columns. Pass the kernel itself and the table."
        )
    means, spreads = expansion.means, expansion.spreads
    if fitted.standardize:
        means, spreads = np.zeros_like(means), spreads / expansion.scales
    background = representatives(centres if len(centres) else means[None], means, spreads, _BACKGROUND_ROWS)

    def explainer(values: Matrix, outputs: list[int]) -> Explanation:
        def score(terms: Floats) -> Floats:
            return np.asarray(model._raw_of_features(terms, n_threads)[:, outputs])

        with one_blas_thread():
            return sampled_shapley(score, fitted.features, values, background, expansion.sources)

    return explainer


def _blend(model: Any) -> Explainer:
    """The weighted sum of the members' contributions, since the raw score is that of theirs."""
    members = [(weight, _as_blended(member)) for weight, member in model.model_.weighted]

    def explainer(values: Matrix, outputs: list[int]) -> Explanation:
        found = [
            (weight, own(inputs, outputs))
            for (weight, own), inputs in zip(members, model.model_.inputs(values), strict=True)
        ]
        errors = [weight * own.errors for weight, own in found if own.errors is not None]
        parts = np.asarray(sum(weight * own.parts for weight, own in found))
        return Explanation(parts, np.hypot.reduce(errors, axis=0) if errors else None)

    return explainer


def _as_blended(member: Any) -> Explainer:
    """A member's explainer. Its quantiles are in order in a blend, so an output is a rank among them."""
    explainer = explainer_of(member)

    def by_rank(values: Matrix, ranks: list[int]) -> Explanation:
        outputs = member.predict_raw(Encoded(values)).argsort(axis=1, kind="stable")[:, ranks].T
        parts = np.empty((len(ranks), len(values), member.n_features_in_ + 1))
        for output in np.unique(outputs).tolist():
            at, rows = np.nonzero(outputs == output)
            parts[at, rows] = explainer(values[rows], [output]).parts[0]
        return Explanation(parts)

    return by_rank if member._link == "sort" else explainer


_EXPLAINERS: dict[families.Family, Callable[[Any], Explainer]] = {
    families.BLEND: _blend,
    families.LINEAR: _linear,
    families.BOOSTING: _boosting,
    families.KERNEL_RIDGE: _kernel,
    families.SVM: _kernel,
    families.PERCEPTRON: _kernel,
    families.GAUSSIAN_PROCESS: _kernel,
}


def _raw_scores(model: Estimator, X: Any, base_margin: Any) -> Floats:
    if base_margin is not None and model._family is not families.BOOSTING:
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


def _quantile_outputs(model: Estimator, X: Any, quantile: float | None, base_margin: Any) -> Ints:
    """The raw score that becomes each row's prediction of that quantile, once they are sorted."""
    levels = model._quantiles
    if not levels:
        raise InputError("quantile chooses among a list of quantiles, but this model was fitted to none.")
    if quantile is None:
        quantile = min(levels, key=lambda level: abs(level - 0.5))
    if np.ndim(quantile) or quantile not in levels:
        raise InputError(f"quantile must be one of {listing(levels, 10)}, not {quantile!r}.")
    return _raw_scores(model, X, base_margin).argsort(axis=1, kind="stable")[:, levels.index(quantile)]
