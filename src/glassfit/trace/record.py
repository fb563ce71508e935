"""The trace: every step of a fit, every choice made for the user, and why it stopped."""

import platform
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from glassfit.runtime.storable import require, storable
from glassfit.runtime.version import __version__
from glassfit.trace.finding import Finding

if TYPE_CHECKING:
    import polars as pl


@storable("Choice")
@dataclass(frozen=True)
class Choice:
    """A setting that the user left open, the value it took, and why."""

    name: str
    value: Any
    reason: str

    def __str__(self) -> str:
        value = f"{self.value:.6g}" if isinstance(self.value, float) else self.value
        return f"{self.name} = {value}: {self.reason}"


@cache
def _versions() -> dict[str, str]:
    libraries = {name: import_module(name).__version__ for name in ("numpy", "scipy", "numba")}
    return {"glassfit": __version__, "python": platform.python_version(), **libraries}


@storable("Trace")
@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    """The record of one fit. It holds no training rows.

    Attributes:
        solver: The algorithm that ran.
        history: The columns of `steps`, as arrays. Step 0 is the state before any update.
        best_step: The step that the model holds.
        stop_reason: Why the fit ended, as a stable code such as `converged` or `early_stopping`.
        stop_message: The same in a sentence.
        loss: The loss's name and domain, what its raw score means and what is differentiated.
        choices: Each setting that was chosen automatically.
        findings: Trouble that the fit itself noticed.
        details: Facts particular to the solver.
        patience, min_improvement, validation_looks: The early-stopping rule, and how often the
            validation rows were scored.
        settings: The parameters as the user gave them.
        fingerprint: A digest of each training column, by which a replay knows its data.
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
        """A row a step: `step`, `train_loss`, `validation_loss` and the solver's own columns."""
        import polars as pl

        frame = pl.DataFrame(self.history, nan_to_null=True)
        if "validation_loss" not in self.history:
            frame = frame.insert_column(2, pl.lit(None, pl.Float64).alias("validation_loss"))
        return frame

    def __repr__(self) -> str:
        heading = f"{self.solver} on {self.n_rows:,} rows in {self.seconds:.3g} s. {self.stop_message}"
        return "\n  ".join([heading, *map(str, self.choices), *map(str, self.findings)])
