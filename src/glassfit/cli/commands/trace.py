"""`glassfit trace`"""

from typing import Annotated, Any

import typer

from glassfit.cli import console
from glassfit.cli.flags import option, with_reading_flags


@with_reading_flags
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit, or by gf.save.")],
    steps: Annotated[
        str | None, option("--steps", "STEPS", "Replay these steps, such as 1,2 or 0-5, or 'last'.")
    ] = None,
    rows: Annotated[
        str | None,
        option("--rows", "ROWS", "The table's rows, from 0, such as 0-9. Default: ten, or with --json all."),
    ] = None,
    data: Annotated[
        str | None, option("--data", "TABLE", "The training table; for a study, if it moved.")
    ] = None,
    group: Annotated[
        str | None, option("--group", "COLUMN", "Boosting: how many of each group every stage sampled.")
    ] = None,
    h: Annotated[
        float | None, option("--h", "H", "Linear: the central differences' step; 0 for none. Default: 1e-5.")
    ] = None,
    target: Annotated[str | None, option("--target", "COLUMN", "A saved estimator's target.", "-t")] = None,
    weight: Annotated[str | None, option("--weight", "COLUMN", "A saved estimator's row weights.")] = None,
    base_margin: Annotated[
        str | None, option("--base-margin", "COLUMNS", "A saved estimator's starting scores.")
    ] = None,
    exposure: Annotated[str | None, option("--exposure", "COLUMN", "A saved estimator's exposure.")] = None,
    member: Annotated[
        str | None,
        option("--member", "FAMILY", "Of a blend, the member to show: linear, boosting or kernel."),
    ] = None,
    as_json: console.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Show how a fit went; with --steps, the arithmetic of those steps, row by row."""
    from glassfit.cli.screens.trace import show_trace
    from glassfit.cli.trace_data import ColumnRoles, open_training
    from glassfit.cli.tracing import asked_for, further_flags, overview, replayed
    from glassfit.study.files import load

    saved = load(model)
    roles = ColumnRoles(target, weight, base_margin, group, exposure)
    replays = any(flag is not None for flag in (steps, rows, data, h, *roles))
    estimator = asked_for(getattr(saved, "model", saved), member, replays)
    result = overview(estimator)
    if replays:
        with console.progress():
            training = open_training(saved, estimator, data, roles, reading)
            result |= replayed(estimator, training, steps, rows, h, few_rows=not as_json)
    if as_json:
        console.print_json(result)
    else:
        show_trace(result)
        if not replays:
            console.notice(further_flags(estimator))
