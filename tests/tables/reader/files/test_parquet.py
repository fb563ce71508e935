from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pytest

from glassfit.runtime.errors import InputError
from glassfit.tables.read import read_batches
from glassfit.tables.record import ColumnFormat, Reading
from tests.support import needs_recent_polars

TABLE = pd.DataFrame(
    {"x": [3.0, 1.0, 2.0, 5.0], "year": [2022, 2021, 2021, 2022], "city": ["a/b", "c", "c", "c"]}
)


def test_an_unnamed_index_is_left_out_and_a_named_one_is_data(read, tmp_path):
    path, table = tmp_path / "t.parquet", TABLE.sort_values("x")
    table.to_parquet(path)
    assert read.file(path).columns == ["x", "year", "city"]
    fitted_on_it = Reading({"__index_level_0__": ColumnFormat("integer")})
    assert read.file(path, fitted_on_it)["__index_level_0__"].to_list() == [1, 2, 0, 3]
    table.set_index("year", append=True).to_parquet(path)
    assert read.file(path).columns == ["x", "city", "year"]
    table.set_axis(pd.date_range("2020", periods=4)).to_parquet(path)
    assert read.file(path).width == 3
    assert "name the index" in read.notices


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_a_partitioned_folder(read, tmp_path, writer):
    folder = tmp_path / "run=7" / "table[1]"
    folder.parent.mkdir()
    if writer == "pandas":
        TABLE.to_parquet(folder, partition_cols=["year", "city"])
    else:
        pl.DataFrame(TABLE.to_dict("list")).write_parquet(folder, partition_by=["year", "city"])
    for name in ("_SUCCESS", ".part.parquet.crc", "README"):
        (folder / name).write_text("not a table")
    table = read.file(folder)
    assert table.rows() == [(1, 2021, "c"), (2, 2021, "c"), (3, 2022, "a/b"), (5, 2022, "c")]
    assert table.schema["year"] == pl.Int64
    assert pl.concat(read_batches(folder)).equals(table)


def test_partitions_come_in_natural_order_with_typed_keys(read, tmp_path):
    for x, month in enumerate(["02", "9", "10", "__HIVE_DEFAULT_PARTITION__"]):
        folder = tmp_path / "t" / f"month={month}" / "zip=01234" / "day=2024-01-31"
        folder.mkdir(parents=True)
        pl.DataFrame({"x": [x]}).write_parquet(folder / "part")
    keys = ("01234", date(2024, 1, 31))
    assert read.file(tmp_path / "t").rows() == [(x, month, *keys) for x, month in enumerate([2, 9, 10, None])]
    pl.DataFrame({"z": [1]}).write_parquet(folder / "stray.parquet")
    with pytest.raises(InputError, match=r"stray\.parquet.* differ in 'x', 'z'"):
        read.file(tmp_path / "t")
    (folder / "stray.parquet").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        read.file(tmp_path / "t")


@needs_recent_polars
def test_periods_and_offsets_that_polars_lacks(read, tmp_path):
    times = pd.to_datetime(["2024-01-31 12:00+05:30", None])
    months = pd.PeriodIndex(["2020-03", None], freq="M")
    pd.DataFrame({"time": times, "month": months}).to_parquet(tmp_path / "t.parquet")
    first = (datetime(2024, 1, 31, 6, 30, tzinfo=UTC), datetime(2020, 3, 1))
    assert read.file(tmp_path / "t.parquet").rows() == [first, (None, None)]
