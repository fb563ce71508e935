import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import glassfit as gf
from glassfit.runtime.errors import collecting_warnings
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame

CONTAINERS = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "array": lambda columns: np.array(list(columns.values()), object).T,
}
PRICES = [f"{20 + at / 4}" for at in range(40)]


def learned(X, categorical=None):
    with collecting_warnings() as caught:
        schema, values, _ = learn_schema(open_frame(X), categorical)
    return schema, values, "\n".join(map(str, caught))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["29.85", " ", "1.5", None], "number", [29.85, np.nan, 1.5, np.nan]),
        (["1", "?", "3"], "number", [1, np.nan, 3]),
        (["27,3", "1.200"], "number", [27.3, 1200]),
        (["$1.5M", "$20K"], "number", [1.5e6, 2e4]),
        (["12%", "7.5%"], "number", [0.12, 0.075]),
        (["1970-01-02", "1970-01-03"], "date", [86_400, 172_800]),
        (["02/01/1970", "13/01/1970"], "date", [86_400, 12 * 86_400]),
        (["Feb-1970"], "date", [31 * 86_400]),
        (["TRUE", "false"], "boolean", [1, 0]),
        (["01:00", "0:30"], "number", [3600, 1800]),
        (["0 days 01:00:00"], "number", [3600]),
        (["3", "10", "3"], "category", [1, 0, 1]),
        (["NA", "NA"], "category", [0, 0]),
        (["2", "4", "more"], "category", [0, 1, 2]),
        (["01234", "99501", "None"], "category", [0, 1, 2]),
        (["a", "a ", " ", "b"], "category", [0, 0, np.nan, 1]),
    ],
)
def test_text_is_typed_as_a_files_cells_are(container, cells, kind, values):
    X = CONTAINERS[container]({"a": cells})
    schema, encoded, _ = learned(X)
    assert schema.columns[0].kind == kind
    np.testing.assert_array_equal(encoded[:, 0], values)
    for row, value in enumerate(values):  # one row alone must not be read another way
        with collecting_warnings():
            np.testing.assert_array_equal(
                schema.encode(CONTAINERS[container]({"a": cells[row : row + 1]})), value
            )


def test_a_conversion_gets_a_notice_and_ordinary_labels_get_none():
    notices = learned(
        pd.DataFrame({"price": PRICES, "band": ["18-24", "65+"] * 20, "code": ["1", "2"] * 20})
    )[2]
    assert notices == "Text is read as numbers in 'price'. To keep labels, pass categorical_features='price'."


def test_declared_labels_stay_labels():
    arrow = pa.table({"a": pa.array(PRICES).dictionary_encode()})
    tables = [
        pd.DataFrame({"a": PRICES}, dtype="category"),
        pl.DataFrame({"a": PRICES}, {"a": pl.Categorical}),
    ]
    for X in (*tables, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        assert learned(X)[0].columns[0].levels == tuple(sorted(PRICES))
    assert learned(pd.DataFrame({"a": PRICES}), ["a"])[0].columns[0].kind == "category"


def test_many_whole_numbers_as_text_are_labels_if_they_repeat():
    codes = [str(1000 + at) for at in range(50)]
    schema, _, notices = learned(pd.DataFrame({"a": codes * 2}))
    assert (schema.columns[0].kind, "read as labels, in 'a'" in notices) == ("category", True)
    assert learned(pd.DataFrame({"a": codes}))[0].columns[0].kind == "number"


def test_what_a_file_would_refuse_stays_labels_with_a_notice():
    schema, _, notices = learned(pd.DataFrame({"a": [*PRICES, *PRICES, "oops"]}))
    assert schema.columns[0].kind == "category"
    assert re.search(
        r"'a', row 80: 'oops' is not a number.*read as labels.*only categorical_features", notices
    )
    schema, _, notices = learned(pd.DataFrame({"a": ["1.5", "2.5", "1.5", "oops"]}))
    assert schema.columns[0].kind == "category"
    assert "row 3: 'oops' is not a number" in notices


def test_values_are_found_among_mostly_blank_cells():
    cells = [" "] * 20_000 + [f"{at}.5" for at in range(300)]
    assert learned(pl.DataFrame({"a": cells}))[0].columns[0].kind == "number"


def test_a_saved_model_keeps_its_types(tmp_path):
    X = pd.DataFrame({"day": [f"{day:02}/03/2022" for day in range(1, 29)], "code": ["1", "2"] * 14})
    with warnings.catch_warnings(action="ignore"):
        gf.save(gf.LinearRegressor(alpha=0).fit(X, np.arange(1.0, 29)), tmp_path / "model.glassfit")
    new = pd.DataFrame({"day": ["04/03/2022"], "code": [2]})
    assert gf.load(tmp_path / "model.glassfit").predict(new) == pytest.approx([4])


def test_numbers_and_ordinary_labels_need_no_polars():
    code = (
        "import sys, numpy as np; from glassfit.tables.frames import open_frame\n"
        "from glassfit.tables.dtypes.inference import learn_schema\n"
        "learn_schema(open_frame(np.array([[1.5, 'red', 'c1', '7'], [2.0, '빨강', 'c2', '8']], object)))\n"
        "assert 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_integer_column_labels_are_matched():
    X = pd.DataFrame([[1.0, 2.0], [3.0, 5.0]])
    for training in (X, X[[1, 0]]):
        schema = learned(training)[0]
        for new in (X, X[[1, 0]], X.assign(extra=0)):
            np.testing.assert_array_equal(schema.encode(new), training)
    with pytest.raises(gf.InputError, match="lacks a column"):
        learned(X)[0].encode(X.set_axis([1, 2], axis=1))
    np.testing.assert_array_equal(learned(X.to_numpy())[0].encode(X[[1, 0]]), X[[1, 0]])  # an array has none


def test_the_widest_integers():
    widest = getattr(pl, "UInt128", pl.Int128)
    assert learned(pl.DataFrame({"a": [1, 2**100]}, {"a": widest}))[1].tolist() == [[1], [2.0**100]]
