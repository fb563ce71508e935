"""`glassfit compare`"""

from typing import Annotated, Any

from glassfit.cli import console, flags
from glassfit.cli.flags import option, with_reading_flags


@with_reading_flags
@flags.with_study_flags("compare", model="linear, boosting or kernel. Default: the one with those settings.")
def command(
    *,
    table: flags.Table,
    target: flags.Target,
    vary: Annotated[
        list[str] | None,
        option("--vary", "NAME=A,B", "A setting and its values. Repeat it to run every combination."),
    ] = None,
    seeds: Annotated[int, option("--seeds", "N", "How many seeds each setting runs under. Default: 5.")] = 5,
    output: Annotated[str | None, option("--output", "REPORT", "The HTML report.", "-o")] = None,
    options: dict[str, Any],
    as_json: console.Json = False,
    reading: dict[str, Any],
) -> None:
    """Run settings over several seeds on one split, and see whether they really differ."""
    from glassfit.runtime.atomic import check_output
    from glassfit.runtime.errors import collecting_warnings

    output = output or f"{flags.stem_of(table)}-compare.html"
    check_output(output, [table])
    with console.progress(), collecting_warnings():  # the result's notes repeat them
        from glassfit.cli.screens.layout import show_notes
        from glassfit.cli.screens.variation import show_variation
        from glassfit.report.page import write_variation_report
        from glassfit.study.compare.variation import compare

        variation = compare(table, target, vary=flags.variations_of(vary), seeds=seeds, **options, **reading)
        write_variation_report(variation, output)
    show_notes(variation.notes)
    if as_json:
        console.print_json(variation)
    else:
        show_variation(variation)
    console.notice(f"Wrote {output}.")
