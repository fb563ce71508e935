"""A loss scores one row's raw score against its target. Other layers ask it for its traits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassfit.losses.links import INVERSE_LINKS, LINKS
from glassfit.losses.passes import NO_PASS
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError

# Stands for "every row weighs 1" in loops, which would compile a second time for `None`.
UNWEIGHTED: Floats = np.empty(0)

Parameters = Mapping[str, Any]
Chosen = dict[str, tuple[Any, str]]  # the value and the reason for each parameter that was left open


class Loss(ABC):
    """What a fit minimises. Subclass it with `value` and `gradient`; everything else has a default.

    Attributes:
        name: Its name in messages and in the trace.
        domain: The targets that it accepts, in words; `accepts` tests for them.
        raw_score: What the raw score means.
        differentiated: What the gradient is a gradient of.
        link: "identity", "log", "logit", "softmax" or "sort": how raw scores become a prediction.
        n_outputs: The raw scores of a row: 1, or one for each class or quantile.
        report_factor: A trace reports the mean value times this.

    Examples:
        >>> import numpy as np
        >>> import glassfit as gf
        >>> class LogCosh(gf.losses.Loss):
        ...     def value(self, y, raw):
        ...         return np.logaddexp(raw - y, y - raw) - np.log(2)
        ...
        ...     def gradient(self, y, raw):
        ...         return np.tanh(raw - y)
        >>> gf.losses.check_gradient(LogCosh()).passed
        True
    """

    name = "custom"
    domain = "any finite number"
    raw_score = "the prediction itself"
    differentiated = "the loss, by the raw score"
    link = "identity"
    n_outputs = 1
    report_factor = 1.0
    _pass = NO_PASS  # the compiled pass that does what `_evaluate` does, for a loss that takes Newton steps
    _parameter_names: tuple[str, ...] = ()  # the estimator's parameters that only this loss reads
    _fits_from_sums = False  # sums over rows give its best constant and its leaves, as a cluster needs
    _metric_name = "loss"  # the study's metric that reports it

    @abstractmethod
    def value(self, y: Floats, raw: Floats) -> Floats:
        """Each row's loss.

        Args:
            y: The targets, one a row.
            raw: The raw scores: one a row, or (row, output) where `n_outputs` is above 1.

        Returns:
            One loss a row.
        """

    @abstractmethod
    def gradient(self, y: Floats, raw: Floats) -> Floats:
        """The derivative by the raw score. Its negative is the pseudo-residual.

        Args:
            y: The targets, one a row.
            raw: The raw scores: one a row, or (row, output) where `n_outputs` is above 1.

        Returns:
            An array of the shape of `raw`.
        """

    def hessian(self, y: Floats, raw: Floats) -> Floats:
        """The second derivative (the diagonal, for several outputs). `Loss` gives 1: gradient steps.

        Args:
            y: The targets, one a row.
            raw: The raw scores: one a row, or (row, output) where `n_outputs` is above 1.

        Returns:
            An array of the shape of `raw`.
        """
        return np.ones_like(raw)

    def accepts(self, y: Floats) -> Flags:
        """Which targets lie in the loss's domain.

        Args:
            y: The targets, one a row.

        Returns:
            True or false for each row.
        """
        return np.isfinite(y)

    def predict(self, raw: Floats) -> Floats:
        """Turn raw scores into predictions, by the inverse of `link`.

        Args:
            raw: The raw scores: one a row, or (row, output) where `n_outputs` is above 1.

        Returns:
            An array of the shape of `raw`.
        """
        return INVERSE_LINKS[self.link](raw)

    def best_constant(self, y: Floats, weight: Floats | None = None) -> Floats:
        """The constant raw score with the least total loss. Boosting starts from it.

        Args:
            y: The targets, one a row.
            weight: A weight for each row; `None` is 1 for all.

        Returns:
            An array with one score for each output.
        """
        from scipy.optimize import brentq

        def slope(constant: float) -> float:
            return float(np.average(self.gradient(y, np.full(len(y), constant)), weights=weight))

        low, high = (y.min(), y.max()) if self.link == "identity" else (-1.0, 1.0)
        for _ in range(64):
            if slope(low) <= 0 <= slope(high):
                return np.array([brentq(slope, low, high, xtol=1e-14 * (high - low) or 1e-300)])
            width = high - low or 1.0
            low, high = low - width, high + width
        raise InputError(f"The {self.name} loss has no lowest point: its gradient never changes sign.")

    def mean(self, y: Floats, raw: Floats, weight: Floats | None = None) -> float:
        """The figure that a trace reports.

        Args:
            y: The targets, one a row.
            raw: The raw scores: one a row, or (row, output) where `n_outputs` is above 1.
            weight: A weight for each row; `None` is 1 for all.

        Returns:
            The weighted mean of `value`, times `report_factor`.
        """
        return self.report_factor * float(np.average(self.value(y, raw), weights=weight))

    def describe(self) -> dict[str, str]:
        """The loss in words, as `trace_.loss` holds it.

        Returns:
            A dict of `name`, `domain`, `raw_score`, `differentiated` and `link`.
        """
        return {key: getattr(self, key) for key in ("name", "domain", "raw_score", "differentiated", "link")}

    @classmethod
    def _from_parameters(
        cls, parameters: Parameters, y: Floats, weight: Floats | None
    ) -> tuple["Loss", Chosen]:
        """The loss that an estimator's parameters describe."""
        return cls(), {}

    @property
    def _metric(self) -> "Loss | None":
        """The loss by which the checks judge a model fitted with this one; `None` for the task's own."""
        return None

    @property
    def _quantiles(self) -> tuple[float, ...]:
        """The quantiles that it predicts, if it is a pinball loss."""
        return ()

    @property
    def _middle(self) -> int:
        """The output that stands for all: of several quantiles, the one nearest to the median."""
        return int(np.abs(np.subtract(self._quantiles or 0.5, 0.5)).argmin())

    @property
    def _label(self) -> str:
        """Its name in a sentence."""
        return self.name.replace("_", " ")

    def _row_losses(self, y: Floats, predicted: Floats) -> Floats:
        """Each row's loss as it is reported. This and the next two deal in predictions, not raw scores."""
        return self.report_factor * self.value(y, LINKS[self.link](predicted))

    def _residuals(self, y: Floats, predicted: Floats) -> Floats:
        """What is left to predict. It averages zero wherever the prediction is the best possible."""
        return -self.gradient(y, LINKS[self.link](predicted))

    def _baseline(self, y: Floats, weight: Floats | None) -> Floats:
        """The best constant prediction."""
        return np.asarray(self.predict(self.best_constant(y, weight))[0])

    def _evaluate(self, y: Floats, raw: Floats, weight: Floats, out: Floats, start: int, stop: int) -> float:
        """What the engines call: one pass over rows `start` to `stop`; returns their weighted total value.

        `raw` is laid out as (output, row). `out` is (output, row, 2) and receives each row's
        unweighted gradient and hessian. `weight` may be `UNWEIGHTED`.
        """
        rows = slice(start, stop)
        scores = raw[0, rows] if self.n_outputs == 1 else raw[:, rows].T
        out[:, rows, 0] = np.transpose(self.gradient(y[rows], scores))
        out[:, rows, 1] = np.transpose(self._curvature(y[rows], scores))
        values = self.value(y[rows], scores)
        return float(np.sum(values * weight[rows] if len(weight) else values))

    @property
    def _pass_parameters(self) -> Floats:
        """What its compiled pass needs to know, as a matrix."""
        return np.empty((0, 0))

    def _curvature(self, y: Floats, raw: Floats) -> Floats:
        """What a tree's split search takes for the hessian."""
        return np.maximum(self.hessian(y, raw), 0.0)

    def _leaf_steps(self, gradient: Floats, hessian: Floats) -> Floats:
        """The best change of raw score for leaves with these sums: here, a Newton step."""
        return -gradient / hessian

    def _exposure_unit(self, mean_exposure: float) -> float:
        """What boosting divides exposures by, so that a penalty means the same for days as for years."""
        return mean_exposure
