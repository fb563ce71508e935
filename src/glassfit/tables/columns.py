"""A column as it was in training, and how new cells are read as that column."""

import datetime
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.storable import require, storable
from glassfit.tables.cells import FLOAT64_PRECISION, TEXT_CONTENTS, Cells, Content, Kind, seconds_of
from glassfit.tables.dtypes.text import estimator_context, read_text, relabelled, without_markers
from glassfit.tables.dtypes.zones import in_training_zone, zone_name
from glassfit.tables.reader.cells.spelling import MARKS
from glassfit.tables.record import ColumnFormat, ReadContext

UNSEEN = -1.0  # the code of a category that training never met
OTHER = "(other)"  # the level for all the text or identifiers that have none of their own

_OFFSET = re.compile(r"[T ]\d.*[-+Z]")
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@storable("Column")
@dataclass(frozen=True)
class Column:
    """A category's code is its place in the sorted `levels`.

    `centre` replaces a missing value in a column that had none in training. `precision` is the relative
    rounding error of the type that the numbers came in. `zone` is the time zone of dates: "" if they had
    none, and `None` if that was not recorded. `format` is how the column was read, if it came as text.
    A category with a `content` has levels only for the labels that several rows shared.
    """

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    has_missing: bool = False
    centre: float = 0.0
    precision: float = FLOAT64_PRECISION
    zone: str | None = None
    format: ColumnFormat | None = None
    content: Content = ""

    def __post_init__(self) -> None:
        require(self.kind in ("number", "boolean", "date", "category"), "each column has a known kind")
        require(self.kind == "category" or not (self.levels or self.content), "only categories have levels")
        require(not self.zone or zone_name(self.zone) == self.zone, "each time zone is a known one")
        require(isinstance(self.format, ColumnFormat | None), "each column's format is one")

    @property
    def is_text(self) -> bool:
        """Whether the model learns from its words."""
        return self.content in TEXT_CONTENTS

    @property
    def other_code(self) -> float:
        """The code of a label that is no level."""
        return self._code_of.get(OTHER, UNSEEN) if self.content else UNSEEN

    def labels_of(self, cells: Cells) -> Cells:
        """New cells of a category, as the labels that they stand for."""
        with estimator_context([]) as context:
            return as_category(self.conform(cells, context))

    def show(self, value: float) -> str:
        """An encoded value in the user's terms."""
        if np.isnan(value):
            return "missing"
        if self.kind == "category":
            return self.levels[int(value)] if value >= 0 else "unseen"
        if self.kind == "boolean":
            return "true" if value else "false"
        if self.kind == "date" and np.isfinite(value):
            return str(np.datetime64(round(value), "s")).removesuffix("T00:00:00").replace("T", " ")
        return f"{value:.12g}"

    def encode(self, cells: Cells, notices: list[str]) -> NDArray[Any]:
        if self._needs_conforming(cells):
            with estimator_context(notices) as context:
                cells = self.conform(cells, context)
        if self.kind == "category":
            return self._codes(as_category(cells), cells.kind == "number", notices)
        if (cells.kind == "date") != (self.kind == "date") and not np.isnan(cells.values).all():
            raise InputError(
                f"Column {self.name!r} held {self.kind}s in training but holds {cells.kind}s here."
            )
        return cells.values

    def _needs_conforming(self, cells: Cells) -> bool:
        if cells.kind == "category":
            return self.kind != "category" or self.format is not None
        return cells.kind == "date"

    def conform(self, cells: Cells, context: ReadContext) -> Cells:
        """New cells as training had them: text as the values that it stands for, and dates in its zone."""
        markers = context.options.missing
        cells = without_markers(cells, markers)
        if cells.kind == "category" and self.kind != "category":
            cells = without_markers(self._read_text(as_category(cells), context), markers)
        elif cells.kind == "category" and self.format and self.format.kind == "text":
            cells = relabelled(as_category(cells), self.format, self._code_of)
        if cells.kind == self.kind == "date" and self.zone is not None and cells.zone is not None:
            seconds = in_training_zone(self.name, cells.values, cells.zone, self.zone, context.notices)
            return cells._replace(values=seconds, zone=self.zone)
        return cells

    def _read_text(self, cells: Cells, context: ReadContext) -> Cells:
        """Python reads bare numbers and ISO dates sooner than Polars can start."""
        trained = self.format
        if trained is None or trained.kind in ("text", "empty"):
            trained = ColumnFormat("number" if self.kind == "category" else self.kind, zone=self.zone)
        is_usual = "," not in (trained.decimal, context.options.decimal)
        labels = ("" if label.strip() in MARKS else label for label in cells.labels)
        values = [read_label(label, self.kind) for label in labels] if is_usual else [None]
        if None in values or (self.kind == "date" and any(map(_OFFSET.search, cells.labels))):
            return read_text(self.name, cells, trained, context, was_trained=True)
        return Cells(self.kind, np.array([*values, None], np.float64)[cells.values], zone="")

    def file_format(self) -> ColumnFormat:
        """The format in which to read the column from a file; of kind "empty" where the file may decide."""
        if self.kind != "category":
            is_dated = self.kind == "date" and self.zone is not None
            return self.format or ColumnFormat("date" if is_dated else "empty", zone=self.zone)
        # Declared numbers, say: 3.0 is then the level 3.
        if not self.content and all(map(_is_shown_value, self.levels)):
            return ColumnFormat("empty")
        return replace(
            self.format or ColumnFormat("text"), literal=tuple(sorted(MARKS.intersection(self.levels)))
        )

    def respelling_notices(self, level_of: dict[str, str]) -> list[str]:
        pairs = [f"{label!r} as {level!r}" for label, level in sorted(level_of.items())]
        more = f" and {len(pairs) - 5} more" if len(pairs) > 5 else ""
        return [f"Column {self.name!r}: read {', '.join(pairs[:5])}{more}."] if pairs else []

    def new_missing_notice(self, n_missing: int) -> str:
        stand_in = f"the training median, {self.show(self.centre)}"
        return (
            f"Column {self.name!r} had no missing values in training but has {n_missing:,} here; "
            f"they get {'a central value' if self.kind == 'category' else stand_in}."
        )

    @cached_property
    def _code_of(self) -> dict[str, float]:
        return {level: float(code) for code, level in enumerate(self.levels)}

    def _codes(self, cells: Cells, were_numbers: bool, notices: list[str]) -> Floats:
        code_of, other = self._code_of, self.other_code
        table = np.array([code_of.get(label, other) for label in cells.labels] + [np.nan])
        if not self.content and (table == UNSEEN).any():
            present = np.zeros(len(table), bool)
            present[cells.values] = True
            unseen = np.flatnonzero(present & (table == UNSEEN)).tolist()
            table[unseen] = self._respell([cells.labels[at] for at in unseen], were_numbers, notices)
        return table.take(cells.values)

    def _respell(self, labels: list[str], were_numbers: bool, notices: list[str]) -> list[float]:
        """Codes for labels that differ from one level only by letter case, spaces or a number's form."""

        def canonical(label: str) -> Any:
            return read_label(label, "number") if were_numbers else " ".join(label.casefold().split())

        code_of: dict[Any, float] = {}
        for level, code in self._code_of.items() if labels else ():
            code_of[canonical(level)] = UNSEEN if canonical(level) in code_of else code
        codes = {label: code_of.get(canonical(label), UNSEEN) for label in sorted(labels)}
        matched = {label: self.levels[int(code)] for label, code in codes.items() if code >= 0}
        notices += self.respelling_notices(matched)
        if unseen := [label for label, code in codes.items() if code < 0]:
            notices.append(
                f"Column {self.name!r} has categories not seen in training ({listing(unseen)}); "
                f"they get a central value."
            )
        return [codes[label] for label in labels]


