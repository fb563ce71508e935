import pytest

from glassfit.runtime.errors import collecting_warnings
from glassfit.tables.options import ReadOptions
from glassfit.tables.read import load_table
from glassfit.tables.reader.files import delimited


class Reader:
    """Writes text to a file and reads it, keeping the notices and the record."""

    def __init__(self, folder):
        self.path = folder / "table.csv"

    def __call__(self, content, known=None, **options):
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.file(self.path, known, **options)

    def file(self, path, known=None, **options):
        with collecting_warnings() as warnings:
            frame, self.reading = load_table(path, ReadOptions(**options), known)
        self.notices = "\n".join(map(str, warnings))
        return frame

    def column(self, cells, sep=",", known=None, **options):
        """The values of a column `x` that stands beside a column of row numbers."""
        rows = [f'{row}{sep}"{cell}"' for row, cell in enumerate(cells)]
        return self("\n".join([f"id{sep}x", *rows]), known, **options)["x"].to_list()

    def trained(self, cells, sep=",", **options):
        self.column(cells, sep, **options)
        return self.reading


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "FIRST_BLOCK", 200)
    monkeypatch.setattr(delimited, "BLOCK", 700)
