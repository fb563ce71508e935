"""The guard on new rows: flags for each row, and notices about the table as a whole.

It counts across batches, so that a table gets the same flags and notices however it is cut up.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from scipy.special import betaln, gammaln

from glassfit.runtime.arrays import Flags, Floats, Matrix
from glassfit.runtime.errors import InputError, collecting_warnings, listing
from glassfit.runtime.storable import storable
from glassfit.study.ranges import Range, learn_range
from glassfit.study.territory import Territory, learn_territory
from glassfit.study.wording import count, figure
from glassfit.tables.cells import Cells
from glassfit.tables.columns import UNSEEN, Column, as_category
from glassfit.tables.schema import Schema

FEWEST_BLANK_ROWS = 20
_FALSE_ALARM = 0.001  # for a clean table, over all its columns
_DRIFTING_SHARE = 0.02
_OPEN_ENDED = 0.01  # where this share of rows brings a new category, one more is no news
_RESCALED = 6.0


@storable("Support")
@dataclass(frozen=True, eq=False)
class Support:
    """What the training rows covered. `ranges` follows the schema's columns."""

    ranges: list[Range]
    territory: Territory | None


def learn_support(schema: Schema, X: Any, time: str | None, seed: int) -> Support:
    """The time column has no range: new rows are expected to come later."""
    with collecting_warnings():
        values = schema.encode(X)
    numeric = [
        at for at, column in enumerate(schema.columns) if column.kind != "category" and column.name != time
    ]
    ranges = [
        learn_range(values[:, at], column.kind == "category", max(1, len(numeric)))
        for at, column in enumerate(schema.columns)
    ]
    return Support(ranges, learn_territory(values, numeric, seed))


@dataclass
class _Tally:
    """What one column has shown so far."""

    gaps: int = 0
    outside: int = 0
    low: float = np.inf
    high: float = -np.inf
    total_magnitude: float = 0.0
    fractions: bool = False
    under_edges: Any = 0
    unseen: dict[str, None] = field(default_factory=dict)
    respelled: dict[str, str] = field(default_factory=dict)


class Guard:
    def __init__(self, schema: Schema, support: Support, time: str | None) -> None:
        self._schema, self._support, self._time = schema, support, time
        self._tallies = [_Tally() for _ in schema.columns]
        self._columns = list(zip(schema.columns, support.ranges, self._tallies, strict=True))
        self.n_rows = self._n_far = 0

    def inspect(self, cells: list[Cells]) -> dict[str, Flags]:
        """The flags that some row of this batch raises, each with its rows."""
        values = np.empty((len(cells[0].values), len(cells)), order="F")
        flags: dict[str, Flags] = {}
        for at, (column, known, tally) in enumerate(self._columns):
            values[:, at] = column.encode(cells[at], [])
            gaps = np.isnan(values[:, at])
            tally.gaps += int(np.count_nonzero(gaps))
            if not column.has_gaps:
                flags[f"missing:{column.name}"] = gaps
            if column.kind == "category":
                unseen = _count_categories(column, as_category(cells[at]), values[:, at], tally)
                if known.singles < max(5, _OPEN_ENDED * known.n_values):
                    flags[f"unseen:{column.name}"] = unseen
            elif column.name != self._time:
                _count_numbers(known, values[~gaps, at], tally)
                outside = (values[:, at] < known.below) | (values[:, at] > known.above)
                flags[f"extrapolation:{column.name}"] = outside
        flags = {flag: rows for flag, rows in flags.items() if rows.any()}
        self.n_rows += len(values)
        return flags | self._strays(values, flags)

    def _strays(self, values: Matrix, flags: dict[str, Flags]) -> dict[str, Flags]:
        """Rows that are far from the training rows, though no single column says so."""
        if (territory := self._support.territory) is None:
            return {}
        far, maps = territory.strays(values)
        for flag, rows in flags.items():
            if flag.startswith("extrapolation:"):
                far &= ~rows
        self._n_far += int(np.count_nonzero(far))
        found = {}
        for at in np.unique(maps[far]).tolist():
            pair = territory.columns[territory.pairs[at]] if at >= 0 else []
            names = "+".join(dict.fromkeys(self._schema.names[position] for position in pair))
            found[f"extrapolation:{names}" if names else "extrapolation"] = far & (maps == at)
        return found

    def blank_columns(self) -> list[str]:
        """Those that were never blank in training, and have been blank in every row so far."""
        return [
            column.name
            for column, _, tally in self._columns
            if not column.has_gaps and tally.gaps == self.n_rows
        ]

    def refuse_blank_columns(self) -> None:
        if self.n_rows >= FEWEST_BLANK_ROWS and (blank := self.blank_columns()):
            raise InputError(
                f"Column {listing(blank)} was never blank in training, but is blank in all {self.n_rows:,} "
                f"rows here. Mend the table, or let it through with --allow-blank (allow_blank=True)."
            )

    def notices(self) -> list[str]:
        found = []
        for column, known, tally in self._columns:
            n_values = self.n_rows - tally.gaps
            if column.kind == "category":
                found += _category_notices(column, known, tally, n_values)
            elif column.name != self._time and n_values:
                found += _drift_notices(column, known, tally, n_values, _FALSE_ALARM / len(self._columns))
            found += self._gap_notices(column, known, tally)
        if self._n_far >= max(5, 0.1 * self.n_rows):
            found.append(
                f"{count(self._n_far, 'row is', 'rows are')} inside each column's range but far from the "
                f"training rows; they are flagged as extrapolation."
            )
        return found

    def _gap_notices(self, column: Column, known: Range, tally: _Tally) -> list[str]:
        if not column.has_gaps and tally.gaps:
            stand_in = (
                "a central value"
                if column.kind == "category"
                else f"the median, {column.show(column.centre)}"
            )
            return [
                f"Column {column.name!r} had no missing values in training but has {tally.gaps:,} here; "
                f"they get {stand_in}."
            ]
        n_known = known.n_values + known.n_gaps
        usual = known.n_gaps / n_known
        lost = usual < 0.25 and tally.gaps > (usual + 0.5) * self.n_rows
        if lost and _chance(tally.gaps, self.n_rows, known.n_gaps + 1, n_known) < 1e-6:
            return [
                f"Drift in column {column.name!r}: {tally.gaps / self.n_rows:.0%} is missing, "
                f"against {usual:.0%} in training."
            ]
        return []


