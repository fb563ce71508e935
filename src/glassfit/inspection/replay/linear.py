"""The steps of a linear fit. The solver runs again with a callback, and each step's arithmetic is shown.

Step s shows the parameters after s updates, what they predict, their gradient and the update that follows.
"""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glassfit.engines.linear import products
from glassfit.engines.linear.fit import fit_linear
from glassfit.engines.linear.objective import Objective
from glassfit.engines.linear.rows import LinearBlock, LocalRows
from glassfit.engines.linear.solvers.descent import Batches, on_batch
from glassfit.engines.linear.terms import Terms
from glassfit.estimators.linear.base import LinearEstimator, settings_of
from glassfit.estimators.linear.design import LinearDesign, moments_of, stored_share
from glassfit.estimators.parameters import NON_NEGATIVE
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError
from glassfit.runtime.limits import require_memory

_MOST_CHECKED = 256  # each parameter's check is two passes over the rows


class _StopSolver(Exception):
    """Raised by the callback, to end the solver once it has passed the last wanted step."""


def replay(
    model: LinearEstimator, training: Training, steps: list[int], rows: Ints, *, h: float = 1e-5
) -> pl.DataFrame:
    trace, last = model.trace_, int(model.trace_.history["step"][-1])
    if not NON_NEGATIVE.allows(h):
        raise InputError(f"h must be {NON_NEGATIVE.wanted}, not {h!r}.")
    if steps[-1] > last:
        raise InputError(f"There is no step {steps[-1]}: this fit has steps 0 to {last}.")
    cells = len(steps) * len(rows) * (4 * model.model_.coef.size + 16 * model.model_.n_outputs)
    require_memory(16 * cells, "This replay", "Ask for fewer rows or steps.")
    all_rows, terms, states = _solve_again(
        model, training, {*steps, *(min(step + 1, last) for step in steps)}
    )
    l1_ratio = settings_of(trace.settings, model.alpha_, 0).l1_ratio
    objective = Objective(all_rows, terms, model._loss, model.alpha_, terms.total, None, l1_ratio)
    batches = Batches(all_rows.n_rows, trace.details.get("batch_size", all_rows.n_rows), training.seed)
    units = "original" if trace.solver == "gd" and not terms.standardize else "standardized"

    order, frames = np.append(0, 1 + model.model_.expansion.column_order), []
    for step in steps:
        columns: dict[str, Any] = {"step": np.full(len(rows), step), "row": training.row_numbers[rows]}
        batch_objective = objective
        if batches.per_epoch > 1:
            epoch, position = divmod(step, batches.per_epoch)
            batch = batches.of_epoch(epoch)[position] if step < last else np.arange(all_rows.n_rows)
            batch_objective = on_batch(objective, batch) if step < last else objective
            columns |= {"epoch": np.full(len(rows), epoch), "in_batch": np.isin(rows, batch)}
        if training.weight is not None:
            columns["weight"] = training.weight[rows]
        if training.metadata.exposure is not None:
            columns["exposure"] = training.metadata.exposure[rows]
        with one_blas_thread(), np.errstate(all="ignore"):
            by_row = _by_row(all_rows.whole.take(rows).packed(), objective, states[step])
            following = states[step + 1] if step < last else None
            by_step = _by_step(batch_objective, states[step], following, h, order)
        for output, (own_rows, own_step) in enumerate(zip(by_row, by_step, strict=True)):
            frame = pl.DataFrame(columns | own_rows).with_columns(**own_step, units=pl.lit(units))
            for name, labels in model._output_labels.items():
                frame = frame.insert_column(2, pl.Series(name, [labels[output]] * len(rows)))
            frames.append(frame)
    whole = pl.concat(frames)
    return whole if model.model_.n_outputs == 1 else whole.sort("step", "row", maintain_order=True)


def parameter_path(model: LinearEstimator, training: Training) -> Floats:
    """The parameters at every step, as (step, output, 1 + term), in the units in which the solver worked."""
    steps = model.trace_.history["step"].tolist()
    states = _solve_again(model, training, set(steps))[2]
    return np.stack([states[step] for step in steps])


