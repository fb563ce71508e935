"""Unstable seeds: the same rows and settings give a different model under another `random_state`."""

import numpy as np

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.inspection.checks.refit import folds_of, model_of, predict, refit
from glassfit.runtime.keywords import keyword
from glassfit.trace.finding import Finding

_CELLS_A_ROW = 100  # a wider table counts as a longer one
_OF_THE_ERROR, _OF_THE_TARGET = 0.15, 0.02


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
    case.require_rows(40)
    held = folds_of(case, 4) == 0
    learning, trial = case.take(~held), case.take(held)
    first, second = (predict(refit(model, learning, random_state=seed), trial) for seed in (1, 2))
    truth = case.task.as_predictions(trial.target)
    with np.errstate(over="ignore", invalid="ignore"):
        # Half the squared gap between two draws estimates the variance of one.
        variance = float(np.sum((first - second) ** 2)) / 2
        error = float(np.sum((first - truth) ** 2) + np.sum((second - truth) ** 2)) / 2
    spread = float(np.sum((truth - truth.mean(axis=0)) ** 2))
    if not variance > max(_OF_THE_ERROR * error, _OF_THE_TARGET * spread):
        return []
    share = min(1.0, variance / error)
    evidence = {"seed_variance_share": share}
    if case.task.is_regression:
        evidence["typical_change"] = float(np.sqrt(2 * variance / len(trial)))
        change = f"moves a prediction by about {evidence['typical_change']:.3g}"
    else:
        evidence["decisions_changed"] = float(np.mean(first.argmax(axis=1) != second.argmax(axis=1)))
        change = f"changes {evidence['decisions_changed']:.1%} of the decisions"
    message = f"Another seed {change}; chance in the fit makes {share:.0%} of the squared error."
    remedy = "Lower the learning rate, sample more of the rows and columns, or average several seeds."
    return [Finding("unstable-seeds", "warning", message, remedy, evidence=evidence, loss_share=share)]