def read_label(label: Any, kind: Kind) -> float | None:
    """One label as a number, a boolean or an ISO date; `None` if it is not one."""
    if isinstance(label, str):
        if not (label := label.strip()):
            return np.nan
        if kind == "boolean" and label.casefold() in _TRUTH:
            return _TRUTH[label.casefold()]
        if "_" in label:  # Python reads 1_000 as a number; nobody else does
            return None
    try:
        return seconds_of(datetime.datetime.fromisoformat(str(label))) if kind == "date" else float(label)
    except (TypeError, ValueError):
        return None


def _is_shown_value(level: str) -> bool:
    """Whether `as_category` might have made this label from a number, a boolean or a date."""
    number = read_label(level, "number")
    is_number = number is not None and label_text(number) == level
    return is_number or level in ("true", "false") or bool(re.fullmatch(r"\d{4}-\d\d-\d\d[ :\d]*", level))


def read_labels(cells: Cells, kind: Kind, subject: str) -> Floats:
    """A category's cells as values of `kind`. One that is not is refused, in a sentence about `subject`."""
    values = [read_label(label, kind) for label in cells.labels]
    unread = np.array([value is None for value in values] + [False])[cells.values]
    if unread.any():
        row = int(unread.argmax())
        raise InputError(f"{subject}, row {row}: {cells.labels[cells.values[row]]!r} is not a {kind}.")
    parsed: Floats = np.array([*values, None], np.float64)[cells.values]
    return parsed


def label_text(label: Any) -> str:
    """A level's name: the same for 3, 3.0 and '3', whichever container they came in."""
    if isinstance(label, bool | np.bool_):
        return "true" if label else "false"
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def as_category(cells: Cells) -> Cells:
    """Any cells as codes into text labels."""
    if cells.kind == "category":
        if all(type(label) is str for label in cells.labels):
            return cells
        return cells._replace(labels=[label_text(label) for label in cells.labels])
    distinct, codes = np.unique(cells.values, return_inverse=True)
    distinct = distinct[distinct == distinct]
    codes[codes == len(distinct)] = -1  # NaN sorts last
    name = label_text if cells.kind == "number" else Column("", cells.kind).show
    return Cells("category", codes, [name(value) for value in distinct])
