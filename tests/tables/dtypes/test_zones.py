import datetime

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import glassfit as gf
from glassfit.runtime.errors import collecting_warnings
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame
from tests.support import needs_recent_polars

CLOCK = pd.Series(
    pd.to_datetime(["2024-01-15 12:00", "2024-03-10 01:30", "2024-03-10 03:00", "2024-07-15 12:00", None])
)
FORMS = {
    "pandas": lambda times: pd.DataFrame({"t": times}),
    "objects": lambda times: pd.DataFrame({"t": times.astype(object)}),
    "arrow": lambda times: pa.table({"t": times}),
    "arrow in pandas": lambda times: pa.table({"t": times}).to_pandas(types_mapper=pd.ArrowDtype),
}


def learned(X):
    with collecting_warnings():
        return learn_schema(open_frame(X))[:2]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "zone", ["America/Denver", "+05:30", "-03:00", dateutil.tz.gettz("Europe/Paris")], ids=str
)
def test_clocks_agree_where_only_one_side_has_a_zone(form, zone):
    if "arrow" in form and not isinstance(zone, str):
        zone = "Europe/Paris"
    naive, aware = FORMS[form](CLOCK), FORMS[form](CLOCK.dt.tz_localize(zone))
    named = zone.replace("+", r"\+") if isinstance(zone, str) else "Europe/Paris"
    for training, new in ((aware, naive), (naive, aware)):
        schema, values = learned(training)
        with pytest.warns(gf.DataWarning, match=f"'t' had .*{named}"):
            np.testing.assert_array_equal(schema.encode(new), values)


def test_instants_agree_where_both_sides_have_one():
    aware = CLOCK.dt.tz_localize("America/Denver")
    schema, values = learned(pd.DataFrame({"t": aware}))
    with collecting_warnings() as caught:
        for new in (aware.dt.tz_convert("Asia/Seoul"), aware.astype(str)):
            np.testing.assert_array_equal(schema.encode(pd.DataFrame({"t": new})), values)
    assert not caught


def test_offsets_in_text_are_zones():
    fixed, varying = (
        CLOCK.dt.tz_localize(zone).astype(str).to_frame("t") for zone in ("-07:00", "America/Denver")
    )
    for training, new in ((fixed, CLOCK.to_frame("t")), (CLOCK.to_frame("t"), varying)):
        schema, values = learned(training)
        with pytest.warns(gf.DataWarning, match="'t' had .*-07:00"):
            np.testing.assert_array_equal(schema.encode(new), values)


def test_times_with_and_without_a_zone_in_one_column():
    cells = [datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)]
    with pytest.raises(gf.InputError, match="'t' mixes times with a zone and times without"):
        learned(pd.DataFrame({"t": cells}, dtype=object))
    with pytest.warns(gf.DataWarning, match="and times without; those are read as UTC"):
        learn_schema(open_frame(pd.DataFrame({"t": list(map(str, cells))})))


@needs_recent_polars
@pytest.mark.parametrize("frequency", ["M", "Q", "D"])
def test_a_period_is_the_time_that_it_starts(frequency):
    periods = pd.DataFrame({"t": pd.PeriodIndex(["2024-04-01", None], freq=frequency)})
    for X in (periods, periods.astype(object), periods.astype(str), pl.from_pandas(periods)):
        schema, values = learned(X)
        assert schema.columns[0].kind == "date"
        np.testing.assert_array_equal(values[:, 0], [1711929600, np.nan])


def test_a_duration_is_seconds_in_any_unit():
    hours = np.array([np.timedelta64(2, "h"), np.timedelta64(30, "m")], object)
    for X in (hours[:, None], pd.DataFrame({"a": pd.to_timedelta(["2h", "30min"]).astype("m8[s]")})):
        assert learned(X)[1].tolist() == [[7200], [1800]]


def test_read_table_gives_times_with_an_offset_in_utc_and_says_so(tmp_path):
    (tmp_path / "t.csv").write_text("at,y\n2024-01-31 12:00-07:00,1\n2024-02-01 12:00-07:00,2\n")
    with pytest.warns(gf.DataWarning, match="Column 'at' has times in .*, which come as UTC without a zone"):
        table = gf.read_table(tmp_path / "t.csv")
    assert table["at"][0] == datetime.datetime(2024, 1, 31, 19)
