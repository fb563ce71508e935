"""The same comparisons period by period, and the period in which things changed."""

from typing import NamedTuple

import numpy as np
import polars as pl

from glassfit.inspection.checks.grouping import ranks
from glassfit.runtime import progress
from glassfit.runtime.arrays import Ints
from glassfit.study.evaluation.uncertainty import Interval
from glassfit.study.monitoring.inputs import Shift, compare_inputs, outputs_of
from glassfit.study.monitoring.performance import FEWEST_OUTCOMES, Promise
from glassfit.study.monitoring.periods import Periods
from glassfit.study.monitoring.predictions import estimated_accuracy
from glassfit.study.monitoring.rows import NewRows

_STEP = 2.5  # standard errors
PERIOD_COLUMNS = pl.Schema(
    {"period": pl.String(), "status": pl.String(), "rows": pl.Int64(), "outcomes": pl.Int64()}
    | dict.fromkeys(("score", "low", "high", "prediction", "estimated_accuracy"), pl.Float64())
    | {"shifted": pl.List(pl.String())}
)


class Onset(NamedTuple):
    """Since the period at `start`, the rows `at` have broken the promise of `metric`."""

    start: int
    at: Ints
    metric: str
    score: Interval


def since(periods: Periods, at: Ints, start: int) -> Ints:
    return at[periods.codes[at] >= start]


def _by_period(periods: Periods, at: Ints) -> list[Ints]:
    at = since(periods, at, 0)
    at = at[periods.codes[at].argsort(kind="stable")]
    return np.split(at, np.bincount(periods.codes[at], minlength=len(periods.labels)).cumsum()[:-1])


def period_frame(
    rows: NewRows, periods: Periods, promise: Promise, level: float, skipped: list[str]
) -> pl.DataFrame:
    """`level` is shared between the periods."""
    found, level = [], level / len(periods.labels)
    parts = zip(
        periods.labels, _by_period(periods, rows.inputs), _by_period(periods, rows.outcomes), strict=True
    )
    for done, (label, inputs, outcomes) in enumerate(parts):
        progress.report("comparing the periods", done, len(periods.labels))
        scores, broken = promise.test(rows, outcomes, level)
        shifts = compare_inputs(rows, inputs, level, skipped, len(inputs) // 4) if len(inputs) else []
        shifted = [shift.column for shift in shifts if shift.matters]
        status = "degraded" if broken else "drifted" if shifted else "steady"
        has_mean = len(inputs) and rows.study.task != "multiclass"
        mean = float(outputs_of(rows, rows.predicted(inputs)).mean()) if has_mean else None
        score = scores.get(rows.study.metric, (None,) * 3)
        found.append(
            (
                label,
                status,
                len(inputs),
                len(outcomes),
                *score,
                mean,
                estimated_accuracy(rows, inputs),
                shifted,
            )
        )
    return pl.DataFrame(found, PERIOD_COLUMNS, orient="row").fill_nan(None)


def find_onset(rows: NewRows, periods: Periods, promise: Promise, level: float) -> Onset | None:
    """The step up in the losses before which the promise held, and from which it is broken."""
    dated, level = since(periods, rows.outcomes, 0), level / max(1, len(periods.labels) - 1)
    onset, before = None, dated
    # The largest step may be one from bad to worse, so the rows before it are searched again.
    while (start := _likeliest_step(rows, periods, before)) is not None:
        stretch, after = since(periods, before, start), since(periods, dated, start)
        scores, broken = promise.test(rows, after, level)
        if not broken or not promise.test(rows, stretch, level)[1]:
            break
        onset, before = (
            Onset(start, after, broken[0], scores[broken[0]]),
            before[periods.codes[before] < start],
        )
    return None if not onset or promise.test(rows, before, level)[1] else onset


def _likeliest_step(rows: NewRows, periods: Periods, at: Ints) -> int | None:
    """The first period of the worse side. Losses count by rank, so that one huge error cannot place it."""
    if len(at) < 2 * FEWEST_OUTCOMES:
        return None
    held, codes = rows.held_out(at), periods.codes[at]
    scaled = -np.log1p(-ranks(held.loss._row_losses(held.y, rows.predicted(at))))
    n_after, excess = (np.bincount(codes, own)[::-1].cumsum()[::-1] for own in (None, scaled - scaled.mean()))
    is_possible = (n_after >= FEWEST_OUTCOMES) & (n_after < len(at)) & (np.bincount(codes) > 0)
    deviations = is_possible * excess / np.sqrt(np.maximum(n_after * (1 - n_after / len(at)), 1))
    return int(deviations.argmax()) if deviations.max() > _STEP else None


def has_recovered(rows: NewRows, at: Ints, promise: Promise) -> bool:
    """Whether these rows' scores are not materially worse, be it measurable or not."""
    return len(at) >= FEWEST_OUTCOMES and not promise.test(rows, at, 0.5)[1]


def recent_shifts(
    rows: NewRows, periods: Periods, frame: pl.DataFrame, level: float, skipped: list[str]
) -> list[tuple[int, Shift]]:
    """Shifts that last to the end, in columns that held in most periods before; each with its first period.

    A column that differs in most periods is one that turns with the calendar, and is no news.
    """
    shifted, sizes = frame["shifted"].to_list(), frame["rows"].to_numpy()
    last = int(np.flatnonzero(sizes >= np.median(sizes) / 2)[-1])  # the very last may have only begun
    found = []
    for name in dict.fromkeys(name for own in shifted[last:] for name in own):
        held = [at for at, own in enumerate(shifted) if name not in own and at <= last]
        start = held[-1] + 1 if held else 0
        if start and len(held) >= 0.75 * start:
            others = [*skipped, *(other for other in rows.study.features if other != name)]
            at = since(periods, rows.inputs, start)
            found += [(start, own) for own in compare_inputs(rows, at, level, others, len(at)) if own.matters]
    return sorted(found, key=lambda pair: -(pair[1].prediction_change or 0.0))
