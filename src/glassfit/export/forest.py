"""A forest as ONNX `TreeEnsemble` nodes, which compare in float64 as the model does.

Splits on sets of categories do not use the format's own kind of node for them. onnxruntime before 1.23
copies the subtree below such a node for each member, which takes time exponential in the depth. Instead,
each set is looked up beforehand into a feature of 0 or 1.
"""

import numpy as np

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, MISSING_LEFT
from glassfit.export.builder import DOUBLE, INT64, ML, Value, zeros_like_rows
from glassfit.export.derived import derived_column, level_places
from glassfit.runtime.arrays import Floats, Int32s, Ints

_AT_MOST, _BELOW = 0, 1  # the format's kinds of split
_BATCH_CELLS = 512  # about how many set features and leaf values are held at a time for each row


def forest_scores(values: Value, forest: Forest) -> Value:
    sizes = np.diff(forest.tree_starts)
    first_leaves = forest.tree_starts[:-1] + np.arange(forest.n_trees)
    outputs = np.arange(forest.n_trees) % forest.trees_per_stage
    has_vector_leaves = forest.values.shape[1] > 1
    # The format has no tree without a split, so those join the starting constant.
    base = forest.base.copy()
    for tree in np.flatnonzero(sizes == 0):
        base[slice(None) if has_vector_leaves else [outputs[tree]]] += forest.values[first_leaves[tree]]
    raw, trees = zeros_like_rows(values, len(base)) + base, np.flatnonzero(sizes)
    features = {at: _feature(values, forest, at) for at in np.unique(forest.splits[:, FEATURE]).tolist()}
    sets_before = np.append(0, np.cumsum(forest.splits[:, KIND] == CATEGORY))[forest.tree_starts]
    batches = np.cumsum(np.diff(sets_before)[trees] + has_vector_leaves * len(base)) // _BATCH_CELLS
    for batch in np.unique(batches):
        part = trees[batches == batch]
        if has_vector_leaves:  # a leaf of the format holds one number: the leaf's row in `values`
            rows = np.arange(len(forest.values), dtype=np.float64)
            leaves = _ensemble(features, forest, part, np.arange(len(part)), rows, len(part))
            raw = raw + leaves.cast(INT64).look_up(forest.values).row_sums()
        else:
            raw = raw + _ensemble(features, forest, part, outputs[part], forest.values[:, 0], len(base))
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
    features: dict[int, Value], forest: Forest, trees: Ints, targets: Ints, weights: Floats, n_targets: int
) -> Value:
    """For each target, the sum over its trees of the weight at the row's leaf."""
    starts, sizes = forest.tree_starts[trees], np.diff(forest.tree_starts)[trees]
    roots, place = sizes.cumsum() - sizes, np.arange(len(trees))
    nodes = np.arange(sizes.sum()) + (starts - roots).repeat(sizes)
    leaves = np.arange(sizes.sum() + len(trees)) + (starts + trees - roots - place).repeat(sizes + 1)
    children, splits = forest.children[nodes], forest.splits[nodes]
    is_leaf = children < 0
    # onnxruntime up to 1.23 takes a root for a leaf if its children have the same number, even where one is
    # a leaf and the other a node. Unused leaves at the start number each tree's leaves above its nodes.
    unused = (int(sizes.max()), 0)
    first_leaf, first_node = (unused[0] + roots + place).repeat(sizes)[:, None], roots.repeat(sizes)[:, None]
    ids = np.where(is_leaf, first_leaf + ~children, first_node + children)
    matrix, columns = _split_columns(features, forest, splits)
    tests = splits[:, [FEATURE, KIND, CUT]].tolist()
    thresholds = np.array([0.5 if kind == CATEGORY else forest.threshold(at, cut) for at, kind, cut in tests])
    only_missing = np.isnan(thresholds)  # no number goes left
    return matrix.op(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_targets,
        tree_roots=roots.tolist(),
        nodes_featureids=columns.tolist(),
        nodes_modes=np.where(only_missing, _BELOW, _AT_MOST).astype(np.uint8),
        nodes_splits=np.where(only_missing, -np.inf, thresholds),
        nodes_missing_value_tracks_true=(splits[:, KIND] == MISSING_LEFT).astype(int).tolist(),
        nodes_truenodeids=ids[:, 0].tolist(),
        nodes_falsenodeids=ids[:, 1].tolist(),
        nodes_trueleafs=is_leaf[:, 0].astype(int).tolist(),
        nodes_falseleafs=is_leaf[:, 1].astype(int).tolist(),
        leaf_targetids=np.pad(targets.repeat(sizes + 1), unused).tolist(),
        leaf_weights=np.pad(weights[leaves], unused),
    )


def _split_columns(features: dict[int, Value], forest: Forest, splits: Int32s) -> tuple[Value, Ints]:
    """A matrix, and the column of it that each split tests. A set's column is 0 for its members."""
    blocks, columns, width = [], np.empty(len(splits), np.int64), 0
    for at, is_set in np.unique(np.c_[splits[:, FEATURE], splits[:, KIND] == CATEGORY], axis=0).tolist():
        own = (splits[:, FEATURE] == at) & ((splits[:, KIND] == CATEGORY) == is_set)
        if is_set:
            bits = np.unpackbits(forest.sets[splits[own, CUT]], axis=1, bitorder="little")
            sets, which = np.unique(bits[:, : forest.binnings[at].n_bins], axis=0, return_inverse=True)
            blocks.append(features[at].cast(INT64).look_up(np.ascontiguousarray(1 - sets.T)).cast(DOUBLE))
            columns[own], width = width + which.ravel(), width + len(sets)
        else:
            blocks.append(features[at].as_column())
            columns[own], width = width, width + 1
    return blocks[0].graph.side_by_side(blocks), columns
