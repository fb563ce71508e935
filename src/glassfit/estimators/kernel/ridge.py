"""Kernel ridge regression and classification."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from glassfit.engines.kernel.metric.scaling import TermKinds
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge.calibration import RidgeCalibration, calibrate_ridge
from glassfit.engines.kernel.ridge.fit import RidgeSettings, fit_ridge
from glassfit.engines.kernel.rows import KernelRows
from glassfit.estimators.families import KERNEL_RIDGE
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup, open_kernel
from glassfit.estimators.parameters import AUTO, BOOLEAN, NON_NEGATIVE, POSITIVE, one_of, whole
from glassfit.estimators.predictors import Classifier, Regressor
from glassfit.estimators.training import Training, read_validation_rows
from glassfit.kernels.distance import DistanceKernel
from glassfit.kernels.learned import LearnedKernel
from glassfit.losses import Loss, SquaredError
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require, storable
from glassfit.tables.expansion import MISSING_SLOT, Expansion
from glassfit.trace.record import Trace

_LOSS = {"name": SquaredError.name, "domain": Loss.domain, "differentiated": Loss.differentiated}
_LOG_ODDS = {"link": "logit", "raw_score": "the second class's log odds, calibrated from least squares"}
_LOG_PROBABILITIES = {
    "link": "softmax",
    "raw_score": "the class's log probability up to a constant, calibrated from least squares",
}


def target_columns(n_classes: int, target: Floats) -> Floats:
    """Numbers as they are (`n_classes` 0); a class as 1 in its own column and -1 in the others."""
    if not n_classes:
        return target[:, None]
    return np.where(target[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)


def _term_kinds(expansion: Expansion) -> TermKinds:
    indicators = dict(
        zip(expansion.coded, expansion.lookup[expansion.starts[:-1] + MISSING_SLOT], strict=True)
    )
    numbers = enumerate(expansion.sources[: expansion.n_numbers])
    missing = [(term, indicators[column]) for term, column in numbers if column in indicators]
    return TermKinds(expansion.n_numbers, np.array(missing, np.int64).reshape(-1, 2))


class _KernelRidge(KernelEstimator):
    _family = KERNEL_RIDGE
    _rules = KERNEL_RULES | {
        "gamma": KERNEL_RULES["gamma"] | one_of("search"),
        "alpha": NON_NEGATIVE | AUTO,
        "fit_intercept": BOOLEAN,
        "learn_metric": BOOLEAN,
        "tol": POSITIVE,
        "max_iter": whole(1),
    }

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        alpha: float | str = 1.0,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        n_centers: int | None = None,
        max_memory: float = 256,
        tol: float = 1e-6,
        max_iter: int = 50,
        standardize: bool = True,
        categorical_features: Any = None,
        text_features: Any = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
        learn_metric: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, validation_rows: Any = None) -> Self:
        """Fit the model, first choosing any penalty or width that is left to a search.

        Args:
            X: The rows: an array, or a pandas, Polars or Arrow table.
            y: The target of each row.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.
            validation_rows: A mask or row numbers to hold out for that search, instead of each row in turn.
                Give them where rows come in groups or in time order. The final fit uses all rows either way.

        Returns:
            The estimator itself, fitted.
        """
        return self._fit(X, y, sample_weight, validation_rows)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.learn_metric and (
            self._precomputed
            or not isinstance(open_kernel(self.kernel, self.degree, self.coef0), DistanceKernel)
        ):
            raise InputError(
                f"learn_metric learns a kernel of distances between rows, so it cannot use "
                f"kernel={self.kernel!r}. Leave one of them out."
            )

    def _unused_parameters(self) -> dict[str, str]:
        unused = super()._unused_parameters()
        if self.learn_metric:
            names = (
                "kernel",
                "degree",
                "coef0",
                "standardize",
                *(() if self.gamma == "search" else ("gamma",)),
            )
            unused |= dict.fromkeys(names, "with learn_metric=True, which learns its own kernel and scales")
        return unused

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        validation = read_validation_rows(extra[0], training)
        if validation is not None and np.min(extra[0]) < 0:
            raise InputError("validation_rows must not hold a negative row number.")
        rows = self._rows(training, setup, partial(target_columns, training.task.n_classes), validation)
        return self._solve_rows(rows, setup, validated=validation is not None)

    def _solve_rows(
        self, rows: KernelRows, setup: Setup, validated: bool = False
    ) -> tuple[Machine, Trace, Any]:
        """The fit itself, wherever the rows are."""
        has_width = not self._precomputed and open_kernel(self.kernel, self.degree, self.coef0)._needs_width
        classifies = isinstance(self, Classifier)
        # The default penalty suits the default kernel. A learned one is much wider, and needs its own.
        is_open = isinstance(self.alpha, str) or (
            self.learn_metric and self.alpha == self._defaults()["alpha"]
        )
        settings = RidgeSettings(
            alpha=None if is_open else float(self.alpha),
            search_width=self.gamma == "search" and has_width,
            intercept=bool(self.fit_intercept),
            budget=self._budget,
            tol=self.tol,
            max_iter=self.max_iter,
            scored=classifies,
            validated=validated,
            metric_terms=_term_kinds(setup.expansion) if self.learn_metric and setup.expansion else None,
        )
        machine, trace, held_out = fit_ridge(rows, setup.kernel, settings)
        meaning = "twice the class's probability, less 1, by least squares"
        loss = {**_LOSS, "raw_score": meaning if classifies else "the prediction"}
        if classifies and self.learn_metric:
            loss |= _LOG_ODDS if machine.n_outputs == 1 else _LOG_PROBABILITIES
        trace = replace(trace, loss=loss)
        return machine, trace, calibrate_ridge(held_out) if classifies and held_out else None

    @property
    def alpha_(self) -> float:
        """The penalty that was used."""
        return float(self.trace_.details["alpha"])

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the learned distance between rows. It exists only with `learn_metric`."""
        kernel, expansion = self.kernel_, self.model_.expansion
        if expansion is None or not isinstance(kernel, LearnedKernel):
            raise AttributeError("feature_importances_ is defined only after a fit with learn_metric=True.")
        shares = np.bincount(expansion.sources, kernel.importances[: expansion.n_terms], expansion.n_columns)
        return self.schema_.by_column(shares / (shares.sum() or 1.0))


