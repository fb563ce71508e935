"""The measure: the loss by which the checks judge a prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats

_LEAST_PROBABILITY = 1e-15
_LARGEST_ERROR = 1e140  # a diverged model's errors still square and sum to a finite number


@dataclass(frozen=True)
class Measure:
    """Squared error; the pinball loss at `quantile`; or for classes, log loss or the error rate."""

    n_classes: int = 0
    has_probabilities: bool = True
    quantile: float | None = None

    @property
    def name(self) -> str:
        if self.n_classes:
            return "log loss" if self.has_probabilities else "error rate"
        return {None: "squared error", 0.5: "absolute error"}.get(self.quantile, "quantile loss")

    def losses(self, target: Floats, predicted: Floats) -> Floats:
        """Each row's loss."""
        losses: Floats
        if not self.n_classes:
            errors = np.clip(target - predicted, -_LARGEST_ERROR, _LARGEST_ERROR)
            if self.quantile is None:
                return errors**2
            losses = errors * (self.quantile - (errors < 0)) * (2 if self.quantile == 0.5 else 1)
        elif self.has_probabilities:
            given = predicted[np.arange(len(target)), target.astype(np.intp)]
            losses = -np.log(np.clip(given, _LEAST_PROBABILITY, 1))
        else:
            losses = (predicted.argmax(axis=1) != target).astype(float)
        return losses

    def residuals(self, target: Floats, predicted: Floats) -> Floats:
        """What is left to predict. It averages zero wherever the prediction is the best possible."""
        if self.n_classes:
            return np.asarray(np.eye(self.n_classes)[target.astype(np.intp)] - predicted)
        if self.quantile is None:
            return np.clip(target - predicted, -_LARGEST_ERROR, _LARGEST_ERROR)
        return np.asarray(self.quantile - (target < predicted) - 0.5 * (target == predicted))

    def best_constant(self, target: Floats, weight: Floats) -> Any:
        if self.n_classes:
            return np.bincount(target.astype(np.intp), weight, self.n_classes) / weight.sum()
        if self.quantile is None:
            return np.average(target, weights=weight)
        return np.quantile(target, self.quantile, weights=weight, method="inverted_cdf")

    def constant_loss(self, target: Floats, weight: Floats) -> float:
        """The mean loss of the best constant for these very rows."""
        constant = self.best_constant(target, weight)
        constants = np.broadcast_to(constant, (len(target), *np.shape(constant)))
        return float(np.average(self.losses(target, constants), weights=weight))
