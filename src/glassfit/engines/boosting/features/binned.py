"""Features are what trees split on: the table's columns and any derived from them, binned."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features import binning
from glassfit.engines.boosting.features.binning import Binning
from glassfit.engines.boosting.features.derived import Derived
from glassfit.engines.boosting.features.encoding import TableEncoder, code_buffer
from glassfit.engines.boosting.features.layout import describe_features
from glassfit.engines.boosting.features.stored import StoredCodes
from glassfit.engines.boosting.scores import Dataset
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Floats, Ints, Matrix, read_only
from glassfit.runtime.hashing import sample_rows, stream
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import prefetch
from glassfit.runtime.sparse.matrix import SparseMatrix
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
        rounded = None if weight is None else np.ceil(weight * 256) / 256
        if self.n_classes:
            cells = target.astype(np.int64) * n_groups + groups
            sums = np.bincount(cells, rounded, self.n_classes * n_groups).reshape(-1, n_groups)
        else:
            scaled = np.rint((target - self.low) / (self.high - self.low or 1.0) * 2**20)
            sums = np.bincount(groups, scaled if rounded is None else scaled * rounded, n_groups)[None]
        return np.vstack([np.bincount(groups, rounded, n_groups), sums]).astype(np.float64)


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
        codes = code_buffer(len(self.binnings), len(values))
        encoder = TableEncoder(self.binnings, values.shape[1], self.derived)

        def encode_block(start: int, stop: int) -> None:
            own = None if derived_values is None else derived_values[start:stop]
            encoder.write(values[start:stop], codes, start, own)

        map_blocks(encode_block, len(values), max(256, _BLOCK_CELLS // len(codes) // 64 * 64), n_threads)
        return codes

    def hold(
        self, values: Matrix, n_threads: int, derived_values: Floats | None = None
    ) -> Bytes | StoredCodes:
        """The codes in the form in which a fit keeps them: sparse, if the table is."""
        if isinstance(values, SparseMatrix):
            return TableEncoder(self.binnings, values.shape[1], self.derived).store(values, derived_values)
        return self.encode(values, n_threads, derived_values)


def binning_rows(seed: int, n_rows: int, first_row: int = 0, total: int | None = None) -> Ints:
    """The rows from which bin edges are learned."""
    return sample_rows(stream(seed, "bins"), n_rows, binning.SAMPLE_ROWS, first_row, total)


@loop
def _take_columns(values: Matrix, rows: Ints, first: int, out: Floats) -> None:
    for i in range(len(rows)):
        ahead = values[rows[min(i + 24, len(rows) - 1)], first : first + len(out)]
        prefetch(ahead, 0)
        prefetch(ahead, len(out) - 1)
        for k in range(len(out)):
            out[k, i] = values[rows[i], first + k]


def _stored_counts(values: SparseMatrix, weight: Floats | None) -> Floats:
    """The most that each column's stored values count for in a leaf, where weights are rounded."""
    starts, columns, _ = values.rows
    counts = None if weight is None else np.repeat(np.ceil(16 * weight) / 16, np.diff(starts))
    return np.bincount(columns, counts, values.shape[1]).astype(np.float64)


def bin_sample(source: int, sample: Floats, weight: Floats | None, settings: BoostingSettings) -> Binning:
    if settings.lightgbm_rules:
        return binning.bin_around_zero(source, sample, settings)
    return binning.bin_numbers(source, sample, weight, settings.max_bins)


def bin_columns(
    rows: Dataset, n_levels: Ints, n_classes: int, settings: BoostingSettings, seed: int, n_threads: int
) -> list[Binning]:
    outcomes, chosen = Outcomes.of(rows.target, n_classes), binning_rows(seed, len(rows.target))
    weight = None if rows.weight is None else rows.weight[chosen]

    def bin_category(at: int) -> Binning:
        places, n_places = binning.level_places(rows.values[:, at]), n_levels[at] + binning.LEVEL_OFFSET
        totals = outcomes.totals(places, n_places, rows.target, rows.weight)
        return binning.bin_levels(at, totals, settings)

    if isinstance(rows.values, SparseMatrix):
        sampled = rows.values if len(chosen) == len(rows.target) else SparseMatrix(rows.values.csr[chosen])
        if settings.lightgbm_rules:  # which need no zeros
            return [
                bin_category(at) if n >= 0 else bin_sample(at, sampled.columns.line(at)[1], None, settings)
                for at, n in enumerate(n_levels.tolist())
            ]
        numbers = binning.StoredNumbers(sampled, weight, settings.max_bins)
        counts = _stored_counts(rows.values, rows.weight)
        can_split = (counts >= settings.min_samples_leaf).tolist()
        return [
            bin_category(at) if n >= 0 else numbers.bin(at) if can_split[at] else binning.single_bin(at)
            for at, n in enumerate(n_levels.tolist())
        ]

    # Adjacent columns of a row-major table are sampled together, but only a small share of them at once.
    is_row_major = rows.values.flags.c_contiguous and not rows.values.flags.f_contiguous
    width = max(2, min(8, len(n_levels) // 12)) if is_row_major else 1

    def bin_column(at: int, sample: Floats) -> Binning:
        return bin_sample(at, sample, weight, settings) if n_levels[at] < 0 else bin_category(at)

    def bin_neighbours(first: int) -> list[Binning]:
        samples = np.empty((min(width, len(n_levels) - first), len(chosen)))
        if width == 1:
            samples[0] = rows.values[slice(None) if len(chosen) == len(rows.target) else chosen, first]
        elif (n_levels[first : first + width] < 0).any():
            _take_columns(read_only(rows.values), chosen, first, samples)
        return [bin_column(first + k, sample) for k, sample in enumerate(samples)]

    parts = map_tasks(
        bin_neighbours, range(0, len(n_levels), width), n_threads if len(rows.target) > 5000 else 1
    )
    return [each for part in parts for each in part]
