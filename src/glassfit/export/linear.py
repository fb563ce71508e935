"""The expansion and the linear model as ONNX."""

import numpy as np

from glassfit.estimators.linear.model import LinearModel
from glassfit.export.builder import INT64, Value, zeros_like_rows
from glassfit.tables.expansion import CENTRAL, FIRST_LEVEL_SLOT, Expansion


def _numbers(values: Value, expansion: Expansion) -> Value:
    terms = slice(expansion.n_numbers)
    cells = values.columns(expansion.sources[terms])
    if (basis := expansion.splines) is None:
        return cells.filled(expansion.means[terms])
    bent = (cells.between(basis.lows, basis.highs) - basis.knots) * basis.sides
    return cells.op("IsNaN").choose(expansion.means[terms], bent)


def _slots(values: Value, expansion: Expansion) -> Value:
    """As `Expansion.slots`."""
    cells = values.columns(expansion.coded)
    last_level = np.diff(expansion.starts) - FIRST_LEVEL_SLOT - 1.0
    levels = cells.op("IsNaN").choose(-float(FIRST_LEVEL_SLOT), cells.between(-1.0, last_level))
    return levels.cast(INT64) + (expansion.starts[:-1] + FIRST_LEVEL_SLOT)


def dense_terms(values: Value, expansion: Expansion, standardize: bool) -> Value:
    """As `Expansion.dense`."""
    parts = [_numbers(values, expansion)] if expansion.n_numbers else []
    if len(expansion.coded):
        codes = _slots(values, expansion).look_up(expansion.lookup.astype(np.int64))
        indicators = np.arange(expansion.n_numbers, expansion.n_terms)
        own_code = codes.columns(expansion.coded.searchsorted(expansion.sources[indicators]))
        is_set = own_code.op("Equal", indicators).choose(1.0, 0.0)
        parts.append(own_code.op("Equal", CENTRAL).choose(expansion.means[indicators], is_set))
    terms = values.graph.side_by_side(parts)
    return (terms - expansion.means) / expansion.scales if standardize else terms


def linear_scores(values: Value, model: LinearModel) -> Value:
    expansion = model.expansion
    if expansion.n_numbers:
        raw = _numbers(values, expansion) @ model.coef[: expansion.n_numbers]
    else:
        raw = zeros_like_rows(values, model.n_outputs)
    if len(expansion.coded):
        raw = raw + _slots(values, expansion).look_up(expansion.slot_effects(model.coef)).row_sums()
    return raw + model.intercept
