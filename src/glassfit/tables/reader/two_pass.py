"""A grid becomes a table in two passes: the first infers the types from every row, the second converts."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from glassfit.runtime import progress
from glassfit.runtime.errors import InputError, listing
from glassfit.runtime.limits import require_memory
from glassfit.runtime.threads import map_tasks
from glassfit.tables.reader.cells import suspicious, values
from glassfit.tables.reader.cells.evidence import TypeEvidence
from glassfit.tables.reader.cells.formats import FormatResolver
from glassfit.tables.reader.cells.spelling import safely_named, tidy
from glassfit.tables.reader.files.grid import Grid
from glassfit.tables.record import ColumnFormat, ReadContext, Reading

_ROWS_FOR_THREADS = 10_000


class TwoPassReader:
    """The columns in `typed` get a format, and the others stay the text that they were.

    If `whole`, the first pass keeps its blocks, with clean columns parsed, so most files are read once.
    """

    def __init__(self, grid: Grid, context: ReadContext, typed: set[str], categorical: set[str]) -> None:
        self._grid, self._context, self._typed, self._categorical = grid, context, typed, categorical
        if faulty := [name for name in grid.faults if name in typed]:
            raise _error_in(faulty, grid.faults[faulty[0]])
        self._options, formats = context.options, context.trained
        self._trained = {name for name, column in formats.items() if column.kind != "empty"}
        self._labels = {*categorical, *(name for name, column in formats.items() if column.kind == "text")}
        self._evidence = {name: TypeEvidence() for name in grid.names}
        for name in grid.stored_floats:
            self._evidence[name].add_stored_floats()
        self._floats: set[str] = set()
        self._kept: list[pl.DataFrame] | None = []
        self._names: list[str] = []
        self._formats: dict[str, ColumnFormat] = {}

    def infer_formats(self, whole: bool, n_bytes: int) -> Reading:
        for first_row, block in self._blocks():
            pieces = _each_column(block, partial(self._examine_column, first_row=first_row))
            if self._kept is not None and (whole or not first_row):
                self._kept.append(pieces)
            else:
                self._kept = None
            if whole and not first_row and self._grid.separator and block.height:
                _check_room(block, pieces, n_bytes)
        grid = self._grid
        resolver = FormatResolver(self._evidence, self._context, grid.separator)
        self._names = [name for name in grid.names if not self._is_padding(name)]
        typed = (name for name in self._names if name in self._typed)
        self._formats = {name: resolver.format_of(name, name in self._categorical) for name in typed}
        layout, decimal = grid.description, resolver.decimal
        return Reading(self._formats, layout, self._options, grid.separator, grid.encoding, decimal)

    def _is_padding(self, name: str) -> bool:
        seen = self._evidence[name]
        is_used = seen.counts["filled"] or seen.marks or name in self._context.trained
        return name in self._grid.unnamed and not is_used

    def _blocks(self) -> Iterator[tuple[int, pl.DataFrame]]:
        first_row = 0
        for block, is_last in self._grid.blocks(self._floats):
            progress.stop_if_cancelled()
            if is_last:
                block = suspicious.without_totals(block, first_row, self._context.notices)
            if block.height or (is_last and not first_row):
                yield first_row, block
            first_row += block.height

    def _examine_column(self, name: str, cells: pl.Series, first_row: int) -> pl.Series:
        seen = self._evidence[name]
        text, parsed = seen.add(cells, first_row, self._options.missing)
        if name not in self._typed:
            return cells
        if name in self._labels:
            return text if parsed is text else tidy(text)
        is_clean = seen.assumed == {"."} and seen.marks <= {"NaN"} and not self._options.missing
        if is_clean and parsed.dtype == pl.Float64:
            self._floats.add(name)
        else:
            self._floats.discard(name)
        return parsed

    def batches(self) -> Iterator[pl.DataFrame]:
        """The second pass, over the kept blocks if all that was parsed early has proved right."""
        kept, self._kept = self._kept, None
        if kept and all(self._agrees(name, dtype) for block in kept for name, dtype in block.schema.items()):
            first_row = 0
            while kept:
                yield (batch := self._converted(kept.pop(0), first_row, is_tidy=True))
                first_row += batch.height
            return
        self._floats = {name for name in self._floats if self._agrees(name, pl.Float64())}
        for first_row, block in self._blocks():
            yield self._converted(block.fill_nan(None), first_row, is_tidy=False)

    def _agrees(self, name: str, parsed: pl.DataType) -> bool:
        column = self._formats.get(name)
        return column is None or values.agrees(parsed, self._evidence[name].assumed, column)

    def _converted(self, block: pl.DataFrame, first_row: int, is_tidy: bool) -> pl.DataFrame:
        faults: dict[str, InputError] = {}

        def convert(name: str, cells: pl.Series) -> pl.Series:
            if (column := self._formats.get(name)) is None:
                return cells
            try:
                cells = values.convert(cells, column, first_row, name in self._trained, is_tidy)
            except InputError as fault:
                faults[name] = fault
            return values.mask_missing_numbers(cells, self._options.missing)

        converted = _each_column(pl.DataFrame([block[name] for name in self._names]), convert)
        if faulty := [name for name in self._names if name in faults]:
            raise _error_in(faulty, faults[faulty[0]])
        return converted


def _error_in(columns: list[str], first: object) -> InputError:
    return InputError(
        f"{first} Such cells are also in {listing(columns[1:])}." if columns[1:] else str(first)
    )


def _each_column(block: pl.DataFrame, work: Callable[[str, pl.Series], pl.Series]) -> pl.DataFrame:
    n_threads = pl.thread_pool_size() if block.height >= _ROWS_FOR_THREADS else 1

    def work_on(cells: pl.Series) -> pl.Series:
        return work(cells.name, safely_named(cells)).alias(cells.name)

    return pl.DataFrame(map_tasks(work_on, block.get_columns(), n_threads))


def _check_room(block: pl.DataFrame, pieces: pl.DataFrame, n_bytes: int) -> None:
    """Estimate from the first block whether the whole file will fit, to refuse it early."""
    n_cells = block.height * block.width
    share = (block.estimated_size() + n_cells) / n_bytes
    if share < 0.5:
        require_memory(max(pieces.estimated_size(), 8 * n_cells) / share, "The table")