@storable("KernelRidgeRegressor")
class KernelRidgeRegressor(_KernelRidge, Regressor):
    """Least squares with a kernel and an intercept: exact on small tables, low-rank on large ones.

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        alpha: The penalty on the function's squared norm, or "auto" for the least leave-one-out error.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns), "auto"
            (1 over the number of encoded columns) or "search" (the least leave-one-out error).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly", and of "linear", coef0 + x.y.
        fit_intercept: Whether there is an intercept. It is never penalised.
        n_centers: Approximate with at most this many centres. By default `max_memory` decides.
        max_memory: The most megabytes that the exact Gram matrix may take; beyond it the fit is low-rank.
        tol: A low-rank fit stops once it is within this share of its objective.
        max_iter: The most passes over the rows of a low-rank fit.
        standardize: Whether number and date columns are scaled to mean 0 and standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: The seed, or a NumPy generator; `None` draws a seed, which the trace records.
        learn_metric: Learn which columns and directions matter, from the fit's own gradients. The kernel and
            its width are then learned, and so is `alpha` if it is left at 1.

    Attributes:
        alpha_: The penalty that was used.
        kernel_: The kernel, with the width that was used.
        support_: The numbers of the training rows that the model keeps.
        support_vectors_: Those rows, with a column for each term.
        dual_coef_: The factor on each kept row's kernel value, as (output, kept row).
        intercept_: What is added to the sum over kept rows, for each output.
        coef_: With a linear kernel, the slopes, as (output, term).
        feature_importances_: With `learn_metric`, each column's share of the learned distance.
        n_iter_: The solver's iterations.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("body_mass_g"), table["body_mass_g"]
        >>> gf.KernelRidgeRegressor(alpha="auto").fit(X, y).score(X, y) > 0.85
        True
    """


@storable("KernelRidgeClassifier")
class KernelRidgeClassifier(_KernelRidge, Classifier):
    """Kernel ridge on targets of 1 for a row's class and -1 for the others, with calibrated probabilities.

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        alpha: The penalty on the function's squared norm, or "auto" for the least leave-one-out error.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns), "auto"
            (1 over the number of encoded columns) or "search" (the least leave-one-out error).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly", and of "linear", coef0 + x.y.
        fit_intercept: Whether there is an intercept. It is never penalised.
        class_weight: A factor on the weights of each class's rows: a dict by class, or "balanced".
        n_centers: Approximate with at most this many centres. By default `max_memory` decides.
        max_memory: The most megabytes that the exact Gram matrix may take; beyond it the fit is low-rank.
        tol: A low-rank fit stops once it is within this share of its objective.
        max_iter: The most passes over the rows of a low-rank fit.
        standardize: Whether number and date columns are scaled to mean 0 and standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: The seed, or a NumPy generator; `None` draws a seed, which the trace records.
        learn_metric: Learn which columns and directions matter, from the fit's own gradients. The kernel and
            its width are then learned, and so is `alpha` if it is left at 1.

    Attributes:
        classes_: The class labels, sorted.
        alpha_: The penalty that was used.
        kernel_: The kernel, with the width that was used.
        support_: The numbers of the training rows that the model keeps.
        support_vectors_: Those rows, with a column for each term.
        dual_coef_: The factor on each kept row's kernel value, as (output, kept row).
        intercept_: What is added to the sum over kept rows, for each output.
        coef_: With a linear kernel, the slopes, as (output, term).
        feature_importances_: With `learn_metric`, each column's share of the learned distance.
        n_iter_: The solver's iterations.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("species"), table["species"]
        >>> gf.KernelRidgeClassifier().fit(X, y).predict_proba(X[:2]).shape
        (2, 3)
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        alpha: float | str = 1.0,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_centers: int | None = None,
        max_memory: float = 256,
        tol: float = 1e-6,
        max_iter: int = 50,
        standardize: bool = True,
        categorical_features: Any = None,
        text_features: Any = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
        learn_metric: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities calibrated on held-out scores. The largest is always that of `predict`'s class.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            An array of (row, class), in the order of `classes_`. Each row sums to 1.
        """
        return self._probabilities_of(self.predict_raw(X))

    def _raw_of_features(self, features: Floats, n_threads: int) -> Floats:
        """With a learned metric the raw score is calibrated, and so means what the other families' does."""
        calibration: RidgeCalibration = self.model_.extra
        scores = super()._raw_of_features(features, n_threads)
        return scores if self._link == "identity" else calibration.log_odds(scores)

    def _scores(self, X: Any) -> Floats:
        return self._map_rows(X, self._raw_of_features)

    def _probabilities_of(self, raw: Floats) -> Floats:
        calibration: RidgeCalibration = self.model_.extra
        if self._link != "identity":
            return super()._probabilities_of(raw)
        return calibration.probabilities(raw[:, None] if raw.ndim == 1 else raw)

    def _check_state(self) -> None:
        super()._check_state()
        require(isinstance(self.model_.extra, RidgeCalibration), "the classifier has a calibration")
