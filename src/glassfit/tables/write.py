"""Writing a table: UTF-8 CSV or TSV, gzipped or not, or Parquet, by the name's ending."""

import gzip
import io
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from glassfit.runtime.atomic import FilePath, atomic_file
from glassfit.runtime.errors import InputError
from glassfit.tables.reader.cells.spelling import mask_missing

_UNSUPPORTED = re.compile(r"\.(xls[xmb]?|ods|jsonl?|feather|arrow|zip|html|glassfit)(\.gz)?$")
_ROWS_A_WRITE = 2**16
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"^\s*([+-]?[.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?\s?%?|[+-])\s*$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: FilePath | None = None) -> None:
    """Write a frame, or batches with the same columns, to `path`; with none, or `-`, to standard output."""
    batches = iter([table] if isinstance(table, pl.DataFrame) else table)
    if path is None or path == "-" or path == Path("-"):
        sys.stdout.flush()
        _write_text(batches, sys.stdout.buffer, ",", on_terminal=sys.stdout.isatty())
        sys.stdout.buffer.flush()
        return
    name = os.fspath(path).lower()
    if _UNSUPPORTED.search(name):
        raise InputError(f"Cannot write {os.fspath(path)!r}: end the name in .csv, .tsv or .parquet.")
    with atomic_file(path) as file:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(batches, file, Path(path).expanduser().parent)
            return
        separator = "\t" if name.removesuffix(".gz").endswith((".tsv", ".tab")) else ","
        if name.endswith(".gz"):
            packed: Any = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
            with packed:
                _write_text(batches, packed, separator)
        else:
            _write_text(batches, file, separator)


def _write_text(
    batches: Iterator[pl.DataFrame], file: IO[bytes], sep: str, on_terminal: bool = False
) -> None:
    needs_header = True
    for batch in batches:
        batch = _escaped(batch, on_terminal)
        if needs_header:
            header = _escaped(pl.DataFrame({"names": batch.columns}), on_terminal).transpose()
            file.write(header.write_csv(include_header=False, separator=sep).encode())
            needs_header = False
        for part in batch.iter_slices(_ROWS_A_WRITE):
            # Through a buffer, so that a full disk or a closed pipe is Python's own error.
            buffer = io.BytesIO()
            part.write_csv(buffer, include_header=False, separator=sep)
            file.write(buffer.getbuffer())


def _escaped(frame: pl.DataFrame, on_terminal: bool) -> pl.DataFrame:
    return pl.DataFrame([_escaped_cells(cells.alias(""), on_terminal).alias(cells.name) for cells in frame])


def _escaped_cells(cells: pl.Series, on_terminal: bool) -> pl.Series:
    """An apostrophe before text that a spreadsheet would run; for a terminal, no control characters."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary):
        cells = pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = mask_missing(cells.cast(pl.String), [""])  # Polars would write empty text as ""
    if (risky := text.str.contains(_FORMULA)).any():
        text = ("'" + text).zip_with(risky & ~text.str.contains(_HARMLESS), text)
    return text.str.replace_all(_CONTROL, "\ufffd") if on_terminal else text


def _write_parquet(batches: Iterator[pl.DataFrame], file: IO[bytes], folder: Path) -> None:
    """Batches wait on disk, so that memory holds one at a time."""
    first, second = next(batches), next(batches, None)
    try:
        if second is None:
            first.write_parquet(file)
            return
        with tempfile.TemporaryDirectory(prefix=".glassfit-", dir=folder) as scratch:
            parts = []
            for number, batch in enumerate(itertools.chain([first, second], batches)):
                batch.write_parquet(part := Path(scratch, f"{number}.parquet"), compression="lz4")
                parts.append(pl.scan_parquet(part, glob=False))
            pl.concat(parts, how="vertical_relaxed").sink_parquet(file)
    except pl.exceptions.ComputeError as error:  # how Polars reports a full disk
        raise OSError(str(error)) from error
