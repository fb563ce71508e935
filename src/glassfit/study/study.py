"""A study: the chosen model, the evidence for it, and what it takes to use it safely."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import polars as pl

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import BLEND, FAMILIES
from glassfit.estimators.task import Task
from glassfit.inspection.checks.findings import Findings
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.atomic import FilePath, check_output
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.runtime.processes import require_polars_threads
from glassfit.runtime.storable import require, storable
from glassfit.study.data.problem import TEST, TRAINING, Design, Problem
from glassfit.study.data.source import Source, is_path
from glassfit.study.data.target import Transform
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.evaluation.test_checks import TEST_CODES, check_test
from glassfit.study.evaluation.test_set import TestResult, score_test_set, stamp_for
from glassfit.study.evaluation.verdict import judge
from glassfit.study.options import column_names, reading_options
from glassfit.study.postprocess.calibration import Calibration
from glassfit.study.postprocess.conformal import Intervals
from glassfit.study.postprocess.policy import Policy
from glassfit.study.postprocess.quantiles import QuantileCalibration, promised_coverage
from glassfit.study.selection.candidates import Candidate
from glassfit.study.serving.guard import TrainingDomain, learn_domain
from glassfit.study.serving.ranges import range_frame
from glassfit.study.serving.scoring import Scorer
from glassfit.study.wording import figure

if TYPE_CHECKING:
    from glassfit.study.monitoring.result import Monitoring

_SUMMARY = (
    *("verdict", "reason", "target", "task", "classes", "positive", "features", "metric", "chosen"),
    *("choice_reason", "tied", "comparison", "metrics", "findings", "skipped_checks", "slices"),
    *("calibration", "policy", "n_training_rows", "n_test_rows", "n_folds", "validation_looks"),
    *("test_looks", "test_result", "notes", "seed", "seconds", "settings", "decisions", "slice_rates"),
    *("loss", "exposure", "quantiles", "actual_expected"),
)


@storable("Study")
@dataclass(eq=False, repr=False, kw_only=True)
class Study:
    """The chosen model, the evidence for it, and what it takes to use it safely. `fit` makes it.

    A saved study holds its table's path, fingerprint and split, but never its rows. docs/study.md
    describes the frames' columns.

    Attributes:
        verdict: `usable`, `caution`, `do-not-use` or `too-little-data`.
        reason: The sentence that decided the verdict.
        chosen: The family of `model`, or `blend`.
        choice_reason: Why it was chosen.
        tied: The families that cannot be told from the best; empty if one is clearly ahead.
        metric: The name of the metric that decided.
        model: The fitted estimator.
        comparison: The leaderboard: a row for the baseline, each family, their blend and each challenger.
        metrics: Every metric of the chosen model on held-out rows, with its interval and the baseline's.
        findings: What the checks found, the most important first.
        slices: The score within each value of some columns.
        importance: How much the loss rises when each column is shuffled, with an interval.
        validation: A sample of the held-out predictions.
        worst_rows: The held-out rows with the largest loss.
        curves: Each family's training history on the last fold.
        reliability: How often each predicted probability came true, or each quantile was not exceeded.
        confusion: For classes, the counts of true and decided class.
        cost_curve: For two classes, the mean cost at each threshold.
        threshold_curve: For two classes, precision, recall, false alarms and lift at each threshold.
        decisions: For classes, the mistakes and cost of the rule in use, the likeliest class and a constant.
        slice_rates: For classes with `slice`, each group's base, selection and error rates, with intervals.
        actual_expected: For counts and amounts, the actual and the predicted rate by tenth and by column.
        lorenz_curve: For counts and amounts, the share of the target in each share of the exposure.
        calibration: The correction to the quantiles, or to the probabilities if one measurably helped.
        intervals: For a number, the conformal prediction intervals.
        policy: The decision rule that follows from the costs, if any were given.
        n_folds: The number of cross-validation folds.
        validation_looks: How many studies of this table have been saved to the same file.
        test_looks: How often the test set has been scored.
        test_result: The result of the last `test`.
        notes: What was assumed or set aside along the way.
        settings: The options that `fit` was given.
        seconds: How long `fit` took.
    """

    verdict: str
    reason: str
    chosen: str
    choice_reason: str
    tied: list[str]
    metric: str
    model: Estimator
    comparison: pl.DataFrame
    metrics: pl.DataFrame
    findings: Findings
    slices: pl.DataFrame
    importance: pl.DataFrame
    validation: pl.DataFrame
    worst_rows: pl.DataFrame
    curves: dict[str, pl.DataFrame]
    reliability: pl.DataFrame | None = None
    confusion: pl.DataFrame | None = None
    cost_curve: pl.DataFrame | None = None
    threshold_curve: pl.DataFrame | None = None
    decisions: pl.DataFrame | None = None
    slice_rates: pl.DataFrame | None = None
    actual_expected: pl.DataFrame | None = None
    lorenz_curve: pl.DataFrame | None = None
    calibration: Calibration | QuantileCalibration | None = None
    intervals: Intervals | None = None
    policy: Policy | None = None
    n_folds: int
    validation_looks: int = 1
    test_looks: int = 0
    test_result: TestResult | None = None
    notes: list[str]
    settings: dict[str, Any]
    seconds: float
    _source: Source
    _design: Design
    _domain: TrainingDomain
    _table: pl.DataFrame | None = field(default=None, init=False)
    _last_scorer: Scorer | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        names, classes = self.model.schema_.names, self._task.class_names
        novelty, calibration = self._domain.novelty, self.calibration
        require(
            self.chosen in (*FAMILIES, BLEND.name) and self.metric in METRICS, "model and metric are known"
        )
        require(names == self.features and len(self._domain.ranges) == len(names), "the columns agree")
        require(len(self._design.roles) == self._source.n_rows, "each row has a role")
        own = set(self.model._task.class_names)
        require(own <= set(classes) and bool(own) == bool(classes), "the model has the study's classes")
        n_outputs = len(classes or self._task.loss._quantiles)
        require(not calibration or len(calibration.offsets) == n_outputs, "each output is calibrated")
        require(not self.policy or len(self.policy.costs) == len(classes), "each class has its costs")
        require(not (self.intervals and classes), "only numbers have intervals")
        require(not novelty or set(novelty.columns.tolist()) <= set(range(len(names))), "the maps fit")

    @property
    def target(self) -> str:
        """The name of the column that is predicted."""
        return self._design.target.name

    @property
    def _task(self) -> Task:
        return self._design.target.task

    @property
    def task(self) -> str:
        """`regression`, `binary` or `multiclass`."""
        return self._task.name

    @property
    def classes(self) -> list[Any] | None:
        """The sorted class labels; `None` for regression."""
        return self._task.labels or None

    @property
    def positive(self) -> Any:
        """The positive one of two classes; otherwise `None`."""
        at = self._design.target.positive
        return None if at is None else self._task.labels[at]

    @property
    def transform(self) -> Transform:
        """The scale on which `model` was fitted: its `kind` is `identity`, `log` or `log1p`."""
        return self._design.target.transform

    @property
    def loss(self) -> str:
        """The name of the loss that `model` minimised."""
        return self.model.trace_.loss.get("name", self._task.loss.name)

    @property
    def exposure(self) -> str | None:
        """The column that the target is a total over, if there is one."""
        return self._design.target.exposure

    @property
    def quantiles(self) -> list[float] | None:
        """The quantiles that are predicted; otherwise `None`."""
        return list(self._task.loss._quantiles) or None

    @property
    def features(self) -> list[str]:
        """The columns that the model reads."""
        return list(self._design.features)

    @property
    def seed(self) -> int:
        """The seed of the splits and of every fit."""
        return self._design.seed

    @property
    def versions(self) -> dict[str, str]:
        """The versions of glassfit, Python and the libraries that fitted the model."""
        return self.model.trace_.versions

    @property
    def skipped_checks(self) -> dict[str, str]:
        """The checks that did not run, each with the reason."""
        return self.findings.not_run

    @property
    def input_range(self) -> pl.DataFrame:
        """A row for each feature: its kind, training range or levels, and share of missing values."""
        return range_frame(self.model.schema_, self._domain.ranges)

    @property
    def training_rows(self) -> Ints:
        """The numbers of the table's rows that `model` was fitted on."""
        refitted = self.test_result is not None and self.test_result.refitted
        return self._design.roles.nonzero()[0] if refitted else self._design.rows(TRAINING)

    @property
    def test_rows(self) -> Ints:
        """The numbers of the table's rows that are the test set."""
        return self._design.rows(TEST)

    @property
    def n_training_rows(self) -> int:
        """How many rows `model` was fitted on."""
        return len(self.training_rows)

    @property
    def n_test_rows(self) -> int:
        """How many rows the test set has."""
        return len(self.test_rows)

    def predict(
        self,
        data: Any,
        *,
        keep: str | Sequence[str] = (),
        explain: bool = False,
        allow_blank: bool = False,
        **reading: Any,
    ) -> pl.DataFrame:
        """Score new rows, and flag those that are unlike the training rows.

        Args:
            data: A file's path; a pandas, Polars or Arrow table; or a dict that is one row or some columns.
            keep: Columns to pass through, such as an identifier.
            explain: Add each row's top three reasons.
            allow_blank: Score a table even if a column that was never blank in training is all blank.
            reading: Keywords of `read_table`.

        Returns:
            A row for each row: `prediction`, then `lower` and `upper` or a `p_<class>` each, then `flags`.
            With an exposure, `prediction` is the row's total and `rate` is for one unit. Each quantile has
            a column such as `q_0.1`; of several, `prediction` is the median, if that is among them.
        """
        is_plain = type(data) is dict and not (keep or explain or reading)
        if is_plain and (scored := self._scorer().one_row(data)) is not None:
            return scored
        batches = self.predict_batches(data, keep=keep, explain=explain, allow_blank=allow_blank, **reading)
        frames = list(batches)
        if all(frame.schema == frames[0].schema for frame in frames[1:]):
            return reduce(pl.DataFrame.vstack, frames)  # unlike `concat`, this works after a fork
        return pl.concat(frames, how="vertical_relaxed")

    def predict_batches(
        self,
        data: Any,
        *,
        keep: str | Sequence[str] = (),
        explain: bool = False,
        allow_blank: bool = False,
        **reading: Any,
    ) -> Iterator[pl.DataFrame]:
        """`predict` a batch at a time, for a file or a lazy frame that is larger than memory.

        Args:
            data: A file's path; a pandas, Polars or Arrow table; or a dict that is one row or some columns.
            keep: Columns to pass through, such as an identifier.
            explain: Add each row's top three reasons.
            allow_blank: Score a table even if a column that was never blank in training is all blank.
            reading: Keywords of `read_table`.

        Returns:
            The frames that together are the result of `predict`, in order.
        """
        options = reading_options(reading, "predict", ["keep", "explain", "allow_blank"])
        return self._scorer().batches(data, options, column_names(keep), explain, allow_blank)

    def monitor(
        self,
        table: Any,
        *,
        time: str | None = None,
        output: FilePath | None = None,
        strict: bool = False,
        **reading: Any,
    ) -> "Monitoring":
        """Say whether the model still holds on new rows. The study is not changed.

        Args:
            table: A file's path, or a pandas, Polars or Arrow table. The target may be absent, or blank in
                some rows. A file or a lazy frame may be larger than memory.
            time: A column to follow by period. By default, the study's own.
            output: Write an HTML page there.
            strict: Raise `InputError` unless the status is `steady` and some row is new.
            reading: Keywords of `read_table`.

        Returns:
            The `status` (`steady`, `drifted` or `degraded`) with its `reason`, and the `findings`, `metrics`,
            `drift` and `periods` behind it.
        """
        from glassfit.study.monitoring.pipeline import run_monitor

        options = reading_options(reading, "monitor", ["time", "output", "strict"])
        if output is not None:
            check_output(output, [table if is_path(table) else None])
        result = run_monitor(self, table, time, options)
        if output is not None:
            from glassfit.report.page import write_monitoring_report

            write_monitoring_report(self, result, output)
        if strict and result._failure:
            raise InputError(f"{result._failure.capitalize()}. {result.reason}")
        return result

    def _scorer(self) -> Scorer:
        """The same one until a part changes, since it keeps what it has prepared."""
        parts, last = (self.calibration, self.intervals, self.policy, self._domain), self._last_scorer
        if last is None or (self.model, *parts) != (
            last.model,
            last.calibration,
            last.intervals,
            last.policy,
            last.domain,
        ):
            last = Scorer(self.model, self._design.target, *parts, self._design.time, self._source.reading)
        self._last_scorer = last
        return last

    def test(self, data: Any = None, *, refit: bool = False, **reading: Any) -> TestResult:
        """Score the test set and count the look. Save the study afterwards to keep the count.

        A test that contradicts the validation adds a finding, and so changes `verdict` and `reason`.

        Args:
            data: The study's table, if it has moved or was never a file.
            refit: Afterwards, refit the chosen model on all rows.
            reading: Keywords of `read_table`.

        Returns:
            Every metric on the test set, with its interval, and which look this is.
        """
        if not self.n_test_rows:
            raise InputError("This study has no sealed rows: its table had too few independent rows.")
        problem, look = Problem(self.read(data, **reading), self._design), self.test_looks + 1
        if self.test_result is not None and self.test_result.refitted:
            result = replace(self.test_result, look=look, stamp=stamp_for(look, after_refit=True))
        else:
            result = score_test_set(problem, self._scorer(), METRICS[self.metric], look)
        if refit and not result.refitted:
            self._refit(problem)
            result = replace(result, refitted=True)
        # A file without `decisions` holds the accuracy of the likeliest class, which is not the policy's.
        comparable = self.metric != "accuracy" or self.policy is None or self.decisions is not None
        metric, loss = self.metric if comparable else "cost", self._task.loss
        coverage = promised_coverage(self.intervals, loss)
        found = check_test(metric, self.metrics, result.metrics, coverage, loss, self._design)
        others = [finding for finding in self.findings if finding.code not in TEST_CODES]
        self.findings = Findings([*found, *others], self.findings.not_run)
        self.verdict, self.reason = judge(self.findings)
        self.test_looks, self.test_result = look, replace(result, findings=tuple(found))
        return self.test_result

    def _refit(self, problem: Problem) -> None:
        with collecting_warnings():
            model = Candidate(self.chosen, self.model).fit(problem, problem.usable, self.model.n_jobs)
        domain = learn_domain(model.schema_, problem, problem.usable)
        if self.intervals is not None and self._design.time is not None:
            rows = self.test_rows  # the latest forward errors that there are
            later, output = problem.metadata.take(rows), self._scorer().output(problem.frame(rows))
            y = self.transform.forward(later.target)
            self.intervals = self.intervals.widened_for(y, later.totals(output), later.weights)
        self.model, self._domain = model, domain

    def read(self, data: Any = None, **reading: Any) -> pl.DataFrame:
        """The study's table: from memory, from its path, or from `data`. Any other table is refused.

        Args:
            data: The study's table, if it has moved or was never a file.
            reading: Keywords of `read_table`.

        Returns:
            The whole table, test set included.
        """
        require_polars_threads("Working on the study's table")
        if data is not None or self._table is None:
            options = reading_options(reading, "read", ["data"])
            self._table = self._source.reopen(data, self._design.columns, options)
        return self._table

    def training_data(
        self, data: Any = None, **reading: Any
    ) -> tuple[pl.DataFrame, pl.Series, Floats | None, Ints]:
        """What `model` was fitted on, as `replay` needs it.

        Args:
            data: The study's table, if it has moved or was never a file.
            reading: Keywords of `read_table`.

        Returns:
            The features, the target on the model's scale, the weights or `None`, and the rows' numbers.
            An exposure is in the table: `study.read()[study.exposure][numbers]`.
        """
        problem, rows = Problem(self.read(data, **reading), self._design), self.training_rows
        return problem.inputs(rows), problem.fitted_target(rows), problem.weights(rows), rows

    def _summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SUMMARY}

    def __repr__(self) -> str:
        own = self.metrics.row(self.metrics["metric"].to_list().index(self.metric), named=True)
        score, low, high, baseline = (figure(own[key]) for key in ("value", "low", "high", "baseline"))
        lines = [
            f"Study of {self.target!r} ({self.task}): {self.verdict}. {self.reason}",
            f"Chosen: {self.chosen}. {self.choice_reason}",
            f"Expected {METRICS[self.metric].label}: {score} ({low} to {high}); baseline {baseline}.",
            *([f"Test: {self.test_result._score_text}."] if self.test_result else []),
            *(f"[{finding.severity}] {finding.message}" for finding in self.findings[:3]),
        ]
        return "\n  ".join(lines)

    def _repr_html_(self) -> str:
        from glassfit.report.notebook import study_html

        return study_html(self)
