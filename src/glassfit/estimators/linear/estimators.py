"""Least squares, ridge, logistic and softmax regression."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

from glassfit.estimators.base import Classifier, Regressor
from glassfit.estimators.linear.base import LinearEstimator
from glassfit.estimators.parameters import AUTO, NON_NEGATIVE, NONE, POSITIVE, Rule, one_of
from glassfit.losses.links import class_probabilities
from glassfit.runtime.arrays import Floats
from glassfit.runtime.storable import storable
from glassfit.runtime.threads import thread_count

if TYPE_CHECKING:
    import polars as pl

_INFINITY = Rule("infinity", lambda value: isinstance(value, float) and value == math.inf)


@storable("LinearRegressor")
class LinearRegressor(LinearEstimator, Regressor):
    """Minimises the weighted sum of squared errors plus `alpha` times the squared coefficients.

    Args:
        alpha: The ridge penalty; 0 is least squares, and "auto" chooses by cross-validation.
        solver: "exact", or "gd" for gradient descent from zero.
        fit_intercept: Whether there is an intercept. It is never penalised.
        standardize: Whether the penalty and gradient descent see number columns with a standard
            deviation of 1. `coef_` is in the user's units either way.
        categorical_features: Columns to treat as categories besides those that hold text.
        max_categories: The most levels of one column that get their own term; the rest share one.
        learning_rate: The rate of gradient descent; "auto" takes it from the curvature of the data.
        batch_size: The rows of one update of gradient descent; `None` is all.
        max_iter: The most epochs of gradient descent; `None` allows about 10,000 updates.
        tol: Gradient descent stops once the gradient has shrunk by this factor. `None` goes on until
            only rounding is left (with batches, to 1e-4), and 0 takes every step.
        n_jobs: Threads; -1 is all cores. The result does not depend on it.
        random_state: Seeds the order of the batches.
    """

    _rules: ClassVar[dict[str, Rule]] = LinearEstimator._rules | {"solver": one_of("exact", "gd")}
    alpha: float | str

    def __init__(
        self,
        alpha: float | str = 0.0,
        *,
        solver: str = "exact",
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        max_categories: int = 500,
        learning_rate: float | str = "auto",
        batch_size: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _penalty(self) -> float | None:
        return None if self.alpha == "auto" else float(self.alpha)

    def predict_interval(self, X: Any, level: float = 0.95) -> "pl.DataFrame":
        """`prediction`, `lower` and `upper` for each row's target, if the noise is normal and even."""
        from glassfit.estimators.linear.summary import prediction_intervals

        values = self._encode(X)
        return prediction_intervals(self.model_, values, level, thread_count(self.n_jobs))

    @property
    def coef_(self) -> Floats:
        self._check_fitted()
        return self.model_.coef[:, 0].copy()

    @property
    def intercept_(self) -> float:
        self._check_fitted()
        return float(self.model_.intercept[0])


@storable("LinearClassifier")
class LinearClassifier(LinearEstimator, Classifier):
    """Minimises the weighted sum of log losses plus `alpha / 2` times the squared coefficients.

    Two classes share one score, the log odds of the second; more get one each, through softmax.
    The parameters not listed here are those of `LinearRegressor`.

    Args:
        C: The inverse of the penalty, as in scikit-learn's `LogisticRegression`.
        alpha: The penalty itself, in place of `C`; 0 is none, and "auto" chooses on held-out rows.
        solver: "newton", "lbfgs", "gd", or "auto" for the cheaper of the first two.
        class_weight: A dict by class, or "balanced".
        max_iter: The most steps of Newton or L-BFGS, or epochs of gradient descent.
        tol: Newton and L-BFGS stop when no entry of the mean gradient is above it; `None` is 1e-10
            for Newton and 1e-7 for L-BFGS, or 1e-5 on a long table of numbers; less where the loss is small.
        random_state: Seeds the order of the batches, and the folds of `alpha="auto"`.
    """

    _rules: ClassVar[dict[str, Rule]] = LinearEstimator._rules | {
        "C": POSITIVE | _INFINITY,
        "alpha": NON_NEGATIVE | AUTO | NONE,
        "solver": one_of("auto", "newton", "lbfgs", "gd"),
    }
    C: float
    alpha: float | str | None

    def __init__(
        self,
        *,
        C: float = 1.0,
        alpha: float | str | None = None,
        solver: str = "auto",
        fit_intercept: bool = True,
        standardize: bool = True,
        class_weight: Any = None,
        categorical_features: Any = None,
        max_categories: int = 500,
        learning_rate: float | str = "auto",
        batch_size: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _penalty(self) -> float | None:
        if self.alpha is None:
            return 1 / float(self.C)
        return None if self.alpha == "auto" else float(self.alpha)

    def _unused_parameters(self) -> dict[str, str]:
        return super()._unused_parameters() | ({} if self.alpha is None else {"C": "when alpha is given"})

    def predict_proba(self, X: Any) -> Floats:
        return class_probabilities(self.predict_raw(X))

    @property
    def coef_(self) -> Floats:
        """(1, term) for two classes, else (class, term), summing to zero over the classes."""
        self._check_fitted()
        return self.model_.coef.T.copy()

    @property
    def intercept_(self) -> Floats:
        self._check_fitted()
        return self.model_.intercept.copy()
