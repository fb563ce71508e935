"""A classifier's decisions as text, for the report and the terminal."""

import polars as pl

from glassfit.report.phrases import Row
from glassfit.study.compare.variation import Variation
from glassfit.study.evaluation.classification.frames import RATES
from glassfit.study.postprocess.policy import Policy
from glassfit.study.study import Study
from glassfit.study.wording import count, figure

RATE_HEADERS = ("base rate", "selection rate", "miss rate", "false alarm rate")
_MOST_IN_A_LINE = 4  # classes whose matrix of costs can be spelled out


def costs_text(policy: Policy, positive: int | None) -> str:
    """The costs in the form that the user can type."""
    costs = policy.costs
    if positive is not None:
        yes, no = positive, 1 - positive
        named = {"fn": costs[yes, no], "fp": costs[no, yes], "tp": costs[yes, yes], "tn": costs[no, no]}
        text = ",".join(f"{name}={cost:.10g}" for name, cost in named.items() if cost or name[0] == "f")
    elif len(costs) <= _MOST_IN_A_LINE:
        text = ";".join(",".join(f"{cost:.10g}" for cost in row) for row in costs)
    else:
        text = f"{costs.min():.10g} to {costs.max():.10g}"
    return text if policy.review_cost is None else f"{text} and {policy.review_cost:.10g} a review"


def rule_text(study: Study, positive: str) -> str:
    """What the policy decides, at which costs. `positive` is how to name that class."""
    policy = study.policy
    assert policy is not None
    rule = (
        "by least expected cost"
        if policy.threshold is None
        else f"{positive} above p = {policy.threshold:.3g}"
    )
    rule += f", at costs {costs_text(policy, study._design.target.positive)}"
    if policy.review_cost is None:
        return rule
    band = " from {:.3g} to {:.3g}".format(*policy.review_band) if policy.review_band else ""
    share = study.metrics.filter(metric="review_share")["value"].item()
    return f"{rule}; review{band} ({share:.0%} of rows)"


def catch_text(row: Row, kind: str) -> str:
    """A row of `decisions` in words, to follow "catches". `kind` says which rows it is to catch."""
    alarms = count(row["false_alarms"], "false alarm")
    text = f"{row['caught']:,} of {row['positives']:,} {kind} rows, with {alarms}"
    if reviewed := row["positives"] - row["caught"] - row["missed"]:
        text += f"; {reviewed:,} more of them {'goes' if reviewed == 1 else 'go'} to review"
    return text


def basis_text(study: Study) -> str:
    """Which decisions the accuracy and its like are of."""
    if study._task.is_regression:
        return ""
    if study.decisions is None:  # saved before they followed the policy
        stale = "The expected accuracy is that of the likeliest class, not of the decisions at your costs."
        return "" if study.policy is None else f"{stale} Fit again to have both."
    threshold = study.decisions["threshold"][0]
    if threshold is not None:
        text = f"Accuracy, precision, recall, F1 and lift are those of the decisions at p = {threshold:.3g}"
    else:
        text = "Precision, recall and F1 are means over the classes, of the decisions made"
    return text + (", without the rows sent to review." if study.decisions["reviewed"][0] else ".")


def decision_table(decisions: pl.DataFrame, with_costs: bool) -> tuple[list[str], list[list[str]]]:
    """Headers and cells, with a line for each rule."""
    two_classes = decisions["positives"][0] is not None
    counted = ["caught", "missed", "false_alarms"] if two_classes else ["right", "wrong"]
    counted += ["reviewed"] * bool(decisions["reviewed"].sum())
    lines = [
        [
            row["rule"]
            + ("" if row["threshold"] is None or row["reviewed"] else f" (p > {row['threshold']:.3g})"),
            *(f"{row[name]:,}" for name in counted),
            *[figure(row["cost"], 3)] * with_costs,
        ]
        for row in decisions.to_dicts()
    ]
    return ["rule", *(name.replace("_", " ") for name in counted), *["cost a row"] * with_costs], lines


def rate_cells(row: Row, gap: str = " to ") -> list[str]:
    """The cells under `RATE_HEADERS`, for a row of `slice_rates`."""

    def points(share: float) -> str:
        """A decimal only where a whole number would hide the share, or round it to none or all."""
        return f"{100 * share:.{int(0 < share < 0.0995 or 0.99 < share < 1)}f}"

    def cell(rate: str) -> str:
        value, low, high = (row[rate + end] for end in ("", "_low", "_high"))
        return "-" if value is None else f"{points(value)}% ({points(low)}{gap}{points(high)})"

    return [cell(rate) for rate in RATES]


def cost_columns(variation: Variation) -> list[str]:
    """The columns of a comparison's frames that its costs have filled."""
    if variation.policy is None:
        return []
    return ["cost"] if variation.policy.review_cost is None else ["cost", "review_share"]


def compared_costs_text(variation: Variation) -> str:
    assert variation.policy is not None
    threshold = variation.policy.threshold
    at = "" if threshold is None else f", so the threshold is p = {threshold:.3g}"
    costs = costs_text(variation.policy, variation._positive)
    return f"{costs}{at}. The best constant decision costs {figure(variation.constant_cost, 3)} a row."
