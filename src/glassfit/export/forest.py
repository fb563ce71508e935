"""A forest as ONNX `TreeEnsemble` nodes, which compare in float64 as the model does."""

from typing import Any

import numpy as np

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, MISSING_LEFT
from glassfit.export.builder import INT64, ML, Value, zeros_like_rows
from glassfit.export.derived import derived_column, level_places
from glassfit.runtime.arrays import Floats, Ints

_AT_MOST, _BELOW, _MEMBER = 0, 1, 6  # the format's kinds of split
_LEAF_CELLS = 512  # leaf values held at a time for each row


def forest_scores(values: Value, forest: Forest) -> Value:
    sizes = np.diff(forest.tree_starts)
    first_leaves = forest.tree_starts[:-1] + np.arange(forest.n_trees)
    outputs = np.arange(forest.n_trees) % forest.trees_per_stage
    has_vector_leaves = forest.values.shape[1] > 1

    # The format has no tree without a split, so those join the starting constant.
    base = forest.base.copy()
    for tree in np.flatnonzero(sizes == 0):
        base[slice(None) if has_vector_leaves else [outputs[tree]]] += forest.values[first_leaves[tree]]
    trees = np.flatnonzero(sizes)
    if not len(trees):
        return zeros_like_rows(values, len(base)) + base

    used = np.unique(forest.splits[:, FEATURE]).astype(np.int64)
    features = values.graph.side_by_side([_feature(values, forest, at).as_column() for at in used.tolist()])
    if not has_vector_leaves:
        raw = _ensemble(features, used, forest, trees, outputs[trees], forest.values[:, 0], len(base))
        return raw + base

    # A leaf of the format holds one number. It holds the leaf's row in `values`, a few trees at a time.
    raw, rows = zeros_like_rows(values, len(base)) + base, np.arange(len(forest.values), dtype=np.float64)
    for part in np.array_split(trees, -(-len(trees) // max(1, _LEAF_CELLS // len(base)))):
        leaves = _ensemble(features, used, forest, part, np.arange(len(part)), rows, len(part))
        raw = raw + leaves.cast(INT64).look_up(forest.values).row_sums()
    return raw


def _feature(values: Value, forest: Forest, feature: int) -> Value:
    """A number as it is, and a category as its bin."""
    binning = forest.binnings[feature]
    if binning.source < forest.n_columns:
        cells = values.columns(binning.source)
    else:
        cells = derived_column(values, forest.derived[binning.source - forest.n_columns])
    if binning.is_category:
        return level_places(cells).look_up(binning.level_codes.astype(np.float64))
    return cells


def _ensemble(
    features: Value, used: Ints, forest: Forest, trees: Ints, targets: Ints, weights: Floats, n_targets: int
) -> Value:
    """For each target, the sum over its trees of the weight at the row's leaf."""
    starts, sizes = forest.tree_starts[trees], np.diff(forest.tree_starts)[trees]
    roots, place = sizes.cumsum() - sizes, np.arange(len(trees))
    nodes = np.arange(sizes.sum()) + (starts - roots).repeat(sizes)
    leaves = np.arange(sizes.sum() + len(trees)) + (starts + trees - roots - place).repeat(sizes + 1)
    children = forest.children[nodes]
    is_leaf = children < 0
    first_leaf, first_node = (roots + place).repeat(sizes)[:, None], roots.repeat(sizes)[:, None]
    ids = np.where(is_leaf, first_leaf + ~children, first_node + children)
    return features.op(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_targets,
        tree_roots=roots.tolist(),
        nodes_featureids=used.searchsorted(forest.splits[nodes, FEATURE]).tolist(),
        nodes_truenodeids=ids[:, 0].tolist(),
        nodes_falsenodeids=ids[:, 1].tolist(),
        nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
        nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
        leaf_targetids=targets.repeat(sizes + 1).tolist(),
        leaf_weights=weights[leaves],
        **_conditions(forest, nodes),
    )


def _conditions(forest: Forest, nodes: Ints) -> dict[str, Any]:
    """What sends a row left at each split."""
    splits = forest.splits[nodes]
    modes, thresholds = np.full(len(nodes), _AT_MOST, np.uint8), np.zeros(len(nodes))
    members = []
    for at, (feature, kind, cut) in enumerate(splits[:, [FEATURE, KIND, CUT]].tolist()):
        if kind == CATEGORY:
            bits = np.unpackbits(forest.sets[cut], bitorder="little")[: forest.binnings[feature].n_bins]
            # NaN ends a set, which may not be empty; no bin is -1.
            members += [np.flatnonzero(bits) if bits.any() else [-1], [np.nan]]
            modes[at] = _MEMBER
        elif np.isnan(threshold := forest.threshold(feature, cut)):
            modes[at], thresholds[at] = _BELOW, -np.inf
        else:
            thresholds[at] = threshold
    conditions = {
        "nodes_modes": modes,
        "nodes_splits": thresholds,
        "nodes_missing_value_tracks_true": (splits[:, KIND] == MISSING_LEFT).astype(int).tolist(),
    }
    return conditions | ({"membership_values": np.concatenate(members, dtype=np.float64)} if members else {})
