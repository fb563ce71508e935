"""The arithmetic of the first steps, and all that it takes to fit the model again."""

from typing import Any

import polars as pl

from glassfit.estimators.blend import traced_member
from glassfit.estimators.families import BOOSTING, LINEAR
from glassfit.inspection.replay.steps import replay
from glassfit.report.blocks import Block, Section, Table, Text
from glassfit.report.variables import TrainingRows
from glassfit.runtime.errors import InputError
from glassfit.study.study import Study
from glassfit.study.wording import figure, unless_rounding

_ROWS, _MOST_LINES, _MOST_TERMS = 4, 60, 8
_ROW_COLUMNS = (
    *("step", "row", "class", "quantile", "target", "raw_score", "prediction", "error", "score_before"),
    *("pseudo_residual", "hessian", "sampled", "leaf", "tree_output", "shrunken_output", "score_after"),
)


def steps_section(study: Study, rows: TrainingRows) -> Section:
    model = traced_member(study.model)
    trace, family = model.trace_, model._family
    whose = "" if model is study.model else f"These are the steps of the blend's {family.name} member. "
    if not family.can_replay:
        steps = trace.steps.head(_MOST_LINES)
        lead = f"{whose}The model is solved for all rows at once, by {trace.solver}, "
        lead += "so it has no steps row by row."
        if "metric" in steps.columns:
            lead += (
                " Each step between the constant and the final fit tries one metric on a sample of the rows."
            )
        return Section("steps", "First steps", lead, [_table("replay", "The solver's steps", steps)])
    lead = (
        f"{whose}Recomputed from the training rows. The command “glassfit trace” shows any step for any row."
    )
    try:
        blocks = {BOOSTING: _boosting, LINEAR: _linear}[family](model, rows)
    except InputError as error:  # rounding on another processor can change the steps
        return Section("steps", "First steps", f"They could not be replayed. {error}")
    return Section("steps", "First steps", lead, blocks)


def _table(anchor: str, title: str, frame: pl.DataFrame, caption: str = "") -> Table:
    frame = frame.select(name for name in frame.columns if frame[name].is_not_null().any())
    frame = frame.with_columns(
        pl.col(name).cast(pl.String) for name in ("row", "class") if name in frame.columns
    )
    headers = [name.replace("_", " ") for name in frame.columns]
    return Table(anchor, title, headers, frame.rows(), caption, figures=["row"], most=_MOST_LINES)


def _replayed(model: Any, rows: TrainingRows, steps: list[int], **options: Any) -> pl.DataFrame:
    """The first few rows, under the table's own numbers. With many classes, each row's own class."""
    first = range(min(_ROWS, len(rows.numbers)))
    frame = replay(
        model,
        rows.X,
        rows.y,
        steps,
        rows=first,
        sample_weight=rows.weight,
        exposure=rows.exposure,
        **options,
    )
    targets = rows.y.alias("").gather(frame["row"])
    frame = frame.with_columns(row=rows.numbers[frame["row"].to_numpy()])
    if "class" in frame.columns:
        return frame.filter(frame["class"] == targets)
    return frame if "target" in frame.columns else frame.with_columns(target=targets)


def _by_row(frame: pl.DataFrame, caption: str) -> Table:
    if "class" in frame.columns:
        caption += " Each class has a score; that of the row's own class is shown."
    shown = frame.select(name for name in _ROW_COLUMNS if name in frame.columns)
    return _table("replay", "Row by row", shown, caption)


def _boosting(model: Any, rows: TrainingRows) -> list[Block]:
    steps = list(range(1, min(2, model.n_estimators_) + 1))
    caption = (
        "A stage fits a tree to the pseudo-residuals of the sampled rows, shrinks its output by the "
        "learning rate, and adds that to the score."
    )
    blocks: list[Block] = [_by_row(_replayed(model, rows, steps or [0]), caption)]
    if steps:
        lines = model.rules(1).splitlines()
        if (more := len(lines) - _MOST_LINES) > 0:
            lines[_MOST_LINES:] = [f"… and {more:,} more lines"]
        blocks.append(Text("rules", "The first tree", lines, code=True))
    return blocks


def _linear(model: Any, rows: TrainingRows) -> list[Block]:
    frame = _replayed(model, rows, [step for step in (0, 1) if step <= model.trace_.steps["step"][-1]], h=0)
    start = frame.row(0, named=True)
    terms: list[tuple[Any, ...]] = [("intercept", start["b"], start["db"], start["b_update"])]
    updates = start["W_update"] or [None] * len(start["W"])
    terms += list(zip(model.term_names_, start["W"], start["dW"], updates, strict=True))
    whose = "".join(f" for the {key} {start[key]}" for key in ("class", "quantile") if key in start)
    caption = f"In {start['units']} units{whose}. The loss starts at {figure(start['loss'])}."
    headers = "term", "start", "gradient", "update"
    sizes = [max(abs(term[at] or 0.0) for term in terms) for at in (1, 2, 3)]
    terms = [
        (name, *(value and unless_rounding(value, size) for value, size in zip(values, sizes, strict=True)))
        for name, *values in terms
    ]
    first = Table("update", "The first update", headers, terms, caption, "half", most=_MOST_TERMS)
    by_row = _by_row(frame, "Step 0 is before any update. The error is the prediction less the target.")
    by_row.width = "half"
    return [by_row, first]


def record_section(study: Study) -> Section:
    trace = study.model.trace_
    given = [
        (name, _setting(value))
        for name, value in study.settings.items()
        if value not in (None, [], {}, (), "")
    ]
    versions = [("seed", str(study.seed)), ("model's seed", _setting(trace.seed)), *study.versions.items()]
    versions.append(("time", f"{figure(study.seconds, 2)} s"))
    parameters = {name: (_setting(value), "") for name, value in trace.settings.items()}
    parameters |= {choice.name: (_setting(choice.value), choice.reason) for choice in trace.choices}
    skipped = [f"{name}: {why}" for name, why in study.skipped_checks.items()]
    blocks: list[Block] = [
        Table("versions", "Seeds and versions", ("", "value"), versions, width="half"),
        Table("options", "The study's settings", ("setting", "value"), given, width="half"),
        Table(
            "parameters",
            f"The parameters of {type(study.model).__name__}",
            ("parameter", "value", "chosen automatically, because"),
            [(name, *rest) for name, rest in parameters.items()],
        ),
        Text("notes", "Notes", study.notes),
        Text("skipped", "Checks that did not run", skipped),
    ]
    shown = [block for block in blocks if not isinstance(block, Text) or block.lines]
    return Section("record", "Record", "What it takes to get this model again.", shown)


def _setting(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
