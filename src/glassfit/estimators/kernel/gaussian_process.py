"""Gaussian process regression."""

from dataclasses import replace
from typing import Any

import numpy as np

from glassfit.engines.kernel.gaussian_process import Posterior, fit_process
from glassfit.engines.kernel.model import Machine
from glassfit.estimators.families import GAUSSIAN_PROCESS
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup
from glassfit.estimators.parameters import AUTO, NON_NEGATIVE, one_of
from glassfit.estimators.predictors import Regressor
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

    The kernel and its width say where that search starts.

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        alpha: The noise's variance, of the standardised target if `standardize` is on; "auto" learns it.
        optimizer: "fmin_l_bfgs_b", or `None` to keep the kernel exactly as given.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns) or
            "auto" (1 over the number of encoded columns).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly", and of "linear", coef0 + x.y.
        n_centers: Approximate with at most this many centres. By default `max_memory` decides.
        max_memory: The most megabytes that the exact Gram matrix may take; beyond it the fit is low-rank.
        standardize: Whether number and date columns, and the target, are scaled to standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: The seed, or a NumPy generator; `None` draws a seed, which the trace records.

    Attributes:
        noise_: The noise's standard deviation, in the target's units.
        log_marginal_likelihood_value_: Its value on the rows that the hyperparameters were fitted to.
        kernel_: The fitted kernel, amplitude included.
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
        >>> mean, deviation = gf.GaussianProcessRegressor().fit(X[::4], y[::4]).predict(X, return_std=True)
        >>> bool((abs(y.to_numpy() - mean) < 2 * deviation).mean() > 0.85)
        True
    """

    _family = GAUSSIAN_PROCESS
    _rules = KERNEL_RULES | {"alpha": NON_NEGATIVE | AUTO, "optimizer": one_of("fmin_l_bfgs_b", None)}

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
        text_features: Any = "auto",
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        centre, scale = self._target_scale(training)
        rows = self._rows(training, setup, lambda target: ((target - centre) / scale)[:, None])
        noise = None if isinstance(self.alpha, str) else float(self.alpha)
        optimise = self.optimizer is not None
        machine, trace, posterior = fit_process(rows, setup.kernel, noise, optimise, self._budget)
        details = trace.details | {"train_mse": scale * scale * trace.details["train_mse"]}
        trace = replace(trace, details=details)
        return machine.in_units(centre, scale), trace, replace(posterior, unit=scale)

    def predict(self, X: Any, return_std: bool = False, *, include_noise: bool | None = None) -> Any:
        """The posterior mean and, if asked, its standard deviation.

        Args:
            X: New rows. Columns are matched by name, or without names by position.
            return_std: Whether to return the standard deviation too.
            include_noise: Whether that is of a new observation, rather than of the function itself. By
                default noise that was learned is included and a given `alpha` is not, as in scikit-learn.

        Returns:
            One mean a row; with `return_std`, the means and the standard deviations.
        """
        if not return_std:
            return self.predict_raw(X)
        machine, posterior = self.model_.machine, self._posterior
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
        posterior: Posterior = self.model_.extra
        return posterior

    @property
    def kernel_(self) -> Kernel | None:
        """The fitted kernel, amplitude included."""
        kernel, amplitude = self.model_.machine.kernel, self._posterior.amplitude
        return kernel if kernel is None or amplitude == 1 else amplitude * kernel

    @property
    def noise_(self) -> float:
        """The noise's standard deviation, in the target's units."""
        return float(self._posterior.unit * self._posterior.noise**0.5)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The log marginal likelihood, on the rows that the hyperparameters were fitted to."""
        return float(self.trace_.history["log_marginal_likelihood"][-1])

    def _check_state(self) -> None:
        super()._check_state()
        require(isinstance(self.model_.extra, Posterior), "the process has a posterior")
        self._posterior.check(self.model_.machine)
