"""The `splines` parameter: which numbers may bend, and which of those do."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any

import numpy as np

from glassfit.engines.linear.penalties.smoothing import MOST_PARAMETERS, choose_penalties
from glassfit.engines.linear.problem import LinearSettings, make_problem
from glassfit.engines.linear.rows import LinearBlock, LinearRows
from glassfit.estimators.linear.design import LinearDesign
from glassfit.estimators.linear.hinges import MOST_KNOTS, Hinge, place_hinges, with_hinges
from glassfit.estimators.parameters import AUTO, BOOLEAN, Rule
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Floats
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.errors import InputError
from glassfit.tables.schema import Schema, column_position
from glassfit.trace.record import Choice

_MOST_HINGES, _FEWEST_KNOTS = 300, 3
_MOST_CELLS = 10**8  # of hinges, which are held for every row

_COLUMNS = Rule(
    "a list of columns",
    lambda value: np.iterable(value) and isinstance(value, Sized) and not isinstance(value, str | dict),
)
SPLINES = BOOLEAN | AUTO | _COLUMNS


def asks_for_splines(splines: Any) -> bool:
    """Whether the parameter wants them under any loss, which "auto" does not."""
    return bool(len(splines) if _COLUMNS.allows(splines) else splines and not isinstance(splines, str))


def columns_to_bend(splines: Any, schema: Schema, loss: Loss) -> list[int]:
    if not _COLUMNS.allows(splines):
        wanted = loss.link == "log" if isinstance(splines, str) else splines
        numbers = np.flatnonzero((schema.arrays.n_levels < 0) & ~schema.arrays.is_date)
        return numbers.tolist() if wanted else []
    columns = sorted({column_position(schema.names, entry, "splines") for entry in splines})
    for column in (schema.columns[at] for at in columns):
        if column.kind not in ("number", "date"):
            raise InputError(
                f"splines names {column.name!r}, which is a {column.kind}; only numbers and dates bend."
            )
    return columns


def _with(design: LinearDesign, hinges: list[Hinge], training: Training) -> LinearDesign:
    """Each hinge's penalty is on its change of slope over its span: a second difference of the curve."""
    weight, n = training.metadata.per_unit().weights, design.expansion.n_numbers
    expansion = with_hinges(design.expansion, training.schema, hinges, training.values, weight)
    roughness, added = np.zeros(expansion.n_terms), slice(n, expansion.n_numbers)
    roughness[added] = (np.array([hinge.span for hinge in hinges]) / expansion.scales[added]) ** 2
    return replace(design, expansion=expansion, smoothing=roughness)


def straight(reason: str) -> tuple[Choice]:
    return (Choice("splines", "none", reason),)


def bend(
    design: LinearDesign, training: Training, columns: list[int], loss: Loss, settings: LinearSettings
) -> tuple[LinearDesign, LinearSettings, tuple[Choice, ...]]:
    """The design with the splines that held-out rows support, and the settings with their alpha."""
    room = min(
        _MOST_HINGES,
        max(_MOST_CELLS // len(training.values), 3 * MOST_KNOTS),
        MOST_PARAMETERS // loss.n_outputs - 1 - design.expansion.n_terms,
    )
    columns = [at for at in columns if design.schema.columns[at].kind != "boolean"] or columns
    n_knots = min(MOST_KNOTS, room // len(columns))
    if n_knots < _FEWEST_KNOTS:
        return design, settings, straight("the model has too many terms to add theirs; name fewer columns")
    values, weight = training.values, training.metadata.weights
    hinges = [hinge for at in columns for hinge in place_hinges(at, values[:, at], weight, n_knots)]
    if not hinges:
        return design, settings, straight("no number has enough rows and values to bend")
    trial = _with(design, hinges, training)
    with one_blas_thread():
        problem = make_problem(trial.rows_of(training).packed(), trial.terms, loss)
        found = choose_penalties(problem.rounded(1.0), settings)
    if not found.freedom:
        return design, settings, straight("no bend lowered the loss on held-out folds")
    kept = found.smoothing[design.expansion.n_numbers :][: len(hinges)] > 0
    bent = _with(design, [hinge for hinge, is_kept in zip(hinges, kept, strict=True) if is_kept], training)
    smoothing = np.zeros(bent.expansion.n_terms)
    smoothing[design.expansion.n_numbers : bent.expansion.n_numbers] = found.smoothing[found.smoothing > 0]
    extra = ", ".join(f"{name} {freedom:.1f}" for name, freedom in found.freedom.items())
    reason = f"each lowered the loss on held-out folds; degrees of freedom beyond a line: {extra}"
    choices = [Choice("splines", ", ".join(found.freedom), reason)]
    if settings.alpha is None and not settings.grouped:
        choices.append(Choice("alpha", found.alpha, "chosen with the splines, by the marginal likelihood"))
        settings = replace(settings, alpha=found.alpha)
    return replace(bent, smoothing=smoothing), settings, tuple(choices)


def _block_curve_squares(block: LinearBlock, means: Floats, curves: Floats) -> Floats:
    assert isinstance(block.numbers, np.ndarray)
    return np.asarray(block.weight @ ((block.numbers - means) @ curves) ** 2)


def curve_spreads(rows: LinearRows, design: LinearDesign, coef: Floats) -> Floats | None:
    """The standard deviation of what each column's number terms add to each output, if any column bends."""
    expansion, n = design.expansion, design.expansion.n_numbers
    if expansion.splines is None:
        return None
    columns, owners = np.unique(expansion.sources[:n], return_inverse=True)
    curves, spreads = (
        np.zeros((n, len(columns), coef.shape[1])),
        np.zeros((expansion.n_columns, coef.shape[1])),
    )
    curves[np.arange(n), owners] = coef[:n]
    with one_blas_thread():
        squares = rows.total(_block_curve_squares, expansion.means[:n], curves.reshape(n, -1))
    spreads[columns] = np.sqrt(squares / design.moments.rows.total).reshape(len(columns), -1)
    return spreads
