"""How `glassfit trace` draws its result."""

from typing import Any

import polars as pl

from glassfit.cli import console
from glassfit.runtime.errors import listing

_MOST_LINES = 40
_STEPS_AT_EACH_END = 5
# The headers of a linear step's parameters, and the replay's columns for the slopes and the intercept.
_PARAMETERS = {
    "value": ("W", "b"),
    "gradient (dW, db)": ("dW", "db"),
    "central difference": ("dW_numeric", "db_numeric"),
    "update": ("W_update", "b_update"),
}
_STEP_TOTALS = ("epoch", "loss", "objective")
_LINEAR_COLUMNS = [*_STEP_TOTALS, "units", *(name for pair in _PARAMETERS.values() for name in pair)]


def show_trace(result: dict[str, Any]) -> None:
    console.say((f"{result['model']} on {result['n_rows']:,} rows. ", "bold"), result["stop_message"])
    if "replay" in result:
        if "raw_score" in result["loss"]:
            console.say(f"Loss: {result['loss']['name']}. The raw score is {result['loss']['raw_score']}.")
        for rows in result["replay"].partition_by("step"):
            _show_step(result, rows)
    elif "members" in result:
        for name, member in result["members"].items():
            console.say(f"\n{name}, with weight {result['weights'][name]:.0%}", style="bold")
            show_trace(member)
    elif "missed" not in result:
        _show_overview(result)
    if "missed" in result:
        n_missed = pl.col("missed_steps").list.len()
        missed = result["missed"].sort(n_missed, descending=True, maintain_order=True)
        lines = [(*row[:-1], listing(row[-1], 8) or "none") for row in missed.iter_rows()]
        console.say("\nGroups, over all stages", style="bold")
        _show_head(["group", "rows", "fewest sampled", "mean sampled", "stages that missed it"], lines)


def _show_overview(result: dict[str, Any]) -> None:
    for line in (*result["choices"], *result["findings"]):
        console.say(f"  {line}")
    steps, step = result["steps"], pl.col("step")
    ends = (step < _STEPS_AT_EACH_END) | (step > step.max() - _STEPS_AT_EACH_END)
    is_short = len(steps) <= 3 * _STEPS_AT_EACH_END
    shown = _drop_empty_columns(steps if is_short else steps.filter(ends | (step == result["best_step"])))
    console.say()
    title = f"{len(shown)} of {len(steps):,} steps; the model holds step {result['best_step']:,}"
    console.frame(shown, title)
    if shares := result.get("feature_importances"):
        console.say("\nThe learned metric", style="bold")
        ranked = sorted(shares, key=shares.get, reverse=True)
        _show_head(["column", "share of the distance"], [(name, f"{shares[name]:.1%}") for name in ranked])


def _show_step(result: dict[str, Any], rows: pl.DataFrame) -> None:
    first = rows.row(0, named=True)
    step = first["step"]
    names = [name for name in _STEP_TOTALS if name in first]
    title = ", ".join([f"Step {step}", *(f"{name} {console.cell_text(first[name])}" for name in names)])
    console.say()
    console.frame(_drop_empty_columns(rows.drop("step", *_LINEAR_COLUMNS, strict=False)), title)
    if "term_names" in result:
        for output in rows.filter(row=first["row"]).iter_rows(named=True):
            _show_parameters(output, result["term_names"])
    if rules := result.get("rules", {}).get(step):
        console.say(f"\n{rules}")
    if "groups" in result and len(counts := result["groups"].filter(step=step).drop("step")):
        console.say()
        _show_head(counts.columns, counts.rows())


def _show_parameters(output: dict[str, Any], names: list[str]) -> None:
    of_class = "".join(f" of {key} {output[key]}" for key in ("class", "quantile") if key in output)
    console.say(f"\nParameters{of_class}, in {output['units']} units")
    columns = [[output[intercept], *output[slopes]] for slopes, intercept in _PARAMETERS.values()]
    _show_head(["term", *_PARAMETERS], list(zip(["intercept", *names], *columns, strict=True)))


def _show_head(headers: list[str], lines: list[Any]) -> None:
    console.table(headers, lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        console.say(f"and {len(lines) - _MOST_LINES:,} more; --json has them all")


def _drop_empty_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return frame[[column.name for column in frame if column.null_count() < len(column)]]
