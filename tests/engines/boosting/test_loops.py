"""Each fast loop beside a plain NumPy twin."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import glassfit as gf
from glassfit.engines.boosting.features.binning import Binning, bin_levels, bin_numbers
from glassfit.engines.boosting.features.encoding import BinEncoder, code_buffer
from glassfit.engines.boosting.model import trees
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.partition import SLACK, pick
from glassfit.engines.boosting.tree.quantisation import update_max_abs
from glassfit.engines.boosting.tree.sampling import sketch
from glassfit.losses.base import UNWEIGHTED
from glassfit.runtime.jit import cache
from glassfit.runtime.jit.compile import loop
from tests.estimators.contract import mixed_table


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("max_bins", [2, 16, 17, 33, 100, 255])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_codes_are_one_more_than_the_edges_below(rng, max_bins, layout):
    values = layout(rng.normal(size=(1000, 2)))
    binning = bin_numbers(1, values[:, 1].copy(), None, max_bins)
    values[: len(binning.edges), 1], values[-3:, 1] = binning.edges, [np.nan, np.inf, -np.inf]
    codes = code_buffer(1, 1000)
    BinEncoder([binning], 0, 2).write(values, codes)
    expected = np.where(np.isnan(values[:, 1]), 0, 1 + binning.edges.searchsorted(values[:, 1]))
    np.testing.assert_array_equal(codes[0, :1000], expected)
    assert len(binning.edges) == max_bins - 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_codes_are_exact_where_float32_cannot_tell_a_cell_from_an_edge(rng, dtype):
    columns = [
        1.7e9 + rng.integers(0, 500, 700),
        1e36 * rng.normal(size=700),
        1e-44 * rng.integers(-9, 9, 700),
    ]
    values = np.column_stack([rng.integers(0, 20, 700), np.ones(700), *columns]).astype(dtype)
    values[:, 3] *= 1.0 if dtype == np.float32 else 1e200
    binnings = [Binning(0, np.empty(0), np.arange(22, dtype=np.uint8))]
    binnings += [bin_numbers(at, values[:, at].astype(float), None, 255) for at in range(1, 5)]
    codes = code_buffer(5, 700)
    BinEncoder(binnings, 0, 5).write(values, codes)
    expected = [1 + each.edges.searchsorted(values[:, each.source].astype(float)) for each in binnings[1:]]
    np.testing.assert_array_equal(codes[:, :700], [values[:, 0] + 2, *expected])


def test_bins_hold_equal_weight_and_a_common_value_wastes_none(rng):
    column = np.append(np.zeros(9000), rng.uniform(1, 2, 1000))
    sizes = np.bincount(bin_numbers(0, column, None, 101).edges.searchsorted(column))
    assert sizes.tolist() == [9000] + [10] * 100


def test_few_distinct_values_are_cut_midway():
    assert bin_numbers(0, np.array([4.0, 1, 2, 2, np.nan, np.inf]), None, 255).edges.tolist() == [1.5, 3, 4]


@pytest.mark.parametrize(("last", "edges"), [(7.0, [5]), (3.0, [5]), (np.nan, [5]), (9.0, [5, 8])])
def test_a_column_of_flags_is_binned_as_any_other(last, edges):
    column = np.concatenate([np.full(300, 7.0), np.tile([3.0, 7.0], 300), [last]])
    assert bin_numbers(0, column, None, 255).edges.tolist() == edges


def test_levels_beyond_the_bins_are_pooled_if_rare_and_else_grouped_by_outcome():
    weight, mean = np.array([0, 0, 1, 2, 50, 50, 50, 50.0]), np.array([0, 0, 9, 1, 0, 10, 1, 9])
    codes = bin_levels(0, np.array([weight, weight * mean]), BoostingSettings(max_bins=3)).level_codes
    assert codes[2:].tolist() == [1, 1, 2, 3, 2, 3]


def twin_leaves(tree, codes):
    at = np.zeros(codes.shape[1], int)
    for k, (leaf, feature, kind, cut) in enumerate(tree.splits):
        if kind == trees.CATEGORY:
            left = np.unpackbits(tree.sets[cut], bitorder="little")[codes[feature]] == 1
        else:
            left = np.where(codes[feature] == 0, kind == trees.MISSING_LEFT, codes[feature] <= cut)
        at[(at == leaf) & ~left] = k + 1
    return at


@pytest.mark.parametrize("n_splits", [0, 40, 255, 400])
def test_sweeping_and_walking_find_each_rows_leaf(rng, n_splits):
    kinds = rng.integers(0, 3, n_splits)
    cuts = np.where(
        kinds == trees.CATEGORY, rng.integers(0, 5, n_splits), rng.integers(kinds.clip(max=1), 256)
    )
    splits = np.stack(
        [rng.integers(0, np.arange(n_splits) + 1), rng.integers(0, 30, n_splits), kinds, cuts], axis=1
    )
    tree = trees.Tree(splits.astype(np.int32), rng.integers(0, 256, (5, 32), np.uint8), np.ones(n_splits))
    codes = code_buffer(30, 2500)
    codes[:] = rng.integers(0, 256, codes.shape) * (rng.random(codes.shape) > 0.1)
    found = trees.leaf_buffer(n_splits, codes)
    trees.route(tree, codes, 0, 2500, found)
    np.testing.assert_array_equal(found[:2500], twin_leaves(tree, codes)[:2500])


@loop
def run_add_values(table, n_leaves, leaf_of, scores):
    trees.add_values(table, n_leaves, leaf_of, scores)


@pytest.mark.parametrize(
    ("n_leaves", "room"), [(31, 31), (31, 64), (64, 64), (65, 127), (128, 128), (256, 256)]
)
def test_each_score_gets_its_leafs_value(rng, n_leaves, room):
    table, leaf_of, scores = (
        rng.normal(size=room),
        rng.integers(0, n_leaves, 333, np.uint8),
        rng.normal(size=333),
    )
    expected = scores + table[leaf_of]
    run_add_values(table, n_leaves, leaf_of, scores)
    np.testing.assert_array_equal(scores, expected)


@loop
def run_pick(leaf_of, sampled, n, out):
    return pick(leaf_of, 1, sampled, 64, n, out)


@pytest.mark.parametrize("share", [0.0, 0.02, 0.25, 1.0])
def test_picking_lists_a_leafs_sampled_rows(rng, share):
    leaf_of, sampled = (rng.random((2, 1024)) < [[share], [0.95]]).astype(np.uint8)
    out = np.empty(1024 + SLACK, np.int32)
    found = run_pick(leaf_of, sampled, 900, out)
    np.testing.assert_array_equal(out[:found], 64 + np.flatnonzero((leaf_of & sampled)[64:964]))


@pytest.mark.skipif("+avx512vbmi2" not in cache.own_target()[2], reason="The others have run without it.")
def test_the_loops_are_as_right_without_avx512():
    processor = {"NUMBA_CPU_NAME": cache.COMMON_CPU, "NUMBA_CPU_FEATURES": cache.COMMON_FEATURES}
    command = [
        sys.executable,
        "-m",
        "pytest",
        __file__,
        "-k",
        "codes_are or sweeping or each_score or picking",
    ]
    run = subprocess.run(command, env=os.environ | processor, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("vector_leaves", [False, True])
@pytest.mark.parametrize("n_rows", [1, 1500])
def test_prediction_adds_one_leaf_from_each_tree(vector_leaves, n_rows):
    table, y = mixed_table(1500)
    model = gf.BoostingClassifier(preset="plain", n_estimators=5, vector_leaves=vector_leaves)
    forest = model.fit(table, np.digitize(y, [3, 5])).model_
    codes, expected = forest.codes(model.schema_.encode(table)), np.tile(forest.base, (1500, 1))
    for index in range(forest.n_trees):
        tree, own = forest.tree(index)
        outputs = slice(None) if vector_leaves else [index % 3]
        expected[:, outputs] += forest.values[own][twin_leaves(tree, codes)[:1500]]
    np.testing.assert_array_equal(model.predict_raw(table[:n_rows]), expected[:n_rows])


@pytest.mark.parametrize("weighted", [False, True])
def test_leaf_totals_are_sums_over_the_sampled_rows(rng, weighted):
    pairs, leaf_of = rng.uniform(-1, 1, (2, 500, 2)), rng.integers(0, 4, 500, np.uint8)
    weight, sampled = rng.uniform(1, 3, 500) if weighted else UNWEIGHTED, rng.integers(0, 2, 500, np.uint8)
    totals, scales = np.zeros((3, 4, leaves.TOTAL_COPIES, 2), np.int64), np.full((3, 2), 2.0**36)
    scales[-1, 1] = 1.0
    leaves.add_by_leaf(pairs, leaf_of, weight, sampled, 0, 253, scales, totals)
    leaves.add_by_leaf(pairs, leaf_of, weight, sampled, 253, 500, scales, totals)
    totals = totals.sum(axis=2)
    members = (leaf_of == np.arange(4)[:, None]) * (weight if weighted else 1.0)
    np.testing.assert_allclose(totals[:2] / 2**36, (members * sampled) @ pairs, atol=1e-8)
    np.testing.assert_allclose(totals[2].sum(axis=1) / 2**36, members.sum(axis=1))


@pytest.mark.parametrize("stop", [9, 100])
def test_max_abs_holds_the_largest_magnitudes(rng, stop):
    pairs, max_abs = rng.normal(size=(3, 100, 2)), np.zeros((3, 2))
    update_max_abs(pairs, 5, stop, max_abs)
    np.testing.assert_array_equal(max_abs, np.abs(pairs[:, 5:stop]).max(axis=1))


@loop
def run_sketch(pairs, key, out):
    sketch(pairs, key, 0.0, 0, len(out), out)


def test_a_sketch_adds_half_of_the_gradients_and_subtracts_the_rest(rng):
    pairs, out, mixtures = rng.normal(size=(4, 100, 2)), np.empty((100, 2)), set()
    for key in range(40):
        run_sketch(pairs, key, out)
        signs = np.linalg.lstsq(pairs[..., 0].T, out[:, 0])[0].round()
        np.testing.assert_allclose(out.T, [signs @ pairs[..., 0], pairs[..., 1].sum(axis=0)])
        mixtures.add(tuple(signs))
    assert mixtures == set(itertools.permutations([1, 1, -1, -1]))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n_rows", [1, 3, 700])
def test_an_unchecked_matrix_predicts_as_a_checked_one_and_a_missing_value_is_still_noticed(
    rng, dtype, n_rows
):
    X = rng.normal(size=(700, 21)).astype(dtype)
    model = gf.BoostingRegressor(preset="plain", n_estimators=20).fit(X, X[:, 0] + X[:, 1] * X[:, 2])
    np.testing.assert_array_equal(model.predict(X[:n_rows]), model.model_.predict_raw(X)[:n_rows, 0])
    for column in (0, 20):
        new = X[:n_rows].copy()
        new[-1, column] = np.nan
        with pytest.warns(gf.DataWarning, match=f"'x{column}'"):
            model.predict(new)


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.75])
def test_each_leafs_quantile_is_numpys(rng, quantile):
    leaf_of, y = rng.integers(0, 6, 500, np.uint8), rng.normal(size=500)
    y[leaf_of == 1], y[leaf_of == 2], leaf_of[0] = 7.0, y[leaf_of == 2].round(), 6
    shifts = leaves.best_shifts(
        gf.losses.Quantile(quantile), leaf_of, 8, np.empty(0, np.uint8), y, np.zeros(500), UNWEIGHTED
    )
    expected = [
        np.quantile(y[leaf_of == leaf], quantile, method="averaged_inverted_cdf") for leaf in range(7)
    ]
    np.testing.assert_allclose(shifts[0], [*expected, 0], atol=1e-15)
