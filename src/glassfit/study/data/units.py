"""A unit is a set of rows that must stay on one side of every split: a group, or copies of one row."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.data.splits import HELD_SHARE
from glassfit.study.wording import count

_HARMLESS = 0.1  # below this share of repeats, keeping them together costs nothing
_DISAGREEING = 0.25
_LONGEST_CHAIN = 2  # groups that copies may join, once they are more than a split holds out


def find_units(
    features: pl.DataFrame, y: Floats, classes: bool, group: pl.Series | None
) -> tuple[Ints, list[str]]:
    """Each row's unit, numbered in order of first appearance, and notes for the user."""
    units, notes = _copies(features, y, classes)
    if group is None:
        return units, notes
    groups = group.to_frame().hash_rows().to_numpy()
    # A row with no group is a group of its own.
    groups = np.where(group.is_null().to_numpy(), np.arange(len(groups), dtype=np.uint64), groups)
    groups = _numbered(groups)
    joined = _joined(units, groups)
    if np.bincount(joined).max() <= max(HELD_SHARE * len(y), _LONGEST_CHAIN * np.bincount(groups).max()):
        return joined, notes
    return groups, [
        f"{count(_repeats(units), 'row repeats', 'rows repeat')} an earlier row. Copies link too many groups "
        f"to be kept together, so the splits follow the groups alone."
    ]


def _copies(features: pl.DataFrame, y: Floats, classes: bool) -> tuple[Ints, list[str]]:
    """Rows with equal inputs are copies, unless the columns allow so few values that rows must repeat.

    Holding out such a combination whole would test the model on inputs that it will in fact have seen.
    """
    same_inputs = _row_numbers(features)
    repeats = _repeats(same_inputs)
    if repeats == 0:
        return same_inputs, []
    kept = "{} the inputs of an earlier row; copies stay on one side of every split."
    if repeats <= _HARMLESS * len(y) or not (_by_chance(features, repeats) or _disagree(same_inputs, y)):
        return same_inputs, [kept.format(count(repeats, "row repeats", "rows repeat"))]

    whole_rows = pl.DataFrame({"inputs": same_inputs, "target": y})
    same_rows = _row_numbers(whole_rows)
    repeats = _repeats(same_rows)
    if repeats == 0:
        return same_rows, []
    if repeats <= _HARMLESS * len(y) or not (classes or _by_chance(whole_rows, repeats)):
        return same_rows, [kept.format(count(repeats, "row repeats", "rows repeat"))]
    return np.arange(len(y)), [
        f"The columns take so few values that {repeats:,} rows repeat by chance; "
        f"they count as separate observations."
    ]


def _row_numbers(frame: pl.DataFrame) -> Ints:
    return _numbered(frame.hash_rows().to_numpy())


def _numbered(keys: NDArray[Any]) -> Ints:
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    numbers: Ints = first.argsort().argsort()[inverse]
    return numbers


def _repeats(units: Ints) -> int:
    return len(units) - int(units.max()) - 1


def _by_chance(frame: pl.DataFrame, repeats: int) -> bool:
    """Whether rows would repeat half as often if each column were shuffled on its own."""
    rng = np.random.default_rng(0)
    shuffled = pl.DataFrame([column[rng.permutation(frame.height)] for column in frame])
    return 2 * _repeats(_row_numbers(shuffled)) >= repeats


def _disagree(units: Ints, y: Floats) -> bool:
    """Copies share their target; separate observations of the same inputs often do not."""
    first = np.unique(units, return_index=True)[1]
    mixed = np.bincount(units, y != y[first][units]) > 0
    return bool(mixed.sum() >= _DISAGREEING * np.count_nonzero(np.bincount(units) > 1))


def _joined(first: Ints, second: Ints) -> Ints:
    """Rows are together if either numbering, or a chain of both, puts them together."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n = len(first)
    links = coo_array((np.ones(n, bool), (first, n + second)), shape=(2 * n, 2 * n))
    return _numbered(connected_components(links, directed=False)[1][first])
