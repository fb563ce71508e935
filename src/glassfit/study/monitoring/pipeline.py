"""The steps of monitoring: read, compare the inputs and the predictions, score the outcomes, and conclude."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glassfit.inspection.checks.findings import Findings
from glassfit.runtime import progress
from glassfit.runtime.arrays import Ints
from glassfit.runtime.errors import DataWarning, collecting_warnings, listing, warn
from glassfit.runtime.keywords import keyword
from glassfit.runtime.processes import require_polars_threads
from glassfit.study.evaluation.verdict import FAILING
from glassfit.study.monitoring import calibration, inputs, performance, predictions, slices, timeline
from glassfit.study.monitoring.causes import Cause, find_cause
from glassfit.study.monitoring.inputs import Shift
from glassfit.study.monitoring.known_rows import known_rows
from glassfit.study.monitoring.performance import FEWEST_OUTCOMES, Promise
from glassfit.study.monitoring.periods import Periods, periods_of
from glassfit.study.monitoring.result import Monitoring
from glassfit.study.monitoring.rows import NewRows, absence_notes, new_rows, read_sample
from glassfit.study.serving.guard import Guard
from glassfit.study.wording import count, figure
from glassfit.tables.names import as_known
from glassfit.tables.options import ReadOptions
from glassfit.tables.read import read_context
from glassfit.trace.finding import Finding

if TYPE_CHECKING:
    from glassfit.study.study import Study

# The chance of each kind of false alarm, were nothing asked of its size. The scores' tests mostly coincide.
_INPUTS_LEVEL, _SCORES_LEVEL, _OTHER_LEVEL = 0.01, 0.01, 0.002
_LEAST_BUDGET, _MOST_CHARTS, _MOST_FINDINGS = 4_000, 9, 5
_NEW_CLASS_SHARE = 0.01
_DRIFT_CODES = ("input-drift", "unknown-words", "prediction-drift", "novel-rows")
_BY_CAUSE = "?"  # the remedy of a finding, until the cause is known


def run_monitor(study: "Study", data: Any, time: str | None, options: ReadOptions) -> Monitoring:
    require_polars_threads("Monitoring")
    context, known = read_context(options, study._source.reading), known_rows(study)
    time = study._design.time if time is None else as_known([str(time)], study._design.columns)[0]
    with collecting_warnings() as caught, np.errstate(all="ignore"):
        reservoir, columns = read_sample(study, data, time, known, context)
        n_known = known.n_marked if known.are_from_training() else 0
        n_new, n_outcomes = reservoir.n_rows - n_known, reservoir.n_outcomes(with_known=not n_known)
        notes = absence_notes(study, columns, n_outcomes > 0)
        found, not_run, parts = known.findings(), known.not_run(), _nothing_to_judge()
        if n_new:
            rows = new_rows(study, *reservoir.draw(with_known=not n_known), context)
            time = time if time in columns else None  # the study's own, if the model does not need it
            periods = None if time is None else periods_of(rows.table[time], context)
            review = _Review(rows, time, periods)
            parts, found, not_run = review.run(), review.findings + found, review.not_run | not_run
            context.notices.extend(review.notices)
            if n_new > len(rows.inputs):
                scored = f", and the scores from {len(rows.outcomes):,} of those with outcomes" * (
                    n_outcomes > 0
                )
                notes.append(f"The figures are from a random {len(rows.inputs):,} of the new rows{scored}.")
    notices = [line for warning in caught for line in str(warning).splitlines()] + context.notices
    warn(DataWarning, notices := list(dict.fromkeys(notices)))
    findings = Findings([], not_run)
    findings.extend(
        sorted(found, key=lambda finding: ("critical", "warning", "info").index(finding.severity))
    )
    return Monitoring(
        **parts,
        findings=findings,
        n_rows=reservoir.n_rows,
        n_training_rows=n_known,
        n_outcomes=n_outcomes,
        skipped_checks=findings.not_run,
        notes=[*notices, *notes],
    )


def _empty_frames() -> dict[str, Any]:
    return {
        "metrics": pl.DataFrame(schema=performance.METRIC_COLUMNS),
        "drift": inputs.drift_frame([]),
        "periods": pl.DataFrame(schema=timeline.PERIOD_COLUMNS),
        "predictions": pl.DataFrame(schema=predictions.PREDICTION_COLUMNS),
        "slices": pl.DataFrame(schema=slices.SLICE_COLUMNS),
    }


def _nothing_to_judge() -> dict[str, Any]:
    return _empty_frames() | {
        "status": "steady",
        "reason": (
            "Nothing was judged: every row was in training, so this says nothing of how the model holds."
        ),
        "next_step": "Run it on rows that came after training.",
    }


class _Review:
    """Gathers the parts of the result. A critical finding makes it `degraded`, and one of drift `drifted`."""

    def __init__(self, rows: NewRows, time: str | None, periods: Periods | None) -> None:
        self._rows, self._study, self._periods, self._promise = rows, rows.study, periods, Promise(rows.study)
        self._skipped = [name for name in (time, rows.study._design.time) if name]  # new rows come later
        self._parts: dict[str, Any] = _empty_frames() | {"time": time, "period": periods and periods.unit}
        self._shifts: list[Shift] = []
        self._worse_rows = rows.outcomes
        self._since: Ints | None = None
        self.findings: list[Finding] = []
        self.not_run: dict[str, str] = {}
        self.notices: list[str] = []

    def run(self) -> dict[str, Any]:
        progress.report("comparing the inputs", 0, 1)
        self._compare_inputs()
        self._compare_predictions()
        progress.report("scoring the outcomes", 0, 1)
        self._score_outcomes()
        if self._periods is not None:
            self._follow_periods(self._periods)
        return self._parts | self._conclusion()

    def _compare_inputs(self) -> None:
        rows, study, schema = self._rows, self._study, self._study.model.schema_
        guard = Guard(schema, study._domain, study._design.time)
        flags = guard.inspect(rows.cells, rows.values)
        self._is_familiar = ~np.any([np.zeros(len(rows.values), bool), *flags.values()], axis=0)
        self.notices += guard.notices()
        self.findings += guard.unknown_words()
        budget = max(_LEAST_BUDGET, len(rows.inputs) // 4)
        shifts = self._shifts = inputs.compare_inputs(rows, rows.inputs, _INPUTS_LEVEL, self._skipped, budget)
        self._parts["drift"] = inputs.drift_frame(shifts)
        self._parts["_histograms"] = {
            own.column: inputs.histogram(rows, own.position) for own in shifts[:_MOST_CHARTS]
        }
        self.findings += [self._on_shift(shift) for shift in shifts if shift.matters][:_MOST_FINDINGS]
        if idle := [shift.column for shift in shifts if shift.shifted and not shift.matters]:
            message = (
                f"{listing(idle)} shifted, but the prediction hardly moves with "
                f"{'them' if idle[1:] else 'it'}."
            )
            self.findings.append(
                Finding("harmless-shift", "info", message, "Nothing need be done.", tuple(idle))
            )
        # New groups, or a new season, are expected to lie apart from the old.
        is_related = study._design.group or study._design.time
        if guard.has_many_far_rows and not is_related and not any(shift.shifted for shift in shifts):
            share = guard.n_far / len(rows.values)
            message = (
                f"Each column is as it was, but {share:.0%} of the rows combine them as no training row did."
            )
            remedy = "Check how the columns are joined. The rows have the flag extrapolation in predict."
            self.findings.append(Finding("novel-rows", "warning", message, remedy, (), {"share": share}))
        pairs = zip(schema.columns, study._domain.ranges, strict=True)
        if lacking := [own.name for own, known in pairs if own.kind == "category" and known.counts is None]:
            self.not_run["category-drift"] = (
                f"This study was saved without the shares of its categories, so of {listing(lacking)} only "
                f"missing and unseen values are compared. Fit it again to add them."
            )

    def _on_shift(self, shift: Shift, start: str = "") -> Finding:
        lead = f"Since {start}, column" if start else "Column"
        message = (
            f"{lead} {shift.column!r} has shifted: {shift.change}. That "
            f"{inputs.effect_text(shift, self._rows)}."
        )
        remedy = (
            f"Check the units and the source of {shift.column!r}. If the change is real, get outcomes to "
            "score."
        )
        if len(self._rows.outcomes) >= FEWEST_OUTCOMES:
            remedy = f"Check the units and the source of {shift.column!r}."
        if self._study.model.schema_.columns[shift.position].kind == "date":
            remedy = f"To predict later dates, fit with {keyword('time', shift.column)}, or drop the column."
        evidence = {
            key: getattr(shift, key) for key in ("size", "p_value", "prediction_change", "prediction_shift")
        }
        evidence |= {"since": start} if start else {}
        return Finding("input-drift", "warning", message, remedy, (shift.column,), evidence)

    def _compare_predictions(self) -> None:
        rows = self._rows
        frame = self._parts["predictions"] = predictions.compare_predictions(rows, rows.inputs, _OTHER_LEVEL)
        if not frame.height:
            self.not_run["prediction-drift"] = (
                "The study holds its quantiles as totals, which follow the exposure."
            )
            return
        output, before, now, size, is_shift = frame.row(0)
        self._parts["_prediction_histogram"] = predictions.prediction_histogram(rows, output)
        if is_shift:
            message = predictions.prediction_text(rows, output, before, now)
            remedy = "Check that whatever acts on the predictions can bear the change."
            evidence = {"held_out": before, "now": now, "size": size}
            self.findings.append(Finding("prediction-drift", "warning", message, remedy, (), evidence))
        estimate = self._parts["estimated_accuracy"] = predictions.estimated_accuracy(rows, rows.inputs)
        if estimate is not None and len(rows.outcomes) < len(rows.inputs) / 2:
            promised = self._promise.rows.get("accuracy", {}).get("value")
            self.findings.append(predictions.accuracy_finding(rows, estimate, promised))

    def _score_outcomes(self) -> None:
        rows, promise, n_outcomes = self._rows, self._promise, len(self._rows.outcomes)
        if n_outcomes < FEWEST_OUTCOMES:
            few = f"{count(n_outcomes, 'outcome is', 'outcomes are')} too few to judge by."
            self.not_run["worse-than-promised"] = few if n_outcomes else "No new row has an outcome."
        if not n_outcomes:
            return
        if self._study._domain.constants is None:
            self.not_run["baseline"] = (
                "This study was saved without its constant, so the one shown is the best for these rows, "
                "in hindsight."
            )
        held = rows.held_out(rows.outcomes)
        metrics = self._parts["metrics"] = performance.compare_metrics(rows, held, promise, _SCORES_LEVEL)
        frame = self._parts["calibration"] = calibration.calibration_frame(rows, held)
        parts = self._parts["slices"] = slices.compare_slices(rows, held, promise, _SCORES_LEVEL)
        found = performance.metric_findings(metrics, promise, _BY_CAUSE)
        if n_outcomes >= FEWEST_OUTCOMES:
            found += performance.check_skill(rows, held, promise, _OTHER_LEVEL, _BY_CAUSE)
            found += calibration.check_calibration(rows, held, frame, promise, _OTHER_LEVEL, _BY_CAUSE)
        self.findings[:0] = [*found, *self._on_new_classes(), *slices.slice_findings(rows, parts)]

    def _on_new_classes(self) -> list[Finding]:
        rows, n_rows = self._rows, self._rows.n_of_new_class
        if not n_rows:
            return []
        share = n_rows / (n_rows + len(rows.outcomes))
        message = (
            f"{count(n_rows, 'outcome is', 'outcomes are')} of a class that the model cannot predict "
            f"({listing(rows.new_classes)}). The scores leave them out."
        )
        remedy = (
            "If it marks an outcome that is not yet known, pass it as missing. If it is a class, fit again."
        )
        finding = Finding("new-class", "warning", message, remedy, (self._study.target,), {"share": share})
        return [
            replace(finding, severity="critical") if n_rows > 1 and share >= _NEW_CLASS_SHARE else finding
        ]

    def _follow_periods(self, periods: Periods) -> None:
        rows, promise = self._rows, self._promise
        frame = self._parts["periods"] = timeline.period_frame(
            rows, periods, promise, _INPUTS_LEVEL, self._skipped
        )
        if n_undated := int(np.count_nonzero(periods.codes[rows.inputs] < 0)):
            self.notices.append(f"{count(n_undated, 'row has', 'rows have')} no time, and so no period.")
        recent = timeline.recent_shifts(rows, periods, frame, _OTHER_LEVEL, self._skipped)[:_MOST_FINDINGS]
        dated = {shift.column for _, shift in recent}
        kept = [own for own in self.findings if own.code != "input-drift" or own.columns[0] not in dated]
        self.findings = [self._on_shift(shift, periods.name(start)) for start, shift in recent] + kept
        bad = np.flatnonzero((frame["status"] == "degraded").to_numpy()).tolist()
        latest = frame["outcomes"].to_numpy() >= FEWEST_OUTCOMES
        onset = timeline.find_onset(rows, periods, promise, _SCORES_LEVEL / 2)
        # After a bad spell the rows since its start may be worse as a whole, though it is over.
        after = timeline.since(periods, rows.outcomes, bad[-1] + 1) if bad else rows.outcomes[:0]
        is_over = bool(bad) and timeline.has_recovered(rows, after, promise)
        if onset is not None and not is_over:
            message = (
                f"It broke in {periods.name(onset.start)}: since then, "
                f"{promise.against(onset.metric, onset.score)}."
            )
            evidence = {
                "period": periods.labels[onset.start],
                "metric": onset.metric,
                **onset.score._asdict(),
            }
            self.findings.insert(0, Finding("broke-in-period", "critical", message, _BY_CAUSE, (), evidence))
            self._worse_rows, self._since = onset.at, timeline.since(periods, rows.inputs, onset.start)
        elif bad and len(bad) < latest.sum():
            more = f" and in {count(len(bad) - 1, 'other period')}" if bad[1:] else ""
            message = (
                "The model was worse than promised in "
                f"{periods.name(bad[0])}{more}{', and has recovered' * is_over}."
            )
            evidence = {"periods": [periods.labels[at] for at in bad]}
            finding = Finding("bad-period", "warning", message, "Find what happened then.", (), evidence)
            self.findings.append(
                finding if latest[bad[-1] + 1 :].any() else replace(finding, severity="critical")
            )

    def _cause(self) -> Cause:
        rows, shifts = self._rows, self._shifts
        if self._since is not None and len(self._since):
            shifts = inputs.compare_inputs(rows, self._since, _INPUTS_LEVEL, self._skipped, _LEAST_BUDGET)
        has_moved = any(own.code in _DRIFT_CODES[1:] for own in self.findings)
        return find_cause(rows, self._worse_rows, shifts, self._is_familiar, has_moved)

    def _conclusion(self) -> dict[str, Any]:
        if critical := [finding for finding in self.findings if finding.severity == "critical"]:
            first, cause = critical[0], self._cause()
            self.findings = [
                replace(own, remedy=cause.remedy) if own.remedy == _BY_CAUSE else own for own in self.findings
            ]
            if first.code == "new-class":
                return {
                    "status": "degraded",
                    "reason": first.message,
                    "cause": "relation",
                    "next_step": first.remedy,
                }
            reason = f"{first.message} {cause.text}"
            return {"status": "degraded", "reason": reason, "cause": cause.kind, "next_step": cause.remedy}
        held = self._holding_text()
        if drifts := [finding for finding in self.findings if finding.code in _DRIFT_CODES]:
            return {
                "status": "drifted",
                "reason": f"{drifts[0].message} {held}",
                "next_step": drifts[0].remedy,
            }
        warnings = [finding.remedy for finding in self.findings if finding.severity == "warning"]
        usual = (
            "Run it again on the next batch."
            if self._parts["metrics"].height
            else "Run it again when the outcomes are known."
        )
        if self._study.verdict in FAILING:
            warnings.insert(
                0, f"The study's own verdict is {self._study.verdict}, and this does not lift it."
            )
        reason = f"No shift in the inputs is both real and large enough to matter. {held}"
        return {"status": "steady", "reason": reason, "next_step": next(iter(warnings), usual)}

    def _holding_text(self) -> str:
        """What the outcomes say where they show no harm, with how much harm they could hide."""
        scores, promise = performance.scores_in(self._parts["metrics"]), self._promise
        name = next((name for name in promise.judged if name in scores), None)
        if name is None or len(self._rows.outcomes) < FEWEST_OUTCOMES:
            lacking = "With so few outcomes" if len(self._rows.outcomes) else "Without outcomes"
            return f"{lacking}, a change in how the inputs bear on {self._study.target!r} cannot be seen."
        found, promised = (performance.as_loss(name, own) for own in (scores[name], promise.score(name)))
        text = f"The outcomes show no clear harm: {promise.against(name, scores[name])}."
        if found.value > promise.material_loss(name, promised.value):
            low, high = map(figure, promise.score(name)[1:])
            text += (
                f" That gap would matter, but may be chance: the promise had the interval {low} to {high}."
            )
        return text
