"""The expansion: how a schema's columns become the numeric terms of a linear or kernel model.

The *number terms* come first: one for each number, boolean or date column, with a missing value set to the
column's mean; then the hinges of any splines. The *indicators* follow: one for a column's missing values,
one for each common level, and one for its rare levels together. A row sets at most one indicator a column,
so indicators can travel as *codes*, one for each such column, and need never be dense.

That is the order in which terms are stored and computed. Users see them in `column_order`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats, Int32s, Ints, Matrix, read_only
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.sparse.matrix import SparseMatrix, filled_in
from glassfit.runtime.storable import require, storable
from glassfit.tables.columns import Column, label_text
from glassfit.tables.moments import Moments, RowCounts, measure
from glassfit.tables.schema import Schema, column_position

NO_TERM = -1  # the code of a reference level, and of a number that is present
CENTRAL = -2  # the code of what training never met: each of the column's indicators takes its mean

MISSING_SLOT, UNSEEN_SLOT, FIRST_LEVEL_SLOT = 0, 1, 2

# A level is rare below both this weight and this share of the table.
_RARE_WEIGHT, _RARE_SHARE = 5.0, 0.05
# A smaller mean or spread counts as zero: dividing by it, as a coefficient must, would overflow.
_SMALLEST = 1e-290
# A text's terms share one scale, under which a penalty of 1 is near the best for most text.
_WORD_SCALE = 0.5


@loop
def _look_up_codes(cells: Floats, table: Int32s, codes: Int32s, column: int) -> None:
    last_level = len(table) - FIRST_LEVEL_SLOT - 1.0
    for i in range(len(cells)):
        level = -FIRST_LEVEL_SLOT if np.isnan(cells[i]) else int(min(max(cells[i], -1.0), last_level))
        codes[i, column] = table[level + FIRST_LEVEL_SLOT]


@loop
def _fill_splines(values: Floats, sources: Ints, shapes: Floats, out: Floats) -> None:
    lows, highs, knots, sides, fills = shapes[0], shapes[1], shapes[2], shapes[3], shapes[4]
    for i in range(len(values)):
        row, filled = values[i], out[i]
        for j in range(len(filled)):
            filled[j] = row[np.uint64(sources[j])]
        for j in range(len(filled)):
            cell = filled[j]
            held = lows[j] if cell < lows[j] else highs[j] if cell > highs[j] else cell
            filled[j] = fills[j] if np.isnan(cell) else (held - knots[j]) * sides[j]


@storable("SplineBasis")
@dataclass(frozen=True, eq=False)
class SplineBasis:
    """Number term j is `(clip(value, lows[j], highs[j]) - knots[j]) * sides[j]`.

    A column that bends is held within its training range, so that its effect is constant beyond.
    """

    lows: Floats
    highs: Floats
    knots: Floats
    sides: Floats

    def __post_init__(self) -> None:
        shapes = {array.shape for array in (self.lows, self.highs, self.knots, self.sides)}
        require(len(shapes) == 1 and self.lows.ndim == 1, "each number term has its shape")
        require(
            np.isfinite([self.knots, self.sides]).all() and (self.lows <= self.highs).all(),
            "splines are finite",
        )

    def of(self, values: Matrix, sources: Ints, fills: Floats) -> Floats:
        """The terms of some rows, with `fills` for missing values."""
        out, shapes = (
            np.empty((len(values), len(sources))),
            np.array([self.lows, self.highs, self.knots, self.sides, fills], np.float64),
        )
        _fill_splines(
            read_only(np.ascontiguousarray(values, np.float64)), sources.astype(np.int64), shapes, out
        )
        return out


@storable("Expansion")
@dataclass(frozen=True, eq=False)
class Expansion:
    """`names`, `sources` (a position in the schema), `means` and `spreads` have one entry a term.

    `coded` lists the columns that have codes. The codes of `coded[c]` are
    `lookup[starts[c] : starts[c + 1]]`: that of a missing value, that of an unseen level (for a number,
    of any value), then that of each level. A code is a term's position, `NO_TERM` or `CENTRAL`.
    The last `n_words` number terms are those of free text.
    """

    n_columns: int
    n_numbers: int
    names: tuple[str, ...]
    sources: Ints
    means: Floats
    spreads: Floats
    coded: Ints
    starts: Ints
    lookup: Int32s
    splines: SplineBasis | None = None
    n_words: int = 0

    def __post_init__(self) -> None:
        shapes = {array.shape for array in (self.sources, self.means, self.spreads)}
        require(shapes == {(self.n_terms,)}, "each term has a source, a mean and a spread")
        require(0 <= self.n_words <= self.n_numbers <= self.n_terms, "the number terms are among the terms")
        require(self.splines is None or len(self.splines.lows) == self.n_numbers, "each number has its shape")
        indices = (self.sources, self.coded, self.starts, self.lookup)
        require(all(a.ndim == 1 and a.dtype.kind == "i" for a in indices), "positions are whole numbers")
        require(np.isfinite([self.means, self.spreads]).all(), "means and spreads are finite")
        columns = np.concatenate([self.sources, self.coded])
        require(((columns >= 0) & (columns < self.n_columns)).all(), "each term comes from a column")
        require(
            len(self.starts) == len(self.coded) + 1
            and (self.starts[0], self.starts[-1]) == (0, len(self.lookup))
            and (np.diff(self.starts) >= FIRST_LEVEL_SLOT).all(),
            "each coded column has its codes",
        )
        terms = self.lookup[(self.lookup != NO_TERM) & (self.lookup != CENTRAL)]
        require(((terms >= self.n_numbers) & (terms < self.n_terms)).all(), "each code is an indicator")

    def check(self, schema: Schema) -> None:
        """After loading, refuse an expansion that belongs to another schema."""
        require(self.n_columns == len(schema.columns), "the terms come from the schema's columns")
        require(self.n_words == schema.n_words, "the terms of text are the schema's")
        sizes = [FIRST_LEVEL_SLOT + len(schema.columns[at].levels) for at in self.coded]
        require(np.diff(self.starts).tolist() == sizes, "each level has a code")

    @property
    def n_terms(self) -> int:
        return len(self.names)

    @property
    def column_order(self) -> Ints:
        """The terms in the order of their columns, and within a column as they are stored."""
        return np.argsort(self.sources, kind="stable")

    @cached_property
    def scales(self) -> Floats:
        """What standardising divides by. Indicators keep their unit: a rare level must not weigh more."""
        scales = np.where(self.spreads > 0, self.spreads, 1.0)
        scales[self.n_numbers :] = 1.0
        scales[self.n_numbers - self.n_words : self.n_numbers] = _WORD_SCALE
        return scales

    @cached_property
    def _numbers_with_missing(self) -> list[int]:
        return np.flatnonzero(np.isin(self.sources[: self.n_numbers], self.coded)).tolist()

    def numbers(self, values: Matrix) -> Matrix:
        """The number terms in the user's units; for numbers with none missing, `values` itself.

        Those of a sparse table are sparse, unless some bend.
        """
        if self.splines is not None:
            return self.splines.of(
                filled_in(values), self.sources[: self.n_numbers], self.means[: self.n_numbers]
            )
        if self.n_numbers == self.n_columns and not len(self.coded):
            return values
        if isinstance(values, SparseMatrix):
            own = values.select(self.sources[: self.n_numbers])
            _, terms, stored = own.rows
            return own.with_values(np.where(np.isnan(stored), self.means[terms], stored)).as_matrix()
        numbers = values[:, self.sources[: self.n_numbers]].astype(np.float64, copy=False)
        for term in self._numbers_with_missing:
            numbers[np.isnan(numbers[:, term]), term] = self.means[term]
        return numbers

    def slots(self, values: Matrix) -> Ints:
        """For each row and coded column, its position in `lookup`."""
        cells = values[:, self.coded]
        last_level = np.diff(self.starts) - FIRST_LEVEL_SLOT - 1
        levels = np.fmax(np.clip(cells, -1, last_level), -FIRST_LEVEL_SLOT)
        slots: Ints = levels.astype(np.int64, order="C") + (self.starts[:-1] + FIRST_LEVEL_SLOT)
        return slots

    def codes(self, values: Matrix) -> Int32s:
        """For each row and coded column, the indicator that it sets."""
        codes = np.empty((len(values), len(self.coded)), np.int32)
        for c, (at, start, stop) in enumerate(zip(self.coded, self.starts, self.starts[1:], strict=False)):
            cells = read_only(np.ascontiguousarray(values[:, at], np.float64))
            _look_up_codes(cells, self.lookup[start:stop].astype(np.int32), codes, c)
        return codes

    def dense(self, values: Matrix, standardize: bool = False) -> Matrix:
        """Every term of a block of rows; with `standardize`, `(term - means) / scales`.

        Unstandardised numbers with none missing are `values` itself, so do not write to the result.
        """
        terms = filled_in(self.numbers(values))
        if len(self.coded):
            codes = self.codes(values)
            terms = np.hstack([terms, np.zeros((len(values), self.n_terms - self.n_numbers))])
            rows, columns = np.nonzero(codes >= 0)
            terms[rows, codes[rows, columns]] = 1.0
            for c in np.flatnonzero((codes == CENTRAL).any(axis=0)):
                own = self.indicators_of(self.coded[c])
                terms[np.ix_(codes[:, c] == CENTRAL, own)] = self.means[own]
        return (terms - self.means) / self.scales if standardize else terms

    def indicators_of(self, column: int) -> Ints:
        return self.n_numbers + np.flatnonzero(self.sources[self.n_numbers :] == column)

    def slot_effects(self, coef: Floats) -> Floats:
        """What each entry of `lookup` adds to a linear score. `coef` is (term, output); so is a row here."""
        central = np.zeros((self.n_columns, coef.shape[1]))
        indicators = slice(self.n_numbers, None)
        np.add.at(central, self.sources[indicators], self.means[indicators, None] * coef[indicators])
        effects = np.repeat(central[self.coded], np.diff(self.starts), axis=0)
        effects[self.lookup == NO_TERM] = 0.0
        effects[self.lookup >= 0] = coef[self.lookup[self.lookup >= 0]]
        return effects


def learn_expansion(
    schema: Schema, values: Matrix, weight: Floats | None = None, n_threads: int = 1, **options: Any
) -> Expansion:
    """The expansion of a training matrix. `options` are those of `plan_expansion`."""
    return plan_expansion(schema, measure(schema, values, weight, n_threads), **options)


def plan_expansion(
    schema: Schema,
    moments: Moments,
    *,
    max_levels: int = 64,
    max_indicators: int = 512,
    reference: bool = False,
    intercept: bool = True,
    references: Mapping[int, int] | None = None,
) -> Expansion:
    """The expansion of a table with these moments.

    At most `max_levels` levels of a column, and `max_indicators` in all, get a term of their own. With
    `reference`, each column's commonest level gets none, so that the terms are independent of the
    intercept; without an `intercept`, the first category column keeps all of its levels. `references`
    gives, by the positions of columns, a level that gets no term in any case.
    """
    is_category = schema.arrays.n_levels >= 0
    sources: list[int] = np.flatnonzero(~is_category).tolist()
    names, n_numbers = list(compress(schema.names, (~is_category).tolist())), len(sources)
    sizes = np.array([moments.means, moments.spreads * np.sqrt(moments.present / moments.total)])[
        :, ~is_category
    ]
    means, spreads = np.where(np.abs(sizes) < _SMALLEST, 0.0, sizes).tolist()
    common = _common_levels(moments.rows, max_levels, max_indicators)
    coded = np.flatnonzero(is_category | schema.arrays.has_missing).tolist()
    references, tables = references or {}, []
    common |= {at: np.union1d(common[at], [level]) for at, level in references.items()}
    complete = None if intercept else min(common.keys() - references.keys(), default=None)
    for at in coded:
        column = schema.columns[at]
        drop = reference and at in common and at != complete and at not in references
        table = np.full(FIRST_LEVEL_SLOT + len(column.levels), NO_TERM, np.int32)
        table[:FIRST_LEVEL_SLOT] = CENTRAL if at in common else NO_TERM
        missing = moments.total - moments.present[at] if column.has_missing else 0.0
        # Summed as the levels are, so that an indicator that is always on has a share of exactly 1.
        total = moments.levels[at].sum() + missing if at in common else moments.total
        for name, slots, weight in _indicators(column, at, moments, common.get(at), drop):
            if at in references and np.array_equal(slots, FIRST_LEVEL_SLOT + references[at]):
                continue
            table[slots] = len(names)
            share = min(1.0, max(0.0, weight / total))
            names.append(name)
            sources.append(at)
            means.append(share)
            spreads.append((share * (1 - share)) ** 0.5)
        tables.append(table)
    return Expansion(
        len(schema.columns),
        n_numbers,
        tuple(names),
        np.array(sources, np.int64),
        np.array(means, np.float64),
        np.array(spreads, np.float64),
        np.array(coded, np.int64),
        np.cumsum([0, *map(len, tables)]),
        np.concatenate([np.empty(0, np.int32), *tables]),
        n_words=schema.n_words,
    )


def reference_codes(schema: Schema, given: Mapping[Any, Any] | None) -> dict[int, int]:
    """A user's reference levels, as the positions of columns and of their levels."""
    codes = {}
    for key, level in (given or {}).items():
        column = schema.columns[at := column_position(schema.names, key, "reference_levels")]
        if column.kind != "category":
            raise InputError(
                f"reference_levels names {column.name!r}, which is not a category. "
                f"Declare it in categorical_features."
            )
        if (label := label_text(level)) not in column.levels:
            known = listing(column.levels, 10)
            raise InputError(
                f"reference_levels: {column.name!r} has no level {level!r}; its levels are {known}."
            )
        codes[at] = column.levels.index(label)
    return codes


