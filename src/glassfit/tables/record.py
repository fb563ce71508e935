"""The record of how a table was read. A study saves it, and it settles doubts about later tables."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

from glassfit.runtime.errors import listing
from glassfit.runtime.storable import storable
from glassfit.tables.options import ReadOptions

if TYPE_CHECKING:
    import polars as pl

Kind = Literal["integer", "number", "boolean", "date", "time", "text", "empty"]


@storable("ColumnFormat")
@dataclass(frozen=True)
class ColumnFormat:
    """What a column holds, and how that was written.

    `decimal` and `date_order` are set only where some cell depended on them. `unit` is a currency
    or percent sign that was dropped. `missing` lists the marks that were read as gaps.
    """

    kind: Kind
    decimal: Literal[".", ","] | None = None
    grouped: bool = False
    unit: str = ""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    missing: tuple[str, ...] = ()

    def conventions(self) -> list[str]:
        order = {"dmy": "day first", "mdy": "month first", "ymd": "year first", None: ""}[self.date_order]
        phrases = {
            "Decimal commas": self.decimal == ",",
            "Thousands separators": self.grouped,
            f"The sign {self.unit!r} dropped": self.unit,
            f"Dates, {order}," if order else "Dates": self.kind == "date",
            f"Missing values written {listing(self.missing)}": self.missing,
        }
        return [phrase for phrase, holds in phrases.items() if holds]


@storable("Reading")
@dataclass(frozen=True)
class Reading:
    """`options` is what the user said, `layout` what was found about the file, in words."""

    columns: dict[str, ColumnFormat]
    layout: tuple[str, ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of_frame(cls, frame: "pl.DataFrame") -> Self:
        """The record of a table that came typed, so that a file can be scored by what was fitted on it."""
        return cls({name: ColumnFormat(kind_of(dtype)) for name, dtype in frame.schema.items()})

    def describe(self) -> list[str]:
        """What was inferred, in a line for the file and one for each convention."""
        users: dict[str, list[str]] = {}
        for name, column in self.columns.items():
            for convention in column.conventions():
                users.setdefault(convention, []).append(name)
        lines = [f"Read as {', '.join(self.layout)}."] if self.layout else []
        return lines + [f"{convention} in {listing(names, most=3)}." for convention, names in users.items()]


def kind_of(dtype: "pl.DataType") -> Kind:
    import polars as pl

    if dtype.is_numeric() or dtype == pl.Duration:
        return "integer" if dtype.is_integer() else "number"
    kinds: dict[object, Kind] = {
        pl.Boolean: "boolean",
        pl.Date: "date",
        pl.Datetime: "date",
        pl.Time: "time",
        pl.Null: "empty",
    }
    return kinds.get(dtype.base_type(), "text")
