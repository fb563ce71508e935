"""Linear and kernel fits, the forms of input, and what is refused."""

import uuid

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glassfit as gf
from glassfit.dask import statistics, tasks
from glassfit.dask.partitions import RawPart
from tests.dask.tables import awkward, both, cut
from tests.estimators.text.reviews import reviews

pytestmark = pytest.mark.usefixtures("client")
X, TARGETS = awkward()
WEIGHT = np.random.default_rng(1).integers(0, 3, len(X)) * 0.7
HALVES = (0, 720)


@pytest.mark.parametrize(
    ("estimator", "target", "weight"),
    [
        (gf.LinearRegressor(), "amount", WEIGHT),
        (gf.LinearRegressor(alpha="auto"), "amount", None),
        (gf.LinearClassifier(class_weight="balanced", solver="newton"), "kind", None),
        (gf.LinearClassifier(alpha="auto"), "binary", None),
        (gf.LinearRegressor(5.0, l1_ratio=1), "amount", None),
        (gf.LinearClassifier(l1_ratio=0.5, tol=1e-11), "binary", WEIGHT),
        (gf.KernelRidgeRegressor(n_centers=30, tol=1e-12), "amount", WEIGHT),
        (gf.KernelRidgeClassifier("poly", degree=2), "kind", None),
        (gf.KernelRidgeClassifier(learn_metric=True), "binary", WEIGHT),
    ],
    ids=lambda value: "weighted" if value is WEIGHT else str(value),
)
def test_linear_and_kernel_fits_agree_to_rounding(estimator, target, weight):
    searches = getattr(estimator, "alpha", None) == "auto"
    local, spread = both(estimator, X, TARGETS[target], weight, *[HALVES] * searches)
    assert (spread.schema_, spread.trace_.fingerprint) == (local.schema_, local.trace_.fingerprint)
    np.testing.assert_allclose(spread.predict_raw(X), local.predict_raw(X), rtol=1e-8, atol=1e-8)
    assert spread.alpha_ == pytest.approx(local.alpha_)
    np.testing.assert_equal(getattr(spread, "support_", None), getattr(local, "support_", None))


@pytest.mark.parametrize(
    "model", [gf.LinearRegressor(loss="poisson"), gf.LinearRegressor(3.0, loss="tweedie")], ids=str
)
def test_other_linear_losses_agree_to_rounding(model):
    table, y = X[["b", "count"]], TARGETS["amount"].clip(lower=0)
    local, spread = both(model, table, y, None, HALVES)
    np.testing.assert_allclose(spread.predict(table), local.predict(table), rtol=1e-7)
    with pytest.raises(gf.InputError, match="zero or more, but it is not in row 800"):
        gf.dask.fit(model, cut(table, HALVES), np.where(np.arange(len(y)) == 800, -1, y))


def test_high_leverage_does_not_choose_the_penalty():
    rng = np.random.default_rng(34)
    values = rng.normal(size=(550, 48))
    y = (values[:, :15].sum(axis=1) + rng.normal(size=550))[:50]
    model = gf.dask.fit(gf.LinearRegressor("auto"), da.from_array(values[:50], (25, 48)), y)
    assert model.alpha_ == gf.LinearRegressor("auto").fit(values[:50], y).alpha_
    assert "high leverage" in model.trace_.choices[0].reason


def test_columns_are_matched_by_position_however_they_are_cut():
    values, y = X[["b", "count"]].to_numpy(float), TARGETS["amount"]
    expected = gf.LinearRegressor().fit(values, y, WEIGHT).coef_
    unknown_lengths = cut(X[["b", "count"]].astype(float)).to_dask_array()
    model = gf.dask.fit(gf.LinearRegressor(), unknown_lengths, cut(y, (999,)), da.from_array(WEIGHT, 400))
    np.testing.assert_allclose(model.coef_, expected)
    table = dd.from_pandas(X[["b", "count"]].assign(y=y, w=WEIGHT), 3)
    np.testing.assert_allclose(gf.dask.fit(gf.LinearRegressor(), table, "y", "w").coef_, expected)


def test_a_column_of_gaps_or_of_other_categories_in_one_partition_is_still_one_column():
    table = X[["b"]].assign(city=X["city"].astype(object).where(X.index >= 700, None))
    local, spread = both(gf.LinearRegressor(), table, TARGETS["amount"])
    assert spread.schema_ == local.schema_
    own_categories = cut(table, (720, 900)).astype({"city": "category"})
    assert gf.dask.fit(gf.LinearRegressor(), own_categories, TARGETS["amount"]).schema_ == local.schema_


