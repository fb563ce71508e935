"""Separation: classes that some score divides without a mistake, so that log loss has no lowest point.

Under a log link the same happens to rows that hold only zeros, whose mean the terms can take to zero.
"""

from dataclasses import replace

import numpy as np

from glassfit.engines.linear import products
from glassfit.engines.linear.objective import Objective, Optimum
from glassfit.engines.linear.rows import LinearBlock, sample
from glassfit.engines.linear.solvers.newton import hessian_cost, inverse_of, minimise
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import listing
from glassfit.trace.finding import Finding

_SAMPLE = 4000
_MOST_MISTAKES = 0.1  # with a larger share wrong, the classes overlap whatever the penalty


def _block_mistakes(block: LinearBlock, terms: Terms, parameters: Floats) -> int:
    raw = products.scores(block, terms, parameters)
    if len(raw) == 1:
        return int(np.count_nonzero(raw[0] * (2 * block.target - 1) <= 0))
    own = raw[block.target.astype(np.intp), np.arange(raw.shape[1])]
    return int(np.count_nonzero((raw >= own).sum(axis=0) > 1))


def _separating(objective: Objective, parameters: Floats) -> Floats | None:
    """Parameters that make no mistake, if Newton steps without the penalty soon reach some.

    On separable rows each such step removes a good share of the loss. On others the first rarely does.
    """
    unpenalised, n_rows = (
        replace(objective, alpha=objective.alpha * 1e-9, l1_ratio=0.0),
        objective.rows.n_rows,
    )
    for _ in range(30):
        mistakes = unpenalised.rows.total(_block_mistakes, unpenalised.terms, parameters)
        if not mistakes:
            return parameters
        is_hopeless = mistakes > 2 + _MOST_MISTAKES * n_rows
        if is_hopeless or not objective.alpha or hessian_cost(unpenalised) == np.inf:
            break
        descent = minimise(unpenalised, parameters, tol=0.0, max_iter=1, newton=True)
        if descent.point.loss > 0.9 * descent.history["train_loss"][0]:
            break
        parameters = descent.point.parameters
    return None


def diverging(optimum: Optimum) -> Flags:
    """The parameters that one more Newton step would still move far. At a true optimum there are none."""
    objective = optimum.objective
    step = objective.project(inverse_of(optimum.hessian, objective)(optimum.point.gradient))
    step[:, 0] = objective.terms.to_user(step)[:, 0]
    moves = np.abs(step).max(axis=0)
    far: Flags = moves > max(0.01, 0.05 * moves[1:].max(initial=0.0))
    far[0] &= far[1:].any()
    return far


def check_zeros(optimum: Optimum, converged: bool) -> list[Finding]:
    objective = optimum.objective
    if objective.alpha or not converged or hessian_cost(objective) == np.inf:
        return []
    names, columns = objective.terms.named(diverging(optimum))
    if not names:
        return []
    message = (
        f"Some training rows whose target is always zero are set apart by {listing(names)}. With no penalty, "
        f"only the stopping rule keeps those coefficients finite, so their size means little, and such rows "
        f"are predicted a mean of nearly zero."
    )
    remedy = "Merge the level with another, or use a penalty, such as alpha='auto'."
    return [Finding("separable-zeros", "warning", message, remedy, columns, {"terms": names})]


def check_separation(optimum: Optimum, converged: bool) -> list[Finding]:
    objective, parameters = optimum.objective, optimum.point.parameters
    terms, penalised = objective.terms, objective.alpha > 0
    sampled = objective.on(sample(objective.rows, _SAMPLE, "separation"))
    found = _separating(sampled, parameters)
    if found is not None and sampled is not objective:
        found = _separating(objective, parameters)
    names: list[str] = []
    if found is not None:
        strengths = np.append(0.0, np.abs(found[:, 1:]).max(axis=0) * terms.magnitudes[1:])
        names, columns = terms.named(strengths >= 0.5 * strengths.max())
        message = f"The classes are perfectly separable in the training rows, chiefly by {listing(names)}."
    elif converged and not penalised and hessian_cost(objective) < np.inf:
        names, columns = terms.named(diverging(optimum))
        message = f"Some training rows are perfectly separable from a class, by {listing(names)}."
    if not names:
        return []
    effect = "The penalty alone" if penalised else "With no penalty, only the stopping rule"
    # With few rows for each parameter, almost any labels can be separated.
    expected = penalised and terms.total < 10 * parameters.size
    finding = Finding(
        "separable-classes",
        "info" if expected else "warning",
        f"{message} {effect} keeps the coefficients finite, so their size means little.",
        "Check that no column gives the target away"
        + (", and judge the probabilities on new rows." if penalised else ", and use a penalty."),
        columns,
        {"complete": found is not None},
    )
    return [finding]
