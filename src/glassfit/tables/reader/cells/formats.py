"""From evidence to each column's format. Options, other columns, then training resolve an ambiguity."""

import math
import re
from typing import Any

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword
from glassfit.tables.dtypes.zones import common_zone, zone_name, zone_notice
from glassfit.tables.options import as_categorical
from glassfit.tables.reader.cells import dates
from glassfit.tables.reader.cells.evidence import Cell, TypeEvidence
from glassfit.tables.reader.cells.kinds import has_many_numbers, kind_of, proves_suffixes
from glassfit.tables.reader.cells.numerals import OTHER_MARK, read_numbers
from glassfit.tables.reader.cells.spelling import shown
from glassfit.tables.record import ORDER_WORDS, ColumnFormat, ReadContext, Reading

_ALSO_LABELS = ("-", "--", ".", "\u2013", "\u2014")


class FormatResolver:
    """Decides the formats of one file. `separator` is `None` for a file that is not delimited text."""

    def __init__(
        self, evidence: dict[str, TypeEvidence], context: ReadContext, separator: str | None
    ) -> None:
        self._evidence, self._separator, self._notices = evidence, separator, context.notices
        self._options, self._known = context.options, context.known or Reading({})
        self._kinds = {name: kind_of(column) for name, column in evidence.items()}
        numeric = [evidence[name] for name, kind in self._kinds.items() if kind == "number"]
        marks = {mark for column in numeric for mark in ".," if column.counts[f"only {mark}"]}
        # A workbook's numeric cells say nothing of how its text is written.
        if separator is None and "," in marks:
            marks = {","}
        self.decimal: Any = marks.pop() if len(marks) == 1 else None
        self._label_markers = {mark for column in numeric for mark in column.marks} - {*_ALSO_LABELS} | {
            "#N/A"
        }
        # NA may be North America beside EU, but it is read one way throughout a file.
        labels = (evidence[name] for name, kind in self._kinds.items() if kind == "text")
        if all(column.counts["capitals"] for column in labels if "NA" in column.marks):
            self._label_markers.discard("NA")
        self._proven_orders = {
            name: orders[0]
            for name, kind in self._kinds.items()
            if kind == "date" and len(orders := _best_orders(evidence[name])) == 1
        }

    def format_of(self, name: str, is_categorical: bool) -> ColumnFormat:
        seen, before = self._evidence[name], self._known.columns.get(name)
        kind = "text" if is_categorical else self._kinds[name]
        if before and before.kind != "empty":
            kind = "number" if before.kind == "integer" else before.kind
        elif kind == "text" and not is_categorical and has_many_numbers(seen):
            other = seen.first.get("word") or seen.first["suffixed"]
            self._notices.append(
                f"Column {name!r} mixes numbers with much else, such as {other}; it is read as categories."
            )
        missing = tuple(sorted(seen.marks))
        match kind:
            case "text":
                return self._text_format(seen, before)
            case "number":
                return self._number_format(name, seen, before)
            case "date":
                order = self._date_order(name, seen)
                zone = self._zone(name, seen, before)
                clock = any(seen.counts[trait] for trait in ("clock", "fraction .", "only ,", "zoned"))
                return ColumnFormat("date", date_order=order, clock=clock, missing=missing, zone=zone)
        return ColumnFormat(kind, missing=missing)

    def _text_format(self, seen: TypeEvidence, before: ColumnFormat | None) -> ColumnFormat:
        """Among labels, `NA` and the like are missing only if numeric columns use them too."""
        if before and before.kind == "text":
            missing = seen.marks - set(before.literal)
        else:
            missing = seen.marks & self._label_markers
        missing |= seen.marks & set(self._options.missing)
        return ColumnFormat(
            "text",
            missing=tuple(sorted(missing)),
            literal=tuple(sorted(seen.marks - missing)),
            digits=before.digits if before else 0,
        )

    def _number_format(self, name: str, seen: TypeEvidence, before: ColumnFormat | None) -> ColumnFormat:
        mark = self._decimal_mark(name, seen, before)
        if not before and 1 < seen.counts["like a label"] == seen.counts["filled"]:
            # Age bands are written 50-, 55- and so on; true amounts are seldom all whole and negative.
            self._notices.append(
                f"Column {name!r}: cells such as {seen.first['like a label']} are read as negative numbers. "
                f"Pass {as_categorical(name)} if they are labels."
            )
        suffixed = bool(seen.counts["suffixed"]) and (
            proves_suffixes(seen) or bool(before and before.suffixed)
        )
        if suffixed and not (before and before.suffixed):
            self._notices += _suffix_notices(name, seen, mark or ".")
        is_float = seen.counts[f"fraction {mark or '.'}"] or (before and before.kind == "number")
        return ColumnFormat(
            "number" if is_float else "integer",
            decimal=mark,
            grouped=bool(seen.counts[f"grouped {mark or '.'}"]),
            unit=self._unit(name, seen, before),
            missing=tuple(sorted(seen.marks)),
            suffixed=suffixed,
        )

    def _unit(self, name: str, seen: TypeEvidence, before: ColumnFormat | None) -> str:
        cells = list(seen.units.values())
        if "%" in seen.units and seen.counts["no unit"]:
            cells.append(seen.first["no unit"])
        if len(cells) > 1:
            raise InputError(
                f"Column {name!r} mixes units: {cells[0]} and {cells[1]}. "
                f"Write them alike, or pass {as_categorical(name)}."
            )
        unit = next(iter(seen.units), "")
        if before and unit and before.unit and unit != before.unit:
            raise InputError(f"Column {name!r} was in {before.unit!r} in training, but has {cells[0]}.")
        if before and unit == "%" and not before.unit:
            self._notices.append(
                f"Column {name!r} had no percent signs in training; here 12% is read as 0.12."
            )
        return unit

    def _decimal_mark(self, name: str, seen: TypeEvidence, before: ColumnFormat | None) -> Any:
        proven = [mark for mark in ".," if seen.counts[f"only {mark}"]]
        if len(proven) > 1:
            raise InputError(
                f"Column {name!r} mixes decimal points and commas: {seen.first['only .']} and "
                f"{seen.first['only ,']}. Write them alike, or pass {as_categorical(name)}."
            )
        if proven or not seen.counts["either"]:
            return proven[0] if proven else None
        if self._options.decimal:
            return self._options.decimal
        cell = seen.first["either"]
        sign = "," if re.search(r"\d[,\uff0c]\d", cell.text) else "."
        mark, reason = self._likeliest_mark(seen, before, cell, sign)
        values = {sign: _value(cell) / 1000, OTHER_MARK[sign]: _value(cell)}
        if mark is None:
            raise InputError(
                f"Column {name!r}: {cell} could be {values['.']:g} or {values[',']:g}, and nothing else in "
                f"the file says which. Pass {keyword('decimal', '.')} for the first or "
                f"{keyword('decimal', ',')} for the second."
            )
        if reason:
            self._notices.append(
                f"Column {name!r}: {shown(cell.text)} is read as {values[mark]:g}, {reason}. "
                f"Pass {keyword('decimal', OTHER_MARK[mark])} if it means {values[OTHER_MARK[mark]]:g}."
            )
        return mark

    def _likeliest_mark(
        self, seen: TypeEvidence, before: ColumnFormat | None, cell: Cell, sign: str
    ) -> tuple[str | None, str]:
        """For a column such as 1,234 throughout: the decimal mark, and the reason if it deserves a notice."""
        is_new_mark = self.decimal not in (None, self._known.decimal)
        same_dialect = self._separator == self._known.separator and not is_new_mark
        if before and before.decimal and same_dialect and (before.decimal == sign or before.grouped):
            return before.decimal, ""
        if self.decimal:
            is_usual = (self.decimal == "." and self._separator) or self.decimal == sign == ","
            style = "commas" if self.decimal == "," else "points"
            return self.decimal, "" if is_usual else f"since other columns have decimal {style}"
        was_whole = before is not None and before.kind == "integer"
        if sign == "." and self._separator != ";" and not (before and before.decimal == ","):
            is_odd = was_whole or (seen.counts["whole"] > 1 and seen.counts["either"] > 9)
            return ".", "with a decimal point" if is_odd else ""
        if before and before.typical > 0:
            is_large = was_whole or math.sqrt(1000) * before.typical > _value(cell)
            return OTHER_MARK[sign] if is_large else sign, "which is more like its values in training"
        if self._separator == "," or ({"$", "£"} & seen.units.keys() and sign == ","):
            return ".", "with a comma between thousands"
        return None, ""

    def _zone(self, name: str, seen: TypeEvidence, before: ColumnFormat | None) -> str:
        """The zone of the cells' offsets. Where training had none, they are ignored."""
        zone = common_zone(set(map(zone_name, seen.offsets)))
        if zone and before and before.zone == "":
            self._notices.append(zone_notice(name, " and ".join(sorted(seen.offsets)), ""))
            return ""
        if 0 < seen.counts["zoned"] < seen.counts["date"]:
            self._notices.append(
                f"Column {name!r} has times with a zone, such as {seen.first['zoned']}, and times without; "
                f"those are read as UTC. Write them alike."
            )
        return zone

    def _date_order(self, name: str, seen: TypeEvidence) -> Any:
        if seen.counts["short month"] and name not in self._known.columns:
            self._notices.append(
                f"Column {name!r}: {seen.first['short month']} is read as a month and a year. "
                f"Pass {as_categorical(name)} if it is a month and a day."
            )
        if seen.counts["far year"]:
            self._notices.append(
                f"Column {name!r} has two-digit years, such as {seen.first['far year']}; "
                f"those up to {dates.LAST_SHORT_YEAR} are read as 20xx."
            )
        if seen.counts["number"] and name in self._known.columns and len(seen.first["number"].text) != 8:
            self._notices.append(
                f"Column {name!r}: numbers such as {seen.first['number']} are read as a spreadsheet's dates."
            )
        if not (seen.counts["day or month"] or seen.counts["day or year"]):
            return None
        if self._options.date_order:
            return self._options.date_order
        if all(seen.counts[f"not {order}"] for order in dates.ORDERS):
            cells = sorted({seen.first["not dmy"], seen.first["not mdy"]})
            raise InputError(
                f"Column {name!r} mixes day-first and month-first dates: "
                f"{' and '.join(map(str, cells))}. Write them alike."
            )
        orders = _best_orders(seen)
        possible = [order for order in self._preferred_orders(name) if not seen.counts[f"not {order}"]]
        if possible or len(orders) == 1:
            return (possible or orders)[0]
        if not (seen.counts["day or month"] or "ymd" in orders):
            return None  # as with 31-Jan-24, which tells nothing about 01/02/24
        if seen.counts["dots"]:
            return "dmy"  # no convention writes month.day.year
        cell = seen.first.get("day or month") or seen.first["day or year"]
        raise InputError(
            f"Column {name!r}: {cell} could be {' or '.join(ORDER_WORDS[order] for order in orders)}, and no "
            f"other date says which. Pass {' or '.join(keyword('date_order', order) for order in orders)}."
        )

    def _preferred_orders(self, name: str) -> list[str]:
        """The order that other columns prove, if it differs from theirs in training; then training's."""
        trained = self._known.columns.items()
        earlier = {other: column.date_order for other, column in trained if column.date_order}
        proven = self._proven_orders.items()
        changed = {order for other, order in proven if other != name and order != earlier.get(other)}
        if len(changed) > 1:
            return []
        usual = {*earlier.values(), self._known.options.date_order} - {None}
        before = [earlier[name]] if name in earlier else list(usual) if len(usual) == 1 else []
        own = self._proven_orders.get(name)
        return [order for order in (*([] if own else changed), *before) if order]


def _suffix_notices(name: str, seen: TypeEvidence, mark: str) -> list[str]:
    cells = [seen.first[trait].text for trait in ("scaled", "plus") if trait in seen.first]
    values = read_numbers(pl.Series(cells), mark, pl.Float64(), suffixed=True)
    pairs = (
        f"{shown(cell)} as {value:,.12g}"
        for cell, value in zip(cells, values, strict=True)
        if value is not None
    )
    return [
        f"Column {name!r}: read {' and '.join(pairs)}, and the like. "
        f"Pass {as_categorical(name)} if they are labels."
    ]


def _best_orders(seen: TypeEvidence) -> list[str]:
    """The orders in which every date exists. Year first, with two digits, is rare except between dashes."""
    orders = [order for order in dates.ORDERS if not seen.counts[f"not {order}"]]
    if seen.counts["dashes"] or orders == ["ymd"]:
        return orders
    return [order for order in orders if order != "ymd"]


def _value(cell: Cell) -> float:
    """An ambiguous number's value if its mark is a thousands separator: 1234 for 1.234."""
    return float("".join(re.findall(r"\d+", cell.text)[:2]))
