"""Gaussian process regression."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from glassfit.engines.kernel.centres import MemoryBudget
from glassfit.engines.kernel.gaussian_process import Posterior, fit_process
from glassfit.engines.kernel.model import Machine
from glassfit.estimators.base import Regressor
from glassfit.estimators.families import GAUSSIAN_PROCESS
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import BUDGET_RULES, KERNEL_RULES, Setup
from glassfit.estimators.parameters import AUTO, NON_NEGATIVE, Rule, one_of
from glassfit.estimators.training import Training
from glassfit.kernels import Kernel
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require, storable
from glassfit.runtime.threads import thread_count
from glassfit.trace.record import Trace


@storable("GaussianProcessRegressor")
class GaussianProcessRegressor(KernelEstimator, Regressor):
    """A Gaussian process whose widths, amplitude and noise maximise the marginal likelihood.

    Args:
        kernel, gamma, degree, coef0: As for `KernelRidgeRegressor`; they say where the search starts.
        alpha: The noise's variance, of the standardised target if `standardize` is on; or "auto".
        optimizer: `None` keeps the kernel exactly as given.
        n_centers, max_memory: As for `KernelRidgeRegressor`.
    """

    _family = GAUSSIAN_PROCESS
    _rules: ClassVar[dict[str, Rule]] = {
        **KERNEL_RULES,
        **BUDGET_RULES,
        "alpha": NON_NEGATIVE | AUTO,
        "optimizer": one_of("fmin_l_bfgs_b", None),
    }
    alpha: float | str
    optimizer: str | None
    n_centers: int | None
    max_memory: float

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        alpha: float | str = "auto",
        optimizer: str | None = "fmin_l_bfgs_b",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        n_centers: int | None = None,
        max_memory: float = 256,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        centre, scale = self._target_scale(training)
        rows = self._rows(training, setup, lambda target: ((target - centre) / scale)[:, None])
        noise = None if isinstance(self.alpha, str) else float(self.alpha)
        budget = MemoryBudget(self.n_centers, self.max_memory)
        machine, trace, posterior = fit_process(rows, setup.kernel, noise, self.optimizer is not None, budget)
        details = trace.details | {"train_mse": scale * scale * trace.details["train_mse"]}
        return (
            machine.in_units(centre, scale),
            replace(trace, details=details),
            replace(posterior, unit=scale),
        )

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool | None = None) -> Any:
        """The posterior mean and, with `return_std`, its standard deviation.

        That is of a new observation with `include_noise`, and else of the function itself. By default
        noise that was learned is included and a given `alpha` is not, as in scikit-learn.
        """
        if not return_std:
            return self.predict_raw(X)
        machine, posterior = self._machine, self._posterior
        if machine.kernel is None:
            raise InputError(
                "return_std needs each new row's kernel with itself, which a precomputed X lacks."
            )
        posterior.prepare(machine, thread_count(self.n_jobs))
        if include_noise is None:
            include_noise = self.trace_.settings.get("alpha") == "auto"

        def moments(features: Floats, n_threads: int) -> Floats:
            variances = posterior.variances(machine, features, n_threads) + include_noise * posterior.noise
            return np.column_stack([machine.raw(features, n_threads), posterior.unit * np.sqrt(variances)])

        mean, deviation = self._map_rows(X, moments).T.copy()
        return mean, deviation

    @property
    def _posterior(self) -> Posterior:
        self._check_fitted()
        posterior: Posterior = self.model_.extra
        return posterior

    @property
    def kernel_(self) -> Kernel | None:
        """The fitted kernel, amplitude included."""
        kernel, amplitude = self._machine.kernel, self._posterior.amplitude
        return kernel if kernel is None or amplitude == 1 else amplitude * kernel

    @property
    def noise_(self) -> float:
        """The noise's standard deviation, in the target's units."""
        return float(self._posterior.unit * self._posterior.noise**0.5)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """On the rows that the hyperparameters were fitted to."""
        self._check_fitted()
        return float(self.trace_.history["log_marginal_likelihood"][-1])

    def _check_state(self) -> None:
        super()._check_state()
        require(isinstance(self.model_.extra, Posterior), "the process has a posterior")
        self._posterior.check(self._machine)
