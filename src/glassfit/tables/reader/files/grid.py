"""A grid: the named columns of a file's text, in blocks of rows, whichever format it came from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from glassfit.tables.names import as_known, distinct_names
from glassfit.tables.reader.cells.spelling import safely_named
from glassfit.tables.reader.files.layout import SheetLayout
from glassfit.tables.record import ReadContext


class Grid(ABC):
    """`description` is the file's layout in words. `stored_floats` names a workbook's columns of floats.

    `faults` has the error for each column that cannot be given a type.
    """

    separator: str | None = None
    encoding: str | None = None
    stored_floats: Collection[str] = ()
    faults: Mapping[str, str] = {}

    def __init__(self, layout: SheetLayout, context: ReadContext, kind: str) -> None:
        self.names = as_known(distinct_names(layout.header), context.trained)
        self.unnamed = {name for name, cell in zip(self.names, layout.header, strict=True) if not cell}
        self.description = (kind, *layout.description)

    @abstractmethod
    def blocks(self, floats: Collection[str]) -> Iterator[tuple[pl.DataFrame, bool]]:
        """Each block, without its empty rows, and whether it is the last.

        The columns in `floats`, which may change from block to block, may come already parsed.
        """


def without_empty_rows(block: pl.DataFrame) -> pl.DataFrame:
    first = safely_named(block.to_series(0))
    # One pass over one column clears most blocks. Spaces and the empty text sort before "!".
    if not first.has_nulls() and (first.dtype != pl.String or not (first < "!").any()):
        return block
    is_empty = pl.repeat(True, block.height, eager=True)
    for cells in map(safely_named, block):
        if cells.dtype == pl.String:
            is_empty &= (cells.str.strip_chars() == "").fill_null(True)
        else:
            is_empty &= cells.is_null()
        if not is_empty.any():
            return block
    return block.filter(~is_empty)
