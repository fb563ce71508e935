"""Dominant rows: a handful of rows make so much of the loss that the score is mostly about them."""

import numpy as np
from scipy.special import fdtrc

from glassfit.inspection.checks.case import Case, NotRun
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import listing
from glassfit.trace.finding import Finding

_FAR = 30  # times the mean loss of the other rows: 5.5 standard deviations, for squared error
_SURPRISING = -np.log(0.01)
_NOTABLE, _SERIOUS = 0.25, 0.5
_MOST_LISTED = 20
_TAIL_ROWS = 40
_FALSE_ALARMS = 0.02


def check(case: Case) -> list[Finding]:
    if case.lacks_probabilities:
        raise NotRun("Without probabilities, every wrong row costs the same.")
    scored = case.scored.require_rows(20)
    if scored.is_exact:
        return []
    worst = dominant_rows(scored)
    if not len(worst):
        return []
    rows = scored.rows[worst].tolist()
    share, first_share = scored.share_of_loss(worst), scored.share_of_loss(worst[:1])
    subject = f"Row {rows[0]} makes"
    if len(rows) > 1:
        subject = f"{len(rows):,} of {len(scored):,} rows ({listing(rows, 3)}) make"
    alone = f", row {rows[0]} alone {first_share:.0%}" if len(rows) > 1 and first_share >= 0.1 else ""
    is_large = share >= _SERIOUS or first_share >= _NOTABLE
    return [
        Finding(
            "dominant-rows",
            "warning" if is_large and _stand_apart(scored, len(worst)) else "info",
            f"{subject} {share:.0%} of the {case.metric._label}{alone}: {_example(scored, worst[0])}.",
            "Check these rows for mistakes. If they are right, the score and the choice of model hang on "
            "them: compare by a metric that they sway less.",
            evidence={"rows": rows[:_MOST_LISTED], "count": len(rows), "worst_row_share": first_share},
            loss_share=share,
        )
    ]


def dominant_rows(scored: Case) -> Ints:
    """The positions of rows with outlying losses, largest first; none if their share of the loss is small."""
    costs = scored.losses * scored.weight
    few = max(3, min(len(scored) // 50, 20), len(scored) // 500)
    order = np.argpartition(-costs, few)
    worst, others = order[:few], order[few:]
    far = _FAR * np.average(_unweighted(scored)[others], weights=scored.metadata.weights[others])
    worst = worst[_unweighted(scored)[worst] >= max(far, 0.0 if scored.task.is_regression else _SURPRISING)]
    share = scored.share_of_loss(worst)
    # Any accurate classifier's loss comes from its few mistakes. That alone is no fault.
    is_ordinary = scored.task.is_classification and share * scored.loss < 0.03 * scored.baseline_loss
    return worst[:0] if share < _NOTABLE or is_ordinary else worst[np.argsort(-costs[worst], kind="stable")]


def _unweighted(scored: Case) -> Floats:
    """Each row's loss over its whole exposure."""
    return scored.metadata.totals(scored.losses)


def _stand_apart(scored: Case, n_worst: int) -> bool:
    """Whether the largest losses lie beyond even a heavy tail, which thins out by degrees.

    In a Pareto tail, the gaps between the sorted log losses, each times its rank, are exponential
    with one mean (Renyi). The gaps below the worst rows estimate that mean, as in Hill's estimator.
    """
    if scored.task.is_classification:  # a log loss has no heavy tail unless the model is wrong
        return True
    n_tail = min(n_worst + _TAIL_ROWS, len(scored) // 2)
    largest = np.sort(scored.losses * scored.weight)[::-1][: n_tail + 1]
    rank = np.arange(1, n_tail + 1)
    gaps = -np.diff(np.log(np.maximum(largest, 1e-300))) * rank
    p_values = fdtrc(2, 2 * (n_tail - n_worst), gaps / max(gaps[n_worst:].mean(), 1e-12))
    # Bonferroni's correction, with the most weight on the first gaps.
    return bool((p_values * rank * (rank + 1))[:n_worst].min() < _FALSE_ALARMS)


def _example(scored: Case, at: int) -> str:
    actual, predicted = scored.totals.target[at], scored.totals.middle[at]
    start = f"row {scored.rows[at]} is"
    if scored.task.is_regression:
        return f"{start} {actual:,.6g} and was predicted as {predicted:,.6g}"
    label = scored.task.labels[int(actual)]
    return f"{start} {label!r}, which was given a probability of {predicted[int(actual)]:.2g}"
