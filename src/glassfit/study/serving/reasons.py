"""Each row's top reasons, such as `area = 90 (+1,200)`.

For a number they are its largest contributions; of several quantiles, those of the middle one. For a class
they are the largest that push toward the decision, so that a refusal never lists a point in its favour.
Text is shown by its words that pushed the same way, such as `review = "itchy", "too small" (+1.2)`.
"""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import collecting_warnings
from glassfit.study.wording import figure, value_text
from glassfit.tables.cells import Cells
from glassfit.tables.columns import Column, as_category
from glassfit.tables.frames import frame_of_cells
from glassfit.tables.text.features import RowTexts

if TYPE_CHECKING:
    from glassfit.inspection.explain.contributions import Explainer

# From raw scores, (row, class), and a class's position to how clearly that class is the best decision.
Lead = Callable[[Floats, int], Floats]

_N_REASONS = _N_WORDS = 3
_LONGEST_TEXT = 60
_BATCH_CELLS = 2**22


def reason_columns(
    model: Any, cells: list[Cells], decided: pl.Series | None, lead: Lead
) -> dict[str, pl.Series]:
    """`decided` holds each row's class, and is `None` for numbers."""
    from glassfit.inspection.explain.contributions import explainer_of

    explainer, names = explainer_of(model), model.schema_.names
    with collecting_warnings():
        values = model._encode(frame_of_cells(names, cells))
    effects = np.zeros((len(values), max(len(names), _N_REASONS)))
    errors, n_classes = np.full(effects.shape, np.nan), model._task.n_classes
    if decided is None:
        groups = {model._metric._middle: np.arange(len(values))}
    else:
        labels = np.array(decided.to_list(), object)
        groups = {at: np.flatnonzero(labels == label) for at, label in enumerate(model._task.labels)}
    size = max(1, _BATCH_CELLS // (len(names) * max(1, n_classes)))
    for position, group in groups.items():
        for first in range(0, len(group), size):
            rows = group[first : first + size]
            found = _reasons(explainer, values[rows], n_classes, position, lead)
            effects[rows, : len(names)], errors[rows, : len(names)] = found

    order, columns = np.argsort(-np.abs(effects), axis=1, kind="stable"), {}
    words = _words(model, cells, effects, order[:, :_N_REASONS], groups)

    def shown(row: int, column: int) -> str:
        return words.get((row, column)) or _shown(cells[column], row)

    for rank in range(_N_REASONS):
        at = np.arange(len(values)), order[:, rank]
        ranked = zip(at[1].tolist(), effects[at].tolist(), errors[at].tolist(), strict=True)
        texts = [
            f"{names[column]} = {shown(row, column)} ({_amount(effect, error)})" if effect else None
            for row, (column, effect, error) in enumerate(ranked)
        ]
        columns[f"reason_{rank + 1}"] = pl.Series(texts, dtype=pl.String)
    return columns


def _reasons(
    explainer: "Explainer", values: Matrix, n_classes: int, decided: int, lead: Lead
) -> tuple[Floats, Floats]:
    """(row, column) contributions, zero for what is no reason; and their errors, NaN unless estimated."""
    outputs, own = (list(range(n_classes)), decided) if n_classes > 2 else ([0 if n_classes else decided], 0)
    parts, all_errors = explainer(values, outputs)
    effects = parts[own, :, :-1] * (-1 if n_classes == 2 and not decided else 1)
    errors = np.full(effects.shape, np.nan) if all_errors is None else all_errors[own, :, :-1]
    if n_classes:
        effects[effects <= np.nan_to_num(errors)] = 0.0
    if n_classes > 2:
        # A column can raise the decided class's score, and a rival's by more.
        raw = parts.sum(axis=2).T
        with_all = lead(raw, decided)
        for column in range(effects.shape[1]):
            effects[lead(raw - parts[:, :, column].T, decided) > with_all, column] = 0.0
    return effects, errors


def _words(
    model: Any, cells: list[Cells], effects: Floats, top: Ints, groups: dict[int, Ints]
) -> dict[tuple[int, int], str]:
    """How to show each (row, column) of text that is a reason. `groups` has the rows of each decision."""
    from glassfit.inspection.explain.words import term_weights, words_behind

    shown: dict[tuple[int, int], str] = {}
    n_classes = model._task.n_classes
    for text in model.schema_.text:
        at, weights = text.position, term_weights(model, text)
        own, is_reason = as_category(cells[at]), (top == at).any(axis=1) & (effects[:, at] != 0)
        for (decided, group), sign in itertools.product(groups.items(), (1, -1)):
            rows = group[is_reason[group] & (sign * effects[group, at] > 0) & (own.values[group] >= 0)]
            is_first_of_two = (n_classes, decided) == (2, 0)
            toward = weights[:, decided if weights.shape[1] > 1 else 0] * (-1 if is_first_of_two else sign)
            distinct, codes = RowTexts.of(own, rows)
            found = words_behind(text.vocabulary, distinct, toward, _N_WORDS)
            is_label = model.schema_.columns[at].content != "free text"
            described = [_text_shown(*each, is_label) for each in zip(distinct, found, strict=True)]
            shown |= {
                (row, at): described[code] for row, code in zip(rows.tolist(), codes.tolist(), strict=True)
            }
    return shown


def _text_shown(text: str, words: list[str], is_label: bool) -> str:
    """A label is a reason in itself too. Free text that has no such word is shown by its start."""
    quoted, start = ", ".join(f'"{word}"' for word in words), " ".join(text[: 4 * _LONGEST_TEXT].split())
    start = start if len(start) <= _LONGEST_TEXT else f"{start[: _LONGEST_TEXT - 1]}…"
    return f"{start}: {quoted}" if is_label and words else quoted or start


def _amount(effect: float, error: float) -> str:
    amount = figure(effect, 3, sign=True)
    return amount if math.isnan(error) else f"about {amount} ± {figure(error, 2)}"


def _shown(cells: Cells, row: int) -> str:
    value = cells.values[row]
    if cells.kind == "category":
        return "missing" if value < 0 else str(cells.labels[value])
    return value_text(Column("", cells.kind), float(value))
