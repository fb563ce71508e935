"""One column of a new table, compared batch by batch with what training saw."""

from typing import Any

import numpy as np
from scipy.special import betaln, gammaln

from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import listing
from glassfit.runtime.keywords import keyword
from glassfit.study.serving.ranges import Range
from glassfit.study.wording import count, figure, value_text
from glassfit.tables.cells import Cells
from glassfit.tables.columns import UNSEEN, Column, as_category

_DRIFTING_SHARE = 0.02
_OPEN_ENDED = 0.01  # where this share of rows brings a new category, an unseen one is to be expected
_RESCALED = 6.0
_MOST_LABELS = 1_000


class ColumnMonitor:
    """Counts missing values. `level` is the chance of a notice about a column that has not changed."""

    def __init__(self, column: Column, known: Range, level: float) -> None:
        self.column, self._known, self._level = column, known, level
        self._n_values = self._n_missing = 0

    def update(self, cells: Cells, values: Floats) -> dict[str, Flags]:
        """Count a batch, as given and as encoded. Returns the rows to flag, by kind of flag."""
        missing = np.isnan(values)
        self._n_missing += int(np.count_nonzero(missing))
        self._n_values += int(np.count_nonzero(~missing))
        return {} if self.column.has_missing else {"missing": missing}

    @property
    def has_gone_blank(self) -> bool:
        return not self.column.has_missing and not self._n_values

    def notices(self) -> list[str]:
        column, known = self.column, self._known
        if not column.has_missing and self._n_missing:
            return [column.new_missing_notice(self._n_missing)]
        n_rows, n_known = self._n_values + self._n_missing, known.n_values + known.n_missing
        usual = known.n_missing / n_known
        if usual >= 0.25 or self._n_missing <= (usual + 0.5) * n_rows:
            return []
        if chance_of(self._n_missing, n_rows, known.n_missing + 1, n_known) >= self._level / 100:
            return []
        shares = f"{self._n_missing / n_rows:.0%} is missing, against {usual:.0%} in training"
        return [f"Drift in column {column.name!r}: {shares}."]


class CategoryMonitor(ColumnMonitor):
    def __init__(self, column: Column, known: Range, level: float) -> None:
        super().__init__(column, known, level)
        self._open_ended = known.singles >= max(5, _OPEN_ENDED * known.n_values)
        self._n_unseen = 0
        self._unseen: set[str] = set()
        self._respelled: dict[str, str] = {}
        self._has_text = False

    def update(self, cells: Cells, values: Floats) -> dict[str, Flags]:
        cells = as_category(cells)
        present, first = np.unique(cells.values, return_index=True)
        filled = present >= 0
        for at, code in zip(present[filled].tolist(), values[first[filled]].tolist(), strict=True):
            label = cells.labels[at]
            self._has_text = self._has_text or code != UNSEEN or bool(label.strip())
            if code == UNSEEN and len(self._unseen) < _MOST_LABELS:
                self._unseen.add(label)
            elif code != UNSEEN and label != self.column.levels[int(code)]:
                self._respelled[label] = self.column.levels[int(code)]
        unseen = values == UNSEEN
        self._n_unseen += int(np.count_nonzero(unseen))
        return super().update(cells, values) | ({} if self._open_ended else {"unseen": unseen})

    @property
    def has_gone_blank(self) -> bool:
        return not self.column.has_missing and not self._has_text

    def notices(self) -> list[str]:
        name, found = self.column.name, self.column.respelling_notices(self._respelled)
        if self._n_unseen and not self._unseen_are_as_usual():
            found.append(
                f"Column {name!r} has categories not seen in training ({listing(sorted(self._unseen))}) "
                f"in {count(self._n_unseen, 'row')}; they get a central value."
            )
        return found + super().notices()

    def _unseen_are_as_usual(self) -> bool:
        if not self._open_ended:
            return False
        usual = min(2 * self._known.singles, self._known.n_values)
        return chance_of(self._n_unseen, self._n_values, usual, self._known.n_values) > self._level


