import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.engines.boosting.features.derived import (
    CALENDAR_PARTS,
    CalendarPart,
    CategoryLookup,
    Combination,
    Projection,
    compute_derived,
)
from glassfit.export.builder import DOUBLE, Graph
from glassfit.export.derived import derived_column
from tests.export.runtime import TARGETS, assert_agrees, session_of, strange_rows, table
from tests.support import needs_data, real_table

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning", "ignore::glassfit.FitWarning")


def assert_same_bits(features, values):
    graph = Graph(["X"])
    X = graph.input("X", DOUBLE, values.shape[1], "")
    columns = [derived_column(X, feature).as_column() for feature in features]
    graph.output("derived", graph.side_by_side(columns), DOUBLE, len(features))
    [derived] = session_of(graph.model("derived", {})).run(None, {"X": values})
    np.testing.assert_array_equal(derived, compute_derived(features, values))


def test_calendar_parts_on_every_day_of_five_centuries():
    days = np.arange(-60_000, 130_000) * 86_400.0
    seconds = np.concatenate([days, days[::7] - 0.25, days[::5] + 47_000, [np.nan, np.inf]])
    assert_same_bits([CalendarPart((0,), part) for part in CALENDAR_PARTS], seconds[:, None])


def test_combinations_lookups_and_projections_to_the_last_bit():
    rng = np.random.default_rng(0)
    numbers = np.where(
        rng.random((500, 2)) < 0.2, rng.choice([0, -0.0, np.nan, np.inf], (500, 2)), rng.normal(size=(500, 2))
    )
    values = np.hstack([numbers, rng.choice([np.nan, -1, 0, 1, 2], (500, 2))])
    slopes, centres, bounds = *rng.normal(size=(2, 3)), np.ones(3)
    starts = np.array([0, 0, 5, 5])
    features = [
        *(Combination((0, 1), operation, factor) for operation in "+-*/" for factor in (1.0, 0.3)),
        CategoryLookup((2,), (3,), np.array([0, 2, 4]), rng.normal(size=3), 0.5, "mean"),
        CategoryLookup((2, 3), (3, 3), np.arange(0, 25, 2), rng.normal(size=13), np.nan, "mean"),
        Projection((0, 2, 1), slopes, centres, -bounds, bounds, starts, rng.normal(size=5), bounds, "line"),
    ]
    assert_same_bits(features, values)


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_values_at_a_threshold_and_one_bit_either_side(preset):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3)) * [1, 1e-9, 30] + [0, 0, 1.7e9]
    X[::9, 0] = np.nan
    y = np.nan_to_num(X[:, 0], nan=5) + np.sin(X[:, 1] * 1e9) + (X[:, 2] - 1.7e9) / 30
    model = gf.BoostingRegressor(preset=preset, n_estimators=30).fit(X, y)
    probes = []
    for binning in model.model_.binnings[:3]:
        edges = binning.edges
        near = np.concatenate(
            [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [np.inf, -np.inf]]
        )
        probes.append(X[rng.integers(0, len(X), len(near))])
        probes[-1][:, binning.source] = near
    assert_agrees(model, np.vstack(probes))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "quantile", "absolute_error", "huber"])
def test_each_loss_has_its_link(loss):
    X, score = table()
    assert_agrees(
        gf.BoostingRegressor(loss=loss, preset="plain", n_estimators=10).fit(X, np.exp(score / 3)),
        strange_rows(),
    )


@pytest.mark.parametrize("preset", ["plain", "auto"])
def test_many_classes_and_many_trees(preset):
    X, score = table()
    model = gf.BoostingClassifier(preset=preset, n_estimators=150).fit(X, TARGETS["four classes"](score))
    assert_agrees(model, strange_rows())


def test_more_categories_than_bins():
    rng = np.random.default_rng(0)
    code = rng.integers(0, 600, 6000)
    X = pl.DataFrame({"code": code.astype(str)})
    assert_agrees(gf.BoostingRegressor(preset="plain", n_estimators=5).fit(X[:5000], code[:5000] % 7), X)


def test_a_root_with_one_leaf_and_one_split():
    x = np.arange(300.0)[:, None]
    for y in (np.digitize(x[:, 0], [100, 200]) ** 3, np.digitize(-x[:, 0], [-200, -100]) ** 3):
        model = gf.BoostingRegressor(preset="plain", n_estimators=1, max_leaf_nodes=3).fit(x, y)
        assert len(np.unique(model.predict(x))) == 3
        assert_agrees(model, x)


@pytest.mark.parametrize("target", ["number", "four classes"])
def test_deep_trees_on_large_sets_of_categories(target):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 120, (2, 6000))
    X = pl.DataFrame({"a": codes[0].astype(str), "b": codes[1].astype(str), "x": rng.normal(size=6000)})
    y = TARGETS[target](rng.normal(size=120)[codes].prod(axis=0) + 0.2 * X["x"].to_numpy())
    kind = gf.BoostingRegressor if target == "number" else gf.BoostingClassifier
    model = kind(preset="plain", n_estimators=40, max_leaf_nodes=40).fit(X, y)
    assert sum(node.op_type == "TreeEnsemble" for node in gf.to_onnx(model).graph.node) > 1
    assert_agrees(model, X[:1000])


def test_a_divisor_of_minus_zero_is_zero():
    values = np.array([[1.0, 0.0], [1.0, -0.0], [-1.0, -0.0]])
    assert compute_derived([Combination((0, 1), "/")], values).ravel().tolist() == [np.inf, np.inf, -np.inf]


@needs_data
@pytest.mark.parametrize("name", ["ames_housing", "amazon_access", "splice", "satimage"])
def test_the_default_preset_on_real_tables(name):
    frame, target = real_table(name)
    frame = frame.sample(2500, seed=0, shuffle=True)
    kind = gf.BoostingRegressor if name == "ames_housing" else gf.BoostingClassifier
    model = kind(n_estimators=40).fit(frame[:2000].drop(target), frame[:2000][target])
    assert_agrees(model, frame.drop(target), 1e-6)
