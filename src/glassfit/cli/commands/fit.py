"""`glassfit fit`"""

import time
from typing import Annotated, Any

import typer

from glassfit.cli import console, flags
from glassfit.cli.flags import option, with_reading_flags


@with_reading_flags
@flags.with_study_flags("fit")
def command(
    *,
    table: flags.Table,
    target: flags.Target,
    output: Annotated[
        str | None, option("--output", "MODEL", "The model file; the report goes beside it as .html.", "-o")
    ] = None,
    options: dict[str, Any],
    scheduler: Annotated[
        str | None,
        option("--scheduler", "ADDRESS", "Fit one family on Parquet files with a Dask cluster, or 'local'."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 if the verdict is do-not-use or too-little-data.")
    ] = False,
    as_json: console.Json = False,
    reading: dict[str, Any],
) -> None:
    """Compare the model families on a table, and save the best with a verdict."""
    from glassfit.runtime import progress
    from glassfit.runtime.atomic import check_output
    from glassfit.runtime.errors import collecting_warnings

    if scheduler is not None:
        from glassfit.cli.cluster import fit_on_cluster

        fit_on_cluster(table, scheduler, output, {"target": target, **options}, reading, strict, as_json)
        return

    started = time.monotonic()
    output = output or f"{flags.stem_of(table)}.glassfit"
    report = flags.report_path(output)
    for path in (output, report):
        check_output(path, [table])

    with console.progress(), collecting_warnings():  # the study's notes repeat them
        from glassfit.cli.compilers import compiling_ahead
        from glassfit.cli.screens.layout import show_notes
        from glassfit.cli.screens.study import show_study
        from glassfit.estimators.families import FAMILIES
        from glassfit.report.page import write_report
        from glassfit.study.evaluation.verdict import FAILING
        from glassfit.study.fit import fit
        from glassfit.study.selection.budget import in_a_command

        families = [name for name in FAMILIES if name == options.get("model")] or list(FAMILIES)
        with compiling_ahead(families, options.get("n_jobs", -1)), in_a_command(time.monotonic() - started):
            study = fit(table, target, **options, output=output, **reading)
        progress.report("writing the report", 0, 1)
        write_report(study, report)

    show_notes(study.notes)
    if as_json:
        console.print_json(study._summary() | {"output": output, "report": report})
    else:
        show_study(study, output)
    console.notice(f"Wrote {output} and {report}.")
    if strict and study.verdict in FAILING:
        raise console.CheckFailed(f"--strict: the verdict is {study.verdict}.")
