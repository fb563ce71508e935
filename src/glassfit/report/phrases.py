"""Scores and phrases as text, for the report and the terminal."""

from typing import Any

from glassfit.report.labels import distinct_labels
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.study import Study
from glassfit.study.wording import figure, joined, size_text, unless_rounding

Row = dict[str, Any]

LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    **{name: name for name in ("precision", "recall", "lift")},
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


def raw_score_name(study: Study) -> str:
    if study._task.is_regression:
        is_logged = study.transform.kind != "identity" or study.model._link == "log"
        return f"log of {study.target}" if is_logged else study.target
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
