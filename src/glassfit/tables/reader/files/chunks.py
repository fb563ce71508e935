"""A chunk: some megabytes of whole rows in UTF-8, which Polars splits into cells if it is regular."""

import io
from collections.abc import Collection
from typing import IO

import numpy as np
import polars as pl

from glassfit.runtime.limits import MAX_CELL_BYTES, require_memory
from glassfit.tables.reader.files.records import read_line

_PACKED_STARTS = (b"x", b"(", b"\x1f")  # Polars unpacks whatever begins like zlib, Zstandard or gzip
_BYTES_A_CELL = 40


def count(chunk: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(character)))


def whole_rows(stream: IO[bytes], size: int) -> bytes:
    """About `size` bytes, up to a line end outside quotes if one is near. Every line end includes `\\n`."""
    if isinstance(stream, io.BufferedReader) and stream.seekable():  # looking ahead saves a copy
        start = stream.tell()
        stream.seek(start + size)
        size += len(read_line(stream))
        stream.seek(start)
        parts = [stream.read(size)]
    else:
        parts = [stream.read(size), read_line(stream)]
    n_quotes, extra = sum(count(part, '"') for part in parts if b'"' in part), 0
    while n_quotes % 2 and parts[-1] and extra < MAX_CELL_BYTES:
        parts.append(read_line(stream))
        n_quotes += parts[-1].count(b'"')
        extra += len(parts[-1])
    chunk = b"".join(parts)
    if b"\r" in chunk:
        codes = np.frombuffer(chunk, np.uint8)
        is_lone = codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip") != ord("\n")
        if n_quotes or is_lone.any():
            return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return chunk


def split(
    chunk: bytes, separator: str, names: list[str], width: int, floats: Collection[str]
) -> pl.DataFrame | None:
    """The named cells of each row, or `None` unless every row certainly has `width` cells."""
    has_quotes = b'"' in chunk
    if separator == " " or (has_quotes and _has_space_before_quote(chunk, separator)):
        return None
    cells_a_byte = min(1, width * (chunk.count(b"\n", 0, 2**20) + 1) / min(2**20, len(chunk) + 1))
    require_memory((4 + _BYTES_A_CELL * cells_a_byte) * len(chunk), "Reading the table")
    needs_lead = chunk.startswith((*_PACKED_STARTS, b"\n", b"\r")) or not chunk
    content = (separator * (width - 1) + "\n").encode() + chunk if needs_lead else chunk
    for parsed in (set(floats), set()) if floats else (set(),):
        types = [pl.Float64 if name in parsed else pl.String for name in names]
        schema = {str(at): dtype for at, dtype in enumerate(types + [pl.String] * (width - len(types)))}
        try:
            block = pl.read_csv(content, separator=separator, schema=schema, has_header=False)
        except pl.exceptions.PolarsError:
            continue
        block = block[int(needs_lead) :]
        has_long_rows = any(cells.count() for cells in block.get_columns()[len(names) :])
        if has_long_rows or _has_short_rows(block, chunk, separator):
            return None
        block = block.drop(block.columns[len(names) :]) if width > len(names) else block
        block.columns = names
        return block
    return None


def _has_space_before_quote(chunk: bytes, separator: str) -> bool:
    """Polars would keep such a cell's quotes as part of it."""
    codes = np.frombuffer(chunk, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    spaced = quotes[codes.take(quotes - 1, mode="clip") == ord(" ")]
    return bool(np.isin(codes.take(spaced - 2, mode="clip"), list(f"{separator}\n ".encode())).any())


def _has_short_rows(block: pl.DataFrame, chunk: bytes, separator: str) -> bool:
    """Polars fills a short row silently, so where that may have happened the separators are counted."""
    if not block.to_series(-1).has_nulls():
        return False
    tail = chunk[-100:]
    n_rows = block.height - max(0, tail[len(tail.rstrip(b"\r\n")) :].count(b"\n") - 1)
    quoted = [cells for cells in block if cells.dtype == pl.String] if b'"' in chunk else []
    n_inside = sum(int(cells.str.count_matches(separator, literal=True).sum()) for cells in quoted)
    return count(chunk, separator) - n_inside != n_rows * (block.width - 1)
