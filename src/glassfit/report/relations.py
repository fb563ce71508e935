"""One column against another, in the chart that suits their kinds, with Pearson's r."""

from typing import Any

import numpy as np

from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.report.labels import distinct_labels
from glassfit.report.variables import Variable, sample
from glassfit.runtime.arrays import Floats, Ints
from glassfit.study import wording
from glassfit.study.evaluation.slices import FEWEST_ROWS

MOST_POINTS = 1_200
_MOST_LEVELS = 12
_MOST_CLASSES = 26


def pearson(x: Floats, y: Floats, weight: Floats) -> float:
    """Over the rows that have both; NaN if either is constant."""
    known = ~(np.isnan(x) | np.isnan(y))
    x, y, weight = x[known], y[known], weight[known]
    if len(x) < 2 or x.min() == x.max() or y.min() == y.max():
        return np.nan
    x, y = (values / np.abs(values).max() for values in (x, y))  # squares of the raw values may overflow
    x, y = (values - np.average(values, weights=weight) for values in (x, y))
    return float((weight * x * y).sum() / np.sqrt((weight * x * x).sum() * (weight * y * y).sum()))


def _commonest(variable: Variable, most: int) -> list[int]:
    """The codes of the commonest levels, in their own order if they have one."""
    counts = np.bincount(variable.values.astype(np.intp))
    codes: list[int] = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))].tolist()
    return sorted(codes, key=None if variable.numbers is not None else variable.levels.__getitem__)


def correlation_text(x: Variable, y: Variable, weight: Floats) -> str:
    """A category has no numbers to correlate, so its strongest level stands in, as 1 against 0."""

    def series(variable: Variable, most: int) -> dict[str, Floats]:
        if variable.numbers is not None:
            return {"": variable.numbers}
        names = distinct_labels(variable.levels, 40)
        return {names[code]: (variable.values == code) * 1.0 for code in _commonest(variable, most)}

    if x.numbers is None and y.numbers is None:  # a pass for each pair of levels
        at = sample(len(weight), 5_000)
        x, y, weight = x.take(at), y.take(at), weight[at]
    others = series(y, _MOST_CLASSES)
    found = [
        (r, level, other)
        for level, first in series(x, _MOST_LEVELS).items()
        for other, second in others.items()
        if not np.isnan(r := pearson(first, second, weight))
    ]
    if not found:
        return "Pearson's r is undefined"
    r, *levels = max(found, key=lambda entry: round(abs(entry[0]), 9))
    named = " with ".join(f"“{level}”" for level in levels if level)
    return f"Pearson's r = {r:.2f}" + (f" for {named} against the rest" if named else "")


