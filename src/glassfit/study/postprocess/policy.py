"""The decision policy: from probabilities and the costs of mistakes to a class, or to a review."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.storable import require, storable
from glassfit.study.data.target import Target


@storable("Policy")
@dataclass(frozen=True, eq=False)
class Policy:
    """Decide for the class with the least expected cost; ask for a review where that costs less.

    Attributes:
        costs: The cost of each decision (a column) for each true class (a row).
        threshold: With two classes, the positive one is decided above this probability.
        review_band: With two classes, the positive one's probabilities that go to review.
    """

    costs: Floats
    review_cost: float | None = None
    threshold: float | None = None
    review_band: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        require(self.costs.ndim == 2 and len(set(self.costs.shape)) == 1, "the costs form a square")

    @property
    def _is_even(self) -> bool:
        """Whether every mistake costs the same more than the right decision, so the likeliest class wins."""
        extra = self.costs - self.costs.diagonal()[:, None]
        return not np.ptp(extra[~np.eye(len(extra), dtype=bool)])

    def decide(self, probabilities: Floats) -> tuple[Ints, Flags]:
        """Each row's class, and whether it goes to review."""
        expected = probabilities @ self.costs
        limit = np.inf if self.review_cost is None else self.review_cost
        return expected.argmin(axis=1), expected.min(axis=1) > limit

    def incurred(self, labels: Ints, probabilities: Floats) -> Floats:
        """What each row costs, if a review settles its row at the review's cost."""
        decided, reviewed = self.decide(probabilities)
        return np.where(reviewed, self.review_cost or 0.0, self.costs[labels, decided])


def prediction_columns(
    target: Target, policy: Policy | None, predicted: Floats, exposure: Floats | None = None
) -> dict[str, Any]:
    """`prediction`; then a `p_<class>` each, or the `rate` and a `q_<quantile>` each."""
    if target.task.is_regression:
        outputs = predicted.reshape(-1, target.task.loss.n_outputs).T
        return target.number_columns(list(outputs), exposure)
    probabilities = target.task.probability_columns(predicted)
    decided = predicted.argmax(axis=1) if policy is None else policy.decide(predicted)[0]
    return {"prediction": target.labels(decided, "prediction"), **probabilities}


def make_policy(cost: Any, review_cost: float | None, target: Target) -> Policy | None:
    if cost is None and review_cost is None:
        return None
    if target.task.is_regression:
        raise InputError(f"Costs apply to classes, but {target.name!r} is a regression target.")
    costs = 1 - np.eye(target.task.n_classes) if cost is None else _matrix(cost, target)
    if not (np.isfinite(costs) & (costs >= 0)).all():
        raise InputError(f"Each cost must be a number of at least 0, not {cost!r}.")
    extra = costs - costs.diagonal()[:, None]
    if (extra < 0).any() or not extra.any():
        raise InputError(f"A mistake must cost more than the right decision, but cost is {cost!r}.")
    if target.positive is None:
        return Policy(costs, review_cost)
    yes, no = target.positive, 1 - target.positive
    threshold = float(extra[no, yes] / (extra[no, yes] + extra[yes, no]))
    return Policy(costs, review_cost, threshold, _review_band(costs, review_cost, yes))


def _review_band(costs: Floats, review_cost: float | None, yes: int) -> tuple[float, float] | None:
    """Each decision's expected cost is a line in the probability; both must lie above the review's."""
    if review_cost is None:
        return None
    low, high = 0.0, 1.0
    for at_zero, at_one in zip(costs[1 - yes], costs[yes], strict=True):
        if max(at_zero, at_one) <= review_cost:
            return None
        if at_zero != at_one:
            crossing = float((review_cost - at_zero) / (at_one - at_zero))
            low, high = (max(low, crossing), high) if at_one > at_zero else (low, min(high, crossing))
    return (low, high) if low < high else None


def _matrix(cost: Any, target: Target) -> Floats:
    n_classes = target.task.n_classes
    try:
        given = _parsed(cost) if isinstance(cost, str) else cost
        costs = _from_names(given, target) if isinstance(given, Mapping) else np.array(given, np.float64)
    except InputError:
        raise
    except (TypeError, ValueError):
        costs = np.empty(0)
    if costs.shape != (n_classes, n_classes):
        raise InputError(
            f"cost must be like fn=5,fp=1, or a {n_classes} x {n_classes} matrix like "
            f"'{';'.join(','.join(map(str, row)) for row in 1 - np.eye(min(n_classes, 3), dtype=int))}' "
            f"with a row for each true class ({listing(target.task.labels)}), not {cost!r}."
        )
    return costs


def _parsed(text: str) -> Any:
    if "=" in text:
        return dict(part.replace(" ", "").casefold().split("=") for part in text.split(","))
    rows = text.replace(" ", "").replace("],[", ";").strip("[]").split(";")
    return [row.split(",") for row in rows]


def _from_names(given: Mapping[Any, Any], target: Target) -> Floats:
    """Costs by kind of outcome, or as `{true class: {decision: cost}}`. A mistake not named costs 1."""
    costs = 1 - np.eye(target.task.n_classes)
    if all(isinstance(row, Mapping) for row in given.values()):
        for actual, row in given.items():
            for decided, value in row.items():
                costs[target.position(actual, "cost"), target.position(decided, "cost")] = float(value)
        return costs
    if target.positive is None:
        raise InputError(f"fn and fp need two classes, but {target.name!r} has {len(costs)}. Give a matrix.")
    yes, no = target.positive, 1 - target.positive
    cells = {"fn": (yes, no), "fp": (no, yes), "tp": (yes, yes), "tn": (no, no)}
    if unknown := [name for name in given if name not in cells]:
        raise InputError(f"cost names {listing(unknown)}. Choose from {listing(cells)}.")
    for name, value in given.items():
        costs[cells[name]] = float(value)
    return costs
