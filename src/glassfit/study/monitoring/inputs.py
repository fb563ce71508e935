"""Each input compared with what training saw, and how far each shift moves the prediction.

A column is a set of shares: of missing values, of each category, or of the values up to each quantile.
A shift is a change in one of them that is both real, by a likelihood-ratio test over every share of every
column, and large, by Cohen's h.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import chdtrc, xlogy

from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.monitoring.rows import NewRows
from glassfit.study.serving.guard import if_related
from glassfit.study.serving.ranges import QUANTILES, Range, design_effect
from glassfit.study.wording import figure, value_text
from glassfit.tables.columns import UNSEEN, Column
from glassfit.tables.text.words import MIN_ROWS

LARGE = 0.2  # Cohen's "small": a quarter of a deviation, 50% becoming 60%, or none becoming 1%
_MATTERS = 0.02  # of the predictions' own mean deviation
_FEWEST_MOVED, _MOST_MOVED = 40, 2_000
_TAIL_STEPS = 2.5
_MOST_BARS = 12
_COLUMNS = pl.Schema(
    {"column": pl.String(), "shifted": pl.Boolean(), "matters": pl.Boolean()}
    | dict.fromkeys(("prediction_change", "prediction_shift", "size", "p_value"), pl.Float64())
    | {"change": pl.String()}
)


@dataclass(frozen=True)
class Shift:
    """One column's row of `Monitoring.drift`. `position` is its place in the schema."""

    position: int
    column: str
    shifted: bool
    size: float
    p_value: float
    change: str
    matters: bool = False
    prediction_change: float | None = None
    prediction_shift: float | None = None


class _Shares(NamedTuple):
    """The missing share, of all rows; then the others, of the rows that have a value."""

    before: Floats
    now: Floats
    n_before: Floats
    n_now: Floats


def cohens_h(first: Floats, second: Floats) -> Floats:
    return np.asarray(2 * np.abs(np.arcsin(np.sqrt(first)) - np.arcsin(np.sqrt(second))))


def share_p_values(before: Floats, now: Floats, n_before: Floats, n_now: Floats) -> Floats:
    """The G-test of two shares."""
    pooled = np.clip((before * n_before + now * n_now) / (n_before + n_now), 1e-300, 1 - 1e-16)
    statistic = sum(
        2 * n * (xlogy(own, own / pooled) + xlogy(1 - own, (1 - own) / (1 - pooled)))
        for own, n in ((before, n_before), (now, n_now))
    )
    return np.asarray(chdtrc(1, np.maximum(statistic, 0.0)))


def _edges(known: Range) -> Floats:
    """The range's ends and the quantiles, each moved by what single precision would round away."""
    edges = np.array([known.low, *known.edges, known.high])
    gaps = np.diff(np.unique(edges[np.isfinite(edges)]))
    leeway = np.minimum(2e-7 * np.abs(edges), gaps.min() / 100 if len(gaps) else np.finfo(float).max)
    return np.append(np.nextafter(edges[0] - leeway[0], -np.inf), edges[1:] + leeway[1:])


def _level_shares(column: Column, known: Range) -> Floats:
    """Of unseen categories, as Good and Turing estimate it; then of each level, if the study has them."""
    counts = (
        np.empty(0)
        if known.counts is None
        else np.pad(known.counts, (0, len(column.levels) - len(known.counts)))
    )
    shares = np.append(max(known.singles, known.confined), counts) / known.n_values
    if column.content and len(counts):  # without one of its rows, a level of the fewest would be pooled
        shares[0], other = 0.0, int(column.other_code - UNSEEN)
        shares *= max(0.01, 1 - shares[1:][counts == MIN_ROWS].sum() / max(1 - shares[other], 1e-9))
        shares[other] += max(0.0, 1 - shares.sum())
    return np.asarray(shares)


def _shares(column: Column, known: Range, values: Floats) -> _Shares:
    present, before = values[~np.isnan(values)], np.empty(0)
    now: NDArray[Any] = before
    if len(present) and known.n_values and column.kind == "category":
        before = _level_shares(column, known)
        now = np.bincount((present - UNSEEN).astype(np.intp), minlength=len(before))[: len(before)]
    elif len(present) and known.edges:
        before, now = np.array([0, *known.shares, 1]), np.sort(present).searchsorted(_edges(known), "right")
    n_known = known.n_values + known.n_missing
    return _Shares(
        np.append(known.n_missing / n_known, before),
        np.append(1 - len(present) / len(values), now / max(1, len(present))),
        np.append(n_known, np.full(len(before), known.n_values)),
        np.append(len(values), np.full(len(before), len(present))),
    )


def _change_text(column: Column, known: Range, at: int, before: float, now: float) -> str:
    """What the share at this position of `_shares` has become."""
    if at == 0:
        what = "are missing"
    elif column.kind == "category":
        what = f"are {column.levels[at - 2]!r}" if at > 1 else "are categories that training never met"
    elif at == 1:
        what = f"are below {value_text(column, known.low)}"
    else:
        edge = value_text(column, (*known.edges, known.high)[at - 2])
        what, before, now = (
            "are true" if column.kind == "boolean" else f"are above {edge}",
            1 - before,
            1 - now,
        )
    shown = [f"{share:.{0 if share in (0, 1) or 0.1 < share < 0.99 else 1}%}" for share in (now, before)]
    is_estimate = column.kind == "category" and at == 1
    return f"{shown[0]} {what}, against {shown[1]} {'expected' if is_estimate else 'in training'}"


