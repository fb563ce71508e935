"""Duplicates: rows that are alike in every column and the target, more often than chance allows."""

import numpy as np
from numpy.typing import NDArray

from glassfit.inspection.checks.case import Case
from glassfit.inspection.checks.grouping import first_occurrences
from glassfit.runtime.arrays import Floats, Matrix
from glassfit.trace.finding import Finding

_NOTABLE, _SERIOUS = 0.005, 0.2
_BLOCK = 16_384


def row_digests(values: Matrix, target: Floats | None = None) -> NDArray[np.uint64]:
    """A 64-bit hash of each row."""
    digests = np.zeros(len(values), np.uint64)
    for start in range(0, len(values), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = digests[rows]
        for cells in [*values[rows].T, *([] if target is None else [target[rows]])]:
            block ^= np.where(np.isnan(cells), np.nan, cells + np.float64(0)).view(np.uint64)
            block ^= block >> np.uint64(32)
            block *= np.uint64(0x9E3779B97F4A7C15)
            block ^= block >> np.uint64(29)
    return digests


def count_repeats(digests: NDArray[np.uint64]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(digests)) == 0))


def repeats_by_chance(case: Case, target: Floats | None) -> int:
    """How many repeats there are once each column is shuffled on its own."""
    return count_repeats(row_digests(np.random.default_rng(0).permuted(case.values, axis=0), target))


def check(case: Case) -> list[Finding]:
    digests = row_digests(case.values, case.target)
    repeats = count_repeats(digests)
    if repeats < max(2, _NOTABLE * len(case)):
        return []
    by_chance = repeats_by_chance(case, case.target)
    # Related columns repeat more often than shuffled ones, so allow a wide margin over chance.
    if repeats < 3 * by_chance or repeats - by_chance < _NOTABLE * len(case):
        return []
    original = first_occurrences(digests)
    example = int((original != np.arange(len(case))).argmax())
    pair = case.rows[[original[example], example]].tolist()
    share = repeats / len(case)
    return [
        Finding(
            "duplicate-rows",
            "warning" if share >= _SERIOUS else "info",
            f"{repeats:,} rows ({share:.1%}) repeat an earlier row exactly; "
            f"row {pair[1]} repeats row {pair[0]}.",
            "If a join or a second export made them, remove them: they count twice, and flatter any "
            "score whose split parts them.",
            evidence={"duplicates": repeats, "share": share, "by_chance": by_chance, "rows": pair},
        )
    ]
