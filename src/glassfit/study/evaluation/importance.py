"""Permutation importance on held-out rows, with an interval."""

from dataclasses import replace

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.data.problem import Problem
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric, metrics_for
from glassfit.study.evaluation.uncertainty import negligible_loss, paired_difference
from glassfit.study.postprocess.calibration import Calibration
from glassfit.study.postprocess.quantiles import QuantileCalibration
from glassfit.study.serving.scoring import Scorer
from glassfit.tables.cells import Cells
from glassfit.tables.frames import Frame

_SHUFFLED_ROWS, _SHUFFLED_CELLS = 4_000, 40_000
_MOST_SHUFFLED_COLUMNS, _MOST_SHUFFLES = 400, 5
_COLUMNS = pl.Schema(
    {"column": pl.String()}
    | dict.fromkeys(("importance", "low", "high"), pl.Float64())
    | {"significant": pl.Boolean()}
)


def importance_frame(
    model: Estimator | None,
    problem: Problem,
    held: HeldOut,
    calibration: Calibration | QuantileCalibration | None = None,
) -> pl.DataFrame:
    """How far the study's loss rises when a column is shuffled, on rows that `model` never saw.

    The 95% interval is for this one fitted model. `significant` is true where it lies above 0.
    """
    names, rng = problem.design.features, np.random.default_rng(problem.design.seed)
    if model is None or len(names) > _MOST_SHUFFLED_COLUMNS:
        return pl.DataFrame(schema=_COLUMNS)
    budget, metric = min(_SHUFFLED_ROWS, _SHUFFLED_CELLS // len(names)), metrics_for(problem.task)[0]
    held = replace(held.part(rng.permutation(len(held.y))[:budget]), overlap=1.0)
    n_rows = len(held.y)
    # The rows are in random order, so a rotation is a shuffle, and one in which no row keeps its own value.
    shifts = 1 + np.arange(np.clip(min(budget // n_rows, n_rows - 1), 1, _MOST_SHUFFLES))
    donors = (np.arange(n_rows) + shifts[:, None]) % n_rows
    losses = _block_losses(Scorer(model, problem.target, calibration), problem, held, metric, donors)
    unshuffled, shuffled = losses[0], losses[1:].reshape(len(names), len(shifts), n_rows)
    negligible = negligible_loss(metric, held, shuffled.max(axis=(0, 1)), problem.task)
    rows = []
    for name, rises in zip(names, shuffled - unshuffled, strict=True):
        pseudo_values = unshuffled + _pseudo_values(held, rises, donors)
        rise = paired_difference(metric, held, pseudo_values, unshuffled, negligible)
        rows.append((name, rise.value, rise.low, rise.high, rise.worse))
    frame = pl.DataFrame(rows, _COLUMNS, orient="row")
    return frame.sort("importance", descending=True, maintain_order=True)


def _block_losses(scorer: Scorer, problem: Problem, held: HeldOut, metric: Metric, donors: Ints) -> Floats:
    """One table is predicted: the rows as they are, then a block for each column and shuffle."""
    names = problem.design.features
    n_blocks = 1 + len(names) * len(donors)

    def cells(position: int, _: str) -> Cells:
        rows = np.tile(held.rows, (n_blocks, 1))
        rows[1 + position * len(donors) :][: len(donors)] = held.rows[donors]
        return problem.cells[position]._replace(values=problem.cells[position].values[rows.ravel()])

    X: Frame = problem.frame(held.rows)._replace(n_rows=n_blocks * len(held.rows), cells=cells)
    predicted = problem.target.transform.inverse(scorer.output(X))
    return np.array([metric.losses(held, block) for block in np.split(predicted, n_blocks)])


def _pseudo_values(held: HeldOut, rises: Floats, donors: Ints) -> Floats:
    """A row moves the mean rise twice: through its own loss, and through that of the rows given its value.

    The second part averages 0, and without it the interval would be too narrow.
    """
    own = rises.mean(axis=0)
    deviations = held.weight * (rises - held.mean(own)) / len(donors)
    values: Floats = own + np.bincount(donors.ravel(), deviations.ravel()) / held.weight
    return values
