"""Kernel ridge regression and classification."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from glassfit.engines.kernel.centres import MemoryBudget
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge.calibration import RidgeCalibration, calibrate_ridge
from glassfit.engines.kernel.ridge.fit import RidgeSettings, fit_ridge
from glassfit.engines.kernel.rows import KernelRows
from glassfit.estimators.base import Classifier, Regressor
from glassfit.estimators.families import KERNEL_RIDGE
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import BUDGET_RULES, KERNEL_RULES, Setup, open_kernel
from glassfit.estimators.parameters import AUTO, BOOLEAN, NON_NEGATIVE, POSITIVE, Rule, one_of, whole
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require, storable
from glassfit.trace.record import Trace

_LOSS = {
    "name": "squared_error",
    "domain": "any finite number",
    "differentiated": "the loss, by the raw score",
}


def target_columns(n_classes: int, target: Floats) -> Floats:
    """Numbers as they are (`n_classes` 0); a class as 1 in its own column and -1 in the others."""
    if not n_classes:
        return target[:, None]
    return np.where(target[:, None] == np.arange(n_classes == 2, n_classes), 1.0, -1.0)


class _KernelRidge(KernelEstimator):
    _family = KERNEL_RIDGE
    _rules: ClassVar[dict[str, Rule]] = {
        **KERNEL_RULES,
        **BUDGET_RULES,
        "gamma": KERNEL_RULES["gamma"] | one_of("search"),
        "alpha": NON_NEGATIVE | AUTO,
        "fit_intercept": BOOLEAN,
        "tol": POSITIVE,
        "max_iter": whole(1),
    }
    alpha: float | str
    fit_intercept: bool
    n_centers: int | None
    max_memory: float
    tol: float
    max_iter: int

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
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, validation_rows: Any = None) -> Self:
        """`validation_rows`, a mask or row numbers, are held out to tune on, instead of each row in turn.

        Give them where rows come in groups or in time order. The final fit uses all rows either way.
        """
        return self._fit(X, y, sample_weight, validation_rows)

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        code: Callable[[Floats], Floats] = partial(target_columns, training.task.n_classes)
        validation = _validation_mask(extra[0], training)
        rows = self._rows(training, setup, code, validation)
        return self._solve_rows(rows, setup, validated=validation is not None)

    def _solve_rows(
        self, rows: KernelRows, setup: Setup, validated: bool = False
    ) -> tuple[Machine, Trace, Any]:
        """The fit itself, wherever the rows are."""
        has_width = not self._precomputed and open_kernel(self.kernel, self.degree, self.coef0)._needs_width
        classifies = isinstance(self, Classifier)
        settings = RidgeSettings(
            alpha=None if isinstance(self.alpha, str) else float(self.alpha),
            search_width=self.gamma == "search" and has_width,
            intercept=bool(self.fit_intercept),
            budget=MemoryBudget(self.n_centers, self.max_memory),
            tol=self.tol,
            max_iter=self.max_iter,
            scored=classifies,
            validated=validated,
        )
        machine, trace, held_out = fit_ridge(rows, setup.kernel, settings)
        meaning = "twice the class's probability, less 1, by least squares"
        trace = replace(trace, loss={**_LOSS, "raw_score": meaning if classifies else "the prediction"})
        return machine, trace, calibrate_ridge(held_out) if classifies and held_out else None

    @property
    def alpha_(self) -> float:
        """The penalty that was used."""
        self._check_fitted()
        return float(self.trace_.details["alpha"])


@storable("KernelRidgeRegressor")
class KernelRidgeRegressor(_KernelRidge, Regressor):
    """Least squares with a kernel and an intercept: exact on small tables, low-rank on large ones.

    Args:
        kernel: A name ("rbf", "laplacian", "matern", "linear", "poly", "precomputed"), an object from
            `glassfit.kernels`, or a function of two matrices.
        alpha: The penalty on the function's squared norm, or "auto" for the least leave-one-out error.
        gamma: For a kernel whose width is open: a number, "scale" (from the columns' spread), "auto"
            (1 over their number) or "search" (the least leave-one-out error).
        degree, coef0: The terms of "poly", (coef0 + gamma x.y)^degree, and of "linear", coef0 + x.y.
        n_centers: Approximate with at most this many centres. By default `max_memory` decides.
        max_memory: The most megabytes that the exact Gram matrix may take.
        tol, max_iter: A low-rank fit stops within `tol` of its objective, or after so many passes.
    """


@storable("KernelRidgeClassifier")
class KernelRidgeClassifier(_KernelRidge, Classifier):
    """Kernel ridge on targets of 1 for a row's class and -1 for the others, with calibrated probabilities.

    It takes the parameters of `KernelRidgeRegressor`, and `class_weight`.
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
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities calibrated on held-out scores. The largest is always that of `predict`'s class."""
        scores = self._scores(X)
        calibration: RidgeCalibration = self.model_.extra
        return calibration.probabilities(scores)

    def _check_state(self) -> None:
        super()._check_state()
        require(isinstance(self.model_.extra, RidgeCalibration), "the classifier has a calibration")


def _validation_mask(validation_rows: Any, training: Training) -> Flags | None:
    if validation_rows is None:
        return None
    mask = np.zeros(training.n_table_rows, bool)
    try:
        given = np.asarray(validation_rows)
        if given.ndim != 1 or given.min() < 0:
            raise IndexError
        mask[given] = True
    except (IndexError, TypeError, ValueError):
        raise InputError(
            f"validation_rows must be a mask of the {len(mask):,} rows of X, or some of their numbers."
        ) from None
    mask = mask[training.row_numbers]
    if mask.all() or not mask.any():
        raise InputError("validation_rows must hold some of the rows, and leave some to fit on.")
    return mask
