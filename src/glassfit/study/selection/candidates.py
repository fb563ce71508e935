"""The models that a study compares, behind one interface: a constant, and our own estimators."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from glassfit.estimators.base import Estimator
from glassfit.estimators.blend import Blend
from glassfit.losses.base import Loss
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.storage.archive import saved_size
from glassfit.study.data.problem import Problem
from glassfit.tables.targets import refuse_rows

_INNER_SHARE = 0.15


@dataclass
class Candidate:
    """One of our estimators, not yet fitted.

    With `eval_rows`, a booster stops early on the same split under every seed; or, if it does not stop
    early, has a validation curve from those rows. With `one_split`, it makes its choices on one set of
    held-out rows where it would use several, and takes its family's other short cuts.
    `sits_out` says why it takes no part.
    """

    name: str
    estimator: Any
    note: str = ""
    eval_rows: Ints | None = None
    sits_out: str = ""
    one_split: bool = False

    @property
    def time_share(self) -> float:
        return float(self.estimator._family.time_share)

    @property
    def is_staged(self) -> bool:
        return isinstance(self.estimator, Estimator) and self.estimator._family.is_staged

    def check(self, problem: Problem) -> None:
        """Refuse what a fit would, while the row's number is still the table's."""
        if self.sits_out:
            raise InputError(self.sits_out)
        for name, cells in zip(problem.design.features, problem.cells, strict=True):
            if not self.estimator._allows_infinity and cells.values.dtype.kind == "f":
                rows = problem.usable
                refuse_rows(np.isinf(cells.values[rows]), f"Column {name!r} is infinite", rows)

    def fit(self, problem: Problem, rows: Ints, n_jobs: int | None) -> Any:
        model = clone(self.estimator).set_params(n_jobs=n_jobs)
        if isinstance(model, Blend):
            return model._hold(self._fit_members(model, problem, rows))
        model.set_params(**self.short_cuts(len(rows), is_limited=progress.time_left() < np.inf))
        keywords = self._holdout(model, problem, rows)
        return model.fit(**problem.fit_arguments(rows, model), **keywords)

    def short_cuts(self, n_rows: int, is_limited: bool) -> dict[str, Any]:
        """The settings that `one_split` changes. Under a time limit, a fit sets its own pace."""
        family = self.estimator._family
        return dict(family.quicker(self.estimator, n_rows)) if self.one_split and not is_limited else {}

    def _fit_members(self, blend: Blend, problem: Problem, rows: Ints) -> dict[str, Any]:
        """Each is fitted as it would be alone, with its share of any time limit."""
        members = [
            replace(self, name=name, estimator=each) for name, each in blend._unfitted_members().items()
        ]
        fitted = {}
        for at, member in enumerate(members):
            share = member.time_share / sum(later.time_share for later in members[at:])
            with progress.time_limit(share * progress.time_left()):
                fitted[member.name] = member.fit(problem, rows, blend.n_jobs)
        return fitted

    def _holdout(self, model: Estimator, problem: Problem, rows: Ints) -> dict[str, Any]:
        """The keywords by which the study, and not chance, picks the rows that an estimator holds out."""
        holdout, eval_rows = model._family.holdout(model), self.eval_rows
        if holdout == "X_val" and eval_rows is not None:
            if problem.task.is_classification:
                eval_rows = eval_rows[np.isin(problem.y[eval_rows], problem.y[rows])]
            model.set_params(early_stopping=False)  # so that these rows only draw the curve
            arguments = problem.fit_arguments(eval_rows, model) if len(eval_rows) else {}
            return {f"{name}_val": value for name, value in arguments.items()}
        one_split = self.one_split and model._family.repeats_splits(model, len(rows))
        if not (problem.rows_are_related or one_split) and eval_rows is None:
            return {}
        if holdout == "validation_rows":
            inner = problem.splitter.hold_out(rows, _INNER_SHARE)
            if len(inner.held) and len(inner.training) > 1:
                return {holdout: ~np.isin(rows, inner.training)}
        if holdout == "groups" and np.ptp(problem.clusters(rows)):
            return {holdout: problem.clusters(rows)}
        return {}

    def inputs(self, problem: Problem, rows: Ints) -> Any:
        return problem.frame(rows)

    def predict(self, model: Any, problem: Problem, X: Any) -> Floats:
        """In the target's units. `X` is from `inputs`, or is some of the table's own rows."""
        predicted, n_quantiles = problem.task.predict(model, X), len(problem.task.loss._quantiles)
        if n_quantiles > 1 and predicted.shape[1:] != (n_quantiles,):
            raise InputError(f"It does not predict a column for each of the {n_quantiles} quantiles.")
        return problem.target.transform.inverse(predicted)

    def size(self, model: Any) -> int | None:
        try:
            return saved_size(model)
        except InputError:  # it holds code of the user's
            return None


@dataclass
class Baseline(Candidate):
    """The best constant by `loss`, or else by the task's own."""

    name: str = "baseline"
    estimator: Any = None
    loss: Loss | None = None

    time_share = 0.0

    def check(self, problem: Problem) -> None:
        pass

    def fit(self, problem: Problem, rows: Ints, n_jobs: int | None) -> Floats:
        return problem.task.baseline(problem.metadata.take(rows), self.loss)

    def predict(self, model: Any, problem: Problem, X: Any) -> Floats:
        constant: Floats = np.full((X.n_rows, *model.shape), model)
        return constant

    def size(self, model: Any) -> int | None:
        return None


def own_estimator(model: Any) -> Estimator | None:
    """What a candidate's `fit` gave, unless that was a constant or another library's model."""
    return model if isinstance(model, Estimator) else None


def shape_of(model: Estimator | None) -> dict[str, Any]:
    """What makes a fitted model large, and what it minimised."""
    return {} if model is None else model._family.shape(model) | {"objective": model.trace_.loss.get("name")}


def reseeded(estimator: Any, seed: int, only_unset: bool = False) -> Any:
    """A copy in which every `random_state`, however deeply nested, is `seed`."""
    names = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and (value is None or not only_unset)
    ]
    return clone(estimator).set_params(**dict.fromkeys(names, seed))
