"""The screen of `compare`."""

import polars as pl

from glassfit.cli import console
from glassfit.cli.screens.layout import MOST_SLICES, fact, leaderboard_cells, number_text
from glassfit.report.decisions import compared_costs_text, cost_columns
from glassfit.report.phrases import LABELS, cost_cells, models_text, percent, seed_header
from glassfit.study.compare.variation import Variation
from glassfit.study.wording import count, figure


def show_variation(variation: Variation) -> None:
    label, rows = LABELS[variation.metric], variation.summary.to_dicts()
    console.say()
    fact("Result", variation.reason)
    fact(
        "Split",
        f"{variation.n_training_rows:,} training and {variation.n_validation_rows:,} validation rows, "
        f"{count(len(variation.seeds), 'seed')}; the test rows stay sealed",
    )
    fact("Model", models_text(variation.families, variation.settings))
    if variation.policy is not None:
        fact("Costs", compared_costs_text(variation))
    changed, costs = seed_header(variation.task), cost_columns(variation)
    console.say()
    console.table(
        ["setting", label, "gap to best", "", changed, *(LABELS[name] for name in costs)],
        [
            [row["setting"], *leaderboard_cells(row), percent(row["changed_share"], "-")]
            + [number_text(name, row[name]) for name in costs]
            for row in rows
        ],
        highlight=next(at for at, row in enumerate(rows) if row["setting"] == variation.best),
    )
    moved = "prediction moves" if variation.task == "regression" else "decision changes"
    console.say(f"± is the spread between seeds; {changed} counts rows whose {moved}.", style="dim")
    console.say()
    _show_sizes(variation)
    _show_curves(variation)
    console.say()
    for at, row in enumerate(row for row in rows if row["worst_slice"]):
        text = f"{row['setting']}: {number_text('', row['worst_slice_score'])} where {row['worst_slice']}"
        fact("" if at else "Worst", text)
    _show_regressions(variation, label)


def _show_sizes(variation: Variation) -> None:
    def stages(setting: str) -> str:
        own = variation.runs.filter(pl.col("setting") == setting).drop_nulls("best_step")["best_step"]
        return " ".join(map(str, own)) if len(own) <= 5 else f"{min(own)} to {max(own)}"

    console.table(
        ["setting", "best stage by seed", "leaves", "fit s", "ms/row", "size"],
        [
            [row["setting"], stages(row["setting"]), figure(row["mean_leaves"], 2), *cost_cells(row)]
            for row in variation.summary.iter_rows(named=True)
        ],
    )


def _show_curves(variation: Variation) -> None:
    """The mean over the seeds, at a few stages that every seed reached."""
    curves = variation.curves.drop_nulls("validation_loss").filter(pl.col("step") > 0)
    points = curves.group_by("setting", "step").agg(pl.col("validation_loss").mean(), pl.len())
    points = points.filter(pl.col("len") == len(variation.seeds))
    loss = {(setting, step): value for setting, step, value, _ in points.iter_rows()}
    stages = [stage for stage in (1, 3, 10, 30, 100, 300, 1000, 3000) if stage in points["step"]][-5:]
    if len(stages) > 1:
        console.say()
        console.table(
            ["validation loss at", *map(str, stages)],
            [
                [setting, *(figure(loss.get((setting, stage))) for stage in stages)]
                for setting in curves["setting"].unique(maintain_order=True)
            ],
        )


def _show_regressions(variation: Variation, label: str) -> None:
    if variation.summary.height > 1 and variation.regressions.is_empty():
        fact("Slices", "none measurably regresses behind a better mean")
    for at, row in enumerate(variation.regressions.head(MOST_SLICES).iter_rows(named=True)):
        fact(
            "" if at else "Regress",
            f"{row['setting']} has a better mean than {row['against']}, but where {row['column']} = "
            f"{row['value']} its {label} is {figure(abs(row['difference']), 3)} worse.",
            "bold yellow",
        )
    if (more := variation.regressions.height - MOST_SLICES) > 0:
        fact("", f"{count(more, 'more is', 'more are')} in the report.", style="dim")
