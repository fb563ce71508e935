"""The models that meet in a study, behind one face: a constant, and our own estimators."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.storage.archive import saved_size
from glassfit.study.data.problem import Problem
from glassfit.study.data.target import Target
from glassfit.tables.columns import label_text
from glassfit.tables.targets import refuse_rows

_INNER_SHARE = 0.15
_ASKING_TO_STOP = {"n_iter_no_change", "validation_fraction", "tol", "refit"}
UNMET_CLASS = 1e-6  # the probability of a class that a model never saw


def model_output(model: Any, X: Any, target: Target) -> Floats:
    """Numbers on the model's own scale, or a probability for each of the target's classes."""
    if target.classes is None:
        return np.asarray(model.predict(X), np.float64).reshape(-1)
    probabilities = np.asarray(model.predict_proba(X), np.float64)
    known, names = [label_text(label) for label in model.classes_.tolist()], target.class_names
    if known == names:
        return probabilities
    widened = np.full((len(probabilities), len(names)), UNMET_CLASS)
    widened[:, [names.index(name) for name in known]] = probabilities
    widened /= widened.sum(axis=1, keepdims=True)
    return widened


@dataclass
class Candidate:
    """One of our estimators, not yet fitted.

    With `watched`, a booster stops on the same rows under every seed; or, if it does not stop early,
    has a validation curve from those rows.
    """

    name: str
    estimator: Any
    note: str = ""
    watched: Ints | None = None

    def check(self, problem: Problem) -> None:
        """Refuse what a fit would, while the row's number is still the table's."""
        for name, cells in zip(problem.design.features, problem.cells, strict=True):
            if not self.estimator._allows_infinity and cells.values.dtype.kind == "f":
                rows = problem.usable
                refuse_rows(np.isinf(cells.values[rows]), f"Column {name!r} is infinite", rows)

    def fit(self, problem: Problem, rows: Ints, n_jobs: int | None) -> Any:
        model = clone(self.estimator).set_params(n_jobs=n_jobs)
        keywords = self._holdout(model, problem, rows)
        return model.fit(problem.frame(rows), problem.fitted_target(rows), problem.weights(rows), **keywords)

    def _holdout(self, model: Any, problem: Problem, rows: Ints) -> dict[str, Any]:
        """The keywords by which the study, and not chance, picks the rows that an estimator holds out."""
        if hasattr(model, "early_stopping") and not _stops_early(model):
            if (watched := self.watched) is None:
                return {}
            if problem.target.classes is not None:
                watched = watched[np.isin(problem.y[watched], problem.y[rows])]
            model.set_params(early_stopping=False)  # so that these rows only draw the curve
            X, y, weight = problem.frame(watched), problem.fitted_target(watched), problem.weights(watched)
            return {"X_val": X, "y_val": y, "sample_weight_val": weight} if len(watched) else {}
        if not problem.rows_are_related and self.watched is None:
            return {}
        if has_fit_parameter(model, "validation_rows"):
            inner = problem.splitter.hold_out(rows, _INNER_SHARE)
            if len(inner.held) and len(inner.training) > 1:
                return {"validation_rows": ~np.isin(rows, inner.training)}
        elif has_fit_parameter(model, "groups") and model.alpha == "auto" and np.ptp(problem.clusters(rows)):
            return {"groups": problem.clusters(rows)}
        return {}

    def inputs(self, problem: Problem, rows: Ints) -> Any:
        return problem.frame(rows)

    def predict(self, model: Any, problem: Problem, X: Any) -> Floats:
        """In the target's units. `X` is from `inputs`, or is some of the table's own rows."""
        return problem.target.transform.inverse(model_output(model, X, problem.target))

    def size(self, model: Any) -> int | None:
        try:
            return saved_size(model)
        except InputError:  # it holds code of the user's
            return None


def _stops_early(booster: Any) -> bool:
    """Being given rows to stop on would make a booster stop, so one that would not must get none."""
    if booster.early_stopping != "auto":
        return bool(booster.early_stopping)
    usual = type(booster)().get_params()
    changed = {name for name, value in booster.get_params().items() if repr(value) != repr(usual[name])}
    return bool(changed & _ASKING_TO_STOP) or not changed & {"preset", "n_estimators"}


@dataclass
class Baseline(Candidate):
    """The best constant: class shares, the mean, or with `median` the median."""

    name: str = "baseline"
    estimator: Any = None
    median: bool = False

    def check(self, problem: Problem) -> None:
        pass

    def fit(self, problem: Problem, rows: Ints, n_jobs: int | None) -> Floats:
        y, weight, classes = problem.y[rows], problem.weights(rows), problem.target.classes
        if classes is not None:
            totals = np.bincount(y.astype(np.intp), weight, len(classes))
            shares: Floats = np.maximum(totals / totals.sum(), UNMET_CLASS)
            shares /= shares.sum()
            return shares
        if self.median:
            return np.asarray(np.quantile(y, 0.5, weights=weight, method="inverted_cdf"))
        return np.asarray(np.average(y, weights=weight))

    def predict(self, model: Any, problem: Problem, X: Any) -> Floats:
        constant: Floats = np.full((X.n_rows, *model.shape), model)
        return constant

    def size(self, model: Any) -> int | None:
        return None


def reseeded(estimator: Any, seed: int, only_unset: bool = False) -> Any:
    """A copy in which every `random_state`, however deeply nested, is `seed`."""
    names = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and (value is None or not only_unset)
    ]
    return clone(estimator).set_params(**dict.fromkeys(names, seed))
