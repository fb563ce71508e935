"""What `study.monitor` returns."""

from dataclasses import dataclass, field

import polars as pl

from glassfit.inspection.checks.findings import Findings
from glassfit.study.wording import count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Monitoring:
    """Whether a study's model still holds on new rows. docs/monitoring.md describes the frames' columns.

    Attributes:
        status: `steady`, `drifted` or `degraded`.
        reason: The sentences that decided the status.
        cause: For `degraded`, what changed: `inputs`, `relation` or `both`.
        next_step: What to do now.
        findings: What was found, the most important first.
        metrics: Every metric with its interval, the promise and the constant's score; empty without outcomes.
        drift: A row for each input, ranked by how far its shift moves the prediction.
        periods: A row for each period; empty without a time column.
        predictions: The mean prediction, or each class's mean probability, now and on held-out rows.
        slices: The study's slices, those that got worse first.
        calibration: What was predicted against what was observed.
        estimated_accuracy: For classes, the accuracy that the probabilities imply.
        n_rows, n_training_rows: The rows of the table, and those left out as having been in training.
        n_outcomes: How many of the others have an outcome.
        time, period: The column that `periods` follows, and their length.
        skipped_checks: What could not be compared, each with the reason.
        notes: What was assumed along the way.
    """

    status: str
    reason: str
    cause: str | None = None
    next_step: str
    findings: Findings
    metrics: pl.DataFrame
    drift: pl.DataFrame
    periods: pl.DataFrame
    predictions: pl.DataFrame
    slices: pl.DataFrame
    calibration: pl.DataFrame | None = None
    estimated_accuracy: float | None = None
    n_rows: int
    n_training_rows: int
    n_outcomes: int
    time: str | None = None
    period: str | None = None
    skipped_checks: dict[str, str]
    notes: list[str]
    _histograms: dict[str, pl.DataFrame] = field(default_factory=dict)
    _prediction_histogram: pl.DataFrame | None = None

    @property
    def _failure(self) -> str | None:
        """What a strict caller is told. A table with no new rows must not pass for a steady one."""
        if self.n_rows == self.n_training_rows:
            return "no row is new"
        return None if self.status == "steady" else f"the status is {self.status}"

    @property
    def _rows_text(self) -> str:
        new = count(self.n_rows - self.n_training_rows, "new row")
        outcomes = f"{self.n_outcomes:,} with an outcome" if self.n_outcomes else "none with an outcome"
        known = f"; {self.n_training_rows:,} more were in training" if self.n_training_rows else ""
        return f"{new}, {outcomes}{known}"

    def __repr__(self) -> str:
        others = [finding for finding in self.findings if finding.message not in self.reason]
        lines = [f"Monitoring: {self.status}. {self.reason}", f"Rows: {self._rows_text}."]
        lines += [f"[{finding.severity}] {finding.message}" for finding in others[:3]]
        return "\n  ".join([*lines, f"Next: {self.next_step}"])
