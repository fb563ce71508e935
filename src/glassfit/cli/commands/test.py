"""`glassfit test`"""

from typing import Annotated, Any

import typer

from glassfit.cli import console, flags
from glassfit.cli.flags import option, with_reading_flags


@with_reading_flags
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit.")],
    data: Annotated[str | None, option("--data", "TABLE", "The study's table, if it has moved.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Afterwards, refit the model on all rows.")] = False,
    as_json: console.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score the sealed test rows. The model file counts every look."""
    from glassfit.cli.screens.study import show_test
    from glassfit.report.page import write_report
    from glassfit.runtime import progress
    from glassfit.runtime.atomic import check_output
    from glassfit.runtime.errors import InputError
    from glassfit.study.files import load, save, updating
    from glassfit.study.study import Study

    with console.progress(), updating(model):
        study = load(model)
        if not isinstance(study, Study):
            raise InputError(
                f"{model!r} holds a {type(study).__name__}, which has no sealed rows. Use glassfit fit."
            )
        report = flags.report_path(model)
        for path in (model, report):
            check_output(path, [data, study._source.path])
        result = study.test(data, refit=refit, **reading)
        save(study, model)  # before anything is shown, so that no look goes uncounted
        progress.report("writing the report", 0, 1)
        write_report(study, report)
    if as_json:
        looks = {"test_looks": study.test_looks, "validation_looks": study.validation_looks}
        console.print_json(
            console.jsonable(result) | looks | {"verdict": study.verdict, "reason": study.reason}
        )
    else:
        show_test(study, result, model)
    console.notice(f"Updated {model} and {report}.")
