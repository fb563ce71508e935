"""Unstable seeds: the same rows and settings give a different model under another `random_state`."""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.refit import folds_of, model_of, predict, refit, train_test_split
from glassfit.runtime.arrays import Floats
from glassfit.runtime.keywords import keyword
from glassfit.trace.finding import Finding

_SEEDS = 1, 2
_CELLS_A_ROW = 100  # a wider table counts as a longer one
_OF_THE_ERROR, _OF_THE_TARGET = 0.15, 0.02  # the least variance between seeds, as a share of each


def check(case: Case) -> list[Finding]:
    model = model_of(case)
    if "random_state" not in model.get_params(deep=False):
        return []
    if not case.learned_from:
        raise NotRun("It needs the rows that the model was fitted on.")
    if max(len(case), case.values.size / _CELLS_A_ROW) > case.refit_rows:
        raise NotRun(
            f"The table is too large to fit twice more unasked: use compare with {keyword('seeds', 5)}."
        )
    train, test = train_test_split(case.require_rows(40), 4)
    if model._family.repeats_splits(model, len(train)):
        # Fits that each choose on one split are quicker and less steady: if they agree, so will the others.
        folds = folds_of(train, 6)
        quick = (predict(refit(model, train, folds == seed, random_state=seed), test) for seed in _SEEDS)
        if not _disagreement(test, *quick):
            return []
    return _disagreement(test, *(predict(refit(model, train, random_state=seed), test) for seed in _SEEDS))


def _disagreement(test: Case, first: Floats, second: Floats) -> list[Finding]:
    truth = test.task.as_predictions(test.target)
    if test.task.is_regression:
        first, second, truth = (test.metadata.totals(test.task.middle(own)) for own in (first, second, truth))
    with np.errstate(over="ignore", invalid="ignore"):
        # Half the squared difference between two fits estimates the variance of one.
        variance = float(np.sum((first - second) ** 2)) / 2
        error = float(np.sum((first - truth) ** 2) + np.sum((second - truth) ** 2)) / 2
    spread = float(np.sum((truth - truth.mean(axis=0)) ** 2))
    if not variance > max(_OF_THE_ERROR * error, _OF_THE_TARGET * spread):
        return []
    share = min(1.0, variance / error)
    evidence = {"seed_variance_share": share}
    if test.task.is_regression:
        evidence["typical_change"] = float(np.sqrt(2 * variance / len(test)))
        change = f"moves a prediction by about {evidence['typical_change']:.3g}"
    else:
        evidence["decisions_changed"] = float(np.mean(first.argmax(axis=1) != second.argmax(axis=1)))
        change = f"changes {evidence['decisions_changed']:.1%} of the decisions"
    message = f"Another seed {change}; chance in the fit makes {share:.0%} of the squared error."
    remedy = "Lower the learning rate, sample more of the rows and columns, or average several seeds."
    return [Finding("unstable-seeds", "warning", message, remedy, evidence=evidence, loss_share=share)]
