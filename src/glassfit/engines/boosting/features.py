"""Features are what trees split on: the table's columns and any derived from them, binned."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting import binning
from glassfit.engines.boosting.binning import Binning, Encoder, code_buffer
from glassfit.engines.boosting.derived import Derived, compute_derived
from glassfit.engines.boosting.layout import describe_features
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.scores import Rows
from glassfit.engines.boosting.settings import Settings
from glassfit.runtime.arrays import Bytes, Floats, Ints, Matrix
from glassfit.runtime.hashing import sample_rows, stream
from glassfit.runtime.threads import map_blocks, map_tasks

_BLOCK_CELLS = 2**19


class Columns(NamedTuple):
    """What the engine knows of a table's columns. `n_levels` is -1 for any but a category."""

    n_levels: Ints
    directions: Ints
    dates: tuple[int, ...] = ()


class Outcomes(NamedTuple):
    """The target as something to average: a number between `low` and `high`, or one of `n_classes`."""

    n_classes: int
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def of(cls, target: Floats, n_classes: int) -> "Outcomes":
        return cls(n_classes) if n_classes else cls(0, float(target.min()), float(target.max()))

    def totals(self, groups: Ints, n_groups: int, target: Floats, weight: Floats | None) -> Floats:
        """(weight, then each outcome's sum) by group.

        Terms are rounded to whole numbers first, so that the sums do not depend on their order.
        """
        ticks = None if weight is None else np.ceil(weight * 256) / 256
        if self.n_classes:
            cells = target.astype(np.int64) * n_groups + groups
            sums = np.bincount(cells, ticks, self.n_classes * n_groups).reshape(-1, n_groups)
        else:
            scaled = np.rint((target - self.low) / (self.high - self.low or 1.0) * 2**20)
            sums = np.bincount(groups, scaled if ticks is None else scaled * ticks, n_groups)[None]
        return np.vstack([np.bincount(groups, ticks, n_groups), sums]).astype(np.float64)


@dataclass
class Features:
    columns: Columns
    binnings: list[Binning]
    derived: list[Derived] = field(default_factory=list)

    def records(self) -> Record:
        directions = np.append(self.columns.directions, np.zeros(len(self.derived), np.int64))
        return describe_features(
            np.array([each.n_bins for each in self.binnings]),
            np.array([each.is_category for each in self.binnings]),
            directions[[each.source for each in self.binnings]],
        )

    def encode(self, values: Matrix, n_threads: int, derived_values: Floats | None = None) -> Bytes:
        """Codes as (feature, row). Training rows bring their own `derived_values`."""
        codes, n_columns = code_buffer(len(self.binnings), len(values)), values.shape[1]
        encoders = Encoder(self.binnings, 0, n_columns), Encoder(self.binnings, n_columns, len(self.derived))

        def encode_block(start: int, stop: int) -> None:
            encoders[0].write(values[start:stop], codes, start)
            if derived_values is not None:
                encoders[1].write(derived_values[start:stop], codes, start)
            elif self.derived:
                encoders[1].write(compute_derived(self.derived, values[start:stop]), codes, start)

        map_blocks(encode_block, len(values), max(256, _BLOCK_CELLS // len(codes) // 64 * 64), n_threads)
        return codes


def binning_rows(seed: int, n_rows: int, first_row: int = 0, total: int | None = None) -> Ints:
    """The rows from which bin edges are learned."""
    return sample_rows(stream(seed, "bins"), n_rows, binning.SAMPLE_ROWS, first_row, total)


def bin_columns(
    rows: Rows,
    n_levels: Ints,
    outcomes: Outcomes,
    settings: Settings,
    seed: int,
    n_threads: int,
    first_source: int = 0,
) -> list[Binning]:
    chosen = binning_rows(seed, len(rows.target))
    sample = slice(None) if len(chosen) == len(rows.target) else chosen
    weight = None if rows.weight is None else rows.weight[sample]

    def bin_column(at: int) -> Binning:
        column, source = rows.values[:, at], first_source + at
        if n_levels[at] < 0:
            return binning.bin_numbers(source, column[sample], weight, settings.max_bins)
        n_places = n_levels[at] + binning.LEVEL_OFFSET
        totals = outcomes.totals(binning.level_places(column), n_places, rows.target, rows.weight)
        return binning.bin_levels(source, totals, settings.max_bins, settings.min_category_rows)

    return map_tasks(bin_column, range(len(n_levels)), n_threads if len(rows.target) > 5000 else 1)
