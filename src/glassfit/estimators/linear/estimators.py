"""Least squares, ridge, logistic and softmax regression."""

import math
from typing import TYPE_CHECKING, Any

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
        standardize: Whether the penalty and gradient descent see number columns with a standard deviation of
            1. `coef_` is in the table's units either way.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        max_categories: The most levels of one column that get their own term; the rest share one.
        learning_rate: The rate of gradient descent; "auto" takes it from the curvature of the loss.
        batch_size: The most rows in one update of gradient descent; `None` is all.
        max_iter: The most epochs of gradient descent; `None` allows about 10,000 updates.
        tol: Gradient descent stops once the gradient has shrunk by this factor. `None` goes on until only
            rounding is left (with batches, to 1e-4), and 0 takes every step.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: Seeds the order of the batches; `None` draws a seed, which the trace records.

    Attributes:
        coef_: One coefficient a term, in the table's units.
        intercept_: The prediction where every term is zero.
        feature_importances_: Each column's share of how much the columns move the score.
        term_names_: What each entry of `coef_` multiplies.
        alpha_: The penalty that was used.
        n_iter_: Epochs of gradient descent, or steps of another solver.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> model = gf.LinearRegressor().fit([[1], [2], [3]], [3, 5, 7])
        >>> model.coef_.round(9).tolist(), round(model.intercept_, 9)
        ([2.0], 1.0)
    """

    _rules = LinearEstimator._rules | {"solver": one_of("exact", "gd")}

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

    def predict_interval(self, X: Any, level: float = 0.95) -> "pl.DataFrame":
        """An interval for each row's target, if the noise is normal with one variance.

        It is refused where `summary` withholds standard errors, as under a penalty.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            level: The share of targets that the intervals should hold.

        Returns:
            A Polars frame of `prediction`, `lower` and `upper`.
        """
        from glassfit.estimators.linear.summary import prediction_intervals

        values = self._encode(X)
        return prediction_intervals(self.model_, values, level, thread_count(self.n_jobs))

    @property
    def coef_(self) -> Floats:
        """One coefficient for each of `term_names_`, in the table's units."""
        return self.model_.coef[:, 0].take(self.model_.expansion.column_order)

    @property
    def intercept_(self) -> float:
        """The prediction where every term is zero."""
        return float(self.model_.intercept[0])


@storable("LinearClassifier")
class LinearClassifier(LinearEstimator, Classifier):
    """Minimises the weighted sum of log losses plus `alpha / 2` times the squared coefficients.

    Two classes share one score, the log odds of the second; more get one each, through softmax.

    Args:
        C: The inverse of the penalty, as in scikit-learn's `LogisticRegression`.
        alpha: The penalty itself, in place of `C`; 0 is none, and "auto" chooses on held-out rows.
        solver: "newton", "lbfgs", "gd", or "auto" for the cheaper of the first two.
        fit_intercept: Whether there is an intercept. It is never penalised.
        standardize: Whether the penalty and gradient descent see number columns with a standard deviation of
            1. `coef_` is in the table's units either way.
        class_weight: A factor on the weights of each class's rows: a dict by class, or "balanced".
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        max_categories: The most levels of one column that get their own term; the rest share one.
        learning_rate: The rate of gradient descent; "auto" takes it from the curvature of the loss.
        batch_size: The most rows in one update of gradient descent; `None` is all.
        max_iter: The most steps of Newton or L-BFGS, or epochs of gradient descent.
        tol: Newton and L-BFGS stop when no entry of the mean gradient is above it; `None` is 1e-10 for Newton
            and 1e-7 for L-BFGS, or 1e-5 on a long table of numbers; less where the loss is small. Gradient
            descent stops once the gradient has shrunk by this factor.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: Seeds the order of the batches, and the folds of `alpha="auto"`.

    Attributes:
        classes_: The class labels, sorted.
        coef_: The coefficients, as (1, term) for two classes and (class, term) for more.
        intercept_: One intercept for each row of `coef_`.
        feature_importances_: Each column's share of how much the columns move the score.
        term_names_: What each entry of `coef_` multiplies.
        alpha_: The penalty that was used.
        n_iter_: Epochs of gradient descent, or steps of another solver.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> model = gf.LinearClassifier().fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> model.predict([[0], [5]]).tolist()
        ['no', 'yes']
    """

    _rules = LinearEstimator._rules | {
        "C": POSITIVE | _INFINITY,
        "alpha": NON_NEGATIVE | AUTO | NONE,
        "solver": one_of("auto", "newton", "lbfgs", "gd"),
    }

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
        return 1 / float(self.C) if self.alpha is None else super()._penalty()

    def _unused_parameters(self) -> dict[str, str]:
        return super()._unused_parameters() | ({} if self.alpha is None else {"C": "when alpha is given"})

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            An array of (row, class), in the order of `classes_`. Each row sums to 1.
        """
        return class_probabilities(self.predict_raw(X))

    @property
    def coef_(self) -> Floats:
        """The coefficients: (1, term) for two classes, else (class, term), summing to zero by term."""
        return self.model_.coef[self.model_.expansion.column_order].T.copy()

    @property
    def intercept_(self) -> Floats:
        """The raw scores where every term is zero: one for each row of `coef_`."""
        return self.model_.intercept.copy()
