"""A forest as a frame, with a row for each split and each leaf."""

from typing import Any

import numpy as np
import polars as pl

from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, MISSING_LEFT
from glassfit.estimators.boosting.rules import feature_column, levels_going_left
from glassfit.runtime.arrays import Ints
from glassfit.tables.schema import Schema


def node_frame(forest: Forest, schema: Schema, outputs: list[Any], weight_factor: float) -> pl.DataFrame:
    """A tree's splits are numbered in the order that they were made, and its leaves after them."""
    sizes, starts = np.diff(forest.tree_starts).astype(np.int64), forest.tree_starts[:-1]
    tree = np.repeat(np.arange(forest.n_trees), 2 * sizes + 1)
    roots = 2 * starts + np.arange(forest.n_trees)
    node = np.arange(len(tree)) - roots[tree]
    is_leaf = node >= sizes[tree]
    at_splits, at_leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    children = np.where(forest.children < 0, sizes[tree[at_splits], None] + ~forest.children, forest.children)
    at_children = children + roots[tree[at_splits], None]

    parent, depth, rows = np.full(len(tree), -1), np.zeros(len(tree), np.int64), np.zeros(len(tree))
    parent[at_children], rows[at_leaves] = node[at_splits, None], forest.covers / weight_factor
    by_order = [starts[sizes > k] + k for k in range(sizes.max(initial=0))]  # a child comes after its parent
    for splits in by_order:
        depth[at_children[splits]] = depth[at_splits[splits], None] + 1
    for splits in reversed(by_order):
        rows[at_splits[splits]] = rows[at_children[splits]].sum(axis=1)

    keys = {"tree": pl.Series(tree), "stage": pl.Series(tree // forest.trees_per_stage + 1)}
    if forest.trees_per_stage > 1:
        name = "quantile" if forest.link == "sort" else "class"
        keys[name] = pl.Series(outputs).gather(tree % forest.trees_per_stage)
    splits_frame = _splits(forest, schema, outputs).with_columns(gain=2 * forest.gains / weight_factor)
    splits_frame = pl.DataFrame({"left": children[:, 0], "right": children[:, 1]}).hstack(splits_frame)
    values = forest.values[:, 0] if forest.values.shape[1] == 1 else forest.values
    leaves = pl.DataFrame({"leaf": (node - sizes[tree])[at_leaves], "value": values})
    frame = pl.DataFrame(keys | {"node": node, "parent": pl.Series(parent).replace(-1, None), "depth": depth})
    frame = frame.hstack(_spread(splits_frame, at_splits, len(tree))).with_columns(rows=rows)
    return frame.hstack(_spread(leaves, at_leaves, len(tree)))


def _spread(frame: pl.DataFrame, places: Ints, n_rows: int) -> pl.DataFrame:
    """The frame's rows at those places, with nulls between."""
    source = np.full(n_rows, len(frame))
    source[places] = np.arange(len(frame))
    return pl.concat([frame, frame.clear(1)])[source]


def _splits(forest: Forest, schema: Schema, outputs: list[Any]) -> pl.DataFrame:
    features, kinds, cuts = (forest.splits[:, field] for field in (FEATURE, KIND, CUT))
    columns = [
        feature_column(forest, schema, list(map(str, outputs)), at) for at in range(len(forest.binnings))
    ]
    thresholds, missing_left = np.full(len(cuts), np.nan), kinds == MISSING_LEFT
    categories: list[list[str] | None] = [None] * len(cuts)
    for at, (feature, kind, cut) in enumerate(forest.splits[:, FEATURE:].tolist()):
        if kind == CATEGORY:
            missing_left[at], goes_left = levels_going_left(forest, feature, cut)
            categories[at] = [str(columns[feature].levels[level]) for level in np.flatnonzero(goes_left)]
        else:
            edges = forest.binnings[feature].edges
            thresholds[at] = np.nan if cut == 0 else edges[cut - 1] if cut <= len(edges) else np.inf
    return pl.DataFrame(
        {
            "column": pl.Series([column.name for column in columns], dtype=pl.String).gather(features),
            "threshold": pl.Series(thresholds, nan_to_null=True),
            "categories": pl.Series(categories, dtype=pl.List(pl.String)),
            "missing_left": missing_left,
        }
    )
