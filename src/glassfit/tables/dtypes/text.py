"""A frame's text columns get the types that a file's cells would: `29.85` is a number, `2022-01-31` a date.

Only a column's distinct labels are read, and ordinary labels are passed over without importing Polars.
"""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.keywords import keyword
from glassfit.runtime.processes import require_polars_threads
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.options import ReadOptions
from glassfit.tables.reader.cells.spelling import MARKS, tidy_label
from glassfit.tables.record import ColumnFormat, ReadContext
from glassfit.tables.text.detection import content_of

if TYPE_CHECKING:
    import polars as pl

    from glassfit.tables.reader.cells.evidence import TypeEvidence

FEW_LABELS = 30
_NEARLY_ALL = 0.95
_SAMPLED_ROWS = 200
# Loose on purpose: a digit after at most two words, such as a weekday and a month, or after a currency.
# A word that runs on from a number, as in 2Story, is no unit.
_MAY_BE_VALUE = re.compile(
    r"(?![\d.]+(?![MBT]r?illion|Thousand)[A-Z][a-z]{2})\W*(?:[^\W\d_]+\W+){0,2}\d|\W*(?:[A-Z]{3}|kr|Rs|zł|Kč|Q)\d|\W*(?i:true|false|inf)"
)
_CODE = re.compile(r"-?[0-9]+")
_NO_OPTIONS = ReadOptions()
_KIND_WORDS = {"integer": "numbers", "time": "times of day"}


class LabelCounts(NamedTuple):
    """Text labels and how many rows have each. `codes` are the rows' own, where those are at hand."""

    labels: Sequence[str]
    counts: Ints
    codes: Ints | None = None

    @property
    def used(self) -> list[str]:
        return [self.labels[at] for at in np.flatnonzero(self.counts).tolist()]

    def in_row_order(self) -> tuple["LabelCounts", Ints | None]:
        """The labels in use, as a reader of the rows would meet them, and the first row of each."""
        used = np.flatnonzero(self.counts)
        if self.codes is None:
            return LabelCounts(self.used, self.counts[used]), None
        first = np.full(len(self.labels) + 1, len(self.codes))
        np.minimum.at(first, self.codes, np.arange(len(self.codes)))
        used = used[np.argsort(first[used])]
        new_code = np.full(len(first), -1)
        new_code[used] = np.arange(len(used))
        labels = [self.labels[at] for at in used.tolist()]
        return LabelCounts(labels, self.counts[used], new_code[self.codes]), first[used]


def count_labels(cells: Cells, rows: Ints | None = None) -> LabelCounts:
    """A category's labels, counted over `rows` alone if given."""
    codes = cells.values if rows is None else cells.values[rows]
    counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(cells.labels) + 1)[1:]
    return LabelCounts(cells.labels, counts, cells.values)


@contextlib.contextmanager
def estimator_context(notices: list[str]) -> Iterator[ReadContext]:
    """An estimator takes none of the keywords about reading, so a message that names one says who does."""

    def explained(message: str) -> str:
        if not re.search(r"[Pp]ass (categorical|missing|decimal|date_order)=", message):
            return message
        return f"{message} (That is for gf.fit or gf.read_table; an estimator has only categorical_features.)"

    context = ReadContext(_NO_OPTIONS, None, [])
    try:
        yield context
    except InputError as error:
        raise type(error)(explained(str(error))) from None
    notices += map(explained, context.notices)


def infer_formats(
    columns: Mapping[str, LabelCounts], context: ReadContext, option: str, loose: Collection[str] = ()
) -> dict[str, ColumnFormat]:
    """The formats of the columns that are more than tidy labels. `option`, if any, declares labels.

    Where a file would be refused, the column stays the labels that it is, and the refusal becomes a notice.
    `loose` columns come from a container that made all of its cells text, so their being text says nothing.
    """
    notices, markers, codes = context.notices, MARKS.union(context.options.missing), []
    found, formats = {}, {}
    for name, column in columns.items():
        may_hold_values = _may_hold_values(column)
        if may_hold_values and name not in loose and _are_codes(column):
            if np.count_nonzero(column.counts) > FEW_LABELS:
                codes.append(name)
        elif may_hold_values or not markers.isdisjoint(map(str.strip, column.labels)):
            content = content_of(column.used, column.counts[column.counts > 0])
            if content == "free text" or (content == "untidy labels" and not may_hold_values):
                marks = tuple(markers.intersection(map(str.strip, column.used)))
                formats[name] = _with_spellings(ColumnFormat("text", missing=marks), column)
            else:
                found[name] = column.in_row_order()
        elif not _are_tidy(column.labels):
            formats[name] = _with_spellings(ColumnFormat("text"), column)
    if codes:
        notices.append(
            f"Whole numbers stored as text are read as labels, in {listing(codes)}. "
            f"Convert them to numbers if they are amounts, "
            f"or else pass {keyword(option, codes[0], quoted=True)}."
        )
    formats |= _resolved(found, context, loose) if found else {}
    notices += _conversion_notices(formats, option)
    return {name: column for name, column in formats.items() if column != ColumnFormat("text")}


