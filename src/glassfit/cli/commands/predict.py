"""`glassfit predict`"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glassfit.cli import console, flags
from glassfit.cli.flags import names, option, with_reading_flags

if TYPE_CHECKING:
    import polars as pl


@with_reading_flags
def command(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit, or by gf.save.")],
    table: flags.Table,
    output: Annotated[
        str | None,
        option("--output", "FILE", "A .csv, .tsv or .parquet file. Default: standard output.", "-o"),
    ] = None,
    keep: Annotated[list[str] | None, option("--keep", "COLUMNS", "Pass these columns through.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add each row's top three reasons.")] = False,
    allow_blank: Annotated[
        bool, typer.Option("--allow-blank", help="Go on even if a column that was never blank is all blank.")
    ] = False,
    as_json: console.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score the rows of a table, in their order, and flag those that are unlike the training rows."""
    from glassfit.runtime.atomic import check_output
    from glassfit.study.files import load
    from glassfit.study.serving.scoring import Scorer
    from glassfit.study.wording import count
    from glassfit.tables.options import ReadOptions
    from glassfit.tables.write import write_table

    output = None if output == "-" else output
    if output is not None:
        check_output(output, [table, model])
    loaded = load(model)
    scorer = loaded._scorer() if hasattr(loaded, "_scorer") else Scorer.of_estimator(loaded)
    batches = scorer.batches(table, ReadOptions(**reading), names(keep), explain, allow_blank)
    if output is None:
        if as_json:
            _print_json_rows(batches)
        else:
            write_table(batches)
        return
    counts: Counter[str] = Counter()
    with console.progress():
        write_table(_counted(batches, counts), output)
    if as_json:
        console.print_json({"output": output, "n_rows": counts["rows"], "n_flagged": counts["flagged"]})
    flagged = f"; {counts['flagged']:,} flagged" if counts["flagged"] else ""
    console.notice(f"Wrote {count(counts['rows'], 'row')} to {output}{flagged}.")


def _counted(batches: Iterable["pl.DataFrame"], counts: Counter[str]) -> Iterator["pl.DataFrame"]:
    for batch in batches:
        counts.update(rows=batch.height, flagged=int((batch["flags"] != "").sum()))
        yield batch


def _print_json_rows(batches: Iterable["pl.DataFrame"]) -> None:
    """One list, written a row at a time."""
    import json

    opening = "["
    for batch in batches:
        for row in batch.iter_rows(named=True):
            print(opening, json.dumps(console.jsonable(row)), sep="\n  ", end="")
            opening = ","
    print("[]" if opening == "[" else "\n]")
