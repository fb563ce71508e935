"""How a regressor and a classifier turn raw scores into predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from glassfit.estimators.base import Estimator
from glassfit.estimators.task import Task
from glassfit.losses.links import class_probabilities
from glassfit.runtime.arrays import Floats
from glassfit.tables.frames import warn_of_misalignment
from glassfit.tables.targets import read_exposure


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        """Predict the target.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            One prediction a row, in the target's units.
        """
        return self.predict_raw(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """scikit-learn's default score.

        Args:
            X: The rows to predict.
            y: Their true targets.
            sample_weight: A weight for each row.

        Returns:
            R squared.
        """
        warn_of_misalignment(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))


def totals(rates: Floats, X: Any, exposure: Any) -> Floats:
    """Predictions for one unit of exposure, times each row's exposure if there is one."""
    warn_of_misalignment(X, exposure=exposure)
    amounts = read_exposure(exposure, len(rates))
    return rates if amounts is None else (rates.T * amounts).T


def log_probabilities(raw: Floats) -> Floats:
    """The logarithm of `class_probabilities`, exact even where a probability would round to 0 or 1."""
    logs: Floats = log_softmax(raw, axis=1) if raw.ndim == 2 else log_expit(np.column_stack([-raw, raw]))
    return logs


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    def decision_function(self, X: Any) -> Floats:
        """The raw score, under scikit-learn's name for it.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            For two classes one score a row, positive for the second class; else an array of (row, class).
        """
        return self.predict_raw(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class with the highest raw score.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            One of `classes_` for each row.
        """
        return self._labels(self.predict_raw(X))

    @available_if(lambda self: self._has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        """The natural logarithm of `predict_proba`, wherever there is that method.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            An array of (row, class), in the order of `classes_`.
        """
        if self._link != "identity":
            return log_probabilities(self.predict_raw(X))
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))  # type: ignore[no-any-return]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """scikit-learn's default score.

        Args:
            X: The rows to predict.
            y: Their true targets.
            sample_weight: A weight for each row.

        Returns:
            The share of rows whose class is predicted right.
        """
        warn_of_misalignment(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    @property
    def _task(self) -> Task:
        return Task(self.classes_)

    def _probabilities_of(self, raw: Floats) -> Floats:
        """What `predict_proba` makes of raw scores, for the classifiers that a study fits."""
        return class_probabilities(raw)

    def _labels(self, raw: Floats) -> NDArray[Any]:
        positions = raw.argmax(axis=1) if raw.ndim == 2 else (raw > 0).view(np.uint8)
        labels: NDArray[Any] = self.classes_.take(positions)
        return labels