def _resolved(
    found: dict[str, tuple[LabelCounts, Ints | None]], context: ReadContext, loose: Collection[str]
) -> dict[str, ColumnFormat]:
    """By the evidence of all the columns together, as for a file. Each has its labels' first rows."""
    require_polars_threads(f"The text in {listing(found)}")
    from glassfit.tables.reader.cells import distinct
    from glassfit.tables.reader.cells.formats import FormatResolver

    texts = {name: distinct.as_text(name, list(column.labels)) for name, (column, _) in found.items()}
    evidence = {
        name: distinct.evidence_of(texts[name], column.counts, first_rows, context)
        for name, (column, first_rows) in found.items()
    }
    resolver = FormatResolver(evidence, context, distinct.FRAME_SEPARATOR)
    formats, notices = {}, context.notices
    for name, (column, _) in found.items():
        is_few, n_notices = len(column.labels) <= FEW_LABELS and name not in loose, len(notices)
        try:
            seen = evidence[name]
            inferred = resolver.format_of(
                name, not seen.counts["filled"] or (is_few and _mixes_codes_and_words(seen))
            )
            if name not in loose or column.codes is not None:  # else a partition's own read names the row
                distinct.read_distinct(texts[name], column.codes, inferred, context, was_trained=False)
        except InputError as error:
            if name in loose:
                raise
            notices[n_notices:] = [f"{error} For now, {name!r} is read as labels."]
            inferred = resolver.format_of(name, True)
        formats[name] = _with_spellings(inferred, column) if inferred.kind == "text" else inferred
    return formats


def _may_hold_values(column: LabelCounts) -> bool:
    """Whether a fair share of the rows might be numbers, dates or booleans, by a sample of them."""
    labels, counts = column.labels, column.counts
    if len(labels) > _SAMPLED_ROWS:
        # The commonest few go whole, since blanks and markers may be nearly all of the rows.
        rest = counts.copy()
        rest[top := np.argpartition(counts, -10)[-10:]] = 0
        drawn = rest.cumsum().searchsorted(np.linspace(0, rest.sum(), _SAMPLED_ROWS), "left")
        labels = [labels[at] for at in (*top, *drawn)]
        counts = np.append(counts[top], np.full(_SAMPLED_ROWS, rest.sum() / _SAMPLED_ROWS))
    stripped = zip(map(str.strip, labels), counts.tolist(), strict=True)
    filled = [(label, count) for label, count in stripped if label and label not in MARKS]
    return 4 * sum(count for label, count in filled if _MAY_BE_VALUE.match(label)) > sum(n for _, n in filled)


def _are_codes(column: LabelCounts) -> bool:
    """Any reader would have made numbers of bare whole numbers, so they are text on purpose.

    That is, unless nearly all differ, since as labels they could then predict nothing.
    """
    if np.count_nonzero(column.counts) > max(FEW_LABELS, _NEARLY_ALL * column.counts.sum()):
        return False
    return all(map(_CODE.fullmatch, column.used))


def _mixes_codes_and_words(seen: "TypeEvidence") -> bool:
    """As in doors of 2, 4 and `more`."""
    return bool(seen.words) and seen.counts["number"] > 0 and not (seen.counts["fraction ."] or seen.units)


def _are_tidy(labels: Sequence[str]) -> bool:
    """False if some label may be blank, or differ from another in what cannot be seen."""
    joined = f"|{'|'.join(labels)}|"
    if "| " in joined or " |" in joined or "||" in joined:
        return False
    return joined.isprintable() and unicodedata.is_normalized("NFC", joined)


