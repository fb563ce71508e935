"""From the training rows' text to the features that an engine gets beside the table's own columns.

A row's scores come from a linear model of the terms that was fitted without it, so that the engine sees them
as good as they will be for new rows, and no better.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from glassfit.engines.text.fit import Folds, TextFit, fit_terms
from glassfit.estimators.text.folds import make_folds
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.blas import one_blas_thread
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.limits import require_memory
from glassfit.runtime.sparse.matrix import SparseMatrix
from glassfit.tables.frames import Frame
from glassfit.tables.text.features import RowTexts, TextFeatures, side_by_side
from glassfit.tables.text.vocabulary import Texts, Vocabulary, learn_vocabulary
from glassfit.tables.text.words import MAX_CHARACTERS
from glassfit.trace.record import Choice, Trace

_MOST_TERMS, _MOST_WEIGHTS = 200_000, 1_000_000  # of one column; it has a weight for each term and output
_SHORT_TEXT = 200  # characters, up to which pieces of words are worth their cost
_BYTES_A_CHARACTER = 40
_MOST_DEVIATIONS = 4.0
_N_COMPONENTS = 10


def with_text_learned(training: Training, frame: Frame, texts: list[RowTexts], as_terms: bool) -> Training:
    """`as_terms` gives the engine the terms themselves in place of scores."""
    schema = training.schema
    lengths = [np.array([min(len(text), MAX_CHARACTERS) for text in own.distinct]) for own in texts]
    n_characters = sum(int(sizes @ own.n_rows) for sizes, own in zip(lengths, texts, strict=True))
    remedy = "Use fewer rows, or name fewer columns in text_features."
    require_memory(_BYTES_A_CHARACTER * n_characters, f"Text of {n_characters:,} characters", remedy)
    most = min(_MOST_TERMS, _MOST_WEIGHTS // training.task.loss.n_outputs)
    vocabularies, terms = [], []
    for own, sizes in zip(texts, lengths, strict=True):
        words = Texts(own.distinct, has_pieces=bool(sizes.mean() <= _SHORT_TEXT))
        vocabularies.append(learn_vocabulary(words, own.n_rows, most))
        terms.append(vocabularies[-1].weigh(words)[own.codes])

    found = list(zip(schema.text_positions, vocabularies, terms, strict=True))
    choices = [
        Choice(f"terms of {schema.names[at]}", len(vocabulary), _describe(vocabulary))
        for at, vocabulary, _ in found
    ]
    details: dict[str, Any] = {}
    if as_terms:
        learned = [
            TextFeatures(at, own, (), np.empty((len(own), 0), np.float32), np.empty(0))
            for at, own, _ in found
        ]
        features = terms
    elif not len(training.target):
        learned = [_components(*each) for each in found]
        features = [own.scores(block) for own, block in zip(learned, terms, strict=True)]
    else:
        folds = _folds(training, frame, texts)
        fit, task = _fit(training, terms, folds), training.task
        labels = tuple(f"score for {name}" for name in task.class_names) if task.n_classes > 2 else ("score",)
        learned = [
            TextFeatures(at, vocabulary, labels, own.coef, own.centre)
            for (at, vocabulary, _), own in zip(found, fit.columns, strict=True)
        ]
        features = [own.held_out for own in fit.columns]
        details["text"] = {"folds": folds.numbers, "forward": folds.forward, "n_alphas": fit.n_alphas}
        kind = "later periods" if folds.forward else "held-out folds"
        choices.append(Choice("text penalty", fit.alpha, f"its scores had the least loss on {kind}"))
    schema = replace(schema, text=tuple(learned))
    return replace(
        training,
        schema=schema.inputs,
        values=side_by_side(training.values, features),
        table_schema=schema,
        choices=(*training.choices, *choices),
        details=training.details | details,
    )


def with_text_known(training: Training, texts: list[RowTexts], trace: Trace) -> Training:
    """By a fitted schema. The rows of that very fit get their held-out scores again."""
    schema = training.schema
    served = side_by_side(
        training.values, [own.encode(each) for own, each in zip(schema.text, texts, strict=True)]
    )
    known = replace(training, schema=schema.inputs, values=served, table_schema=schema)
    if (fitted := trace.details.get("text")) is None or training.fingerprint != trace.fingerprint:
        return known
    terms = [
        own.vocabulary.weigh(own.vocabulary.split(each.distinct))[each.codes]
        for own, each in zip(schema.text, texts, strict=True)
    ]
    fit = _fit(training, terms, Folds(fitted["folds"], fitted["forward"]), fitted["n_alphas"])
    values = side_by_side(training.values, [own.held_out for own in fit.columns])
    return replace(known, values=values, served=served, details=training.details | {"text": fitted})


def _describe(vocabulary: Vocabulary) -> str:
    sizes = len(vocabulary.words), len(vocabulary.pairs), len(vocabulary.pieces)
    return "{:,} words, {:,} pairs and {:,} pieces of words that several rows share".format(*sizes)


def _folds(training: Training, frame: Frame, texts: list[RowTexts]) -> Folds:
    """Copies have one target, and one free text; or where there are only labels, one value in each column."""
    columns = [training.schema.columns[at] for at in training.schema.text_positions]
    keys: list[Any] = [training.target, *(own.codes for own in texts)]
    if all(column.content != "free text" for column in columns) and isinstance(training.values, np.ndarray):
        keys += list(training.values.T)
    copies = np.zeros(len(training.target), np.int64)
    for key in keys:
        codes = np.unique(key, return_inverse=True)[1]
        copies = np.unique(copies * len(codes) + codes, return_inverse=True)[1]
    rows = slice(None) if training.rows is None else training.rows
    groups = training.metadata.group if frame.groups is None else frame.groups[rows]
    times = None if frame.times is None else frame.times[rows]
    return make_folds(copies, groups, times, training.task.strata(training.target), training.seed)


def _fit(training: Training, terms: list[Any], folds: Folds, n_alphas: int | None = None) -> TextFit:
    """By log loss for classes, and for any number by squared error, in units of its standard deviation."""
    rows, task = training.metadata.per_unit(), training.task
    if task.is_regression:
        outcomes, link = _standardised(rows.target, rows.weights)[:, None], "identity"
    else:
        outcomes, link = task.as_predictions(rows.target)[:, -task.loss.n_outputs :], task.loss.link
    others = _other_terms(training)
    return fit_terms(terms, others, outcomes, rows.weights, link, folds, training.n_threads, n_alphas)


def _standardised(values: Floats, weight: Floats) -> Floats:
    """With the mean for what is missing or infinite."""
    is_finite = np.isfinite(values)
    largest = float(np.abs(values[is_finite]).max(initial=0.0))  # squares may overflow
    if not largest:
        return np.zeros(len(values))
    weight, shrunk = weight * is_finite, np.where(is_finite, values / largest, 0.0)
    centred = (shrunk - np.average(shrunk, weights=weight)) * is_finite
    spread = float(np.average(centred**2, weights=weight)) ** 0.5
    return np.asarray(centred / spread) if spread > 1e-12 else np.zeros(len(values))


def _other_terms(training: Training) -> Any:
    """The table's own columns: standardised numbers, and indicators of levels and of missing values."""
    values, n_rows = training.values, len(training.target)
    blocks = [sparse.csr_array((n_rows, 0))]
    for at, column in enumerate(() if isinstance(values, SparseMatrix) else training.schema.columns):
        cells = values[:, at]
        if column.kind == "category":
            places: Ints = np.nan_to_num(cells + 1, nan=0).astype(np.int64)
            blocks.append(sparse.csr_array((np.ones(n_rows), places, np.arange(n_rows + 1))))
        else:
            numbers = _standardised(cells, np.ones(n_rows)).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            blocks.append(sparse.csr_array(np.column_stack([numbers, np.isnan(cells)])))
    return sparse.hstack(blocks, "csr")


def _components(position: int, vocabulary: Vocabulary, terms: Any) -> TextFeatures:
    """Without a target, the scores are the leading singular vectors: latent semantic analysis."""
    n, coef = min(_N_COMPONENTS, min(terms.shape) - 1), np.zeros((len(vocabulary), 1))
    if n > 0:
        with one_blas_thread():
            _, sizes, axes = svds(terms, n, v0=uniforms(stream(0, "components"), min(terms.shape)))
        coef = axes[sizes > 1e-6 * sizes.max()][::-1].T
    labels = tuple(f"component {at + 1}" for at in range(coef.shape[1]))
    return TextFeatures(position, vocabulary, labels, coef.astype(np.float32), (terms @ coef).mean(axis=0))
