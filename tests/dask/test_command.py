"""`glassfit fit --scheduler`"""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

import glassfit as gf
from glassfit.cli.main import run
from glassfit.dask.parquet import RowRoles
from tests.dask.tables import awkward

X, TARGETS = awkward()
TABLE = X.assign(id=[f"key {row}" for row in X.index], amount=TARGETS["amount"].where(X.index != 5))
PARTS = [TABLE.assign(kind=TARGETS["kind"])[a:b] for a, b in itertools.pairwise((0, 700, 700, 730, 1500))]


@pytest.fixture
def fit(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales").mkdir()
    for at, part in enumerate(PARTS):
        part.to_parquet(tmp_path / "sales" / f"{at}.parquet", index=False)

    def command(*flags, table="sales/*.parquet", scheduler=client.scheduler.address):
        with client.as_current():
            return run(["fit", table, "--scheduler", scheduler, *flags]), *capsys.readouterr()

    return command


def test_the_score_is_of_rows_that_the_saved_model_never_saw(fit):
    settings = "preset=plain,n_estimators=3"
    status, out, err = fit(
        "-t", "Amount", "--model", "boosting", "--drop", "kind", "--set", settings, "--json"
    )
    assert status == 0, err
    assert "Set aside 1 row in which 'amount' is missing" in err
    summary, model = json.loads(out), gf.load("sales.glassfit")
    roles = RowRoles("amount", None, 0, len(X))
    held = np.concatenate([roles.held_rows(part, {"number": at}).index for at, part in enumerate(PARTS)])
    kept = TABLE.drop([5, *held])
    assert (summary["features"], summary["n_held_out_rows"]) == (list(X), len(held))
    assert summary["n_training_rows"] == len(kept)
    local = gf.BoostingRegressor(preset="plain", n_estimators=3).fit(kept[list(X)], kept["amount"])
    np.testing.assert_array_equal(model.predict(X), local.predict(X))
    errors = local.predict(X.loc[held]) - TABLE["amount"][held]
    assert summary["metrics"][0]["value"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert run(["predict", "sales.glassfit", "sales/0.parquet", "-o", "scored.csv"]) == 0


def test_counts_with_an_exposure_are_scored_by_their_deviance(fit, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=900), "years": rng.uniform(0.1, 3, 900)})
    table["claims"] = rng.poisson(table["years"] * np.exp(0.5 * table["age"]))
    table.to_parquet(tmp_path / "claims.parquet")
    flags = "-t", "claims", "--model", "linear", "--loss", "poisson", "--exposure", "years"
    status, out, err = fit(*flags, "--json", table="claims.parquet")
    assert status == 0, err
    model, [first, *_] = gf.load("claims.glassfit"), json.loads(out)["metrics"]
    assert model.coef_ == pytest.approx([0.5], abs=0.08)
    held = RowRoles("claims", None, 0, 900).held_rows(table, {"number": 0})
    rates = held["claims"] / held["years"], model.predict(held[["age"]])
    assert first["metric"] == "deviance"
    assert first["value"] == pytest.approx(mean_poisson_deviance(*rates, sample_weight=held["years"]))

    table.assign(years=table["years"].where(table.index != held.index[0], 0)).to_parquet("claims.parquet")
    status, _, err = fit(*flags, table="claims.parquet")
    assert status == 2
    assert f"row {held.index[0]}" in err


def test_a_local_cluster_fits_classes_and_says_what_it_left_out(fit):
    flags = "-t", "kind", "--model", "linear", "--set", "C=1", "--weight", "count", "--drop", "amount"
    status, out, err = fit(*flags, "--n-jobs", "1", "-o", "kinds.glassfit", table="sales", scheduler="local")
    assert status == 0, err
    assert all(words in out for words in ("log loss", "on 1 worker", "the checks and the verdict"))
    assert "rare" in gf.load("kinds.glassfit").classes_


@pytest.mark.parametrize(
    ("flags", "table", "message"),
    [
        (
            ("--model", "linear", "--group", "city", "--strict"),
            "sales",
            "--group and --strict cannot be used",
        ),
        ((), "sales", "add --model"),
        (("--model", "linear"), "sold/*.parquet", "'sold/*.parquet'"),
        (("--model", "linear", "--drop", "town"), "sales", "--drop 'town' is not a column"),
        (("--model", "linear", "-o", "sales/0.parquet"), "sales", "cannot be a model file's name"),
        (("--model", "boosting", "--set", "loss=huber"), "sales", "loss='huber' is not available"),
    ],
)
def test_bad_input_is_one_message(fit, flags, table, message):
    status, out, err = fit("-t", "amount", *flags, table=table)
    assert (status, out) == (2, "")
    assert message in err


def test_a_partitioned_folder_with_text_and_a_stored_index(fit):
    at = np.random.default_rng(0).permutation(200)
    columns = {"fee": [f"{row}.5" for row in at], "year": 2020 + at % 3}
    price = [f"${row + 10 * (row % 3)}K" for row in at]
    pd.DataFrame(columns | {"price": price}, index=at).to_parquet("years", partition_cols=["year"])
    status, out, err = fit("-t", "price", "--model", "linear", "--json", table="years")
    assert status == 0, err
    assert json.loads(out)["features"] == ["fee", "year"]
    assert gf.load("years.glassfit").coef_ == pytest.approx([1000, 10_000], rel=1e-3)
