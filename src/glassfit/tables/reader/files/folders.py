"""A folder of Parquet files, as Spark, Hive, Dask and pandas write one: `year=2021/part-0.parquet`."""

import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from glassfit.runtime.errors import InputError
from glassfit.tables.reader.cells.fast_path import parse_clean

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_files(folder: Path, name: str) -> list[Path]:
    """In natural order, so that part 10 follows part 9. Writers hide their own files behind `_` or `.`."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (path for path in paths if all(part[0] not in "._" or "=" in part for part in path.parts))
    files = [path for path in shown if path.suffix in (".parquet", ".parq", ".pq") or not path.suffix]
    files = [path for path in files if path.suffix or _starts_as_parquet(folder / path)]
    if not files:
        raise InputError(f"{name} is a folder without Parquet files. Pass the table's own file.")
    if (folder / "_delta_log").exists():
        raise InputError(f"{name} is a Delta table, whose files also hold old rows. Export it as Parquet.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path)))


def _starts_as_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def partition_keys(files: list[Path]) -> list[pl.Series]:
    """A column for each `key=` in the files' paths, with one value a file."""
    pairs = [dict(part.split("=", 1) for part in path.parts[:-1] if "=" in part) for path in files]
    keys = dict.fromkeys(key for own in pairs for key in own)
    return [typed_key(unquote(key), [unquote(own.get(key, "")) for own in pairs]) for key in keys]


def typed_key(name: str, values: list[str]) -> pl.Series:
    """Numbers or dates if all are. `month=01` is a number, but `zip=01234` is a code."""
    cells = [None if value in ("", _NULL_PARTITION) else value for value in values]
    text = pl.Series(cells, dtype=pl.String)
    clean = parse_clean(text.str.replace("^0([0-9])$", "$1"))
    return (clean.values if clean else text).alias(name)
