"""The `scoring` parameter: a scikit-learn scorer, applied to a booster's validation rows after each stage."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from glassfit.engines.boosting.fit import Score
from glassfit.estimators.predictors import Classifier, Regressor
from glassfit.estimators.task import Task
from glassfit.losses.links import INVERSE_LINKS, class_probabilities
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import InputError, suggestion
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.rows import is_python_table, python_columns

UNSAVED_SCORING = "(a scoring function that was not saved)"


class ScoredRows(NamedTuple):
    """`rows` are their numbers in the caller's table `X`; `None` for all."""

    X: Any
    rows: Ints | None
    metadata: RowMetadata


def check_scoring(scoring: Any) -> None:
    if scoring == UNSAVED_SCORING:
        raise InputError(
            "The model's scoring function was not saved. Give it back with set_params(scoring=...)."
        )
    if isinstance(scoring, str) and scoring != "loss":
        from sklearn.metrics import get_scorer_names  # slow to import, and a loaded model never needs it

        if scoring not in (names := get_scorer_names()):
            raise InputError(
                f"scoring={scoring!r} is not one of scikit-learn's scorers. {suggestion(scoring, names)}"
            )
    if callable(scoring) and not _takes(scoring, "estimator", "X", "y"):
        raise InputError(
            "A scoring function takes (estimator, X, y), and returns a number that is higher for a better "
            "model. For a metric of (y_true, y_pred), pass sklearn.metrics.make_scorer(metric), with "
            "greater_is_better=False if it is a loss."
        )


def _takes(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _class_weights_from_top(y: Floats, raw: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """The weight of each class at or above each distinct score, the highest first."""
    order = np.argsort(-raw)
    ends, weight = np.flatnonzero(np.diff(raw[order], append=-np.inf)), weight[order]
    positive = weight * y[order]
    return np.cumsum(positive)[ends], np.cumsum(weight - positive)[ends]


def _roc_auc(hits: Floats, false_alarms: Floats) -> float:
    heights = hits - np.diff(hits, prepend=0) / 2
    return float((np.diff(false_alarms, prepend=0) * heights).sum() / (hits[-1] * false_alarms[-1]))


def _average_precision(hits: Floats, false_alarms: Floats) -> float:
    return float((np.diff(hits, prepend=0) * hits / (hits + false_alarms)).sum() / hits[-1])


# scikit-learn's own would take ten times as long as the stage that they judge.
_RANKING_SCORES = {"roc_auc": _roc_auc, "average_precision": _average_precision}


class _RunningRegressor(Regressor):
    """What a scorer is handed: the booster as it stands."""

    raw_of: Callable[[Any], Floats]
    from_raw: Callable[[Any, Floats], Floats]

    def predict_raw(self, X: Any) -> Floats:
        return self.raw_of(X)

    def predict(self, X: Any) -> Floats:
        return self.from_raw(X, self.raw_of(X))


class _RunningClassifier(Classifier):
    raw_of: Callable[[Any], Floats]

    def predict_raw(self, X: Any) -> Floats:
        return self.raw_of(X)

    def predict_proba(self, X: Any) -> Floats:
        return class_probabilities(self.raw_of(X))

    @property
    def _link(self) -> str:
        return "logit" if len(self.classes_) == 2 else "softmax"


def make_score(
    scoring: Any, task: Task, link: str, encode: Callable[[Any], Matrix], scored: ScoredRows
) -> Score:
    metadata, name = scored.metadata, repr(scoring) if isinstance(scoring, str) else "function"
    if task.name == "binary" and isinstance(scoring, str) and scoring in _RANKING_SCORES:
        if not np.ptp(metadata.target):
            raise InputError(f"The scoring {name} needs both classes among the validation rows.")
        rank = _RANKING_SCORES[scoring]
        return lambda raw, _: rank(*_class_weights_from_top(metadata.target, raw[:, 0], metadata.weights))

    from sklearn.metrics import get_scorer

    scorer = get_scorer(scoring) if isinstance(scoring, str) else scoring
    X, y = _take(scored.X, scored.rows), task.decode(metadata.target)
    weighs = metadata.weight is not None and _takes(scorer, "estimator", X, y, sample_weight=None)
    model: Any = _RunningRegressor() if task.is_regression else _RunningClassifier()
    if task.is_classification:
        model.classes_ = task.classes

    def from_raw(table: Any, raw: Floats) -> Floats:
        return metadata.totals(INVERSE_LINKS[link](raw)) if table is X else INVERSE_LINKS[link](raw)

    def score(raw: Floats, predict_raw: Callable[[Matrix], Floats]) -> float:
        def raw_of(table: Any) -> Floats:
            scores = raw.copy() if table is X else predict_raw(encode(table))
            return scores if scores.shape[1] > 1 or link == "sort" else scores[:, 0]

        model.raw_of, model.from_raw = raw_of, from_raw
        try:
            value = scorer(model, X, y, **({"sample_weight": metadata.weight} if weighs else {}))
        except (ValueError, TypeError, AttributeError) as error:
            if callable(scoring):
                raise
            raise InputError(f"The scoring {name} cannot judge this model: {error}") from error
        if not isinstance(value, int | float | np.number) or math.isnan(value):
            raise InputError(f"The scoring {name} gave {value!r:.80} for the validation rows, not a number.")
        return float(value)

    return score


def _take(X: Any, rows: Ints | None) -> Any:
    if rows is None:
        return X
    if is_python_table(X):
        return {name: column[rows] for name, column in python_columns(X).items()}
    return _safe_indexing(X.tocsr() if hasattr(X, "tocsr") else X, rows)
