"""What the screens of `fit` and `test` say of a classifier's decisions."""

import polars as pl

from glassfit.cli import console
from glassfit.cli.screens.layout import fact
from glassfit.report.decisions import (
    RATE_HEADERS,
    basis_text,
    catch_text,
    decision_table,
    rate_cells,
    rule_text,
)
from glassfit.report.phrases import interval_text, score_text
from glassfit.study.evaluation.classification.frames import LIKELIEST
from glassfit.study.study import Study
from glassfit.study.wording import count, figure

_MOST_RATES = 12


def show_decisions(study: Study) -> None:
    """The rule, and for two classes what it catches."""
    metrics = {row["metric"]: row for row in study.metrics.to_dicts()}
    if study.policy is not None:
        cost, constant = (figure(metrics["cost"][key], 3) for key in ("value", "baseline"))
        fact("Decides", f"{rule_text(study, study.positive)}; cost {cost} a row, a constant {constant}")
    if study.decisions is None or study.task != "binary":
        return
    in_use, *others = study.decisions.to_dicts()
    rates = [
        f"{name} {score_text(name, row['value'])} ({interval_text(name, row['low'], row['high'])})"
        for name in ("recall", "precision")
        if (row := metrics.get(name))
    ]
    fact("Catches", catch_text(in_use, f"held-out {study.positive!r}"))
    fact("", ", ".join(rates) + (" among the rows decided" if in_use["reviewed"] else ""), style="dim")
    for row in others:
        if row["rule"] == LIKELIEST:
            misses = f"miss {row['missed']:,} rather than {in_use['missed']:,}"
            alarms = count(row["false_alarms"], "false alarm")
            fact(
                "", f"at 0.5 it would {misses}, with {alarms}, and cost {figure(row['cost'], 3)}", style="dim"
            )


def show_test_decisions(study: Study, decisions: pl.DataFrame | None) -> None:
    if decisions is None:
        return
    if study.policy is not None:
        console.say()
        console.table(*decision_table(decisions, with_costs=True), highlight=0)
        console.say()
        fact("Decided", basis_text(study), style="dim")
    elif study.task == "binary":
        fact("Catches", catch_text(decisions.row(0, named=True), repr(study.positive)))


def show_slice_rates(rates: pl.DataFrame | None) -> None:
    """The largest slices of each column, in their own order."""
    if rates is None:
        return
    for own in rates.partition_by("column"):
        classes = own["class"].unique(maintain_order=True).to_list()
        shown = own.filter(pl.col("rows").rank("ordinal", descending=True) <= _MOST_RATES)
        named = ["value", "class"] if len(classes) > 1 else ["value"]
        lines = [
            [*(row[key] for key in named), f"{row['rows']:,}", *rate_cells(row, "-")]
            for row in shown.to_dicts()
        ]
        of = "each class against the rest" if len(classes) > 1 else repr(classes[0])
        console.say()
        console.say(f"Rates of {of} by {own['column'][0]}, with 95% intervals", style="dim")
        console.table([own["column"][0], *named[1:], "rows", *RATE_HEADERS], lines)
        if (more := own.height - shown.height) > 0:
            console.say(f"{count(more, 'more line is', 'more lines are')} in the report.", style="dim")
