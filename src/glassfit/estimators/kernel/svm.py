"""Support vector classification and regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.svm.fit import SVMProblem, fit_classes, fit_regression
from glassfit.engines.kernel.svm.pairs import PairCalibration, class_scores
from glassfit.engines.kernel.svm.smo import SMOLimits
from glassfit.estimators.families import SVM
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup
from glassfit.estimators.parameters import BOOLEAN, NON_NEGATIVE, NONE, POSITIVE, one_of, whole
from glassfit.estimators.predictors import Classifier, Regressor
from glassfit.estimators.training import Training
from glassfit.losses.regression import AbsoluteError
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.limits import require_memory
from glassfit.runtime.storable import require, storable
from glassfit.trace.record import Trace

_BYTES_A_PAIR = 2048


class _SVM(KernelEstimator):
    _family = SVM
    _rules = KERNEL_RULES | {
        "C": POSITIVE,
        "epsilon": NON_NEGATIVE,
        "tol": POSITIVE,
        "max_iter": whole(1) | whole(-1, -1)._replace(wanted="-1") | NONE,
        "cache_size": POSITIVE,
        "shrinking": BOOLEAN,
        "probability": BOOLEAN,
        "decision_function_shape": one_of("ovr", "ovo"),
    }

    def _problem(self, training: Training, setup: Setup) -> SVMProblem:
        most = None if self.max_iter is None or self.max_iter == -1 else int(self.max_iter)
        limits = SMOLimits(float(self.tol), most, self.cache_size * 2**20, bool(self.shrinking))
        n_features = setup.expansion.n_terms if setup.expansion else 1
        require_memory(24 * len(training.values) * n_features, f"An SVM on {len(training.values):,} rows")
        features, weight = setup.features(training), training.metadata.weights
        return SVMProblem(setup.kernel, features, weight, float(self.C), limits, training.n_threads)

    def _unused_parameters(self) -> dict[str, str]:
        linear = {"coef0": "in an SVM with a linear kernel, whose intercept absorbs it"}
        return super()._unused_parameters() | (linear if self.kernel == "linear" else {})


@storable("SVMRegressor")
class SVMRegressor(_SVM, Regressor):
    """Support vector regression: errors within `epsilon` are free, and larger ones cost `C` a unit.

    With `standardize`, `epsilon` and `tol` are in standard deviations of the target.

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        C: The price of each unit of error beyond `epsilon`.
        epsilon: The size of error that costs nothing.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns) or
            "auto" (1 over the number of encoded columns).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly".
        tol: The largest violation of the optimality conditions that may remain.
        max_iter: The most iterations for each machine; `None` or -1 allows 500,000 plus 500 a row.
        cache_size: Megabytes of cached kernel values for each machine.
        shrinking: Whether to set aside rows that sit firmly at a bound, and check them at the end.
        standardize: Whether number and date columns, and the target, are scaled to standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.

    Attributes:
        kernel_: The kernel, with the width that was used.
        support_: The numbers of the training rows that the model keeps.
        support_vectors_: Those rows, with a column for each term.
        dual_coef_: The factor on each kept row's kernel value, as (output, kept row).
        intercept_: What is added to the sum over kept rows, for each output.
        coef_: With a linear kernel, the slopes, as (output, term).
        n_iter_: The solver's iterations.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("body_mass_g"), table["body_mass_g"]
        >>> gf.SVMRegressor().fit(X, y).score(X, y) > 0.85
        True
    """

    _metric = AbsoluteError()  # robust to outliers, as its own loss is

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        tol: float = 1e-3,
        max_iter: int | None = None,
        cache_size: float = 200,
        shrinking: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        text_features: Any = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self._keep_parameters(locals())

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        centre, scale = self._target_scale(training)
        target = (training.target - centre) / scale
        machine, trace = fit_regression(self._problem(training, setup), target, self.epsilon)
        history = {**trace.history, "train_loss": scale * trace.history["train_loss"]}
        loss = {"name": "epsilon_insensitive", "domain": "any finite number", "raw_score": "the prediction"}
        return machine.in_units(centre, scale), replace(trace, history=history, loss=loss), None


@storable("SVMClassifier")
class SVMClassifier(_SVM, Classifier):
    """Support vector classification, with a machine for each pair of classes.

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        C: The price of a margin violation.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns) or
            "auto" (1 over the number of encoded columns).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly".
        probability: Whether to calibrate `predict_proba` by five-fold cross-validation. Predictions do not
            change.
        class_weight: A factor on the weights of each class's rows: a dict by class, or "balanced".
        decision_function_shape: "ovr" for a score a class, "ovo" for a margin a pair of classes.
        tol: The largest violation of the optimality conditions that may remain.
        max_iter: The most iterations for each machine; `None` or -1 allows 500,000 plus 500 a row.
        cache_size: Megabytes of cached kernel values for each machine.
        shrinking: Whether to set aside rows that sit firmly at a bound, and check them at the end.
        standardize: Whether number and date columns are scaled to mean 0 and standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: Seeds the folds of `probability`; `None` draws a seed, which the trace records.

    Attributes:
        classes_: The class labels, sorted.
        n_support_: How many support vectors each class has.
        kernel_: The kernel, with the width that was used.
        support_: The numbers of the training rows that the model keeps.
        support_vectors_: Those rows, with a column for each term.
        dual_coef_: The factor on each kept row's kernel value, as (output, kept row).
        intercept_: What is added to the sum over kept rows, for each output.
        coef_: With a linear kernel, the slopes, as (output, term).
        n_iter_: The solver's iterations.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> table = gf.read_table("examples/penguins.csv").drop_nulls()
        >>> X, y = table.drop("species"), table["species"]
        >>> gf.SVMClassifier(C=2.0).fit(X, y).predict(X[:2]).tolist()
        ['Adelie', 'Adelie']
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        C: float = 1.0,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        tol: float = 1e-3,
        max_iter: int | None = None,
        cache_size: float = 200,
        shrinking: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        text_features: Any = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        n_classes, labels = training.task.n_classes, training.target.astype(np.int64)
        needed = n_classes * (40 * len(labels) + _BYTES_A_PAIR * n_classes // 2)
        require_memory(needed, f"An SVM for each pair of {n_classes:,} classes", "Use KernelRidgeClassifier.")
        seed = training.seed if self.probability else None
        machine, trace, lines = fit_classes(self._problem(training, setup), labels, n_classes, seed)
        wins = "a class's wins over the others, with ties broken by margin"
        meaning = "the margin" if n_classes == 2 else wins
        trace = replace(trace, loss={"name": "hinge", "domain": "classes", "raw_score": meaning})
        return machine, trace, None if lines is None else PairCalibration(*lines.T.copy())

    def predict_raw(self, X: Any) -> Floats:
        """For two classes, the margin towards the second; for more, each class's wins, with ties broken.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            One score a row, or with three classes or more an array of (row, class).
        """
        self._check_fitted()
        return super().predict_raw(X) if len(self.classes_) == 2 else self._map_rows(X, self._raw_of_features)

    def _raw_of_features(self, features: Floats, n_threads: int) -> Floats:
        margins, n_classes = super()._raw_of_features(features, n_threads), len(self.classes_)
        return margins if n_classes == 2 else class_scores(margins, n_classes)

    def decision_function(self, X: Any) -> Floats:
        """The scores in the form that `decision_function_shape` asks for.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            What `predict_raw` gives. With "ovo" and three classes or more, a margin for each pair, (0, 1),
            (0, 2) and so on, positive for its first class.
        """
        return super().predict_raw(X) if self.decision_function_shape == "ovo" else self.predict_raw(X)

    def _wants_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True

    @available_if(_wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, with `probability=True`. The largest is that of `predict`'s class.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            An array of (row, class), in the order of `classes_`. Each row sums to 1.
        """
        machine, calibration, n_classes = self.model_.machine, self.model_.extra, len(self.classes_)
        if calibration is None:
            raise NotFittedError("This model was fitted with probability=False. Fit it again.")
        return self._map_rows(
            X, lambda features, n: calibration.probabilities(machine.raw(features, n), n_classes)
        )

    @property
    def n_support_(self) -> Ints:
        """How many support vectors each class has. `support_` lists them class by class."""
        owners = self.model_.machine.owners
        assert owners is not None
        return np.bincount(owners, minlength=len(self.classes_))

    def _n_outputs(self) -> int:
        return len(self.classes_) * (len(self.classes_) - 1) // 2

    def _check_state(self) -> None:
        super()._check_state()
        calibration = self.model_.extra
        require(self.model_.machine.owners is not None, "each support vector has a class")
        require(
            calibration is None
            or (isinstance(calibration, PairCalibration) and len(calibration.slopes) == self._n_outputs()),
            "each pair of classes has a calibration",
        )
