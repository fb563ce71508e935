"""The record of how a table was read. A study saves it, and later tables are read the same way."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from glassfit.runtime.errors import listing
from glassfit.runtime.keywords import keyword
from glassfit.runtime.storable import require, storable
from glassfit.tables.dtypes.zones import zone_name
from glassfit.tables.options import ReadOptions
from glassfit.tables.reader.cells.spelling import MARKS

if TYPE_CHECKING:
    import polars as pl

Kind = Literal["integer", "number", "boolean", "date", "time", "duration", "text", "empty"]
ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
PARQUET_LAYOUT = ("Parquet",)
_LONGEST_CODE = 100


@storable("ColumnFormat")
@dataclass(frozen=True)
class ColumnFormat:
    """What a column holds, and how that was written.

    Attributes:
        decimal, date_order: Set only where some cell depended on them.
        grouped: Whether thousands were set apart.
        unit: The currency, measure or percent sign beside the numbers.
        clock: Whether dates have a time of day.
        missing: The markers, such as `NA`, that were read as missing values.
        literal: Such markers that were kept as labels.
        digits: For labels that are all digits, their common length, or 1 if they have none.
        typical: The numbers' order of size, which tells 1,234 from 1.234 in a later table.
        suffixed: Whether numbers may end in a magnitude, as in `$1.2M`, or in a plus.
        zone: The dates' time zone; "" if they have none, and `None` if that was not recorded.
        spellings: For labels in memory, each that counts as another, and that other.
    """

    kind: Kind
    decimal: Literal[".", ","] | None = None
    grouped: bool = False
    unit: str = ""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    clock: bool = False
    missing: tuple[str, ...] = ()
    literal: tuple[str, ...] = ()
    digits: int = 0
    typical: float = 0.0
    suffixed: bool = False
    zone: str | None = None
    spellings: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        require(0 <= self.digits <= _LONGEST_CODE, "codes have a plausible length")
        require(not self.zone or zone_name(self.zone) == self.zone, "each time zone is a known one")

    def conventions(self) -> list[str]:
        order = f", {ORDER_WORDS[self.date_order]}," if self.date_order else ""
        phrases = {
            "Decimal commas": self.decimal == "," and self.kind == "number",
            "Thousands separators": self.grouped,
            "Percentages, as fractions," if self.unit == "%" else f"Amounts of {self.unit!r}": self.unit,
            f"Dates{order}": self.kind == "date",
            "Durations, as seconds,": self.kind == "duration",
            "Codes, as categories,": self.digits,
            f"Missing values written {listing(self.missing)}": self.missing,
            f"{listing(self.literal)} as a category (see {keyword('missing', ...)})": self.literal,
        }
        return [phrase for phrase, holds in phrases.items() if holds]

    def measured(self, cells: "pl.Series") -> Self:
        """A copy with `typical` and `digits` filled in from the parsed column."""
        import polars as pl

        if cells.dtype.is_numeric():
            filled = cells.drop_nulls() if cells.has_nulls() else cells
            first = np.array(filled.head(200).to_list(), np.float64)
            sizes = np.sort(np.abs(first[np.isfinite(first) & (first != 0)]))
            median = (sizes[len(sizes) // 2] / 2 + sizes[~(len(sizes) // 2)] / 2) if len(sizes) else 0
            return replace(self, typical=float(f"{median:.1g}"))
        if cells.dtype != pl.String or not cells.count():
            return self
        if all(part.str.contains("^[0-9]+$").all() for part in (cells.head(100), cells)):
            lengths = cells.drop_nulls().str.len_bytes().unique().to_list()
            is_padded = len(lengths) == 1 and lengths[0] <= _LONGEST_CODE and cells.str.starts_with("0").any()
            return replace(self, digits=lengths[0] if is_padded else 1)
        return self


@storable("Reading")
@dataclass(frozen=True)
class Reading:
    """`options` is what the user said, and `layout` what was found about the file, in words.

    `decimal` is the mark that the file's numbers proved, if they agreed on one.
    """

    columns: dict[str, ColumnFormat]
    layout: tuple[str, ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    separator: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None

    @property
    def is_parquet(self) -> bool:
        return self.layout == PARQUET_LAYOUT

    @classmethod
    def of_frame(cls, frame: "pl.DataFrame") -> Self:
        """The record of a table that came typed, so that a file can be scored by what was fitted on it."""
        return cls({cells.name: _format_of(cells.alias("")) for cells in frame}).measured(frame)

    def measured(self, frame: "pl.DataFrame") -> Self:
        formats = self.columns.items()  # nameless below, as Polars takes a name such as ^a$ for a pattern
        return replace(self, columns={name: found.measured(frame[name].alias("")) for name, found in formats})

    def describe(self) -> list[str]:
        """What was inferred, in a line for the file and one for each convention."""
        users: dict[str, list[str]] = {}
        for name, column in self.columns.items():
            for convention in column.conventions():
                users.setdefault(convention, []).append(name)
        lines = [f"Read as {', '.join(self.layout)}."] if self.layout else []
        return lines + [f"{convention} in {listing(names, most=3)}." for convention, names in users.items()]


class ReadContext(NamedTuple):
    """One read's inputs (the user's options, and the training table's record if any) and its notices."""

    options: ReadOptions
    known: Reading | None
    notices: list[str]

    @property
    def trained(self) -> dict[str, ColumnFormat]:
        """The columns' formats in training."""
        return self.known.columns if self.known else {}


def _format_of(cells: "pl.Series") -> ColumnFormat:
    import polars as pl

    dtype = cells.dtype
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        labels = cells.drop_nulls().unique().cast(pl.String)
        return ColumnFormat("text", literal=tuple(labels.filter(labels.is_in(list(MARKS))).sort()))
    if dtype.is_numeric():
        return ColumnFormat("integer" if dtype.is_integer() else "number")
    if dtype in (pl.Date, pl.Datetime):
        return ColumnFormat("date", zone=zone_name(getattr(dtype, "time_zone", None)))
    kinds: dict[object, Kind] = {pl.Boolean: "boolean", pl.Time: "time", pl.Duration: "duration"}
    return ColumnFormat(kinds.get(dtype.base_type(), "empty"))
