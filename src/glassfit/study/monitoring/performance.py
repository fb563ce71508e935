"""The scores on new outcomes against those that the study promised."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from glassfit.losses.base import Loss
from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.evaluation.baselines import Baselines
from glassfit.study.evaluation.held_out import LEVEL, HeldOut
from glassfit.study.evaluation.metrics import METRICS, metrics_for
from glassfit.study.evaluation.summaries import metric_frame
from glassfit.study.evaluation.uncertainty import Interval, mean_interval, score_interval
from glassfit.study.evaluation.verdict import FAILING
from glassfit.study.monitoring.rows import NewRows
from glassfit.study.postprocess.quantiles import promised_coverage
from glassfit.study.wording import figure
from glassfit.trace.finding import Finding

if TYPE_CHECKING:
    from glassfit.study.study import Study

FEWEST_OUTCOMES = 10
MATERIAL = 1.1  # times the promised loss
COVERAGE_GAP = 0.05
_SQUARED = ("mse", "r2")
_FEWEST_EVENTS = 30
METRIC_COLUMNS = pl.Schema(
    {"metric": pl.String()}
    | dict.fromkeys(("value", "low", "high", "baseline"), pl.Float64())
    | dict.fromkeys(("promised", "promised_low", "promised_high"), pl.Float64())
    | {"worse": pl.Boolean()}
)


@dataclass(frozen=True)
class StoredBaselines(Baselines):
    """The constants of training. A study saved without them gets the best for `metadata`, in hindsight."""

    constants: dict[str, Floats] | None = None

    def predictions(self, loss: Loss | None = None) -> Floats:
        constant = (self.constants or {}).get((loss or self.task.loss).name)
        constant = self.task.baseline(self.metadata, loss) if constant is None else constant
        return np.repeat([constant], len(self.metadata), axis=0)


def one_sided(level: float, held: HeldOut | None = None) -> float:
    """What to multiply the reach of a 95% interval on these rows by, for a one-sided test at this level."""
    freedom = 10**6 if held is None else max(1, np.count_nonzero(np.bincount(held.cluster)) - 1)
    return float(stdtrit(freedom, level) / stdtrit(freedom, (1 - LEVEL) / 2))


def as_loss(name: str, score: Interval) -> Interval:
    """Such that lower is better."""
    if name == "coverage" or (name in METRICS and METRICS[name].higher_is_better):
        return Interval(1 - score.value, 1 - score.high, 1 - score.low)
    return score


def is_measurably_higher(
    found: Interval, promised: Interval, held: HeldOut, n_promised: float, level: float
) -> bool:
    """Two losses, whose intervals add in squares on the log scale.

    Held-out rows that happened to lack the worst errors understate both the loss and its variance. So the
    promise is taken to be no surer than `n_promised` of the new rows would be.
    """
    if not found.low > 0:
        return False
    if promised.value <= 0:
        return found.value - one_sided(level, held) * (found.value - found.low) > promised.high
    below, above = np.log(found.value / found.low), np.log(promised.high / promised.value)
    above = max(above, below * np.sqrt(len(held.y) / n_promised))
    reach = np.hypot(one_sided(level, held) * below, one_sided(level) * above)
    return bool(np.log(found.value / promised.value) > reach)


class Promise:
    """The study's held-out scores, and the test of whether some rows keep to them."""

    def __init__(self, study: "Study") -> None:
        self._study, task = study, study._task
        self.rows: dict[str, dict[str, Any]] = {row["metric"]: row for row in study.metrics.to_dicts()}
        if study.policy is not None and study.decisions is None:
            self.rows.pop("accuracy", None)  # such a file holds the accuracy of the likeliest class
        # The mean absolute error shows a change that a few huge errors would hide in the RMSE.
        robust = ["mae"] if task.loss == SquaredError() else []
        names = dict.fromkeys([study.metric, metrics_for(task)[0].name, *robust, "cost", "coverage"])
        self.judged = [name for name in names if name in self.rows]
        self.coverage = promised_coverage(study.intervals, task.loss)
        by_column = study.slices.group_by("column").agg(pl.col("rows").sum())["rows"]
        self.n_rows = int(max(by_column, default=study.n_training_rows))

    def score(self, name: str) -> Interval:
        row = self.rows[name]
        return Interval(*(np.nan if row[key] is None else row[key] for key in ("value", "low", "high")))

    def is_broken(self, name: str, score: Interval, held: HeldOut, level: float) -> bool:
        """Whether a score is both materially and measurably worse."""
        found, promised = as_loss(name, score), as_loss(name, self.score(name))
        if name == "coverage":
            least = max(promised.value, 1 - self.coverage)
            promised, limit = (
                Interval(least, 0.0, least + promised.high - promised.value),
                least + COVERAGE_GAP,
            )
        else:
            limit = self.material_loss(name, promised.value)
        return found.value > limit and is_measurably_higher(found, promised, held, self.n_rows, level)

    def material_loss(self, name: str, promised: float, factor: float = MATERIAL) -> float:
        """Beside a constant's loss, a model that was all but perfect may lose a little more for nothing."""
        constant = as_loss(name, Interval(*[self.rows[name]["baseline"] or 0.0] * 3)).value
        power, negligible = 1 + (name in _SQUARED), 0.001 if self._study._task.is_regression else 0.01
        return max(factor**power * promised, promised + negligible**power * constant)

    def test(self, rows: NewRows, at: Ints, level: float) -> tuple[dict[str, Interval], list[str]]:
        """The judged metrics that these rows define, and the names of those that break the promise."""
        if not len(at):
            return {}, []
        held, predicted, scores = rows.held_out(at), rows.predicted(at), {}
        for name in self.judged:
            if name == "cost" and held.policy is not None:
                scores[name] = mean_interval(held, held.policy.incurred(held.labels, predicted))
            elif name == "coverage" and (covered := rows.covered(at)) is not None:
                scores[name] = mean_interval(held.totals, covered * 1.0, share=True)
            elif METRICS[name].applies(held, predicted):
                scores[name] = score_interval(METRICS[name], held, predicted)
        scores = {name: score for name, score in scores.items() if not np.isnan(score.value)}
        return scores, self.broken_by(scores, held, level)

    def broken_by(self, scores: dict[str, Interval], held: HeldOut, level: float) -> list[str]:
        if len(held.y) < FEWEST_OUTCOMES:
            return []
        judged = (name for name in self.judged if name in scores)
        return [name for name in judged if self.is_broken(name, scores[name], held, level)]

    def against(self, name: str, score: Interval) -> str:
        """A score beside its promise, as a clause."""
        if name == "coverage":
            return f"the {self.coverage:.0%} intervals cover {score.value:.1%} of the outcomes"
        label, promised = METRICS[name].label if name in METRICS else "the cost a row", self.score(name)
        value, low, high = map(figure, score)
        return f"{label} is {value} (95%: {low} to {high}), where {figure(promised.value)} was promised"


