"""Linear splines: hinge terms that let a number's effect bend at some of its quantiles.

A knot below the median gives the term `age below 25`, which is max(25 - age, 0), and any other gives
`age above 60`. The column's own term then has the slope in the middle, and each hinge a change of slope.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.runtime.arrays import Floats, Matrix
from glassfit.tables.expansion import Expansion, SplineBasis
from glassfit.tables.moments import measure_numbers
from glassfit.tables.schema import Schema

MOST_KNOTS = 13
_FEWEST_BEYOND = 10.0  # rows on either side of a knot
_TAIL = 0.005


class Hinge(NamedTuple):
    """`side` is -1 below the knot and 1 above. `span` is the mean distance to the neighbouring knots."""

    column: int
    knot: float
    side: float
    span: float


def _rounded(value: float, gap: float) -> float:
    """To the fewest digits that move it by at most a quarter of `gap`."""
    return round(value, -int(np.floor(np.log10(gap / 2))))


def place_hinges(column: int, cells: Floats, weight: Floats, n_knots: int) -> list[Hinge]:
    """At quantiles that lie closer together in the tails, where effects often turn."""
    present = ~np.isnan(cells)
    distinct, inverse = np.unique(cells[present], return_inverse=True)
    if len(distinct) < 3:
        return []
    own = np.bincount(inverse, weight[present])
    up_to = np.cumsum(own)
    shares = (1 - np.cos(np.pi * np.arange(1, n_knots + 1) / (n_knots + 1))) / 2
    low, median, high, *inner = up_to.searchsorted(np.r_[_TAIL, 0.5, 1 - _TAIL, shares] * up_to[-1])
    places = np.unique(inner)
    places = places[np.minimum(up_to - own, up_to[-1] - up_to)[places] >= _FEWEST_BEYOND]
    if not len(places):
        return []
    points = distinct[np.r_[min(low, places[0] - 1), places, max(high, places[-1] + 1)]].tolist()
    return [
        Hinge(
            column,
            _rounded(knot, min(knot - before, after - knot)),
            1.0 if place >= median else -1.0,
            (after - before) / 2,
        )
        for place, before, knot, after in zip(places, points, points[1:], points[2:], strict=False)
    ]


def with_hinges(
    expansion: Expansion, schema: Schema, hinges: Sequence[Hinge], values: Matrix, weight: Floats
) -> Expansion:
    """An expansion without splines, and these hinges after its numbers. `values` are the training rows."""
    n, added = expansion.n_numbers, len(hinges)
    columns, knots, sides, _ = map(np.array, zip(*hinges, strict=True))
    sources = np.append(expansion.sources[:n], columns)
    ranges = {at: (np.nanmin(values[:, at]), np.nanmax(values[:, at])) for at in set(columns.tolist())}
    lows, highs = np.array(
        [ranges.get(at, (-np.inf, np.inf)) for at in sources.tolist()], np.float64
    ).T.copy()
    lows[n:], highs[n:] = np.where(sides > 0, knots, lows[n:]), np.where(sides > 0, highs[n:], knots)
    basis = SplineBasis(lows, highs, np.append(np.zeros(n), knots), np.append(np.ones(n), sides))
    moments = measure_numbers(
        lambda rows: basis.of(values[rows], sources, np.full(n + added, np.nan)), weight, n + added
    )
    spreads = moments.spreads * np.sqrt(moments.present / moments.total)
    names = [
        f"{schema.names[at]} {'above' if side > 0 else 'below'} {schema.columns[at].show(knot)}"
        for at, knot, side, _ in hinges
    ]
    return replace(
        expansion,
        n_numbers=n + added,
        names=(*expansion.names[:n], *names, *expansion.names[n:]),
        sources=np.insert(expansion.sources, n, columns),
        means=np.insert(expansion.means, n, moments.means[n:]),
        spreads=np.insert(expansion.spreads, n, spreads[n:]),
        lookup=np.where(expansion.lookup >= 0, expansion.lookup + added, expansion.lookup),
        splines=basis,
    )