def compare_inputs(rows: NewRows, at: Ints, level: float, skipped: list[str], budget: int) -> list[Shift]:
    """Ranked by their effect on the prediction. `level` is the chance of any shift where nothing changed.

    `budget` is about how many rows may be predicted to measure the effects.
    """
    study, clusters = rows.study, rows.clusters(at)
    columns = zip(study.model.schema_.columns, study._domain.ranges, strict=True)
    compared = [(place, *both) for place, both in enumerate(columns) if both[0].name not in skipped]
    shares = [_shares(column, known, rows.values[at, place]) for place, column, known in compared]
    n_tests, sizes = sum(len(own.now) for own in shares), np.bincount(clusters)
    lacks_group = study._design.group is not None and study._design.group not in rows.table.columns
    cluster_size, related = np.inf if lacks_group else float(sizes @ sizes) / len(at), if_related(clusters)
    shifts = []
    for (place, column, known), own in zip(compared, shares, strict=True):
        effect_now = design_effect(rows.values[at, place], related)
        effect_before = known.design_effect or effect_now
        # A few new clusters may look less alike within than they are.
        effect_now = max(effect_now, min(effect_before, cluster_size, len(at)))
        n_before, n_now = np.maximum(own.n_before / effect_before, 1), np.maximum(own.n_now / effect_now, 1)
        p_values, size = n_tests * share_p_values(own.before, own.now, n_before, n_now), cohens_h(*own[:2])
        is_shift = (p_values < level) & (size >= LARGE)
        best = int(np.lexsort([-np.abs(own.now - own.before), ~is_shift])[0])
        change = _change_text(column, known, best, own.before[best], own.now[best])
        p_value = min(1.0, float(p_values[best]))
        shifts.append(Shift(place, column.name, bool(is_shift[best]), float(size[best]), p_value, change))
    share = budget // max(1, sum(shift.shifted for shift in shifts))
    shifts = [_with_effect(shift, rows, at, share) if shift.shifted else shift for shift in shifts]
    return sorted(shifts, key=lambda own: (not own.shifted, -(own.prediction_change or 0.0), -own.size))


def some_of(at: Ints, size: int) -> Ints:
    """Positions in `at` of enough rows to predict again."""
    return np.random.default_rng(0).permutation(len(at))[: np.clip(size, _FEWEST_MOVED, _MOST_MOVED)]


def _with_effect(shift: Shift, rows: NewRows, at: Ints, budget: int) -> Shift:
    """The predictions as they are, against those with the column moved back to how training had it."""
    study, usual = rows.study, moved_back(rows, shift.position, at)
    # Only the rows that move need predicting, and a shift may be in a few rows that a sample would miss.
    now = rows.values[at, shift.position]
    differing = np.flatnonzero((usual != now) & ~(np.isnan(usual) & np.isnan(now)))
    if not len(differing):
        return replace(shift, prediction_change=0.0)
    some = differing[some_of(differing, budget)]
    change = outputs_of(rows, rows.predicted(at[some]))
    change = change - outputs_of(rows, rows.predicted_with(at[some], {shift.position: usual[some]}))
    change *= len(differing) / len(at)
    # Between several classes, what one gains the others lose.
    halved = 2 if study.task == "multiclass" else 1
    size, before = float(np.abs(change).sum(axis=1).mean()) / halved, held_out_outputs(rows)
    spread = float(np.abs(before - before.mean(axis=0)).sum(axis=1).mean()) / halved
    signed = float(change.mean()) if change.shape[1] == 1 else None
    return replace(shift, matters=size > _MATTERS * spread, prediction_change=size, prediction_shift=signed)


def output_names(rows: NewRows) -> list[str]:
    """The columns of `predict` that stand for the prediction."""
    study, task = rows.study, rows.study._task
    if task.is_classification:
        names, positive = [f"p_{name}" for name in task.class_names], study._design.target.positive
        return names if positive is None else [names[positive]]
    if "prediction" in study.validation.columns:
        return ["rate" if study.exposure else "prediction"]
    return [f"q_{task.loss._quantiles[task.loss._middle]}"]


def outputs_of(rows: NewRows, predicted: Floats) -> Floats:
    """A column for each of `output_names`."""
    positive, task = rows.study._design.target.positive, rows.study._task
    return (task.middle(predicted) if positive is None else predicted[:, positive]).reshape(
        len(predicted), -1
    )


def held_out_outputs(rows: NewRows) -> Floats:
    return np.column_stack([rows.study.validation[name].to_numpy() for name in output_names(rows)])


