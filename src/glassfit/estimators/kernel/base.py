"""What the kernel estimators share: the kernel's parameters, the features, and the fitted attributes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glassfit.engines.kernel.centres import MemoryBudget
from glassfit.engines.kernel.model import Machine, PrecomputedKernel
from glassfit.engines.kernel.rows import KernelBlock, KernelRows
from glassfit.estimators.base import Estimator
from glassfit.estimators.kernel import setup as kernel_setup
from glassfit.estimators.kernel.setup import KERNEL_RULES, Setup
from glassfit.estimators.training import Training
from glassfit.kernels import Kernel, Linear, Polynomial
from glassfit.kernels.base import Custom, as_kernel
from glassfit.losses.averages import weighted_mean
from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import require, storable
from glassfit.runtime.threads import map_blocks, thread_count
from glassfit.tables.expansion import Expansion, learn_expansion
from glassfit.trace.record import Trace

_BLOCK_ROWS = 4096
_PREDICTION_CELLS = 2**21  # features and scores held at a time


@storable("KernelModel")
@dataclass(frozen=True, eq=False)
class KernelModel:
    """raw score = machine.raw(expansion.dense(values, standardize)).

    There is no `expansion` for a precomputed kernel. `extra` is what one estimator needs beyond its scores.
    """

    expansion: Expansion | None
    standardize: bool
    machine: Machine
    extra: Any = None

    def features(self, values: Matrix) -> Floats:
        if self.expansion is None:
            kernel_setup.refuse_missing(values)
            return values
        return kernel_setup.features(self.expansion, self.standardize, values)


class KernelEstimator(Estimator):
    """A subclass gives `_solve`, which gets the kernel after its width has been chosen."""

    _rules = KERNEL_RULES

    model_: KernelModel

    def _solve(self, training: Training, setup: Setup, *extra: Any) -> tuple[Machine, Trace, Any]:
        """The machine, the trace, and the model's `extra`."""
        raise NotImplementedError

    def _train(self, training: Training, *extra: Any) -> tuple[KernelModel, Trace]:
        setup = self._set_up(training)
        machine, trace, more = self._solve(training, setup, *extra)
        machine = replace(machine, support=training.row_numbers[machine.support])
        return self._assemble(setup, machine, trace, more)

    def _set_up(self, training: Training) -> Setup:
        if self._precomputed:
            return kernel_setup.from_gram(training)
        expansion = learn_expansion(training.schema, training.values, training.weight, training.n_threads)
        sample = training.values[kernel_setup.checked_rows(len(training.values))]
        setup = self._set_up_from(expansion, sample)
        if kernel_setup.is_dot_product(setup.kernel):
            for first in range(0, len(training.values), _BLOCK_ROWS):
                features = setup.expand(training.values[first : first + _BLOCK_ROWS])
                kernel_setup.refuse_overflow(setup.kernel, features)
        return setup

    def _set_up_from(self, expansion: Expansion, sample: Matrix) -> Setup:
        """`sample` holds a few hundred encoded rows, on which to check the kernel."""
        kernel = kernel_setup.open_kernel(self.kernel, self.degree, self.coef0)
        return kernel_setup.from_table(kernel, self.gamma, expansion, bool(self.standardize), sample)

    def _assemble(self, setup: Setup, machine: Machine, trace: Trace, more: Any) -> tuple[KernelModel, Trace]:
        chosen = {choice.name for choice in trace.choices}
        trace = replace(
            trace,
            choices=(*(choice for choice in setup.choices if choice.name not in chosen), *trace.choices),
            findings=(*setup.findings, *trace.findings),
            details={"kernel": repr(machine.kernel), **trace.details},
        )
        if isinstance(machine.kernel, PrecomputedKernel):
            machine = replace(machine, kernel=None)
        return KernelModel(setup.expansion, bool(self.standardize), machine, more), trace

    def _target_scale(self, training: Training) -> tuple[float, float]:
        """What standardising takes from the target, and then divides it by."""
        if not self.standardize:
            return 0.0, 1.0
        centre = weighted_mean(training.target, training.weight)
        largest = float(np.abs(training.target - centre).max())  # squares of the target may overflow
        if not largest:
            return centre, 1.0
        shrunk = (training.target - centre) / largest
        return centre, largest * weighted_mean(shrunk**2, training.weight) ** 0.5

    def _rows(
        self,
        training: Training,
        setup: Setup,
        code: Callable[[Floats], Floats],
        validation: Flags | None = None,
    ) -> KernelRows:
        values = setup.values(training)
        target = training.target if self._supervised else np.zeros(len(values))
        whole = KernelBlock(values, target, training.weight, 0, training.n_threads, validation)
        return KernelRows(len(values), whole.apply, setup.expand, code, training.seed, training.n_threads)

    @property
    def _budget(self) -> MemoryBudget:
        return MemoryBudget(self.n_centers, self.max_memory)

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _unused_parameters(self) -> dict[str, str]:
        why = f"with kernel={self.kernel if isinstance(self.kernel, str) else as_kernel(self.kernel)!r}"
        unused = {"max_memory": "when n_centers is given"} if getattr(self, "n_centers", None) else {}
        if self._precomputed:
            return unused | dict.fromkeys(("gamma", "degree", "coef0"), why)
        kernel = kernel_setup.open_kernel(self.kernel, self.degree, self.coef0)
        if not kernel._needs_width:
            unused["gamma"] = f"{why}, which leaves no width open"
        if not (isinstance(self.kernel, str) and isinstance(kernel, Polynomial)):
            unused |= dict.fromkeys(("degree",) if self.kernel == "linear" else ("degree", "coef0"), why)
        return unused

    def _map_rows(self, X: Any, function: Callable[[Floats, int], Floats]) -> Floats:
        """`function(features, n_threads)` over new rows, a bounded number of them at a time."""
        values, model = self._encode(X), self.model_
        n_threads = thread_count(self.n_jobs)
        width = max(model.machine.centres.shape[1], values.shape[1]) + model.machine.n_outputs
        size = max(256, min(_BLOCK_ROWS, _PREDICTION_CELLS // width))

        def piece(start: int, stop: int) -> Floats:
            return function(model.features(values[start:stop]), n_threads)

        pieces = map_blocks(piece, len(values), size, n_threads)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _raw_of_features(self, features: Floats, n_threads: int) -> Floats:
        """What `predict_raw` gives, as (row, output)."""
        return self.model_.machine.raw(features, n_threads)

    def _scores(self, X: Any) -> Floats:
        return self._map_rows(X, self.model_.machine.raw)

    def predict_raw(self, X: Any) -> Floats:
        """The raw score: the intercept plus the weighted sum of the kept rows' kernel values.

        Args:
            X: New rows. Columns are matched by name, or without names by position.

        Returns:
            One score a row, or with three classes or more an array of (row, class).
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @property
    def kernel_(self) -> Kernel | None:
        """The kernel with the width that was used; `None` if it was precomputed."""
        return self.model_.machine.kernel

    @property
    def support_(self) -> Ints:
        """The numbers, in the caller's table, of the rows that the model keeps."""
        return self.model_.machine.support

    @property
    def support_vectors_(self) -> Floats:
        """The kept rows in the table's units, as terms in the order of the table's columns."""
        centres, expansion = self.model_.machine.centres, self.model_.expansion
        if expansion is None:
            return np.empty((0, 0))
        terms = centres * expansion.scales + expansion.means if self.model_.standardize else centres
        return terms[:, expansion.column_order]

    @property
    def dual_coef_(self) -> Floats:
        """(output, kept row): the factor on each kept row's kernel value."""
        return self.model_.machine.coef.T

    @property
    def intercept_(self) -> Floats:
        """What is added to the sum over kept rows; with a linear kernel, to `terms @ coef_.T`."""
        machine, expansion = self.model_.machine, self.model_.expansion
        if expansion is None or not isinstance(machine.kernel, Linear):
            return machine.intercept
        origin = -expansion.means / expansion.scales * self.model_.standardize
        return machine.raw(origin[None])[0] if expansion.n_terms else machine.intercept

    @property
    def coef_(self) -> Floats:
        """With a linear kernel, (output, term): each term's slope in the user's units."""
        machine, expansion = self.model_.machine, self.model_.expansion
        if expansion is None or not isinstance(machine.kernel, Linear):
            raise AttributeError("coef_ is defined only for a linear kernel.")
        slopes = machine.slopes.T / expansion.scales if self.model_.standardize else machine.slopes.T
        return slopes[:, expansion.column_order]

    @property
    def n_iter_(self) -> int:
        """The solver's iterations where it counts them, and otherwise the steps of the trace."""
        return int(self.trace_.details.get("iterations", len(self.trace_.history["step"]) - 1))

    def _n_outputs(self) -> int:
        return self._task.loss.n_outputs

    def _check_state(self) -> None:
        model = self.model_
        require(isinstance(model, KernelModel), "the estimator has a kernel model")
        require((model.expansion is None) == (model.machine.kernel is None), "the kernel has its features")
        if model.expansion is None:
            model.machine.check(len(self.schema_.columns))
        else:
            model.expansion.check(self.schema_.inputs)
            model.machine.check(max(1, model.expansion.n_terms))
        require(model.machine.n_outputs == self._n_outputs(), "the model has its outputs")

    def _saved_parameters(self) -> dict[str, Any]:
        kernel = self.kernel_
        if own := [part for part in (kernel._parts() if kernel else ()) if isinstance(part, Custom)]:
            raise InputError(
                f"Cannot save a model whose kernel is your own function, {own[0]!r}: it needs the function "
                f"to predict, and a model file never holds code. Use pickle, a built-in kernel, or "
                f"kernel='precomputed'."
            )
        return super()._saved_parameters()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.allow_nan = not self._precomputed
        return tags
