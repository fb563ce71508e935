"""Fitting a model again on some of a case's rows, for the checks that need an experiment."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from glassfit.estimators.base import Estimator
from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.data.duplicates import row_digests
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.errors import InputError, collecting_warnings
from glassfit.runtime.progress import out_of_time, watching
from glassfit.tables.cells import Cells
from glassfit.tables.frames import Frame


def frame_of(case: Case) -> Frame:
    """The encoded rows as a table again."""

    def cells(at: int, name: str) -> Cells:
        column, values = case.schema.columns[at], case.values[:, at]
        if column.kind == "category":
            codes = np.nan_to_num(values, nan=-1).astype(np.intp)
            return Cells("category", codes, column.levels, content=column.content)
        return Cells(column.kind, values, precision=column.precision)

    return Frame(case.schema.names, len(case), len(case.schema.columns), cells)


def folds_of(case: Case, n_folds: int) -> Ints:
    """Each row's fold. Duplicate rows share a fold, and classes are stratified."""
    digests = row_digests(case.values, case.target)
    _, first, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(first))
    if case.task.is_classification:
        order = order[np.argsort(case.target[first][order], kind="stable")]
    return np.asarray((np.argsort(order) % n_folds)[copy_of], np.int64)


def train_test_split(case: Case, n_folds: int) -> tuple[Case, Case]:
    """The test rows are one of `n_folds` folds."""
    is_test = folds_of(case, n_folds) == 0
    return case.take(~is_test), case.take(is_test)


def model_of(case: Case) -> Estimator:
    if case.model is None or not case.refit_rows:
        raise NotRun("It needs to fit the model again.")
    if out_of_time():
        raise NotRun("The time limit leaves no room to fit the model again.")
    return case.model


def refit(model: Estimator, case: Case, validation_rows: Flags | None = None, **settings: Any) -> Estimator:
    """A clone of the model, fitted to the case without warnings. Settings that it lacks are ignored."""
    copy: Estimator = clone(model)
    known = copy.get_params(deep=False)
    settings = {"random_state": model.trace_.seed if hasattr(model, "trace_") else 0, **settings}
    settings["class_weight"] = None  # the case's weights include it
    copy.set_params(**{name: value for name, value in settings.items() if name in known})
    rows = case.metadata if has_fit_parameter(copy, "exposure") else case.metadata.per_unit()
    y = case.task.decode(case.on_fitted_scale(rows.target))
    optional = {"exposure": rows.exposure, "validation_rows": validation_rows}
    keywords = {name: value for name, value in optional.items() if value is not None}
    try:
        with collecting_warnings(), watching(None):
            copy.fit(frame_of(case), y, None if (rows.weights == 1).all() else rows.weights, **keywords)
    except InputError as error:
        raise NotRun(f"The model could not be fitted to part of the rows: {error}") from error
    if out_of_time():  # a fit that was cut short would mislead the check
        raise NotRun("The time limit leaves no room to fit the model again.")
    return copy


def predict(model: Estimator, case: Case) -> Floats:
    """Predictions in the form of `case.predicted`."""
    with collecting_warnings(), watching(None):
        method = "predict" if case.lacks_probabilities else case.task.method
        return as_predicted(model, case, getattr(model, method)(frame_of(case)))


def as_predicted(model: Estimator, case: Case, output: Any) -> Floats:
    if case.lacks_probabilities:
        return case.task.as_predictions(case.task.classes.searchsorted(output))
    # A class that was absent from the training rows gets probability 1 / (n + 1), not 0.
    predicted = case.task.aligned(output, model, unseen=1 / (model.trace_.n_rows + 1))
    return predicted if case.transform is None else case.transform[1](predicted)


def loss_on(model: Estimator, case: Case) -> float:
    return case.mean(case.losses_of(predict(model, case)))
