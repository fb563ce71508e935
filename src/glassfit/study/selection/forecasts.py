"""The naive forecasts that a model of rows in time has to beat: the last value, and the last season's."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glassfit.inspection.checks.grouping import levels
from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.data.problem import TRAINING, Problem
from glassfit.study.selection.candidates import Baseline
from glassfit.study.wording import joined

BASELINES = (Baseline.name, "last value", "last season")

_DAY = 86_400.0
_CALENDAR = {"a day": _DAY, "a week": 7 * _DAY, "52 weeks": 364 * _DAY, "a year": 365.25 * _DAY}
_STEPS = (4, 7, 12, 24, 52)  # the usual seasons of a time that is only a number
_MOST_KEYS, _MOST_TRIED, _SEARCHED_ROWS = 3, 20, 50_000
_CLEARLY_CLOSER = 0.95
_LEAST_MEAN = 0.1  # of the overall mean: to a deviance, a forecast of zero is infinitely wrong


class History:
    """The target's mean at each time in each series, among some rows. `series` numbers the table's rows."""

    def __init__(self, problem: Problem, rows: Ints, series: Ints) -> None:
        assert problem.metadata.time is not None
        known, self._time, self._series = (
            problem.metadata.take(rows).per_unit(),
            problem.metadata.time,
            series,
        )
        self._moments = np.unique(self._time[rows])
        places = series[rows] * len(self._moments) + self._moments.searchsorted(self._time[rows])
        self._places, at = np.unique(places, return_inverse=True)
        self._means = np.bincount(at, known.weights * known.target) / np.bincount(at, known.weights)
        self.step = float(np.median(np.diff(self._moments))) if len(self._moments) > 1 else np.inf

    def before(self, rows: Ints, limits: Floats) -> Floats:
        """For each row, its series' last value before its limit; NaN if there is none."""
        first = self._series[rows] * len(self._moments)
        at = self._places.searchsorted(first + self._moments.searchsorted(limits)) - 1
        return np.where((at >= 0) & (self._places[at] >= first), self._means[at], np.nan)

    def forecast(self, rows: Ints, season: float, until: float = np.inf) -> Floats:
        """The value a season earlier, or the last one if `season` is 0. Nothing after `until` is known."""
        times = self._time[rows]
        last = self.before(rows, np.minimum(times, np.nextafter(until, np.inf)))
        if not season:
            return last
        n_seasons = np.maximum(np.ceil((times - self.step / 2 - until) / season), 1)
        earlier = self.before(rows, times - n_seasons * season + self.step / 2)
        return np.where(np.isnan(earlier), last, earlier)


@dataclass
class NaiveForecast(Baseline):
    """Each row gets an earlier value of its series, held-out ones included: they are known by then.

    With `frozen`, only the training rows are known, as when one forecast covers all the held-out time.
    """

    series: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    season: float = 0.0
    frozen: bool = False

    def fit(self, problem: Problem, rows: Ints, n_jobs: int | None) -> Floats:
        """The end of the training time, the mean, and what each quantile adds to a forecast."""
        training, loss = problem.metadata.take(rows).per_unit(), problem.task.loss
        assert training.time is not None
        errors = training.target - History(problem, rows, self.series).forecast(rows, self.season)
        known, offsets = ~np.isnan(errors), np.zeros(loss.n_outputs)
        if loss._quantiles and known.any():
            offsets = loss._baseline(errors[known], training.weights[known])
        return np.append([training.time.max(), training.mean(training.target)], offsets)

    def inputs(self, problem: Problem, rows: Ints) -> Any:
        return rows

    def predict(self, model: Any, problem: Problem, X: Any) -> Floats:
        (end, mean), offsets = model[:2], model[2:]
        history = History(problem, problem.design.rows(TRAINING), self.series)
        values = np.nan_to_num(history.forecast(X, self.season, end if self.frozen else np.inf), nan=mean)
        if problem.task.loss.link == "log":
            values = np.maximum(values, _LEAST_MEAN * mean)
        return np.asarray(problem.task.as_predictions(values) + offsets)


def naive_forecasts(problem: Problem) -> list[NaiveForecast]:
    """The series and the season are those that forecast the training rows best."""
    times, rows = problem.metadata.time, problem.design.rows(TRAINING)
    if times is None or problem.task.is_classification:
        return []
    latest = rows[np.argsort(times[rows], kind="stable")[-_SEARCHED_ROWS:]]
    keys, series = _series(problem, latest)
    whose = f" of the same {joined([repr(key) for key in keys])}" if keys else ""
    last = NaiveForecast(BASELINES[1], note=f"the target at the previous time{whose}", series=series)
    history = History(problem, rows, series)
    seasons = dict(_seasons(problem, history.step, float(np.ptp(times[rows]))))
    if not seasons:
        return [last]
    best = min(seasons, key=lambda name: _error(problem, latest, history.forecast(latest, seasons[name])))
    return [
        last,
        replace(last, name=BASELINES[2], note=f"the target{whose} {best} earlier", season=seasons[best]),
    ]


def _error(problem: Problem, rows: Ints, forecasts: Floats) -> float:
    actual = problem.metadata.take(rows).per_unit()
    return actual.mean(np.abs(actual.target - np.nan_to_num(forecasts, nan=actual.mean(actual.target))))


def _seasons(problem: Problem, step: float, span: float) -> Iterator[tuple[str, float]]:
    assert problem.design.time is not None
    is_number = problem.table[problem.design.time].dtype.is_numeric()
    lengths = {f"{n_steps} steps": n_steps * step for n_steps in _STEPS} if is_number else _CALENDAR
    return ((name, length) for name, length in lengths.items() if 1.5 * step < length <= span / 2)


def _series(problem: Problem, rows: Ints) -> tuple[list[str], Ints]:
    """The columns that tell apart the rows of one time, such as shop and product; and each row's series."""
    assert problem.metadata.time is not None
    times, series = problem.metadata.time[rows], np.zeros(problem.table.height, np.int64)
    keys: list[str] = []
    if len(np.unique(times)) == len(rows):
        return keys, series
    columns = {
        name: levels(cells.values)
        for name, cells in zip(problem.design.features, problem.cells, strict=True)
        if len(np.unique(cells.values[rows])) <= len(rows) / 4
    }
    moments = levels(times)

    def n_cells(series: Ints) -> int:
        return len(np.unique(series[rows] * len(rows) + moments))

    def error(series: Ints) -> float:
        return _error(problem, rows, History(problem, rows, series).forecast(rows, 0.0))

    least = error(series)
    while len(keys) < _MOST_KEYS and columns:
        finer = {
            name: series * (codes.max() + 1) + codes for name, codes in list(columns.items())[:_MOST_TRIED]
        }
        errors = {name: error(own) for name, own in finer.items() if n_cells(own) > n_cells(series)}
        best = min(errors, key=errors.__getitem__, default=None)
        if best is None or errors[best] >= _CLEARLY_CLOSER * least:
            break
        least, series = errors[best], levels(finer[best])
        keys.append(best)
        del columns[best]
    return keys, series
