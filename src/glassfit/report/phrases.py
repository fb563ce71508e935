"""Scores and phrases as text, for the report and the terminal."""

from typing import Any

from glassfit.losses.regression import SquaredError
from glassfit.report.labels import distinct_labels
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.study import Study
from glassfit.study.wording import figure, joined, size_text, unless_rounding

Row = dict[str, Any]

LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    **{name: name for name in ("precision", "recall", "lift")},
    "gini": "Gini",
    "cost": "cost a row",
    "review_share": "sent to review",
    "coverage": "intervals cover",
}
COST_HEADERS = ("fit, s", "ms a row", "size")
_SHARES = ("review_share", "coverage", "accuracy", "balanced_accuracy", "precision", "recall")


def class_label(study: Study, label: Any) -> str:
    """A class's name, short enough for a sentence and unlike that of any other class."""
    classes = study._task.labels
    return distinct_labels(classes, 40)[classes.index(label)]


def rate_name(study: Study) -> str:
    return f"{study.target} per unit of {study.exposure}" if study.exposure else study.target


def number_kind(study: Study) -> str:
    """What a study of a number predicts."""
    loss, kind = study._design.target.loss, "a number"
    if levels := study.quantiles:
        kind = f"the {joined([str(level) for level in levels])} quantile{'s' * (len(levels) > 1)}"
    elif loss is not None and loss != SquaredError():
        power = "".join(
            f", {name} {getattr(loss, name):g}" for name in loss._parameter_names if name == "power"
        )
        kind += f", by {loss._label}{' loss' * (loss.name == 'huber')}{power}"
    kind += f", in proportion to {study.exposure}" if study.exposure else ""
    return kind if study.transform.kind == "identity" else f"{kind}, fitted as its logarithm"


def middle_name(study: Study) -> str:
    """The one output that a chart shows: of several quantiles, the nearest to the median."""
    levels = study.quantiles
    return (
        f"the {levels[study._task.loss._middle]} quantile of {rate_name(study)}"
        if levels
        else rate_name(study)
    )


def quantile_text(study: Study) -> str:
    """How well the quantiles hold on held-out rows."""
    assert study.reliability is not None
    levels, observed = (study.reliability[name].to_list() for name in ("predicted", "observed"))
    if len(levels) == 1:
        return f"{observed[0]:.1%} of held-out rows lie below it"
    covered = study.metrics.filter(metric="coverage")["value"].item()
    band = f"q_{levels[0]} to q_{levels[-1]}"
    return f"{band} covers {covered:.1%} of held-out rows, where {levels[-1] - levels[0]:.1%} is right"


def raw_score_name(study: Study) -> str:
    if study._task.is_regression:
        is_logged = study.transform.kind != "identity" or study.model._link == "log"
        return f"log of {middle_name(study)}" if is_logged else middle_name(study)
    if study.task == "binary" and study.model._link == "identity":
        return f"score for “{class_label(study, study.positive)}”"
    return f"log odds of “{class_label(study, study.positive)}”" if study.task == "binary" else "class score"


def percent(share: float | None, missing: str = "") -> str:
    return missing if share is None else f"{share:.1%}"


def score_text(metric: str, value: float | None) -> str:
    if metric in _SHARES:
        return percent(value, "-")
    if value is not None and metric == "r2":  # one less a ratio, which rounding leaves near 0
        value = unless_rounding(value, 1.0)
    return figure(value, 3 if value is not None and abs(value) < 1 else 4)


def interval_text(metric: str, low: float | None, high: float | None) -> str:
    return f"{score_text(metric, low)} to {score_text(metric, high)}"


def spread_text(metric: str, row: Row) -> str:
    """A leaderboard row's score, with its standard deviation over folds or seeds."""
    score = "" if row["score"] is None else score_text(metric, row["score"])
    if not score or row["spread"] is None:
        return score
    spread = unless_rounding(row["spread"], row["score"])
    return f"{score} ± {figure(spread * (100 if metric in _SHARES else 1), 2)}"


def cost_cells(row: Row) -> list[str]:
    """The cells under `COST_HEADERS`."""
    size = "" if row["size_bytes"] is None else size_text(row["size_bytes"])
    return [*("" if row[key] is None else figure(row[key], 2) for key in ("fit_seconds", "latency_ms")), size]


def seed_header(task: str) -> str:
    """The header for the share of rows whose prediction changes with the seed."""
    return "seed moves" if task == "regression" else "seed flips"


def models_text(families: dict[str, str], settings: dict[str, Any]) -> str:
    """What a comparison fitted: the families, and the settings that every run shared."""
    shared = ", ".join(f"{name}={value}" for name, value in (settings.get("set") or {}).items())
    return joined(list(dict.fromkeys(families.values()))) + (f", with {shared}" if shared else "")
