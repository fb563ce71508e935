"""A sparse table gives the dense table's forest, to the bit."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from polars.testing import assert_frame_equal

import glassfit as gf
from glassfit.engines.boosting.features.layout import lay_out
from glassfit.engines.boosting.problem import BoostingRun, Recipe
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import workspace
from glassfit.losses.regression import SquaredError
from tests.estimators.sparse_tables import mixed_frames, mostly_zeros, untidy

X, Y = mostly_zeros()
SPARSE = scipy.sparse.csr_array(X)
NEW = mostly_zeros(300, seed=1)[0]
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X))


def plain(kind=gf.BoostingRegressor, **settings):
    return kind(**{"preset": "plain", "n_estimators": 6, "n_jobs": 1, "random_state": 0} | settings)


def assert_same_forest(model, expected):
    assert len(expected.model_.splits) > 10
    for name in ("splits", "sets", "values", "covers", "gains"):
        np.testing.assert_array_equal(getattr(model.model_, name), getattr(expected.model_, name))
    for mine, theirs in zip(model.model_.binnings, expected.model_.binnings, strict=True):
        assert (mine.source, mine.edges.tolist()) == (theirs.source, theirs.edges.tolist())
    for name in ("train_loss", "validation_loss"):
        np.testing.assert_array_equal(model.trace_.history[name], expected.trace_.history[name])


@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ({}, None),
        ({"n_jobs": 3}, None),
        ({"min_samples_leaf": 1, "max_bins": 7}, WEIGHTS),
        ({"max_bins": 16}, WEIGHTS * 0.7 + 0.1),
        ({"subsample": 0.7, "max_features": 0.5, "random_thresholds": 2}, None),
        ({"max_leaf_nodes": None, "min_samples_leaf": 3, "n_estimators": 2, "early_stopping": True}, None),
        ({"loss": "absolute_error", "early_stopping": True}, None),
        ({"monotonic_cst": {12: -1, 40: 1}}, None),
        ({"categorical_features": [37, 38]}, None),
    ],
)
@pytest.mark.parametrize("short_of_memory", [False, True])
def test_the_forest_is_that_of_the_dense_table(settings, weight, short_of_memory, monkeypatch):
    if short_of_memory:
        monkeypatch.setattr(workspace, "_MIN_HISTOGRAM_BYTES", 0)
        monkeypatch.setattr(workspace, "_HISTOGRAM_BYTES_A_VALUE", 0)
    model = plain(**settings).fit(SPARSE, Y, weight)
    assert_same_forest(model, plain(**settings).fit(X, Y, weight))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("vector_leaves", ["auto", True])
@pytest.mark.filterwarnings("ignore:.*vector_leaves")
def test_classes_on_more_rows_than_are_binned_or_packed(n_classes, vector_leaves, monkeypatch):
    monkeypatch.setattr("glassfit.engines.boosting.features.binning.SAMPLE_ROWS", 3000)
    rows, y = mostly_zeros(9000)
    labels = np.digitize(y, [2, 4][: n_classes - 1])
    sparse, dense = (
        plain(gf.BoostingClassifier, n_estimators=3, vector_leaves=vector_leaves).fit(table, labels)
        for table in (scipy.sparse.csc_matrix(rows), rows)
    )
    assert_same_forest(sparse, dense)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "bsr", "dia", "untidy"])
def test_every_format_is_read_and_left_as_it_was(form):
    rows, y = X[:200], Y[:200]
    table = untidy(rows) if form == "untidy" else scipy.sparse.csr_array(rows).asformat(form)
    n_stored = table.nnz
    model, expected = (plain(min_samples_leaf=3).fit(each, y) for each in (table, rows))
    assert_same_forest(model, expected)
    np.testing.assert_array_equal(model.predict(table), expected.predict(rows))
    assert table.nnz == n_stored


def test_a_zero_is_not_missing_and_a_stored_nan_is():
    x = np.tile([0.0, np.nan, 1.0, -1.0], 50)[:, None]
    model = plain(n_estimators=1, learning_rate=1.0).fit(scipy.sparse.csr_array(x), np.tile([0, 7, 3, 5], 50))
    np.testing.assert_allclose(model.predict(scipy.sparse.csr_array(x[:4])), [0, 7, 3, 5], atol=1e-9)


def test_a_new_missing_value_gets_the_training_median():
    model, rows = plain().fit(scipy.sparse.csr_array(np.c_[X[:, 12], X[:, 22] + 5]), Y), [[np.nan, np.nan]]
    with pytest.warns(gf.DataWarning, match="no missing values in training"):
        predicted = model.predict(scipy.sparse.csr_array(rows))
    assert predicted == model.predict([[0.0, 5.0]])


def test_pandas_columns_may_be_sparse_dense_or_both():
    mixed, dense = mixed_frames(X)
    for names in (list(dense), ["c12", "c20", "c24", "c36"]):
        model, expected = (plain().fit(table[names], Y) for table in (mixed, dense))
        assert_same_forest(model, expected)
        assert tuple(model.schema_.columns) == expected.schema_.columns
        for fitted, table in ((model, dense), (expected, mixed), (model, mixed.iloc[:, ::-1])):
            np.testing.assert_array_equal(fitted.predict(table), expected.predict(dense))


def test_validation_rows_may_be_in_either_form():
    rows, y = mostly_zeros(2500, seed=2)
    expected = plain(early_stopping=True).fit(X, Y, X_val=rows, y_val=y)
    for table, held in ((SPARSE, untidy(rows)), (SPARSE, rows), (X, untidy(rows))):
        assert_same_forest(plain(early_stopping=True).fit(table, Y, X_val=held, y_val=y), expected)


@pytest.fixture(scope="module")
def defaults():
    """With the default preset, from the sparse table and from the dense one."""
    settings = {"n_estimators": 25, "early_stopping": True, "n_jobs": 1, "random_state": 0}
    return [gf.BoostingRegressor(**settings).fit(table[:900], Y[:900]) for table in (SPARSE, X)]


def test_the_default_preset_derives_the_same_features(defaults):
    model, expected = defaults
    assert expected.model_.joint_features
    assert_same_forest(model, expected)
    np.testing.assert_array_equal(model.model_.quantiles, expected.model_.quantiles)
    np.testing.assert_array_equal(model.feature_importances_, expected.feature_importances_)


def test_predictions_explanations_and_replays_are_the_dense_ones(defaults):
    (model, expected), new = defaults, scipy.sparse.csr_array(NEW)
    np.testing.assert_array_equal(model.predict(new), expected.predict(NEW))
    np.testing.assert_array_equal(model.predict(new[[7]]), expected.predict(NEW[[7]]))
    np.testing.assert_array_equal(list(model.staged_predict(new)), list(expected.staged_predict(NEW)))
    assert_frame_equal(gf.explain(model, new[:40]), gf.explain(expected, NEW[:40]), check_exact=True)
    steps = gf.replay(expected, X[:900], Y[:900])
    for fitted, table in ((model, SPARSE), (model, X), (expected, SPARSE)):
        assert_frame_equal(gf.replay(fitted, table[:900], Y[:900]), steps, check_exact=True)
    with pytest.raises(gf.InputError, match="not the data"):
        gf.replay(model, SPARSE[1:901], Y[:900])


def test_files_and_pickles_keep_it(defaults, tmp_path):
    model = defaults[0]
    gf.save(model, tmp_path / "model.glassfit")
    for loaded in (gf.load(tmp_path / "model.glassfit"), pickle.loads(pickle.dumps(model))):
        assert loaded.schema_ == model.schema_
        np.testing.assert_array_equal(loaded.predict(SPARSE), model.predict(X))


def test_exclusive_columns_are_bundled_and_rare_ones_are_listed():
    model = plain()
    problem = model._problem(model._prepare(SPARSE, Y, None), SquaredError())
    run = BoostingRun(problem, Recipe(), BoostingSettings())
    features, groups, members, lists = lay_out(run.features.records(), run.booster.train.stored, len(X), 1)
    assert len({(each["group"], each["column"]) for each in features[24:36]}) == 1
    assert features["group"][24] < len(groups) <= features["group"][10]
    assert len(lists.starts) == 1
    assert not {0, 44} & set(members.tolist())


def test_memory_follows_the_stored_values():
    rng, n, width = np.random.default_rng(0), 20_000, 20_000
    columns = np.minimum(rng.zipf(1.3, 10 * n), width) - 1
    table = scipy.sparse.coo_array(
        (rng.random(10 * n), (np.arange(10 * n) // 10, columns)), (n, width)
    ).tocsr()
    y = table @ rng.normal(size=width)
    plain().fit(SPARSE, Y).predict(SPARSE)  # so that no loop is loaded while memory is traced
    tracemalloc.start()
    try:
        score = plain().fit(table, y).score(table, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert score > 0.3
    assert peak < 0.2 * n * width  # a fifth of a byte a cell


def test_what_would_make_it_dense_refuses_it_by_name(defaults):
    model = defaults[0]
    for call in (
        lambda: gf.fit(SPARSE, "x0"),
        lambda: gf.diagnose(model, SPARSE, Y),
        lambda: gf.effects(model, SPARSE),
        lambda: gf.KernelRidgeRegressor().fit(SPARSE, Y),
    ):
        with pytest.raises(gf.InputError, match="A sparse matrix is not supported here"):
            call()


def test_dask_refuses_sparse_blocks(defaults):
    blocks = pytest.importorskip("dask.array").from_array(X, (600, -1)).map_blocks(scipy.sparse.csr_matrix)
    with pytest.raises(gf.InputError, match="sparse blocks"):
        gf.dask.predict(defaults[0], blocks)