def trend(x: Floats, y: Floats, weight: Floats, name: str) -> Spec:
    """The mean of y in bins of x that hold equally many rows."""
    n_bins = int(np.clip(len(x) // 25, 2, 20))
    edges = np.quantile(x, np.arange(1, n_bins) / n_bins)
    bins = np.unique(edges.searchsorted(x), return_inverse=True)[1]
    across, up = (np.bincount(bins, weight * values) / np.bincount(bins, weight) for values in (x, y))
    return charts.line(across, up, "", charts.RED, dots=True, width=2.5) | {"name": name}


def relation(x: Variable, y: Variable, weight: Floats) -> tuple[Spec, str]:
    """The figure, and a few words on how to read it and on the rows that it cannot show."""
    figure, guide = _where_known(x, y, weight)
    blank = np.isnan(x.values) & ~np.isnan(y.values)
    if not blank.any():
        return figure, guide
    guide += f". Not drawn: {wording.count(int(blank.sum()), 'row')} with no value"
    if y.is_date or len(y.levels) not in (0, 2):
        return figure, guide
    mean = float(np.average(y.values[blank], weights=weight[blank]))
    return (
        figure,
        f"{guide}, whose {f'share is {mean:.1%}' if y.levels else f'mean is {wording.figure(mean)}'}",
    )


def _where_known(x: Variable, y: Variable, weight: Floats) -> tuple[Spec, str]:
    known: Ints = np.flatnonzero(~(np.isnan(x.values) | np.isnan(y.values)))
    x, y, weight = x.take(known), y.take(known), weight[known]
    if not len(known):
        return charts.figure([], _scale(x), _scale(y)), "No row has both"
    if y.only_means:
        return _means(x, y, weight)
    is_share = len(y.levels) == 2
    if not x.levels:
        return _scatter(x, y, weight) if is_share or not y.levels else _boxes(y, x, are_classes=True)
    if not y.levels:
        return _boxes(x, y, are_classes=False)
    return _shares(x, y, weight) if is_share else _crosstab(x, y, weight)


def _plotted(variable: Variable) -> Floats:
    return variable.values * 1000 if variable.is_date else variable.values  # Plotly counts milliseconds


def _scale(variable: Variable) -> Spec:
    return charts.axis(variable.name, type="date" if variable.is_date else "linear")


def _share_axis(y: Variable, **settings: Any) -> Spec:
    return charts.share_axis(f"share “{distinct_labels(y.levels, 50)[1]}”", **settings)


def _levels_axis(variable: Variable, codes: list[int], down: bool) -> Spec:
    return charts.named_axis([variable.levels[code] for code in codes], variable.name, down=down)


def _names_are_long(variable: Variable, codes: list[int]) -> bool:
    """Whether the levels' names are too long to stand side by side."""
    return len(codes) * (1 + max(len(variable.levels[code]) for code in codes)) > 40


def _levels_note(variable: Variable, codes: list[int]) -> str:
    n_levels = len(np.unique(variable.values))
    return f"; the commonest {len(codes)} of {n_levels:,} levels" if n_levels > len(codes) else ""


def _scatter(x: Variable, y: Variable, weight: Floats) -> tuple[Spec, str]:
    at, across, up = sample(len(weight), MOST_POINTS), _plotted(x), _plotted(y)
    # The dots of two classes are spread inwards from 0 and 1, so that they do not hide each other.
    jitter = np.random.default_rng(0).uniform(0, 0.06, len(at)) * (1 - 2 * up[at]) if y.levels else 0.0
    dots = charts.cloud(across[at], up[at] + jitter) | {"hoverinfo": "x" if y.levels else "x+y"}
    traces = [trace | {"cliponaxis": not y.levels} for trace in (dots, trend(across, up, weight, "mean"))]
    drawn = f"; {len(at):,} of {len(weight):,} rows drawn" if len(at) < len(weight) else ""
    figure = charts.figure(traces, _scale(x), _share_axis(y) if y.levels else _scale(y))
    return figure, f"The line follows the {'share' if y.levels else 'mean'}{drawn}"


def _means(x: Variable, y: Variable, weight: Floats) -> tuple[Spec, str]:
    measured = charts.axis(y.name, rangemode="tozero")
    if not x.levels:
        line = trend(_plotted(x), y.values, weight, "mean")
        return charts.figure([line], _scale(x), measured), "Each dot is the mean of equally many rows"
    codes, level = _commonest(x, _MOST_LEVELS), x.values.astype(np.intp)
    means = np.bincount(level, weight * y.values)[codes] / np.bincount(level, weight)[codes]
    figure = charts.figure([charts.bars(means, across=True)], measured, _levels_axis(x, codes, True))
    return figure, f"Each bar is a mean{_levels_note(x, codes)}"


def _boxes(groups: Variable, measured: Variable, are_classes: bool) -> tuple[Spec, str]:
    codes, values = _commonest(groups, _MOST_CLASSES if are_classes else _MOST_LEVELS), _plotted(measured)
    across = are_classes or _names_are_long(groups, codes)
    trace = charts.boxes([values[groups.values == code] for code in codes], across=across)
    axes = [_levels_axis(groups, codes, across), _scale(measured)]
    figure = charts.figure([trace], *(axes[::-1] if across else axes))
    return figure, f"Whiskers reach 5% and 95%{_levels_note(groups, codes)}"


def _shares(x: Variable, y: Variable, weight: Floats) -> tuple[Spec, str]:
    codes, level = _commonest(x, _MOST_LEVELS), x.values.astype(np.intp)
    shares = np.bincount(level, weight * y.values)[codes] / np.bincount(level, weight)[codes]
    sizes = np.bincount(level)[codes]
    hover = [
        f"{x.levels[at]}: {share:.1%} of {n:,} rows"
        for at, share, n in zip(codes, shares, sizes, strict=True)
    ]
    colours = [charts.BLUE if size >= FEWEST_ROWS else charts.PALE_BLUE for size in sizes]
    overall = charts.rule(x=float(np.average(y.values, weights=weight)), colour=charts.INK)
    trace = charts.bars(shares, "", colours, hover, across=True)
    trace |= charts.bar_text(shares, (f"{share:.1%}" for share in shares))
    across = _share_axis(
        y, range=[0, min(1.0, 1.05 * max(shares.max(), overall["x0"])) or 1.0], tickformat=".2~%"
    )
    figure = charts.figure([trace], across, _levels_axis(x, codes, True), shapes=[overall])
    pale = "; pale bars have few rows" if sizes.min() < FEWEST_ROWS else ""
    return figure, f"The dotted line is all rows{pale}{_levels_note(x, codes)}"


def _crosstab(x: Variable, y: Variable, weight: Floats) -> tuple[Spec, str]:
    across, up = _commonest(x, _MOST_LEVELS), _commonest(y, _MOST_CLASSES)
    columns = []
    for code in across:
        own = x.values == code
        totals = np.bincount(y.values[own].astype(np.intp), weight[own], len(y.levels))
        columns.append(totals[up] / totals.sum())
    trace = charts.heatmap(
        np.array(columns).T, zmin=0, zmax=1, xgap=1, ygap=1, hovertemplate="%{z:.1%}<extra></extra>"
    )
    if len(across) <= 6 and len(up) <= 8:
        trace["texttemplate"] = "%{z:.0%}"
    figure = charts.figure([trace], _levels_axis(x, across, False), _levels_axis(y, up, True))
    return figure, f"Darker is a larger share of that column's rows{_levels_note(x, across)}"
