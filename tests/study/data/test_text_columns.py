"""One table gives one model, whether it comes as a path or as a frame."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import glassfit as gf
from glassfit.cli.main import run
from glassfit.runtime.errors import collecting_warnings
from glassfit.tables.dtypes.inference import learn_schema
from glassfit.tables.frames import open_frame
from tests.export.runtime import run as run_onnx
from tests.study.samples import quick_fit
from tests.support import DATA, needs_data, needs_recent_polars, real_table


def written(n=120):
    """Columns of text, and a price that is exactly 1,000 times the fee, plus 5,000 in the north."""
    rng = np.random.default_rng(0)
    fee, region = rng.uniform(20, 90, n).round(2), rng.choice(["north", "north ", " south", " "], n)
    price = fee + 5 * np.char.startswith(region, "n")
    return pd.DataFrame(
        {
            "fee": [f"{value:.2f}".replace(".", ",") for value in fee],
            "total": [
                " " if row % 17 == 3 else f"{value:.2f}" for row, value in enumerate(rng.normal(size=n))
            ],
            "day": (pd.Timestamp("2022") + pd.to_timedelta(rng.integers(0, 300, n), "D")).strftime(
                "%d/%m/%Y"
            ),
            "nuclei": rng.choice(["1", "2", "7", "?"], n),
            "region": region,
            "price": [f"${value:.2f}K" for value in price],
        }
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    written().to_csv(path, index=False)
    return path


def predictions(study, table, **keywords):
    with collecting_warnings():
        return study.predict(table, **keywords)["prediction"].to_numpy()


def as_parquet(path):
    pd.read_csv(path).to_parquet(path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


FORMS = {
    "pandas": pd.read_csv,
    "polars": lambda path: pl.read_csv(path, infer_schema=False),
    "arrow": lambda path: pa.table(pd.read_csv(path)),
    "dict": lambda path: pd.read_csv(path).to_dict("list"),
    "parquet": as_parquet,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_study_of_a_frame_is_that_of_its_file(path, form, tmp_path):
    table, of_file = FORMS[form](path), quick_fit(path, "price")
    expected = predictions(of_file, path)
    truth = [1000 * float(cell[1:-1]) for cell in written()["price"]]
    np.testing.assert_allclose(expected, truth, rtol=1e-3)
    gf.save(quick_fit(table, "price"), tmp_path / "study.glassfit")
    study = gf.load(tmp_path / "study.glassfit")
    for fitted, new in ((study, table), (study, path), (of_file, table)):
        np.testing.assert_allclose(predictions(fitted, new), expected, rtol=1e-9)
    assert {note for note in of_file.notes if note.startswith("Column")} <= set(study.notes)
    with collecting_warnings():
        assert study.test(table).metrics["value"][0] == pytest.approx(of_file.test().metrics["value"][0])


@pytest.mark.parametrize(
    "estimator",
    [gf.LinearRegressor(), gf.BoostingRegressor(n_estimators=5), gf.KernelRidgeRegressor()],
    ids=str,
)
def test_an_estimator_reads_a_frame_as_the_file_is_read(path, estimator, tmp_path):
    with collecting_warnings():
        typed, text = gf.read_table(path), pd.read_csv(path)
        expected = estimator.fit(typed.drop("price"), typed["price"]).predict(typed)
        model = estimator.fit(text.drop(columns="price"), text["price"])
        np.testing.assert_allclose(model.predict(text), expected, rtol=1e-9)
    fed = typed.with_columns(region=pl.Series(text["region"].tolist()))
    np.testing.assert_allclose(run_onnx(model, fed)["prediction"], expected, rtol=1e-8)
    saved, scored = str(tmp_path / "model.glassfit"), str(tmp_path / "scored.csv")
    gf.save(model, saved)
    assert run(["predict", saved, str(path), "-o", scored]) == 0
    np.testing.assert_allclose(pl.read_csv(scored)["prediction"], expected, rtol=1e-9)
    if not isinstance(model, gf.KernelRidgeRegressor):
        assert run(["trace", saved, "--data", str(path), "--target", "price"]) == 0


def test_an_exported_study_knows_the_spellings_of_its_frame(path):
    text = pd.read_csv(path)
    study = quick_fit(text, "price")
    with collecting_warnings():
        fed = gf.read_table(path).with_columns(region=pl.Series(text["region"].tolist()))
    np.testing.assert_allclose(run_onnx(study, fed)["prediction"], predictions(study, text), rtol=1e-9)


def test_declared_labels_stay_labels_in_every_fit_of_a_study(path):
    text = pd.read_csv(path)
    series = dict(text.astype({"total": "category"}).items())
    for table, keywords in ((text, {"categorical": "total"}), (pd.DataFrame(series), {}), (series, {})):
        study = quick_fit(table, "price", use="total", **keywords)
        assert study.model.schema_.columns[1].kind == "category"


def test_keywords_about_cells_apply_to_a_frame():
    days = [f"{day:02}/{month:02}/2022" for month in range(1, 13) for day in range(1, 6)]
    table = pd.DataFrame(
        {"day": days, "x": np.where(np.arange(60) % 6, np.arange(60) % 7, -200), "y": range(60)}
    )
    assert any("date_order='dmy'" in note for note in quick_fit(table, "y").notes)
    assert any("-200 recurs" in note for note in quick_fit(table, "y", date_order="dmy").notes)
    study = quick_fit(table, "y", date_order="dmy", missing=-200)
    blank = table.assign(x=table["x"].replace(-200, np.nan))
    np.testing.assert_array_equal(predictions(study, table), predictions(study, blank))
    np.testing.assert_allclose(predictions(study, table), table["y"], atol=2.5)


def test_a_target_of_text():
    x = np.arange(200) % 40
    for labels in (["false", "true"], [" no", " yes"], ["0", "1"]):
        y = [labels[int(value > 20)] for value in x]
        assert set(predictions(quick_fit({"x": x, "y": y}, "y"), {"x": x})) == set(labels)
    assert quick_fit({"x": x, "y": list(map(str, 3 * x))}, "y").task == "regression"
    assert quick_fit({"x": x, "y": list(map(str, x))}, "y").task == "multiclass"


@pytest.mark.parametrize("zone", ["America/Denver", "+05:30"])
@pytest.mark.parametrize("trained_with_zone", [True, False])
def test_a_study_matches_clock_times(zone, trained_with_zone, tmp_path):
    naive = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=100, freq="h"), "y": np.arange(100.0)})
    aware = naive.assign(t=naive["t"].dt.tz_localize(zone))

    def forms(table, name):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        table.to_parquet(tmp_path / f"{name}.parquet")
        return table, pa.table(table), tmp_path / f"{name}.csv", tmp_path / f"{name}.parquet"

    training, new = (aware, naive) if trained_with_zone else (naive, aware)
    for table, other in zip(forms(training, "training"), forms(new, "new")[::-1], strict=True):
        study = quick_fit(table, "y", time="t")
        with pytest.warns(gf.DataWarning, match="'t' had (the|no) time zone"):
            np.testing.assert_allclose(study.predict(other)["prediction"], naive["y"], atol=0.1)


@needs_recent_polars
def test_periods_and_durations_score_from_a_file(tmp_path):
    hours = np.arange(60) * 7 % 50
    columns = {"month": pd.period_range("2015-01", periods=60, freq="M"), "wait": pd.to_timedelta(hours, "h")}
    table = pd.DataFrame(columns | {"y": hours + np.arange(60.0)})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    for training in (table, tmp_path / "t.csv", tmp_path / "t.parquet"):
        study = quick_fit(training, "y")
        for new in (table, tmp_path / "t.csv", tmp_path / "t.parquet"):
            np.testing.assert_allclose(predictions(study, new), table["y"], atol=0.2)


def test_integer_labels_and_a_stored_index():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)))
    table[2] = 3 * table[0]
    study = quick_fit(table, "x2")
    np.testing.assert_allclose(predictions(study, table[[1, 0]]), table[2], atol=0.01)
    indexed = pa.table(table.set_axis(["a", "b", "y"], axis=1).sort_values("y"))
    assert quick_fit(indexed, "y").features == ["a", "b"]
    model = gf.LinearRegressor().fit(indexed.drop_columns("y"), indexed["y"].to_numpy())
    assert model.feature_names_in_.tolist() == ["a", "b"]


@needs_recent_polars
def test_a_study_takes_the_widest_integers():
    table = pl.DataFrame({"x": pl.Series(np.arange(60) % 7).cast(pl.UInt128), "y": np.arange(60) % 7 + 0.5})
    np.testing.assert_allclose(predictions(quick_fit(table, "y"), table), table["y"], atol=0.01)


def test_every_command_reads_a_partitioned_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, year = np.random.default_rng(0).normal(size=90), 2020 + np.arange(90) % 3
    pd.DataFrame({"x": x, "year": year, "y": x + year}).to_parquet("sales", partition_cols=["year"])
    for line in (
        "fit sales/ --target y --model linear",
        "test sales.glassfit",
        "trace sales.glassfit",
        "compare sales --target y --model linear --vary alpha=0,1",
        "predict sales.glassfit sales -o scored.csv --keep y",
    ):
        assert run(line.split()) == 0, line
    scored = pl.read_csv("scored.csv")
    np.testing.assert_allclose(scored["prediction"], scored["y"], atol=0.01)


def assert_same_matrix(path, **keywords):
    with collecting_warnings():
        frame = pd.read_csv(path, float_precision="round_trip", **keywords).dropna(how="all")
        (schema, values, _), (other, others, _) = (
            learn_schema(open_frame(X)) for X in (gf.read_table(path), frame)
        )
    for at, (column, same) in enumerate(zip(schema.columns, other.columns, strict=True)):
        assert column.kind == same.kind, column.name
        # pandas has made its own choice: `None` is missing to it, and 25.461 is never 25,461.
        if "None" not in column.levels and column.name != "Consumo de cerveja (litros)":
            np.testing.assert_array_equal(values[:, at], others[:, at], column.name)


@needs_data
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("house-prices", {}),
        ("Consumo_cerveja", {}),
        ("SeoulBikeData", {"encoding": "cp1252"}),
        ("winequality-red", {"sep": ";"}),
    ],
)
def test_published_files_encode_alike_through_pandas(name, keywords):
    assert_same_matrix(DATA / "as-published" / f"{name}.csv", **keywords)


@needs_data
@pytest.mark.parametrize(
    "name",
    ["adult", "amazon_access", "ames_housing", "bank_marketing", "bike_sharing", "diamonds", "nyc_flights"],
)
def test_samples_of_real_tables_encode_alike_through_pandas(name, tmp_path):
    real_table(name)[0].sample(500, seed=0).write_csv(tmp_path / "sample.csv")
    assert_same_matrix(tmp_path / "sample.csv")
