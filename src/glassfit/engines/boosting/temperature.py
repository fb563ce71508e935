"""A temperature divides every raw score, so that the probabilities match what held-out rows show."""

import numpy as np

from glassfit.engines.boosting.problem import Run
from glassfit.losses.base import UNWEIGHTED

_FEWEST_ROWS = 200
_GRID = np.exp(np.linspace(-0.4, 0.4, 17))


def fit_temperature(runs: list[Run], n_stages: int) -> float:
    """The temperature of least validation loss after `n_stages`, to the nearest 5%; or 1, for few rows."""
    losses, n_rows = np.zeros(len(_GRID)), 0
    for run in runs:
        held = run.booster.validation
        assert held is not None
        raw = held.raw.copy()
        for stage in run.booster.stages[n_stages:]:
            for output, (tree, values, _) in enumerate(stage):
                held.add(
                    held.route(tree, 1),
                    slice(output, output + values.shape[1]),
                    np.ascontiguousarray(-values.T),
                    1,
                )
        raw, held.raw = held.raw, raw
        weight = held.weight if len(held.weight) else UNWEIGHTED
        losses += [
            held.loss._evaluate(held.target, raw / t, weight, held.pairs, 0, held.n_rows) for t in _GRID
        ]
        n_rows += held.n_rows
    return round(float(_GRID[losses.argmin()]), 3) if n_rows >= _FEWEST_ROWS else 1.0
