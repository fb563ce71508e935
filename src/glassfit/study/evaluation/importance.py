"""Permutation importance on held-out rows."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.runtime.errors import collecting_warnings
from glassfit.study.data.problem import Problem
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import metrics_for
from glassfit.tables.frames import Frame

_SHUFFLED_ROWS, _SHUFFLED_CELLS = 2_000, 40_000
_MOST_SHUFFLED_COLUMNS = 400


def importance_frame(model: Estimator | None, problem: Problem, held: HeldOut) -> pl.DataFrame:
    """How far the loss (RMSE or log loss) rises when a column is shuffled, on rows that `model` never saw."""
    names, rng = problem.design.features, np.random.default_rng(problem.design.seed)
    if model is None or len(names) > _MOST_SHUFFLED_COLUMNS:
        return pl.DataFrame(schema={"column": pl.String, "importance": pl.Float64})
    held = held.part(rng.permutation(len(held.y))[: min(_SHUFFLED_ROWS, _SHUFFLED_CELLS // len(names))])
    n_rows, shuffled = len(held.rows), rng.permutation(held.rows)

    def cells(position: int, _: str) -> Any:
        """One table: the rows as they are, then a block for each column with that column shuffled."""
        rows = np.tile(held.rows, (len(names) + 1, 1))
        rows[position + 1] = shuffled
        return problem.cells[position]._replace(values=problem.cells[position].values[rows.ravel()])

    X = Frame(names, n_rows * (len(names) + 1), len(names), cells)
    with collecting_warnings():
        output = problem.task.predict(model, X)
    metric = metrics_for(problem.task)[0]
    blocks = np.split(problem.target.transform.inverse(output), len(names) + 1)
    scores = np.array([metric.score(held, block) for block in blocks])
    frame = pl.DataFrame({"column": names, "importance": scores[1:] - scores[0]})
    return frame.sort("importance", descending=True, maintain_order=True)
