"""Least squares, generalised linear models, and logistic and softmax regression."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from glassfit.estimators.families import LINEAR_LOSSES
from glassfit.estimators.linear.base import LinearEstimator
from glassfit.estimators.objective import (
    LOSS_RULES,
    default_score,
    loss_named_by,
    make_loss,
    unused_loss_parameters,
)
from glassfit.estimators.parameters import AUTO, NON_NEGATIVE, NONE, POSITIVE, Rule, one_of
from glassfit.estimators.predictors import Classifier, Regressor, totals
from glassfit.estimators.training import Training
from glassfit.losses.base import Loss
from glassfit.losses.links import INVERSE_LINKS, class_probabilities
from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable
from glassfit.runtime.threads import thread_count
from glassfit.tables.frames import warn_of_misalignment
from glassfit.trace.record import Choice

if TYPE_CHECKING:
    import polars as pl

_INFINITY = Rule("infinity", lambda value: isinstance(value, float) and value == math.inf)


@storable("LinearRegressor")
class LinearRegressor(LinearEstimator, Regressor):
    """Minimises the weighted sum of squared errors plus `alpha` times the squared coefficients.

    Another `loss` puts twice its own value in the place of the squared errors. For counts and amounts that is
    the deviance, and the prediction is e to the raw score.

    Args:
        alpha: The penalty; 0 is none, and "auto" chooses by cross-validation.
        l1_ratio: The share of the penalty that is on the coefficients' sizes and not their squares, which
            makes some exactly zero: 0 is ridge, 1 the lasso, and between is the elastic net.
        loss: "squared_error", "absolute_error", "huber", "quantile", "poisson" for counts, "gamma" for
            positive amounts, or "tweedie" for amounts that are often zero.
        quantile: The quantile that the "quantile" loss predicts; the median by default. A rising list gives
            a column for each, and needs no `loss`.
        huber_delta: Where the Huber loss turns linear; "auto" is the target's typical distance from its
            median.
        power: The Tweedie loss's power, from 1 (Poisson) to 2 (gamma).
        solver: "exact" finds the optimum: directly for least squares, else by Newton's method, L-BFGS or an
            interior-point method. "gd" is gradient descent from zero, for least squares.
        fit_intercept: Whether there is an intercept. It is never penalised.
        standardize: Whether the penalty and gradient descent see number columns with a standard deviation of
            1. `coef_` is in the table's units either way.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        max_categories: The most levels of one column that get their own term; the rest share one.
        reference_levels: For category columns, by name or position, the level that gets no term and against
            which the others are measured. By default it is the commonest, or under a penalty none.
        splines: Numbers whose effect may bend, where held-out rows support it: a list of columns, True for
            all, or "auto" for all under a log link and else none.
        learning_rate: The rate of gradient descent; "auto" takes it from the curvature of the loss.
        batch_size: The most rows in one update of gradient descent; `None` is all.
        max_iter: The most steps of Newton or L-BFGS, or epochs of gradient descent, where `None` allows about
            10,000 updates.
        tol: Gradient descent stops once the gradient has shrunk by this factor. `None` goes on until only
            rounding is left (with batches, to 1e-4), and 0 takes every step. Newton and L-BFGS stop when no
            entry of the mean gradient, in standard units, is above it.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: Seeds the order of the batches; `None` draws a seed, which the trace records.

    Attributes:
        coef_: One coefficient a term, in the table's units; for a list of quantiles, (quantile, term).
        intercept_: The raw score where every term is zero.
        feature_importances_: Each column's share of how much the columns move the score.
        term_names_: What each entry of `coef_` multiplies.
        alpha_: The penalty that was used.
        deviance_: The deviance on the training rows.
        null_deviance_: That of the best constant.
        dispersion_: Pearson's statistic over the residual degrees of freedom; NaN under a penalty.
        aic_: Akaike's information criterion; NaN under a penalty.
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

    _rules = (
        LinearEstimator._rules
        | LOSS_RULES
        | {"loss": one_of(*LINEAR_LOSSES), "solver": one_of("exact", "gd")}
    )

    def __init__(
        self,
        alpha: float | str = 0.0,
        *,
        l1_ratio: float = 0.0,
        loss: str = "squared_error",
        quantile: float | Sequence[float] | None = None,
        huber_delta: float | str = "auto",
        power: float = 1.5,
        solver: str = "exact",
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        text_features: Any = "auto",
        max_categories: int = 500,
        reference_levels: dict[Any, Any] | None = None,
        splines: bool | str | Sequence[Any] = False,
        learning_rate: float | str = "auto",
        batch_size: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, exposure: Any = None
    ) -> Self:
        """Fit the coefficients.

        Args:
            X: The rows: an array, a sparse matrix, or a pandas, Polars or Arrow table.
            y: The target of each row.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.
            groups: A label for each row. With `alpha="auto"`, rows with the same label are held out together.
                Without a penalty, the standard errors are clustered by it.
            exposure: How much of each row was observed, such as years insured. `y` is then a total, and the
                model fits `y / exposure`, weighted by the exposure.

        Returns:
            The estimator itself, fitted.
        """
        return self._fit(X, y, sample_weight, groups=groups, exposure=exposure)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.solver == "gd" and self._loss_name != SquaredError.name:
            raise InputError(f"solver='gd' is for squared error, not loss={self._loss_name!r}. Leave it out.")

    @property
    def _loss_name(self) -> str:
        return str(loss_named_by(self._parameters()))

    def _make_loss(self, training: Training) -> tuple[Loss, tuple[Choice, ...]]:
        return make_loss(self._parameters(), training)

    def _is_direct(self) -> bool:
        return bool(self.solver == "exact" and self._loss_name == SquaredError.name and not self._has_lasso)

    def _unused_parameters(self) -> dict[str, str]:
        return super()._unused_parameters() | unused_loss_parameters(self._parameters())

    def predict(self, X: Any, *, exposure: Any = None) -> Floats:
        """Predict the target.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            exposure: Each row's exposure. Without it, the prediction is the rate for one unit.

        Returns:
            One prediction a row, in the target's units. For a list of quantiles, an array of (row, quantile)
            whose columns never cross.
        """
        return totals(INVERSE_LINKS[self._link](self.predict_raw(X)), X, exposure)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """scikit-learn's default score.

        Args:
            X: The rows to predict.
            y: Their true targets.
            sample_weight: A weight for each row.
            exposure: Each row's exposure, by which its predicted rate is multiplied.

        Returns:
            R squared. For a list of quantiles, the mean share of a constant's pinball loss that each saves.
        """
        warn_of_misalignment(X, y=y, sample_weight=sample_weight)
        return default_score(y, self.predict(X, exposure=exposure), sample_weight, self._quantiles)

    def predict_interval(self, X: Any, level: float = 0.95) -> "pl.DataFrame":
        """An interval for each row's target, if the noise is normal with one variance.

        It is for least squares, and is refused where `summary` withholds standard errors, as under a penalty.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            level: The share of targets that the intervals should hold.

        Returns:
            A Polars frame of `prediction`, `lower` and `upper`.
        """
        from glassfit.estimators.linear.summary import prediction_intervals

        if self._loss.name != SquaredError.name or self._has_exposure:
            raise InputError(
                "predict_interval is for least squares without an exposure. Use glassfit.fit, whose "
                "intervals come from held-out rows and suit any model."
            )
        values = self._encode(X)
        return prediction_intervals(self.model_, values, level, thread_count(self.n_jobs))

    @property
    def coef_(self) -> Floats:
        """One coefficient for each of `term_names_`, in the table's units; or a row for each quantile."""
        coef = self.model_.coef[self.model_.expansion.column_order].T.copy()
        return coef if self._quantiles else np.asarray(coef[0])

    @property
    def intercept_(self) -> Any:
        """The raw score where every term is zero; for a list of quantiles, an array of them."""
        return self.model_.intercept.copy() if self._quantiles else float(self.model_.intercept[0])


