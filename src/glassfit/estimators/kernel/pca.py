"""Kernel principal components."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin

from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.pca import fit_pca
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup
from glassfit.estimators.parameters import NONE, whole
from glassfit.estimators.training import Training
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable
from glassfit.trace.record import Trace


@storable("KernelPCA")
class KernelPCA(TransformerMixin, KernelEstimator):  # type: ignore[misc]
    """Each row's place along the axes of greatest variance in a kernel's feature space.

    Args:
        n_components: How many axes; `None` keeps all that have any variance.
        kernel: "rbf", "laplacian", "matern", "linear", "poly" or "precomputed"; an object from
            `glassfit.kernels`; or a function of two matrices that returns their Gram matrix.
        gamma: A width that the kernel leaves open: a number, "scale" (from the spread of the columns) or
            "auto" (1 over the number of encoded columns).
        degree: The degree of "poly", (coef0 + gamma x.y)^degree.
        coef0: The constant term of "poly", and of "linear", coef0 + x.y.
        n_centers: Approximate with at most this many centres. By default `max_memory` decides.
        max_memory: The most megabytes that the exact Gram matrix may take; beyond it the fit is low-rank.
        standardize: Whether number and date columns are scaled to mean 0 and standard deviation 1.
        categorical_features: Columns to treat as categories, whatever they look like: names, positions or a
            mask.
        text_features: The columns whose words are learned, given in the same way; "auto" finds them.
        n_jobs: Threads: -1 is every core, and `None` is one. The model is the same for any number.
        random_state: The seed, or a NumPy generator; `None` draws a seed, which the trace records.

    Attributes:
        eigenvalues_: The training rows' sum of squares along each axis, from the largest down.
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
        >>> gf.KernelPCA(2).fit(X).transform(X[:5]).shape
        (5, 2)
    """

    _rules = KERNEL_RULES | {"n_components": whole(1) | NONE}
    _supervised = False

    def __init__(
        self,
        n_components: int | None = 2,
        *,
        kernel: Any = "rbf",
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the axes.

        Args:
            X: The rows: an array, or a pandas, Polars or Arrow table.
            y: Ignored.
            sample_weight: A frequency for each row: 2 means the row twice, and 0 drops it.

        Returns:
            The estimator itself, fitted.
        """
        return self._fit(X, None, sample_weight)

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        rows = self._rows(training, setup, lambda target: target[:, None])
        return *fit_pca(rows, setup.kernel, self.n_components, self._budget), None

    def transform(self, X: Any) -> Floats:
        """Each row's place along the axes.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            An array of (row, axis), or the table that `set_output` asks for.
        """
        return self._scores(X)

    def predict_raw(self, X: Any) -> Floats:
        """What `transform` gives, whatever `set_output` says.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            An array of (row, axis).
        """
        return self._scores(X)

    @property
    def eigenvalues_(self) -> Floats:
        """The training rows' sum of squares along each axis, from the largest down."""
        return self.trace_.history["eigenvalue"][1:]

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The names of the columns that `transform` gives.

        Args:
            input_features: If given, it must match the columns seen in `fit`.

        Returns:
            An array of `kernelpca0`, `kernelpca1` and so on.
        """
        count = self.model_.machine.n_outputs
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        if input_features is not None and self.schema_.named and list(input_features) != self.schema_.names:
            raise InputError("input_features is not equal to feature_names_in_.")
        return np.array([f"kernelpca{axis}" for axis in range(count)], object)

    def _n_outputs(self) -> int:
        return len(self.trace_.history["step"]) - 1