def baselines_for(rows: NewRows, held: HeldOut) -> StoredBaselines:
    return StoredBaselines(rows.study._task, held.metadata, [], rows.study._domain.constants)


def compare_metrics(rows: NewRows, held: HeldOut, promise: Promise, level: float) -> pl.DataFrame:
    """Every metric beside its promise. `worse` is null for one that does not decide the status."""
    at, own = rows.outcomes, METRICS[rows.study.metric]
    frame = metric_frame(held, rows.predicted(at), baselines_for(rows, held), own, rows.covered(at))
    broken, found = promise.broken_by(scores_in(frame), held, level), []
    for row in frame.iter_rows():
        promised = promise.score(row[0]) if row[0] in promise.rows else (None,) * 3
        is_judged = row[0] in promise.judged and len(at) >= FEWEST_OUTCOMES
        found.append((*row, *promised, row[0] in broken if is_judged else None))
    return pl.DataFrame(found, METRIC_COLUMNS, orient="row").fill_nan(None)


def scores_in(metrics: pl.DataFrame) -> dict[str, Interval]:
    figures = metrics.select("value", "low", "high").to_numpy().tolist()
    return {name: Interval(*own) for name, own in zip(metrics["metric"], figures, strict=True)}


def metric_findings(metrics: pl.DataFrame, promise: Promise, remedy: str) -> list[Finding]:
    """One for the first loss that is worse, and one for the intervals."""
    scores, worse, found = scores_in(metrics), set(metrics.filter("worse")["metric"]), []
    losses = [name for name in promise.judged if name in worse and name != "coverage"]
    for name in [*losses[:1], *(worse & {"coverage"})]:
        text, score = promise.against(name, scores[name]), scores[name]
        code = "low-coverage" if name == "coverage" else "worse-than-promised"
        evidence = {"metric": name, "promised": promise.rows[name]["value"], **score._asdict()}
        found.append(Finding(code, "critical", f"{text[0].upper()}{text[1:]}.", remedy, (), evidence))
    return found


def check_skill(rows: NewRows, held: HeldOut, promise: Promise, level: float, remedy: str) -> list[Finding]:
    """A narrow lead, as a model of claims has, can all be lost within a tenth of the loss."""
    study, metric = rows.study, metrics_for(rows.study._task)[0]
    row, predicted = promise.rows.get(metric.name), rows.predicted(rows.outcomes)
    strata = study._task.strata(held.y)
    n_events = len(held.y)
    if strata is not None:
        n_events = int(strata.sum() if study._task.is_regression else n_events - np.bincount(strata).max())
    if not row or not row["baseline"] or study.verdict in FAILING or n_events < _FEWEST_EVENTS:
        return []
    losses, constant = (
        metric.losses(held, own) for own in (predicted, baselines_for(rows, held).predictions())
    )
    promised = 1 - (row["value"] / row["baseline"]) ** (2 if metric.name == "rmse" else 1)
    lead, margin = held.mean(constant - losses), one_sided(level, held) * held.margin(constant - losses)
    if lead > 0 or promised <= 0 or lead + margin >= promised / 2 * held.mean(constant):
        return []
    value, baseline = (metric.show(held.mean(own)) for own in (losses, constant))
    message = (
        f"The model no longer beats a constant: {metric.label} is {figure(value)} against "
        f"{figure(baseline)}, "
        f"where it was {figure(row['value'])} against {figure(row['baseline'])}."
    )
    evidence = {"metric": metric.name, "value": value, "baseline": baseline, "promised": row["value"]}
    return [Finding("lost-its-lead", "critical", message, remedy, (), evidence)]