def _common_levels(counts: RowCounts, max_levels: int, max_indicators: int) -> dict[int, Ints]:
    """For each category column, the levels that get their own term. The heaviest go first."""
    floor = min(_RARE_WEIGHT, _RARE_SHARE * counts.total) * (1 - 1e-9)
    ranked = {}
    for at, weights in counts.levels.items():
        order = np.argsort(-weights, kind="stable")[:max_levels]
        ranked[at] = order[weights[order] >= floor]
    weights = np.concatenate([[], *(counts.levels[at][levels] for at, levels in ranked.items())])
    owners = np.repeat(list(ranked), [len(levels) for levels in ranked.values()])
    winners = owners[np.argsort(-weights, kind="stable")[:max_indicators]]
    return {at: np.sort(levels[: np.count_nonzero(winners == at)]) for at, levels in ranked.items()}


def _indicators(
    column: Column, at: int, moments: Moments, common: Ints | None, drop_commonest: bool
) -> list[tuple[str, Any, float]]:
    """Each indicator of one column: its name, the slots that set it, and its weight."""
    found: list[tuple[str, Any, float]] = []
    if common is not None:
        weights = moments.levels[at]
        rare = np.setdiff1d(np.arange(len(weights)), common)
        if len(rare) == 1:  # a pool of one is that level
            common, rare = np.arange(len(weights)), rare[:0]
        found = [(f"{column.name}={column.levels[k]}", FIRST_LEVEL_SLOT + k, weights[k]) for k in common]
        if len(rare):
            found.append((f"{column.name} is rare", FIRST_LEVEL_SLOT + rare, weights[rare].sum()))
        # A column's only indicator stays, so that it is reported as constant and does not just vanish.
        if drop_commonest and found and (len(found) + column.has_missing > 1 or column.is_text):
            found.pop(int(np.argmax([weight for _, _, weight in found])))
    if column.has_missing:
        found.append((f"{column.name} is missing", MISSING_SLOT, moments.total - moments.present[at]))
    return found
