"""`glassfit fit`"""

from typing import Annotated, Any

import typer

from glassfit.cli import console, flags
from glassfit.cli.flags import option
from glassfit.cli.reading import names, with_reading_flags


@with_reading_flags
def command(
    table: flags.Table,
    target: flags.Target,
    output: Annotated[
        str | None, option("--output", "MODEL", "The model file; the report goes beside it as .html.", "-o")
    ] = None,
    model: Annotated[str, option("--model", "NAME", "auto (default), linear, boosting or kernel.")] = "auto",
    task: flags.Task = None,
    positive: flags.Positive = None,
    drop: flags.Drop = None,
    use: flags.Use = None,
    weight: flags.Weight = None,
    metric: flags.Metric = None,
    time: flags.Time = None,
    group: flags.Group = None,
    slices: flags.Slice = None,
    log_target: flags.LogTarget = False,
    seed: flags.Seed = 0,
    folds: Annotated[int | None, option("--folds", "N", "Default: 5, 3 or 1, by the table's size.")] = None,
    time_limit: Annotated[str | None, option("--time-limit", "TIME", "Seconds, or like 5m.")] = None,
    max_latency: Annotated[
        str | None,
        option("--max-latency", "TIME", "Rule out slower models: milliseconds a row, or like 500us."),
    ] = None,
    max_size: Annotated[
        str | None, option("--max-size", "SIZE", "Rule out larger models: bytes, or like 2MB.")
    ] = None,
    cost: flags.Cost = None,
    review_cost: flags.ReviewCost = None,
    coverage: Annotated[
        float, option("--coverage", "SHARE", "What prediction intervals should cover. Default: 0.9.")
    ] = 0.9,
    settings: flags.Settings = None,
    n_jobs: flags.Jobs = -1,
    scheduler: Annotated[
        str | None,
        option("--scheduler", "ADDRESS", "Fit one family on Parquet files with a Dask cluster, or 'local'."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 3 if the verdict is do-not-use or too-little-data.")
    ] = False,
    as_json: console.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Compare the model families on a table, and save the best with a verdict."""
    from glassfit.runtime import progress
    from glassfit.runtime.atomic import check_output
    from glassfit.runtime.errors import collecting_warnings

    options: dict[str, Any] = {
        "model": model,
        "task": task,
        "positive": positive,
        "drop": names(drop),
        "use": names(use),
        "weight": weight,
        "metric": metric,
        "time": time,
        "group": group,
        "slice": names(slices),
        "log_target": log_target,
        "seed": seed,
        "folds": folds,
        "time_limit": time_limit,
        "max_latency": max_latency,
        "max_size": max_size,
        "cost": cost,
        "review_cost": review_cost,
        "coverage": coverage,
        "set": flags.settings_of(settings),
        "n_jobs": n_jobs,
    }
    if scheduler is not None:
        from glassfit.cli.cluster import fit_on_cluster

        fit_on_cluster(table, scheduler, output, {"target": target, **options}, reading, strict, as_json)
        return

    output = output or f"{flags.stem_of(table)}.glassfit"
    report = flags.report_path(output)
    for path in (output, report):
        check_output(path, [table])

    with console.progress(), collecting_warnings():  # the study's notes repeat them
        from glassfit.cli.screens.layout import show_notes
        from glassfit.cli.screens.study import show_study
        from glassfit.report.page import write_report
        from glassfit.study.evaluation.verdict import FAILING
        from glassfit.study.fit import fit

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
