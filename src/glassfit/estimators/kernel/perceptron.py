"""The kernel perceptron."""

from typing import Any

import numpy as np

from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.perceptron import PerceptronProblem, fit_perceptron
from glassfit.estimators.families import PERCEPTRON
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup
from glassfit.estimators.parameters import BOOLEAN, whole
from glassfit.estimators.predictors import Classifier
from glassfit.estimators.training import Training
from glassfit.runtime.storable import storable
from glassfit.trace.record import Trace


@storable("KernelPerceptron")
class KernelPerceptron(KernelEstimator, Classifier):
    """The dual perceptron: each mistake adds the row's label to its coefficient, until a pass is clean.

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns) or
            "auto" (1 over the number of encoded columns).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly", and of "linear", coef0 + x.y.
        max_iter: The most epochs.
        average: Whether to predict with the coefficients' average over the whole run, which is steadier where
            the classes overlap.
        shuffle: Whether to show the rows in a new order each epoch, rather than in the table's.
        standardize: Whether number and date columns are scaled to mean 0 and standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: Seeds `shuffle`; `None` draws a seed, which the trace records.

    Attributes:
        classes_: The class labels, sorted.
        kernel_: The kernel, with the width that was used.
        support_: The numbers of the training rows that the model keeps.
        support_vectors_: Those rows, with a column for each term.
        dual_coef_: The factor on each kept row's kernel value, as (output, kept row).
        intercept_: What is added to the sum over kept rows, for each output.
        coef_: With a linear kernel, the slopes, as (output, term).
        n_iter_: The number of epochs.
        n_features_in_: The number of columns seen in `fit`.
        feature_names_in_: Their names, if the table had names.
        trace_: The record of the fit: its steps, automatic choices and findings.

    Examples:
        >>> import glassfit as gf
        >>> X, xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> gf.KernelPerceptron("poly", degree=2).fit(X, xor).predict(X).tolist()
        [0, 1, 1, 0]
    """

    _family = PERCEPTRON
    _rules = KERNEL_RULES | {"max_iter": whole(1), "average": BOOLEAN, "shuffle": BOOLEAN}

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        max_iter: int = 60,
        average: bool = False,
        shuffle: bool = False,
        standardize: bool = True,
        categorical_features: Any = None,
        text_features: Any = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        return *fit_perceptron(problem_of(training, setup, self.shuffle), self.max_iter, self.average), None


def problem_of(training: Training, setup: Setup, shuffle: bool) -> PerceptronProblem:
    return PerceptronProblem(
        setup.kernel,
        setup.features(training),
        training.target.astype(np.int64),
        np.array(training.metadata.weights),
        training.task.n_classes,
        training.seed if shuffle else None,
        training.n_threads,
    )