def _solve_again(
    model: LinearEstimator, training: Training, wanted: set[int]
) -> tuple[LocalRows, Terms, dict[int, Floats]]:
    """The solver's rows, its scaling of the terms, and its parameters at the wanted steps."""
    given, fitted, states, units = model.trace_.settings, model.model_, {}, []
    scaling = given["fit_intercept"], given["standardize"], fitted.smoothing, stored_share(training.values)
    design = LinearDesign(training.schema, fitted.expansion, moments_of(training), *scaling)
    rows = design.rows_of(training).packed()

    def watch(step: int, terms: Terms, parameters: Floats) -> None:
        if step in wanted:
            states[step] = parameters.copy()
            units.append(terms)
        if len(states) == len(wanted):
            raise _StopSolver

    # The first release had no other route, and its models must replay their own steps.
    by_qr = any(each.value == "qr" and "more terms than rows" in each.reason for each in model.trace_.choices)
    settings = replace(settings_of(given, model.alpha_, training.seed), wide_by_qr=by_qr, watch=watch)
    with contextlib.suppress(_StopSolver):
        fit_linear(rows, design.terms, model._loss, settings)
        raise InputError(
            f"Rounding differs from where the model was fitted: here it ends before step {max(wanted)}."
        )
    return rows, units[0], states


def _by_row(block: LinearBlock, objective: Objective, parameters: Floats) -> list[dict[str, Floats]]:
    """For each output. The error is prediction less target; for a class, probability less 0 or 1.

    With an exposure, both are rates.
    """
    raw, loss = products.scores(block, objective.terms, parameters), objective.loss
    if loss.link == "identity":
        return [{"target": block.target, "prediction": raw[0], "error": raw[0] - block.target}]
    probabilities = loss.predict(raw.T).T
    targets = np.broadcast_to(block.target, raw.shape)
    if loss.link == "softmax":
        targets = 1.0 * (targets == np.arange(len(raw))[:, None])
    return [
        {"target": target, "raw_score": score, "prediction": probability, "error": probability - target}
        for target, score, probability in zip(targets, raw, probabilities, strict=True)
    ]


def _by_step(
    objective: Objective, parameters: Floats, following: Floats | None, h: float, order: Ints
) -> list[dict[str, pl.Expr]]:
    """For each output. `order` lists the parameters as they are shown, the intercept first."""
    point = objective.at(parameters)
    update = np.full(parameters.shape, np.nan) if following is None else following - parameters
    quantities = {
        ("W", "b"): parameters,
        ("dW", "db"): point.gradient,
        ("dW_numeric", "db_numeric"): _central_differences(objective, parameters, h, order),
        ("W_update", "b_update"): update,
    }
    outputs = []
    for output in range(len(parameters)):
        columns = {"loss": pl.lit(point.loss)}
        if objective.is_penalised:
            columns["objective"] = pl.lit(point.value)
        for (slopes, intercept), values in quantities.items():
            entries = [None if np.isnan(value) else value for value in values[output, order].tolist()]
            columns[slopes] = pl.lit(entries[1:], pl.List(pl.Float64))
            columns[intercept] = pl.lit(entries[0], pl.Float64)
        outputs.append(columns)
    return outputs


def _central_differences(objective: Objective, parameters: Floats, h: float, order: Ints) -> Floats:
    """(L(p + h) - L(p - h)) / 2h, a parameter at a time. A parameter that is held fixed gets NaN."""
    slopes = np.full(parameters.shape, np.nan)
    if not h:
        return slopes
    for term in order[objective.terms.active[order]][: max(1, _MOST_CHECKED // len(parameters))]:
        for output in range(len(parameters)):
            delta = np.zeros(parameters.shape)
            delta[output, term] = h
            above, below = objective.at(parameters + delta), objective.at(parameters - delta)
            slopes[output, term] = (above.value - below.value) / (2 * h)
    return slopes