class NumberMonitor(ColumnMonitor):
    """New rows may cover just part of the training range, so drift is leaving it or changing scale."""

    def __init__(self, column: Column, known: Range, level: float) -> None:
        super().__init__(column, known, level)
        self._n_outside = 0
        self._low, self._high = np.inf, -np.inf
        self._total_magnitude = 0.0
        self._has_fractions = False
        self._under_edges: Any = 0

    def update(self, cells: Cells, values: Floats) -> dict[str, Flags]:
        flags, known = super().update(cells, values), self._known
        present = np.sort(values[~np.isnan(values)])
        if not len(present):
            return flags
        outside = (values < known.low) | (values > known.high)
        self._n_outside += int(np.count_nonzero(outside))
        self._low, self._high = min(self._low, float(present[0])), max(self._high, float(present[-1]))
        self._total_magnitude += float(np.abs(present).sum())
        self._has_fractions = self._has_fractions or bool((present != np.round(present)).any())
        self._under_edges = self._under_edges + present.searchsorted(known.edges, "right")
        if not self._drifts():  # so a value just outside may be an ordinary one
            outside = (values < known.below) | (values > known.above)
        return flags | {"extrapolation": outside}

    def _drifts(self) -> bool:
        return bool(self._n_values) and (self._leaves_range() or self._changes_scale())

    def _leaves_range(self) -> bool:
        known, beyond = self._known, max(self._high - self._known.above, self._known.below - self._low)
        if not beyond > 0 or self._n_outside < _DRIFTING_SHARE * self._n_values:
            return False
        # Of a few rows no count can be significant, but a distance can.
        far_out = beyond > 3 * (known.high - known.low) and 2 * self._n_outside > self._n_values
        return far_out or chance_of(self._n_outside, self._n_values, 2, known.n_values) < self._level

    @property
    def _scale(self) -> float:
        usual = self._known.magnitude
        return self._total_magnitude / self._n_values / usual if usual else 1.0

    def _changes_scale(self) -> bool:
        if 1 / _RESCALED < self._scale < _RESCALED or self._low == self._high:
            return False
        if self._scale < 1 and not (self._has_fractions or self._n_outside):
            return False  # small whole numbers are the start of a sorted table, not a division
        # The Kolmogorov-Smirnov distance must be both large and beyond chance.
        distance = np.abs(self._under_edges / self._n_values - np.array(self._known.shares)).max()
        noise = np.sqrt(np.log(2 / self._level) / 2 * (1 / self._n_values + 1 / self._known.n_values))
        return bool(distance > max(0.4, noise))

    def notices(self) -> list[str]:
        column, known, facts = self.column, self._known, []
        if self._drifts():
            scale = self._scale
            if column.kind == "number" and 0 < scale < np.inf and not 0.5 < scale < 2:
                times = f"{figure(scale, 2)} times" if scale > 1 else f"1/{figure(1 / scale, 2)} of"
                facts.append(f"its values are about {times} their size in training")
            if self._n_outside:
                span = f"{value_text(column, known.low)} to {value_text(column, known.high)}"
                facts.append(
                    f"{self._n_outside:,} of {self._n_values:,} lie outside the training range, {span}"
                )
        forecast = f"To forecast, fit with {keyword('time', ...)}."
        advice = forecast if column.kind == "date" else "Check its units."
        drift = [f"Drift in column {column.name!r}: {', and '.join(facts)}. {advice}"] if facts else []
        return drift + super().notices()


def chance_of(found: int, n: int, seen: int, n_seen: int) -> float:
    """The chance of `found` or more in `n`, at a rate known only from `seen` in `n_seen` (beta-binomial)."""
    if found * n_seen <= seen * n:
        return 1.0
    k = np.arange(found, min(n, found + 100_000) + 1)
    unseen = max(1, n_seen - seen + 1)
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return float(np.exp(ways + betaln(k + seen, n - k + unseen) - betaln(seen, unseen)).sum())
