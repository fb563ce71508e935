"""The kernel perceptron."""

from typing import Any, ClassVar

import numpy as np

from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.perceptron import PerceptronProblem, fit_perceptron
from glassfit.estimators.base import Classifier
from glassfit.estimators.families import PERCEPTRON
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup
from glassfit.estimators.parameters import BOOLEAN, Rule, whole
from glassfit.estimators.training import Training
from glassfit.runtime.storable import storable
from glassfit.trace.record import Trace


@storable("KernelPerceptron")
class KernelPerceptron(KernelEstimator, Classifier):
    """The dual perceptron: each mistake adds the row's label to its coefficient, until a pass is clean.

    Args:
        kernel, gamma, degree, coef0: As for `SVMClassifier`.
        max_iter: The most epochs.
        average: Predict with the coefficients' average over the whole run, which is steadier where the
            classes overlap.
        shuffle: Show the rows in a new order each epoch, rather than in the table's.
    """

    _family = PERCEPTRON
    _rules: ClassVar[dict[str, Rule]] = {
        **KERNEL_RULES,
        "max_iter": whole(1),
        "average": BOOLEAN,
        "shuffle": BOOLEAN,
    }
    max_iter: int
    average: bool
    shuffle: bool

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
