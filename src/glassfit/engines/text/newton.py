"""Several ridge-penalised fits to one sparse matrix at once, by Newton's method with conjugate gradients.

The fits differ only in their rows' weights. A product with the matrix costs little more for all of them than
for one. Arrays are (row or term, output, fit), in float32, since a score needs few digits.
"""

import numpy as np

from glassfit.engines.text.products import N_FITS, Lines, Singles
from glassfit.runtime.arrays import Floats
from glassfit.runtime.progress import stop_if_cancelled

_MOST_STEPS, _MOST_PRODUCTS, _MOST_HALVINGS = 8, 25, 12
_INNER_TOLERANCE = 0.25
_LEAST_GAIN = 0.02  # the share of the objective by which a step must lower it, for another to follow
_DIAGONAL_SHARE = np.float32(0.1)
_TINY = np.float32(1e-30)


def _dots(first: Singles, second: Singles) -> Singles:
    """One for each fit."""
    dots: Singles = np.einsum("ij,ij->j", first.reshape(-1, N_FITS), second.reshape(-1, N_FITS))
    return dots


class RidgeFits:
    """Each minimises sum(weight * loss) + sum(penalty * coef^2) / 2.

    `target` holds numbers for the identity `link`, and indicators for "logit" or "softmax".
    """

    def __init__(self, rows: Lines, columns: Lines, target: Singles, weights: Singles, link: str) -> None:
        self._rows, self._columns, self._squares = rows, columns, columns.to_power(2)
        self._target, self._weights, self._link = target, weights, link
        self.n_iterations = 0
        self.coef = np.zeros((len(columns.starts) - 1, target.shape[1], N_FITS), np.float32)
        self.raw = np.zeros((len(target), target.shape[1], N_FITS), np.float32)

    def losses(self, raw: Singles) -> Singles:
        """(row, 1, fit)."""
        if self._link == "identity":
            losses = (raw - self._target) ** 2 / 2
        elif self._link == "logit":
            losses = np.maximum(raw, 0) + np.log1p(np.exp(-np.abs(raw))) - self._target * raw
        else:
            raw = raw - raw.max(axis=1, keepdims=True)
            losses = np.log(np.exp(raw).sum(1, keepdims=True)) - (self._target * raw).sum(1, keepdims=True)
        return np.asarray(losses, np.float32)

    def _means(self) -> tuple[Singles, Singles]:
        """The predictions, and the diagonal of the loss's hessian."""
        if self._link == "identity":
            return self.raw, np.ones_like(self.raw)
        if self._link == "logit":
            means = (1 + np.tanh(self.raw / 2)) / 2
        else:
            means = np.exp(self.raw - self.raw.max(axis=1, keepdims=True))
            means /= means.sum(axis=1, keepdims=True)
        return means, means * (1 - means)

    def solve(self, penalty: Singles) -> None:
        """Continue from the last solution."""

        def objective(coef: Singles, raw: Singles) -> Floats:
            loss = (self._weights * self.losses(raw)).sum(axis=(0, 1), dtype=np.float64)
            return np.asarray(loss + _dots(penalty * coef, coef) / 2)

        value = objective(self.coef, self.raw)
        for _ in range(_MOST_STEPS):
            step, rates = self._newton_step(penalty), np.ones(len(value), np.float32)
            moved = self._rows.times(step)
            for _ in range(_MOST_HALVINGS):
                coef, raw = self.coef + rates * step, self.raw + rates * moved
                reached = objective(coef, raw)
                if (is_lower := reached <= value * (1 + 1e-5)).all():
                    break
                rates[~is_lower] /= 2
            else:
                return
            self.coef, self.raw, gain, value = coef, raw, value - reached, reached
            if (gain <= _LEAST_GAIN * value).all():
                return

    def _newton_step(self, penalty: Singles) -> Singles:
        means, curvature = self._means()
        residual = self._columns.times(self._weights * (self._target - means)) - penalty * self.coef
        curvature *= self._weights
        # The whole diagonal would spread the rare terms' eigenvalues, which cluster at the penalty.
        scales: Singles = np.reciprocal(penalty + _DIAGONAL_SHARE * self._squares.times(curvature))
        step, direction = np.zeros_like(residual), np.multiply(scales, residual, dtype=np.float32)
        size = first_size = _dots(residual, direction)
        for _ in range(_MOST_PRODUCTS):
            stop_if_cancelled()
            self.n_iterations += 1
            moved = self._rows.times(direction)
            if self._link == "softmax":
                moved = self._weights * means * (moved - (means * moved).sum(axis=1, keepdims=True))
            else:
                moved *= curvature
            bent = self._columns.times(moved) + penalty * direction
            rate = size / (_dots(direction, bent) + _TINY)
            step += rate * direction
            residual -= rate * bent
            scaled = np.multiply(scales, residual, dtype=np.float32)
            size, before = _dots(residual, scaled), size
            if (size <= _INNER_TOLERANCE**2 * first_size).all():
                break
            direction = scaled + size / (before + _TINY) * direction
        return step
