"""What a column of text adds to a linear model's score, without a cell for each of its terms."""

from dataclasses import replace

import numpy as np

from glassfit.estimators.linear.model import LinearModel
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.tables.schema import Schema


def word_weights(model: LinearModel, schema: Schema, position: int) -> Floats:
    """(term, output) for the terms of the text at `position`."""
    expansion = model.expansion
    words = np.arange(expansion.n_numbers - expansion.n_words, expansion.n_numbers)
    return np.asarray(model.coef[words[schema.sources[expansion.sources[words]] == position]])


def column_contributions(
    model: LinearModel, schema: Schema, values: Matrix, output: int
) -> tuple[Floats, float]:
    """As `LinearModel.contributions`, for each of the table's own columns."""
    expansion, n_columns = model.expansion, len(schema.columns)
    if not (isinstance(values, SparseMatrix) and expansion.n_words):
        parts, base = model.contributions(values, output)
        return schema.by_column(parts), base
    words = slice(expansion.n_numbers - expansion.n_words, expansion.n_numbers)
    parts, base = _without(model, words).contributions(values[:, :n_columns], output)
    terms = values.csr[:, n_columns:]
    for position in schema.text_positions:
        coef = model.coef[words, output] * (schema.sources[n_columns:] == position)
        mean = float(expansion.means[words] @ coef)
        parts[:, position] += terms @ coef - mean
        base += mean
    return parts, base


def _without(model: LinearModel, words: slice) -> LinearModel:
    own = model.expansion
    expansion = replace(
        own,
        n_columns=own.n_columns - own.n_words,
        n_numbers=words.start,
        names=own.names[: words.start] + own.names[words.stop :],
        lookup=np.where(own.lookup >= 0, own.lookup - own.n_words, own.lookup),
        n_words=0,
        sources=np.delete(own.sources, words),
        means=np.delete(own.means, words),
        spreads=np.delete(own.spreads, words),
    )
    return replace(model, expansion=expansion, coef=np.delete(model.coef, words, axis=0), inference=None)


def measured_importances(model: LinearModel, training: Training) -> Floats:
    """As `LinearModel.importances`, but from the rows, since the features of a text vary together."""
    variances, weight = np.zeros(len(training.table.columns)), training.metadata.per_unit().weights
    for output in range(model.n_outputs):
        parts = column_contributions(model, training.table, training.values, output)[0]
        variances += np.average(parts**2, axis=0, weights=weight)
    deviations: Floats = np.sqrt(variances)
    return deviations / (float(deviations.sum()) or 1.0)
