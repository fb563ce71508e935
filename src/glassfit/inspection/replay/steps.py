"""Replay: the arithmetic of chosen steps of a fit, row by row, recomputed from the training data."""

import inspect
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BLEND
from glassfit.estimators.parameters import whole
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.processes import require_polars_threads

_COUNT = whole(0, 2**63 - 1)


def replay(
    model: Any,
    X: Any,
    y: Any,
    steps: Any = None,
    *,
    rows: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    **options: Any,
) -> pl.DataFrame:
    """What the fit computed at each of `steps` for each of `rows`. Any other data than its own is refused.

    Args:
        model: A fitted linear or boosting estimator, or a `KernelPerceptron`.
        X: The table that was given to `fit`.
        y: The target that was given to `fit`.
        steps: Step numbers, as in `model.trace_.steps`. By default the first few, or with `groups` all.
        rows: Row numbers in `X`, from 0; all by default. Rows of weight zero took no part and are left out.
        sample_weight: The weights that were given to `fit`, if any.
        exposure: The exposures that were given to `fit`, if any.
        options: For a linear model, `h`: the step of the central differences, or 0 for none. For boosting,
            `base_margin` as in `fit`, and `groups`: a label for each row.

    Returns:
        A Polars frame with a row for each step and row, and for each class or quantile where a row has
        several scores. With `groups`, a row for each stage and group. The columns depend on the family.

    Examples:
        >>> import glassfit as gf
        >>> X, y = [[0], [1]], [3, 7]
        >>> model = gf.BoostingRegressor(preset="plain", min_samples_leaf=1, n_estimators=2).fit(X, y)
        >>> gf.replay(model, X, y, steps=[1])["pseudo_residual"].to_list()
        [-2.0, 2.0]
    """
    require_polars_threads("A replay")
    check_replayable(model)
    model._check_fitted()
    # Each family's module has `replay(model, training, steps, positions in training, **options)`.
    run = import_module(f"glassfit.inspection.replay.{model._family.name}").replay
    offered = [p.name for p in inspect.signature(run).parameters.values() if p.kind is p.KEYWORD_ONLY]
    options = {name: value for name, value in options.items() if value is not None}
    if unknown := [name for name in options if name not in offered]:
        takes = f"it takes {listing(offered)}" if offered else "it takes no options"
        raise InputError(f"The replay of a {type(model).__name__} has no option {listing(unknown)}; {takes}.")
    if steps is None:
        steps = range(model.trace_.best_step + 1) if "groups" in options else first_steps(model)
    numbers, frame = _whole_numbers(steps, "steps").tolist(), model._open(X)
    training = model._training_again(frame, y, sample_weight, exposure)
    result: pl.DataFrame = run(model, training, numbers, _positions(rows, training, frame.n_rows), **options)
    return result


def first_steps(model: Any) -> list[int]:
    return list(range(min(2, model.trace_.best_step) + 1))


def check_replayable(model: Any) -> None:
    if not isinstance(model, Estimator):
        hint = " Pass study.model, with study.training_data()." if hasattr(model, "model") else ""
        raise InputError(f"replay needs a fitted glassfit estimator, not a {type(model).__name__}.{hint}")
    if model._family is BLEND:
        raise InputError("A blend has no steps of its own. Replay a member, from its named_estimators_.")
    if not model._family.can_replay:
        raise InputError(
            f"A {type(model).__name__} has no replay row by row; its steps are in trace_.steps. "
            f"Linear models, boosting and KernelPerceptron have one."
        )


def _whole_numbers(given: Any, name: str) -> Ints:
    """Sorted, and without repeats."""
    numbers = list(given) if np.iterable(given) else [given]
    if not numbers or not all(map(_COUNT.allows, numbers)):
        raise InputError(
            f"{name} must be one or more whole numbers from 0, such as [1, 2], not {given!r:.80}."
        )
    return np.unique(np.array(numbers, np.int64))


def _positions(rows: Any, training: Training, n_rows: int) -> Ints:
    if rows is None:
        return np.arange(len(training.values))
    numbers = _whole_numbers(rows, "rows")
    if numbers[-1] >= n_rows:
        raise InputError(f"There is no row {numbers[-1]}: the rows are 0 to {n_rows - 1}.")
    positions = np.flatnonzero(np.isin(training.row_numbers, numbers))
    if not len(positions):
        raise InputError(f"Row {listing(numbers.tolist())} had weight zero, and took no part in the fit.")
    return positions