@storable("LinearClassifier")
class LinearClassifier(LinearEstimator, Classifier):
    """Minimises the weighted sum of log losses plus `alpha / 2` times the squared coefficients.

    Two classes share one score, the log odds of the second; more get one each, through softmax.

    Args:
        C: The inverse of the penalty, as in scikit-learn's `LogisticRegression`.
        alpha: The penalty itself, in place of `C`; 0 is none, and "auto" chooses on held-out rows.
        l1_ratio: The share of the penalty that is on the coefficients' sizes and not their squares, which
            makes some exactly zero: 0 is ridge, 1 the lasso, and between is the elastic net.
        solver: "newton", "lbfgs", "gd", or "auto" for the cheaper of the first two.
        fit_intercept: Whether there is an intercept. It is never penalised.
        standardize: Whether the penalty and gradient descent see number columns with a standard deviation of
            1. `coef_` is in the table's units either way.
        class_weight: A factor on the weights of each class's rows: a dict by class, or "balanced".
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        max_categories: The most levels of one column that get their own term; the rest share one.
        reference_levels: For category columns, by name or position, the level that gets no term and against
            which the others are measured. By default it is the commonest, or under a penalty none.
        splines: Numbers whose effect may bend, where held-out rows support it: a list of columns, True for
            all, or "auto" for all under a log link and else none.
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
        deviance_: The deviance on the training rows.
        null_deviance_: That of the best constant.
        dispersion_: Pearson's statistic over the residual degrees of freedom; NaN under a penalty.
        aic_: Akaike's information criterion; NaN under a penalty.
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
        l1_ratio: float = 0.0,
        solver: str = "auto",
        fit_intercept: bool = True,
        standardize: bool = True,
        class_weight: Any = None,
        categorical_features: Any = None,
        text_features: Any = "auto",
        max_categories: int = 500,
        reference_levels: dict[Any, Any] | None = None,
        splines: bool | str | Sequence[Any] = False,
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
        """The coefficients: (1, term) for two classes, else (class, term)."""
        return self.model_.coef[self.model_.expansion.column_order].T.copy()

    @property
    def intercept_(self) -> Floats:
        """The raw scores where every term is zero: one for each row of `coef_`."""
        return self.model_.intercept.copy()
