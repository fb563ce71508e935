"""Scoring the test set. Every look at it is counted, and a repeated one carries a warning."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from glassfit.runtime.storable import storable
from glassfit.study.data.problem import TEST, TRAINING, Problem
from glassfit.study.data.splits import Fold
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.classification.frames import decision_frames
from glassfit.study.evaluation.metrics import METRICS, Metric
from glassfit.study.evaluation.slices import find_slices, slice_frame
from glassfit.study.evaluation.summaries import metric_frame
from glassfit.study.postprocess.quantiles import within_quantiles
from glassfit.study.serving.scoring import Scorer
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding


@storable("TestResult")
@dataclass(frozen=True, eq=False, repr=False)
class TestResult:
    """The chosen model's scores on the test set.

    Attributes:
        metric, score, low, high: The study's metric, with its 95% interval.
        metrics: Every metric, with its interval and the constant baseline's score.
        coverage: The share of the rows inside their prediction intervals.
        look: How many times these rows have now been scored.
        stamp: A warning to be shown with the result; `None` at the first look.
        refitted: Whether the model was afterwards refitted on all rows. The scores are from before.
        findings: Where the test contradicts the validation. They count toward the study's verdict.
        decisions, slice_rates: As in the study, for the test rows.
    """

    __test__ = False  # not for pytest to collect

    metric: str
    score: float
    low: float
    high: float
    metrics: pl.DataFrame
    slices: pl.DataFrame
    coverage: float | None
    n_rows: int
    look: int
    stamp: str | None
    refitted: bool = False
    findings: tuple[Finding, ...] = ()
    decisions: pl.DataFrame | None = None
    slice_rates: pl.DataFrame | None = None

    @property
    def _score_text(self) -> str:
        constants = dict(self.metrics.select("metric", "baseline").iter_rows())
        score, low, high, constant = map(
            figure, (self.score, self.low, self.high, constants.get(self.metric))
        )
        return f"{METRICS[self.metric].label} {score} (95%: {low} to {high}); a constant gets {constant}"

    @property
    def _refit_note(self) -> str | None:
        """That the model has been refitted, unless the stamp says so."""
        is_told = not self.refitted or (
            self.look > 1 and self.stamp == stamp_for(self.look, after_refit=True)
        )
        return None if is_told else "The model has since been refitted on all rows."

    def __repr__(self) -> str:
        heading = f"Test on {self.n_rows:,} sealed rows, look {self.look}"
        return "\n".join(
            filter(None, [heading, self.stamp, self._refit_note, *map(str, self.findings), str(self.metrics)])
        )


def stamp_for(look: int, after_refit: bool) -> str | None:
    if look == 1:
        return None
    which = "Second look" if look == 2 else f"Look {look}"
    if after_refit:
        return f"{which} at the test rows. The model has been refitted on them; these scores are from before."
    caveat = "if anything was changed after an earlier one, the scores are optimistic"
    return f"{which} at the test rows: {caveat}."


def score_test_set(problem: Problem, scorer: Scorer, metric: Metric, look: int) -> TestResult:
    fold = Fold(problem.design.rows(TRAINING), problem.design.rows(TEST))
    held, target = problem.held_out([fold], overlapping=False, policy=scorer.policy), problem.target
    output = scorer.output(problem.frame(fold.held))
    predicted = target.transform.inverse(output)
    covered = None
    if problem.task.is_regression:
        y, totals = target.transform.forward(held.totals.y), held.metadata.totals(output)
        covered = scorer.intervals.covers(y, totals) if scorer.intervals else within_quantiles(y, totals)
    baselines = Baselines(problem.task, problem.metadata, [fold])
    metrics = metric_frame(held, predicted, baselines, metric, covered)
    slices, decided = find_slices(problem, held), {}
    if problem.task.is_classification:
        named = slices if problem.design.slices else []
        decided = decision_frames(held, predicted, baselines.predictions(), target, named)
    own = metrics.filter(pl.col("metric") == metric.name)
    score, low, high = own.row(0)[1:4] if own.height else (np.nan,) * 3
    return TestResult(
        metric=metric.name,
        score=score,
        low=low,
        high=high,
        metrics=metrics,
        slices=slice_frame(slices, held, metric, predicted, covered),
        coverage=None if covered is None else held.totals.mean(covered),
        n_rows=len(fold.held),
        look=look,
        stamp=stamp_for(look, after_refit=False),
        **decided,
    )