def _count_categories(column: Column, cells: Cells, codes: Floats, tally: _Tally) -> Flags:
    present, first = np.unique(cells.values, return_index=True)
    for label, code in zip(present.tolist(), codes[first].tolist(), strict=True):
        if code == UNSEEN and len(tally.unseen) < 1000:
            tally.unseen[cells.labels[label]] = None
        elif code >= 0 and cells.labels[label] != column.levels[int(code)]:
            tally.respelled[cells.labels[label]] = column.levels[int(code)]
    unseen: Flags = codes == UNSEEN
    tally.outside += int(np.count_nonzero(unseen))
    return unseen


def _count_numbers(known: Range, values: Floats, tally: _Tally) -> None:
    if len(values):
        tally.outside += int(np.count_nonzero((values < known.low) | (values > known.high)))
        tally.low, tally.high = min(tally.low, float(values.min())), max(tally.high, float(values.max()))
        tally.total_magnitude += float(np.abs(values).sum())
        tally.fractions = tally.fractions or bool((values != np.round(values)).any())
        tally.under_edges = tally.under_edges + np.sort(values).searchsorted(known.edges, "right")


def _category_notices(column: Column, known: Range, tally: _Tally, n_values: int) -> list[str]:
    found = []
    if pairs := [f"{label!r} as {level!r}" for label, level in sorted(tally.respelled.items())]:
        more = f" and {len(pairs) - 5} more" if len(pairs) > 5 else ""
        found.append(f"Column {column.name!r}: read {', '.join(pairs[:5])}{more}.")
    # A column with a long tail of rare categories is bound to bring a few new ones.
    usual = 2 * known.singles
    expected = tally.outside and usual and _chance(tally.outside, n_values, usual, known.n_values) > 0.005
    if tally.outside and not expected:
        found.append(
            f"Column {column.name!r} has categories not seen in training ({listing(sorted(tally.unseen))}) "
            f"in {count(tally.outside, 'row')}; they get a central value."
        )
    return found


def _drift_notices(column: Column, known: Range, tally: _Tally, n_values: int, level: float) -> list[str]:
    """A table may well be one corner of the training data. Drift is leaving it, or changing scale."""
    ratio = tally.total_magnitude / n_values / known.magnitude if known.magnitude else 1.0
    far_out = tally.high - known.above > 3 * (known.high - known.low) or (
        known.below - tally.low > 3 * (known.high - known.low)
    )
    leaving = tally.outside >= _DRIFTING_SHARE * n_values and (
        tally.low < known.below or tally.high > known.above
    )
    leaving = leaving and (
        _chance(tally.outside, n_values, 2, known.n_values) < level
        or (far_out and 2 * tally.outside > n_values)
    )
    gap = float(np.abs(tally.under_edges / n_values - np.array(known.shares)).max(initial=0.0))
    noise = np.sqrt(np.log(2 / level) / 2 * (1 / n_values + 1 / max(1, known.n_values)))
    rescaled = not 1 / _RESCALED < ratio < _RESCALED and tally.low < tally.high and gap > max(0.4, noise)
    if ratio < 1 and not (tally.fractions or tally.outside):
        rescaled = False  # small whole numbers are the start of a sorted table, not a division
    if not (leaving or rescaled):
        return []
    facts = []
    if column.kind == "number" and 0 < ratio < np.inf and not 0.5 < ratio < 2:
        scale = f"{figure(ratio, 2)} times" if ratio > 1 else f"1/{figure(1 / ratio, 2)} of"
        facts.append(f"its values are about {scale} their size in training")
    if tally.outside:
        span = f"{column.show(known.low)} to {column.show(known.high)}"
        facts.append(f"{tally.outside:,} of {n_values:,} lie outside the training range, {span}")
    advice = "To forecast, fit with --time." if column.kind == "date" else "Check its units."
    return [f"Drift in column {column.name!r}: {', and '.join(facts)}. {advice}"] if facts else []


def _chance(found: int, n: int, seen: int, n_seen: int) -> float:
    """The chance of `found` or more in `n`, at a rate known only from `seen` in `n_seen` (beta-binomial)."""
    if found * n_seen <= seen * n:
        return 1.0
    k = np.arange(found, min(n, found + 100_000) + 1)
    unseen = max(1, n_seen - seen + 1)
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return float(np.exp(ways + betaln(k + seen, n - k + unseen) - betaln(seen, unseen)).sum())


def flag_column(flags: dict[str, Flags], n_rows: int) -> pl.Series:
    """Each row's flags joined by semicolons; empty for a row with none."""
    if not flags:
        return pl.repeat("", n_rows, eager=True).alias("flags")
    parts = [pl.when(pl.Series(rows)).then(pl.lit(flag)) for flag, rows in flags.items()]
    return pl.select(flags=pl.concat_str(parts, separator=";", ignore_nulls=True).fill_null("")).to_series()
