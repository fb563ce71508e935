"""Reading a table from a file."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from glassfit.runtime.atomic import FilePath
from glassfit.runtime.errors import InputError
from glassfit.tables.options import ReadOptions
from glassfit.tables.record import Reading


def read_table(path: FilePath, **options: Any) -> pl.DataFrame:
    return load_table(path, ReadOptions(**options))[0]


def load_table(
    path: FilePath,
    options: ReadOptions | None = None,
    known: Reading | None = None,
    verbatim: Collection[str] = (),
) -> tuple[pl.DataFrame, Reading]:
    if not Path(path).is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    if Path(path).suffix == ".parquet":
        frame = pl.read_parquet(path, glob=False)
    else:
        frame = pl.read_csv(path, null_values="NA", infer_schema_length=None, try_parse_dates=True)
    frame = frame.cast(dict.fromkeys(options.categorical if options else (), pl.String))
    return frame, Reading.of_frame(frame)


def read_batches(
    path: FilePath,
    options: ReadOptions | None = None,
    known: Reading | None = None,
    columns: Collection[str] | None = None,
) -> Iterator[pl.DataFrame]:
    yield load_table(path, options, known)[0]
