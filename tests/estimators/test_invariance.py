"""On random tables, a model depends on neither the container, the threads, nor a trip through files."""

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.tables.write import write_table

FAMILIES = {
    "boosting": (gf.BoostingRegressor, gf.BoostingClassifier, {"n_estimators": 8}),
    "linear": (gf.LinearRegressor, gf.LinearClassifier, {}),
    "svm": (gf.SVMRegressor, gf.SVMClassifier, {}),
    "ridge": (gf.KernelRidgeRegressor, gf.KernelRidgeClassifier, {}),
}


def random_table(rng):
    n = int(rng.integers(60, 400))
    signal = rng.normal(size=n)
    others = {
        "count": rng.integers(-5, 10**9, n),
        "label": rng.choice(["a", "None", "b,c", "서울"], n),
        "flag": rng.random(n) < 0.3,
        "day": np.datetime64("2024-01-01") + rng.integers(0, 400, n),
        "gaps": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(size=n)),
    }
    chosen = rng.choice(list(others), rng.integers(1, 6), replace=False).tolist()
    columns = {"signal": signal} | {name: others[name] for name in chosen}
    return pl.DataFrame(columns, nan_to_null=True), signal


@pytest.mark.filterwarnings("ignore::glassfit.FitWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES)
def test_the_same_values_give_the_same_bits(family, seed, tmp_path):
    rng = np.random.default_rng(seed)
    table, signal = random_table(rng)
    regressor, classifier, settings = FAMILIES[family]
    y = [signal + rng.normal(size=len(signal)), signal > 0, np.digitize(signal, [-0.5, 0.5])][seed % 3]
    kind = classifier if seed % 3 else regressor
    model = kind(n_jobs=1, **settings).fit(table, y)
    expected = model.predict_raw(table)

    write_table(table, tmp_path / "table.csv")
    copies = table.to_pandas(), table.to_arrow(), gf.read_table(tmp_path / "table.csv")
    for n_jobs, same in enumerate(copies, 2):
        refitted = kind(n_jobs=n_jobs, **settings).fit(same, y)
        np.testing.assert_array_equal(refitted.predict_raw(same), expected)
    gf.save(model, tmp_path / "model.glassfit")
    shuffled = table.select(rng.permutation(table.columns).tolist()).with_columns(extra=1)
    np.testing.assert_array_equal(gf.load(tmp_path / "model.glassfit").predict_raw(shuffled), expected)
