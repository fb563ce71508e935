"""The report of `compare`: settings side by side, each over several seeds."""

import polars as pl

from glassfit.report import charts
from glassfit.report.blocks import Block, Chart, Section, Table, Text, list_chart
from glassfit.report.curves import loss_axis, loss_line, steps_to_draw
from glassfit.report.decisions import compared_costs_text, cost_columns
from glassfit.report.phrases import (
    COST_HEADERS,
    LABELS,
    cost_cells,
    models_text,
    percent,
    score_text,
    seed_header,
    spread_text,
)
from glassfit.report.sections.models import difference_chart
from glassfit.report.summary import Fact, Summary
from glassfit.study.compare.variation import Variation
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.wording import count, figure, gap_text

_MOST_LISTED, _MOST_SEEDS, _MOST_STEPS = 40, 10, 200
_DASHES = ("solid", "dash", "dot", "dashdot")
_CURVES = {"train_loss": "Training loss", "validation_loss": "Validation loss", "leaves": "Leaves a tree"}


def variation_summary(variation: Variation) -> Summary:
    best = variation.summary.row(by_predicate=pl.col("setting") == variation.best, named=True)
    n_settings, n_regressions = variation.summary.height, variation.regressions.height
    split = (
        f"{count(variation.n_training_rows, 'training row')} and "
        f"{count(variation.n_validation_rows, 'validation row')}. "
        "The test rows stay sealed."
    )
    moved = "move noticeably" if variation.task == "regression" else "get another decision"
    seeds = Fact(
        "Between seeds",
        percent(best["changed_share"]),
        [f"of rows {moved} with the seed alone, under the best setting."],
    )
    if best["changed_share"] is None:
        seeds = Fact("Between seeds", "Unknown", ["One seed cannot show how much is chance."], "warning")
    slices = Fact(
        "Slices", "No regression", ["No setting with a better mean is measurably worse in a slice."]
    )
    if n_regressions:
        lines = ["A setting with a better mean is measurably worse in part of the table."]
        slices = Fact("Slices", count(n_regressions, "regression"), lines, "warning")
    score = f"{spread_text(variation.metric, best)} {LABELS[variation.metric]}"
    ran = f"{count(n_settings, 'setting')} × {count(len(variation.seeds), 'seed')}"  # noqa: RUF001
    fitted, won = [split], [variation.best]
    if variation.families:
        fitted.insert(0, f"Fits {models_text(variation.families, variation.settings)}.")
    if variation.policy is not None:
        won.append(f"Costs {figure(best['cost'], 3)} a row at {compared_costs_text(variation)}")
    facts = [Fact("Compared", ran, fitted), Fact("Best mean", score, won), seeds, slices]
    word = "One setting" if n_settings == 1 else "Tied" if len(variation.tied) > 1 else "One is best"
    return Summary(f"Comparing settings for {variation.target}", word, "info", variation.reason, facts)


def variation_sections(variation: Variation) -> list[Section]:
    descending = METRICS[variation.metric].higher_is_better
    ranked = variation.summary.sort("score", descending=descending, maintain_order=True)
    listed = ranked.head(_MOST_LISTED)
    caption = "Paired on the same rows and seeds. A setting whose interval reaches 0 is tied with the best."
    blocks: list[Block] = [
        difference_chart(listed.to_dicts(), "setting", variation.best, variation.metric, caption),
        _seed_scores(variation, listed["setting"].to_list()),
        _summary(variation, ranked),
    ]
    lead = f"The charts show the best {_MOST_LISTED} settings." if ranked.height > _MOST_LISTED else ""
    sections = [
        Section("settings", "Settings", lead, blocks),
        _curves(variation, ranked["setting"].head(len(charts.SERIES)).to_list()),
        _slices(variation, ranked["setting"].head(6).to_list()),
        _runs(variation),
    ]
    return [section for section in sections if section.blocks]


def _seed_scores(variation: Variation, names: list[str]) -> Chart:
    runs = variation.runs.filter(pl.col("setting").is_in(names))
    hover = [
        f"seed {seed}: {score_text(variation.metric, score)}"
        for seed, score in runs.select("seed", "score").rows()
    ]
    trace = charts.points(
        runs["score"], list(map(names.index, runs["setting"])), hover=hover, size=9, opacity=0.6
    )
    caption = "A dot for each seed. Where the rows of dots overlap, one run could mislead."
    return list_chart("seeds", "Score by seed", [trace], LABELS[variation.metric], names, caption)


