"""`glassfit monitor`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from glassfit.cli import console, flags
from glassfit.cli.flags import option, with_reading_flags


@with_reading_flags
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit. It is not changed.")],
    table: flags.Table,
    time: Annotated[
        str | None, option("--time", "COLUMN", "Follow this column by period. Default: the study's own.")
    ] = None,
    output: Annotated[
        str | None,
        option("--output", "PAGE", "The HTML page. Default: beside the model, as .monitor.html.", "-o"),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Exit with 3 if the status is drifted or degraded, or no row is new."),
    ] = False,
    as_json: console.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Say whether the model still holds on new rows, with or without their outcomes."""
    from glassfit.runtime.atomic import check_output
    from glassfit.runtime.errors import InputError, collecting_warnings

    with console.progress(), collecting_warnings():  # the notes repeat them
        from glassfit.cli.screens.layout import show_notes
        from glassfit.cli.screens.monitoring import show_monitoring
        from glassfit.study.files import load
        from glassfit.study.study import Study

        study = load(model)
        if not isinstance(study, Study):
            raise InputError(
                f"{model!r} holds a {type(study).__name__}, which has no summaries of its training rows and "
                f"made no promise. Use glassfit fit."
            )
        output = output or str(Path(model).with_suffix(".monitor.html"))
        check_output(output, [model, table])
        result = study.monitor(table, time=time, output=output, **reading)

    show_notes(result.notes)
    if as_json:
        console.print_json(console.jsonable(result) | {"output": output})
    else:
        show_monitoring(study, result)
    console.notice(f"Wrote {output}.")
    if strict and result._failure:
        raise console.CheckFailed(f"--strict: {result._failure}.")