def moved_back(rows: NewRows, position: int, at: Ints) -> Floats:
    """A column's values, changed as little as gives them the distribution that they had in training."""
    column, known = rows.study.model.schema_.columns[position], rows.study._domain.ranges[position]
    values: Floats = rows.values[at, position].copy()
    rng = np.random.default_rng(position)
    missing, usual = np.isnan(values), known.n_missing / (known.n_values + known.n_missing)
    surplus = round(missing.sum() - usual * len(values))
    values[rng.permutation(np.flatnonzero(~missing))[: max(0, -surplus)]] = np.nan
    filled, present = rng.permutation(np.flatnonzero(missing))[: max(0, surplus)], ~np.isnan(values)
    if column.kind == "category":
        shares = _level_shares(column, known)
        if known.counts is None:  # the new rows' own mix of the known levels stands in
            seen = np.bincount(values[values >= 0].astype(np.intp), minlength=len(column.levels)) + 1e-9
            shares = np.append(shares, seen / seen.sum())
        shares[1:] *= 1 - shares[0]
        codes = (values[present] - UNSEEN).astype(np.intp)
        found = np.bincount(codes, minlength=len(shares)) / max(1, len(codes))
        values[filled] = rng.choice(len(shares), len(filled), p=shares) + UNSEEN
        extra = np.flatnonzero(present)[rng.random(len(codes)) * found[codes] > shares[codes]]
        if (lacking := np.maximum(shares - found, 0)).any():
            values[extra] = rng.choice(len(shares), len(extra), p=lacking / lacking.sum()) + UNSEEN
    elif known.edges:
        order = rng.permutation(np.flatnonzero(present))
        order = order[values[order].argsort(kind="stable")]
        values[order] = _quantiles(known, (np.arange(len(order)) + 0.5) / max(1, len(order)))
        values[filled] = _quantiles(known, rng.random(len(filled)))
    return values


def _quantiles(known: Range, levels: Floats) -> Floats:
    """Training's. Between those that are stored they are interpolated, unless the column has few values."""
    edges, shares = np.array(known.edges), np.array(known.shares)
    high = known.high if np.isfinite(known.high) else edges[-1]
    if not known.magnitude:
        return np.asarray(np.append(edges, high)[shares.searchsorted(levels)])
    stored = edges[np.minimum(shares.searchsorted(QUANTILES, "right"), len(edges) - 1)]
    # The extremes may be outliers, so a tail reaches only a few steps further.
    first = max(known.low, stored[0] - _TAIL_STEPS * (stored[1] - stored[0]))
    last = min(high, stored[-1] + _TAIL_STEPS * ((stored[-1] - stored[-2]) or np.inf))
    knots = [0, *QUANTILES, max(QUANTILES[-1], shares[-1]), 1]
    return np.asarray(np.interp(levels, knots, [first, *stored, stored[-1], last]))


def effect_text(shift: Shift, rows: NewRows) -> str:
    """What a shift does to the prediction, to follow "It"."""
    study, size, signed = rows.study, shift.prediction_change or 0.0, shift.prediction_shift
    what = "the probabilities" if study.task == "multiclass" else "the prediction"
    what = f"the probability of {study.positive!r}" if study.task == "binary" else what

    def amount(value: float) -> str:
        return figure(value, 3) if study._task.is_regression else f"{figure(100 * value, 2)} points"

    if signed is not None and abs(signed) > 0.8 * size:
        return f"{'raises' if signed > 0 else 'lowers'} {what} by about {amount(abs(signed))} on average"
    return f"moves {what} by about {amount(size)} on average"


def drift_frame(shifts: list[Shift]) -> pl.DataFrame:
    return pl.DataFrame([[getattr(own, name) for name in _COLUMNS] for own in shifts], _COLUMNS, orient="row")


def histogram(rows: NewRows, position: int) -> pl.DataFrame:
    """For a chart: the shares of training's rows and of the new ones in some ranges or categories."""
    column, known = rows.study.model.schema_.columns[position], rows.study._domain.ranges[position]
    own = _shares(column, known, rows.values[rows.inputs, position])
    shares, labels = np.array([own.before[1:], own.now[1:]]), []
    if shares.size and column.kind == "category":
        shares[0, 0] = 0  # an estimate for new rows; no training row was unseen
        top = np.argsort(-np.abs(shares[0] - shares[1]), kind="stable")[:_MOST_BARS]
        labels = [("(unseen)", *column.levels)[at] for at in top] + ["(other)"]
        shares = np.column_stack([shares[:, top], 1 - shares[:, top].sum(axis=1)])
    elif shares.size:
        edges, step = [known.low, *known.edges, known.high], 1 + len(known.edges) // _MOST_BARS
        top = np.array([0, *range(step, len(edges) - 1, step), len(edges) - 1])
        ends = [value_text(column, edges[at]) for at in top]
        inner = ends[1:] if column.kind == "boolean" else [f"up to {end}" for end in ends[1:]]
        labels = [f"under {ends[0]}", *inner, f"over {ends[-1]}"]
        shares = np.diff(shares[:, top], prepend=0, append=1)
    missing = np.array([own.before[:1], own.now[:1]])
    before, now = np.column_stack([shares * (1 - missing), missing])
    frame = pl.DataFrame({"value": [*labels, "(missing)"], "training": before, "now": now})
    return frame.filter(before + now > 1e-9)