def _summary(variation: Variation, ranked: pl.DataFrame) -> Table:
    metric, changed = variation.metric, seed_header(variation.task)
    costs = cost_columns(variation)
    figures = [LABELS[metric], "gap to best", *(LABELS[name] for name in costs)]
    figures += [changed, "best step", "leaves", *COST_HEADERS]
    rows = [
        [
            row["setting"],
            variation.families.get(row["setting"]),
            row["status"],
            spread_text(metric, row),
            gap_text(row),
            *(score_text(name, row[name]) for name in costs),
            percent(row["changed_share"]),
            *("" if row[key] is None else f"{row[key]:,.0f}" for key in ("best_step", "mean_leaves")),
            *cost_cells(row),
            row["worst_slice"] and f"{row['worst_slice']}: {score_text(metric, row['worst_slice_score'])}",
        ]
        for row in ranked.to_dicts()
    ]
    headers = "setting", "family", "standing", *figures, "worst slice"
    caption = "Means over the seeds; ± is their spread."
    return Table(
        "leaderboard", "Scores and costs", headers, rows, caption, highlight=0, figures=figures, most=1_000
    )


def _curves(variation: Variation, names: list[str]) -> Section:
    blocks: list[Block] = []
    for column, title in _CURVES.items():
        traces = [trace for at, name in enumerate(names) for trace in _lines(variation, name, at, column)]
        if not traces:
            continue
        up = charts.axis("leaves", rangemode="tozero") if column == "leaves" else loss_axis(traces, "loss")
        chart = charts.figure(traces, charts.axis("step"), up)
        blocks.append(Chart(column.replace("_", "-"), title, chart, height=300 + 16 * len(names)))
    for block in blocks:
        block.width = ("full", "half", "third")[len(blocks) - 1]
    lead = "A line for each seed, with a diamond at the step that was kept."
    lead += f" The best {len(names)} settings are drawn." if variation.summary.height > len(names) else ""
    return Section("curves", "Training", lead, blocks)


def _lines(variation: Variation, name: str, position: int, column: str) -> list[charts.Spec]:
    colour, traces = charts.SERIES[position], list[charts.Spec]()
    kept = dict(variation.runs.filter(pl.col("setting") == name).select("seed", "best_step").iter_rows())
    runs = variation.curves.filter(pl.col("setting") == name).drop_nulls(column).partition_by("seed")
    for run in runs[:_MOST_SEEDS]:
        shown = run[steps_to_draw(run.height, _MOST_STEPS)]
        best = run.filter(pl.col("step") == (kept[run["seed"][0]] or 0))
        dash = _DASHES[position % len(_DASHES)]
        line = loss_line(shown["step"].to_numpy(), shown[column].to_numpy(), name, colour, dash)
        line["line"]["width"] = 1.3
        diamond = charts.points(best["step"], best[column], "", colour, symbol="diamond", size=8)
        traces += [line | {"showlegend": not traces}, diamond]
    return [trace | {"legendgroup": str(position)} for trace in traces]


def _slices(variation: Variation, names: list[str]) -> Section:
    blocks: list[Block] = []
    if variation.regressions.height:
        rows = []
        for row in variation.regressions.to_dicts():
            where = f"{row['column']} = {row['value']}"
            rows.append(
                (row["setting"], row["against"], where, row["rows"], row["difference"], gap_text(row))
            )
        headers = ("better on the whole", "than", "but worse where", "rows", "by", "interval")
        blocks.append(Table("regressions", "Regressions", headers, rows, figures=headers[3:]))
    scores = {row[:3]: row[4] for row in variation.slices.iter_rows()}
    parts = variation.slices.select("column", "value", "rows").unique(maintain_order=True).rows()
    cells = [
        (
            f"{column} = {value}",
            n_rows,
            *(score_text(variation.metric, scores[name, column, value]) for name in names),
        )
        for column, value, n_rows in parts
    ]
    if cells:
        title = f"{LABELS[variation.metric]} by slice"
        blocks.append(Table("slice-table", title, ("slice", "rows", *names), cells, figures=names))
    return Section("slices", "Slices", "A better mean can hide a part of the table that got worse.", blocks)


def _runs(variation: Variation) -> Section:
    costs = cost_columns(variation)
    figures = (
        "seed",
        LABELS[variation.metric],
        *(LABELS[name] for name in costs),
        "best step",
        *COST_HEADERS,
    )
    rows = [
        [
            row["setting"],
            str(row["seed"]),
            figure(row["score"], 5),
            *(score_text(name, row[name]) for name in costs),
            row["best_step"],
            *cost_cells(row),
        ]
        for row in variation.runs.to_dicts()
    ]
    blocks: list[Block] = [
        Table("runs", "Every run", ("setting", *figures), rows, figures=figures, most=1_000)
    ]
    given = [(name, str(value)) for name, value in variation.settings.items() if value not in (None, [], {})]
    if given:
        blocks.append(Table("options", "Options", ("option", "value"), given, width="half"))
    if variation.notes:
        blocks.append(Text("notes", "Notes", variation.notes))
    return Section("record", "Record", "", blocks)
