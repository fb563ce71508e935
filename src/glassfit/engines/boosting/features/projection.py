"""A projection hands the trees a ridge regression's estimate as one more feature.

Trees are slow to add up many small straight-line effects; this gives them the sum. Training rows
get their leave-one-out estimate, so that the feature looks no better than it will on new rows.
"""

import numpy as np

from glassfit.engines.boosting.features.binning import LEVEL_OFFSET, level_places
from glassfit.engines.boosting.features.derived import Projection
from glassfit.engines.boosting.scores import Dataset
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.blas import one_blas_thread

_PENALTIES = np.logspace(-1, 4, 11)
_MIN_LEVEL_ROWS = 5
_CLIPPED = 0.005  # the share of values at each end that are clipped, so that no outlier tilts the line


def learn_projections(
    rows: Dataset, columns: tuple[int, ...], n_levels: Ints, n_classes: int, outcomes: list[int]
) -> list[tuple[Projection, Floats]]:
    """For each outcome, the model's feature and the training rows' own values."""
    n_rows, levels = len(rows.target), n_levels[list(columns)]
    weight = rows.loss_weight
    share = np.full(n_rows, 1 / n_rows) if weight is None else weight / weight.sum()
    lows, highs, centres, scales = np.zeros((4, len(columns)))
    blocks, kept_places = [], {}
    for at, column in enumerate(columns):
        cells = np.asarray(rows.values[:, column], np.float64)
        if levels[at] >= 0:
            places = level_places(cells)
            kept_places[at] = np.flatnonzero(np.bincount(places) >= _MIN_LEVEL_ROWS)
            blocks.append(places == kept_places[at][:, None])
            continue
        known = np.sort(cells[np.abs(cells) < 1e150])
        if len(known):
            lows[at], highs[at] = known[int(_CLIPPED * len(known))], known[-1 - int(_CLIPPED * len(known))]
            if lows[at] == highs[at]:
                lows[at], highs[at] = known[0], known[-1]
            known = known.clip(lows[at], highs[at])
            centres[at], scales[at] = known.mean(), 1 / (known.std() or np.inf)
        blocks.append(np.nan_to_num((cells.clip(lows[at], highs[at]) - centres[at]) * scales[at])[None])
    starts = np.cumsum([0, *map(len, blocks)])
    terms = np.concatenate(blocks, dtype=np.float64)
    targets = (rows.target[:, None] == outcomes).astype(np.float64) if n_classes else rows.target[:, None]
    with one_blas_thread():
        means = terms @ share
        terms -= means[:, None]
        coef, left_out = _ridge(terms, targets - share @ targets, share * n_rows)

    learned = []
    sizes = np.where(levels >= 0, levels + LEVEL_OFFSET, 0)
    level_starts = np.concatenate([[0], np.cumsum(sizes)])
    for k, outcome in enumerate(outcomes):
        slopes, spreads = np.zeros(len(columns)), np.zeros(len(columns))
        effects, shift = np.zeros(sizes.sum()), 0.0
        for at in range(len(columns)):
            own = slice(starts[at], starts[at + 1])
            spreads[at] = (coef[own, k, None] * terms[own]).sum(axis=0).std()
            if levels[at] < 0:
                slopes[at], shift = coef[own, k][0] * scales[at], shift + coef[own, k][0] * means[own][0]
            else:
                table = effects[level_starts[at] : level_starts[at + 1]]
                table[kept_places[at]] = coef[own, k]
                table -= (coef[own, k] * means[own]).sum()
        projection = Projection(
            columns, slopes, centres, lows, highs, level_starts, effects, spreads, outcome
        )
        learned.append((projection, left_out[:, k] + shift))
    return learned


def _ridge(terms: Floats, targets: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Coefficients and leave-one-out estimates, at the penalty with the least leave-one-out error."""
    eigenvalues, basis = np.linalg.eigh((terms * weight) @ terms.T)
    rotated = terms.T @ basis
    aligned = rotated.T @ (targets * weight[:, None])
    inverses = 1 / (np.maximum(eigenvalues, 0)[:, None] + _PENALTIES)
    leverages = np.minimum((rotated**2 @ inverses) * weight[:, None], 0.999)

    coef, left_out = np.empty_like(aligned), np.empty_like(targets)
    for k, target in enumerate(targets.T):
        errors = (target[:, None] - rotated @ (aligned[:, k, None] * inverses)) / (1 - leverages)
        best = (weight @ errors**2).argmin()
        coef[:, k], left_out[:, k] = basis @ (aligned[:, k] * inverses[:, best]), target - errors[:, best]
    return coef, left_out