def test_a_table_whose_order_changes_each_time_is_kept_on_the_workers():
    def shuffled(part):
        return part.sample(frac=1, random_state=uuid.uuid4().int % 2**32)

    table = X[["b", "count"]].assign(y=TARGETS["amount"])
    model = gf.dask.fit(
        gf.LinearRegressor(), cut(table, (700,)).map_partitions(shuffled, meta=table[:0]), "y"
    )
    np.testing.assert_allclose(model.coef_, gf.LinearRegressor().fit(X[["b", "count"]], table["y"]).coef_)


def spoiled(series, value):
    return series.where(series.index != 1234, value)


Y = TARGETS["amount"]
MIXED = X.assign(city=X["city"].astype(object).where(X.index >= 700, 3))


@pytest.mark.parametrize(
    ("estimator", "table", "y", "keywords", "message"),
    [
        (gf.LinearRegressor(), X, spoiled(Y, np.nan), {}, r"y is missing \(NaN\) in row 1234\."),
        (gf.LinearRegressor(), X.assign(a=spoiled(X.a, np.inf)), Y, {}, "'a' is infinite in row 1234"),
        (gf.LinearRegressor(), X, Y, {"sample_weight": spoiled(Y**2, -1)}, "negative in row 1234"),
        (gf.LinearRegressor(), X, Y, {"sample_weight": 0}, "Every sample weight is zero"),
        (gf.BoostingRegressor("gamma"), X, spoiled(Y**2, 0), {}, "above zero, but it is not in row 1234"),
        (gf.LinearClassifier(), X, Y > 99, {}, "only one class"),
        (gf.LinearRegressor(), X, Y[:-1], {}, "X has 1,500 rows but y has 1,499"),
        (gf.LinearRegressor(), X, cut(Y, (1, 2, 3, 4, 5, 6)), {}, "Partition them alike"),
        (gf.LinearRegressor(), MIXED, Y, {}, "'city' holds numbers in one partition and text in another"),
        (gf.LinearRegressor(), X[:0], cut(Y[:0]), {}, "no rows"),
        (gf.LinearRegressor(), X, "cty", {}, "Did you mean 'city'"),
        (gf.LinearRegressor(), X, Y, {"groups": Y}, "groups is not available"),
        (gf.LinearRegressor(), X, Y, {"X_val": X}, "X_val is for boosting"),
        (gf.LinearRegressor(solver="gd", batch_size=8), X, Y, {}, "batch_size is not available"),
        (gf.LinearRegressor(quantile=[0.1, 0.9]), X, Y, {}, "loss='quantile' is not available"),
        (gf.LinearRegressor(splines=True), X, Y, {}, "splines is not available"),
        (gf.BoostingRegressor(), X, Y, {"base_margin": Y}, "base_margin is not available"),
        (gf.BoostingRegressor("quantile"), X, Y, {}, "loss='quantile' is not available"),
        (gf.BoostingRegressor(derived_features=True), X, Y, {}, "derived_features=True is not available"),
        (gf.BoostingClassifier(vector_leaves=True), X, Y, {}, "vector_leaves=True is not available"),
        (gf.BoostingRegressor(learning_rate=-1), X, Y, {}, "learning_rate must be"),
        (gf.KernelRidgeRegressor("precomputed"), X, Y, {}, "'precomputed' is not available"),
        (gf.SVMRegressor(), X, Y, {}, "not SVMRegressor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_fitted_is_refused_by_name(estimator, table, y, keywords, message):
    with pytest.raises(gf.InputError, match=message):
        gf.dask.fit(estimator, cut(table), y, **keywords)
    assert not hasattr(estimator, "model_")


def test_a_table_in_memory_is_refused():
    with pytest.raises(gf.InputError, match="must be a Dask array or data frame, not a DataFrame"):
        gf.dask.fit(gf.LinearRegressor(), X, Y)


def test_too_many_categories_are_refused_even_if_no_partition_has_them_all(monkeypatch):
    monkeypatch.setattr(statistics, "MOST_LEVELS", 4)
    request = statistics.StatsRequest("y", classifies=False)
    first, second = (
        statistics.collect_stats(request, RawPart(X[a:b], Y[a:b], None)) for a, b in ((0, 99), (700, 709))
    )
    with pytest.raises(gf.InputError, match="'city' has over 4 categories"):
        first + second


def test_whole_numbers_that_floats_merge_get_a_notice():
    rows = np.arange(40)
    table = dd.from_pandas(pd.DataFrame({"id": 2**60 + rows, "x": rows, "y": 2.0 * rows}), npartitions=2)
    with pytest.warns(gf.DataWarning, match=f"'id'.* {2**60} and {2**60 + 1} count as equal"):
        gf.dask.fit(gf.BoostingRegressor(preset="plain", n_estimators=2, min_samples_leaf=1), table, "y")


def test_a_worker_with_another_version_is_refused(client, monkeypatch):
    model, table = gf.LinearRegressor().fit(X, Y), cut(X)
    monkeypatch.setattr(tasks, "__version__", "99.0")
    message = f"has glassfit {gf.__version__}, but the driver has 99.0"
    with pytest.raises(gf.InputError, match=f"Worker tcp.* {message}"):
        gf.dask.fit(gf.LinearRegressor(), table, Y)
    with pytest.raises(gf.InputError, match=message):
        gf.dask.predict(model, table)
    late = tasks.Tasks(client)  # as for a worker that joins in the middle of a fit
    with pytest.raises(gf.InputError, match=message):
        late.gather(late.map(abs, [1]))


def test_text_is_typed_from_all_partitions_together():
    """Only the last partition shows the order of the dates, and that the comma is decimal."""
    at = np.arange(60)
    text = pd.DataFrame(
        {
            "day": [f"{1 + row % 12 + 12 * (row > 55):02}/03/2022" for row in at],
            "fee": [f"{1 + row % 9},{'5' if row > 55 else '250'}" for row in at],
            "t": pd.date_range("2024", periods=60, freq="h", tz="America/Denver"),
            "code": pd.Categorical([f"{row % 3}.5" for row in at]),
        }
    )
    with pytest.warns(gf.DataWarning, match="Text is read as"):
        local, spread = both(
            gf.LinearRegressor(), text, pd.Series([f"${row}.5K" for row in at]), at=(0, 20, 40)
        )
    assert spread.schema_ == local.schema_
    assert [column.kind for column in spread.schema_.columns] == ["date", "number", "date", "category"]
    np.testing.assert_allclose(spread.predict(text), 1000 * at + 500, atol=1)


def test_a_partition_whose_target_has_its_labels_in_another_order():
    table = dd.from_pandas(X[["b"]], npartitions=2)
    y = dd.from_pandas(TARGETS["amount"], npartitions=2).map_partitions(lambda part: part[::-1])
    with pytest.warns(gf.DataWarning, match="index labels of X in another order"):
        gf.dask.fit(gf.LinearRegressor(), table, y)


def test_a_linear_model_takes_an_exposure():
    table, targets = awkward()
    y, days = np.maximum(targets["amount"], 0), np.random.default_rng(2).uniform(1, 365, len(table))
    local = gf.LinearRegressor(loss="poisson").fit(table, y, exposure=days)
    spread = gf.dask.fit(gf.LinearRegressor(loss="poisson"), cut(table), y, exposure=days)
    np.testing.assert_allclose(spread.predict(table), local.predict(table), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::glassfit.DataWarning")
def test_text_is_refused_by_name_and_identifiers_are_read_as_locally():
    table, y = reviews(200)
    table, y = table.to_pandas().assign(id=[uuid.uuid4().hex for _ in y]), pd.Series(y)
    for settings, message in (
        ({}, "'review' holds text"),
        ({"text_features": ["shop"]}, "text_features is not"),
    ):
        with pytest.raises(gf.InputError, match=message):
            gf.dask.fit(gf.LinearRegressor(1.0, **settings), cut(table, [90]), cut(y, [90]))
    for settings in ({"text_features": []}, {"categorical_features": ["review"]}):
        local, spread = both(gf.LinearRegressor(1.0, **settings), table, y, at=[90])
        assert spread.schema_ == local.schema_
    model = gf.LinearRegressor(1.0).fit(table, y)
    np.testing.assert_allclose(gf.dask.predict(model, cut(table, [90])).compute(), model.predict(table))
