"""Absolute, quantile and Huber loss as one kind: the loss of a residual whose slope is held within bounds."""

from dataclasses import dataclass, replace

import numpy as np

from glassfit.losses.base import Loss
from glassfit.losses.regression import Huber
from glassfit.runtime.arrays import Floats


@dataclass(frozen=True)
class BoundedSlope(Loss):
    """The largest `a r - softness ((a - m)^2 - m^2) / 2` for a slope a from `low` to `high`, with middle m.

    Each output has its own bounds. Without softness it is a pinball loss. With some, its kink is rounded
    evenly on both sides of r = 0, and only then has it the derivatives below.
    """

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    softness: float = 0.0

    @classmethod
    def of(cls, loss: Loss) -> "BoundedSlope":
        if isinstance(loss, Huber):
            return cls((-loss.delta,), (loss.delta,), 1.0)
        levels = loss._quantiles
        return cls(tuple(level - 1 for level in levels), levels) if levels else cls((-1.0,), (1.0,))

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        return len(self.lows)

    @property
    def report_factor(self) -> float:  # type: ignore[override]
        return 1 / len(self.lows)

    @property
    def spread(self) -> float:
        """From the least slope to the greatest, which is the same for every output."""
        return self.highs[0] - self.lows[0]

    def rounded(self, width: float) -> "BoundedSlope":
        """Quadratic over at least that width of residuals."""
        return replace(self, softness=max(self.softness, width / self.spread))

    def _parts(self, y: Floats, raw: Floats, floor: float = 0.0) -> tuple[Floats, Floats, Floats]:
        """The value, gradient and hessian, as (output, row) like `raw`.

        Where the loss is linear, Newton's step would be endless. So there the hessian is `floor` times the
        weight of reweighted least squares.
        """
        lows, highs = np.array(self.lows)[:, None], np.array(self.highs)[:, None]
        middles, residuals = (lows + highs) / 2, y - raw
        free = residuals / self.softness + middles
        slopes = np.clip(free, lows, highs)
        values = slopes * (residuals - self.softness * (slopes / 2 - middles))
        outside = floor * self.spread / np.maximum(2 * np.abs(free - middles), self.spread)
        return values, -slopes, np.where(slopes == free, 1.0, outside) / self.softness

    def value(self, y: Floats, raw: Floats) -> Floats:
        return np.asarray(self._parts(y, raw.T)[0].sum(axis=0))

    def gradient(self, y: Floats, raw: Floats) -> Floats:
        return self._parts(y, raw.T)[1].T.reshape(raw.shape)

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        return self._parts(y, raw.T)[2].T.reshape(raw.shape)