def _with_spellings(column: ColumnFormat, counted: LabelCounts) -> ColumnFormat:
    """Labels keep the caller's spelling, unless several are one label to a file's reader.

    Text and identifiers always keep it, since the format would hold the cells of single rows.
    """
    labels = counted.used
    if content_of(labels, counted.counts[counted.counts > 0]):
        blank = (label for label in labels if label.strip() in ("", *column.missing))
        return replace(column, missing=tuple(sorted({*column.missing, *blank})))
    variants: dict[str | None, list[str]] = {}
    for label in labels:
        tidied = tidy_label(label)
        variants.setdefault(None if tidied in column.missing else tidied, []).append(label)
    missing = variants.pop(None, [])
    merged = {label: own for own, alike in variants.items() if own and alike[1:] for label in alike}
    spellings = tuple(sorted((label, own) for label, own in merged.items() if label != own))
    return replace(column, missing=tuple(sorted({*column.missing, *missing})), spellings=spellings)


def _conversion_notices(formats: dict[str, ColumnFormat], option: str) -> list[str]:
    names_of: dict[str, list[str]] = {}
    notices = []
    for name, column in formats.items():
        if column.kind != "text":
            names_of.setdefault(_KIND_WORDS.get(column.kind, f"{column.kind}s"), []).append(name)
        elif column.spellings:
            label, own = column.spellings[0]
            notices.append(f"Column {name!r}: labels that look alike are one, such as {label!r} and {own!r}.")
        if column.kind == "text" and column.missing:
            notices.append(f"Column {name!r}: {listing(column.missing)} is read as a missing value.")
    for kind, names in names_of.items():
        how = f" To keep labels, pass {keyword(option, names[0], quoted=True)}." if option else ""
        notices.append(f"Text is read as {kind} in {listing(names)}.{how}")
    return notices


def read_text(
    name: str, cells: Cells, column: ColumnFormat, context: ReadContext, was_trained: bool
) -> Cells:
    """Cells of text labels as values of a format: their own, or if `was_trained` that of training."""
    if column.kind == "text":
        return relabelled(cells, column)
    values, codes = read_labels_as(name, cells, column, context, was_trained)
    read = polars_cells(values, name)
    return read._replace(values=np.append(read.values.astype(np.float64), np.nan)[codes])


def read_labels_as(
    name: str, cells: Cells, column: ColumnFormat, context: ReadContext, was_trained: bool
) -> tuple["pl.Series", Ints]:
    """A value for each label in use, and each row's position among those."""
    require_polars_threads(f"The text in column {name!r}")
    from glassfit.tables.reader.cells import distinct

    labels, first_rows = count_labels(cells).in_row_order()
    assert labels.codes is not None
    text = distinct.as_text(name, list(labels.labels))
    seen = distinct.evidence_of(text, labels.counts, first_rows, context)
    if was_trained:
        column = distinct.format_as_trained(name, seen, column, context)
    else:  # rows that the format was not inferred from may have other markers
        column = replace(column, missing=(*column.missing, *seen.marks))
    return distinct.read_distinct(text, labels.codes, column, context, was_trained), labels.codes


def without_markers(cells: Cells, markers: Sequence[str]) -> Cells:
    """A missing value for each cell that the `missing` option names. -999 also matches -999.0."""
    if markers and cells.kind == "category":
        is_kept = np.array([str(label).strip() not in markers for label in cells.labels] + [False])
        codes = np.where(is_kept, is_kept.cumsum() - 1, -1)[cells.values]
        return cells._replace(values=codes, labels=list(itertools.compress(cells.labels, is_kept)))
    for marker in markers if cells.kind == "number" else ():
        with contextlib.suppress(ValueError):
            if (is_marked := cells.values == float(marker)).any():
                cells = cells._replace(values=np.where(is_marked, np.nan, cells.values))
    return cells


def relabelled(cells: Cells, column: ColumnFormat, levels: Collection[str] = ()) -> Cells:
    """Text labels with the format's missing values and merged spellings applied, except to `levels`."""
    spelling, missing = dict(column.spellings), {"", *column.missing}
    odd = (label for label in cells.labels if label not in levels)
    if not any(label in spelling or label in missing or label.strip() in missing for label in odd):
        return cells
    code_of: dict[str, int] = {}
    codes = [
        -1
        if label not in levels and (label in missing or label.strip() in missing)
        else code_of.setdefault(spelling.get(label, label), len(code_of))
        for label in cells.labels
    ]
    return cells._replace(values=np.array([*codes, -1])[cells.values], labels=list(code_of))
