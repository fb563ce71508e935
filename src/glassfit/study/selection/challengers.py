"""Challengers: scikit-learn estimators that join a comparison, and are never chosen."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

from glassfit.estimators.base import Estimator
from glassfit.estimators.families import FAMILIES
from glassfit.runtime.arrays import Floats, Ints, Matrix
from glassfit.runtime.errors import InputError
from glassfit.study.data.problem import Problem
from glassfit.study.selection.candidates import Candidate, reseeded
from glassfit.study.selection.forecasts import BASELINES
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.expansion import learn_expansion
from glassfit.tables.frames import open_frame


@dataclass
class Challenger(Candidate):
    """A scikit-learn estimator. It gets the table as it stands or, if it cannot take that, as numbers."""

    encoded: bool = False

    def check(self, problem: Problem) -> None:
        pass

    def fit(self, problem: Problem, rows: Ints, n_jobs: int | None) -> Any:
        model, arguments = clone(self.estimator), problem.fit_arguments(rows, self.estimator)
        X, y, weight = map(arguments.pop, ("X", "y", "sample_weight"))
        encoder = _Preprocessor(problem, rows) if self.encoded else None
        weighted = weight is not None and has_fit_parameter(model, "sample_weight")
        model.fit(
            encoder(X) if encoder else _as_pandas_if_loaded(problem.inputs(rows)),
            y.to_numpy(),
            **arguments,
            **({"sample_weight": weight} if weighted else {}),
        )
        return model, encoder

    def inputs(self, problem: Problem, rows: Ints) -> Any:
        return problem.inputs(rows)

    def predict(self, model: Any, problem: Problem, X: Any) -> Floats:
        estimator, encoder = model
        return super().predict(estimator, problem, encoder(X) if encoder else _as_pandas_if_loaded(X))

    def size(self, model: Any) -> int | None:
        try:
            return len(pickle.dumps(model))
        except (pickle.PicklingError, AttributeError, TypeError):
            return None


class _Preprocessor:
    """One-hot, imputed and standardised columns, learned from the training rows."""

    def __init__(self, problem: Problem, rows: Ints) -> None:
        self.schema, values, _ = learn_schema(open_frame(problem.frame(rows)))
        self.expansion = learn_expansion(self.schema, values, problem.weights(rows))

    def __call__(self, X: Any) -> Matrix:
        return self.expansion.dense(self.schema.encode(X), standardize=True)


def _as_pandas_if_loaded(inputs: pl.DataFrame) -> Any:
    """Pipelines are mostly written for pandas, so whoever uses it gets it."""
    if (pandas := sys.modules.get("pandas")) is None:
        return inputs
    return pandas.DataFrame({column.name: column.to_numpy() for column in inputs})


def challengers_of(given: Any, problem: Problem) -> list[Candidate]:
    """From one estimator, a list of them, or a dict by name."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        named = [(str(name), estimator) for name, estimator in given.items()]
    else:
        is_several = np.iterable(given) and not (hasattr(given, "fit") or isinstance(given, str))
        estimators = list(given) if is_several else [given]
        named = [(type(estimator).__name__, estimator) for estimator in estimators]
    taken, candidates = {*BASELINES, *FAMILIES}, []
    for name, estimator in named:
        while name in taken:
            name += "'"
        taken.add(name)
        candidates.append(_challenger(name, estimator, problem))
    return candidates


def _challenger(name: str, estimator: Any, problem: Problem) -> Candidate:
    is_regression = problem.task.is_regression
    kind = "regressor" if is_regression else "classifier"
    suits = is_regressor if is_regression else is_classifier
    if not isinstance(estimator, BaseEstimator) or not suits(estimator):
        raise InputError(f"A challenger must be a scikit-learn {kind} object, not {estimator!r}.")
    estimator, notes = reseeded(estimator, problem.design.seed, only_unset=True), []
    if problem.metadata.per_unit().weight is not None and not has_fit_parameter(estimator, "sample_weight"):
        notes.append("fitted without the weights")
    if kind == "classifier" and not hasattr(estimator, "predict_proba"):
        from sklearn.calibration import CalibratedClassifierCV

        estimator = CalibratedClassifierCV(estimator, cv=3, ensemble=False)
        notes.append("given probabilities by Platt scaling")
    wrapper = Candidate if isinstance(estimator, Estimator) else Challenger
    return wrapper(name, estimator, " and ".join(notes))
