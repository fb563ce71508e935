"""The trace: every step of a fit, every choice made for the user, and why it stopped."""

import platform
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.storable import require, storable
from glassfit.runtime.version import __version__
from glassfit.trace.finding import Finding

if TYPE_CHECKING:
    import polars as pl


@storable("Choice")
@dataclass(frozen=True)
class Choice:
    """A setting that was chosen automatically, the value it took, and why.

    Args:
        name: The setting, such as `alpha`.
        value: What was chosen.
        reason: Why, in words.

    Examples:
        >>> import glassfit as gf
        >>> model = gf.LinearRegressor().fit([[0.0], [1.0], [2.0]], [1.0, 2.0, 4.0])
        >>> [(choice.name, choice.value) for choice in model.trace_.choices]
        [('method', 'cholesky')]
    """

    name: str
    value: Any
    reason: str

    def __str__(self) -> str:
        value = f"{self.value:.6g}" if isinstance(self.value, float) else self.value
        return f"{self.name} = {value}: {self.reason}"


def numbered_steps(**columns: Any) -> dict[str, NDArray[Any]]:
    """A trace's `history`: the columns as arrays, after a `step` that counts from 0."""
    steps = np.arange(len(columns["train_loss"]))
    return {"step": steps} | {name: np.array(values) for name, values in columns.items()}


@cache
def _versions() -> dict[str, str]:
    libraries = {name: import_module(name).__version__ for name in ("numpy", "scipy", "numba")}
    return {"glassfit": __version__, "python": platform.python_version(), **libraries}


@storable("Trace")
@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    """The record of one fit, kept as the estimator's `trace_`. It holds no training rows.

    Args:
        solver: The algorithm that ran.
        history: The columns of `steps`, as arrays. Step 0 is the state before any update.
        best_step: The step that the model holds.
        stop_reason: Why the fit ended, as a stable code such as `converged` or `early_stopping`.
        stop_message: The same in a sentence.
        loss: The loss's name and domain, what its raw score means and what is differentiated.
        choices: Each setting that was chosen automatically.
        findings: Trouble that the fit itself noticed.
        details: Facts particular to the solver.
        patience: The steps without improvement after which early stopping ends the fit, or `None`.
        min_improvement: The least fall in the validation loss that counts as an improvement, or `None`.
        validation_looks: How often the validation rows were scored.
        seed: The seed of every random draw.
        n_rows: The number of training rows.
        seconds: How long the fit took.
        settings: The parameters as the user gave them.
        fingerprint: A digest of each training column, by which a replay recognises its data.
        versions: Those of glassfit, Python, NumPy, SciPy and Numba.

    Examples:
        >>> import glassfit as gf
        >>> trace = gf.LinearRegressor().fit([[0.0], [1.0], [2.0]], [1.0, 2.0, 4.0]).trace_
        >>> trace.solver, trace.stop_reason, trace.n_rows
        ('exact', 'solved', 3)
        >>> trace.steps.columns[:3]
        ['step', 'train_loss', 'validation_loss']
    """

    solver: str
    history: dict[str, NDArray[Any]]
    best_step: int
    stop_reason: str
    stop_message: str
    loss: dict[str, str] = field(default_factory=dict)
    choices: tuple[Choice, ...] = ()
    findings: tuple[Finding, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    patience: int | None = None
    min_improvement: float | None = None
    validation_looks: int = 0
    seed: int | None = None
    n_rows: int = 0
    seconds: float = 0.0
    settings: dict[str, Any] = field(default_factory=dict)
    fingerprint: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=lambda: dict(_versions()))

    def __post_init__(self) -> None:
        require({"step", "train_loss"} <= self.history.keys(), "the trace has steps and losses")
        shapes = {column.shape for column in self.history.values()}
        require(shapes == {(self.history["step"].size,)}, "the trace's columns are equally long")

    @property
    def steps(self) -> "pl.DataFrame":
        """The history as a table.

        Returns:
            A Polars frame with a row for each step: `step`, `train_loss`, `validation_loss` (null where
            there is none) and the solver's own columns.
        """
        import polars as pl

        frame = pl.DataFrame(self.history, nan_to_null=True)
        if "validation_loss" not in self.history:
            frame = frame.insert_column(2, pl.Series("validation_loss", [None] * len(frame), pl.Float64))
        return frame

    def __repr__(self) -> str:
        heading = f"{self.solver} on {self.n_rows:,} rows in {self.seconds:.3g} s. {self.stop_message}"
        return "\n  ".join([heading, *map(str, self.choices), *map(str, self.findings)])
