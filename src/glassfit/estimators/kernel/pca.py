"""Kernel principal components."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin

from glassfit.engines.kernel.centres import MemoryBudget
from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.pca import fit_pca
from glassfit.estimators.kernel.base import KernelEstimator
from glassfit.estimators.kernel.setup import BUDGET_RULES, KERNEL_RULES, Setup
from glassfit.estimators.parameters import NONE, Rule, whole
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
        kernel, gamma, degree, coef0, n_centers, max_memory: As for `KernelRidgeRegressor`.
    """

    _rules: ClassVar[dict[str, Rule]] = {**KERNEL_RULES, **BUDGET_RULES, "n_components": whole(1) | NONE}
    _supervised = False
    n_components: int | None
    n_centers: int | None
    max_memory: float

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
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`y` is ignored."""
        return self._fit(X, None, sample_weight)

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        rows = self._rows(training, setup, lambda target: target[:, None])
        budget = MemoryBudget(self.n_centers, self.max_memory)
        return *fit_pca(rows, setup.kernel, self.n_components, budget), None

    def transform(self, X: Any) -> Floats:
        return self._scores(X)

    def predict_raw(self, X: Any) -> Floats:
        """What `transform` gives, always as an array."""
        return self._scores(X)

    @property
    def eigenvalues_(self) -> Floats:
        """The training rows' sum of squares along each axis, from the largest down."""
        self._check_fitted()
        return self.trace_.history["eigenvalue"][1:]

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        count = self._machine.n_outputs
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise InputError(f"input_features should have length equal to {self.n_features_in_}.")
        if input_features is not None and self.schema_.named and list(input_features) != self.schema_.names:
            raise InputError("input_features is not equal to feature_names_in_.")
        return np.array([f"kernelpca{axis}" for axis in range(count)], object)

    def _n_outputs(self) -> int:
        return len(self.trace_.history["step"]) - 1
