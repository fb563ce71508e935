"""Interaction constraints: all the columns on a path from the root must lie in one of the given groups.

A feature has a bit for each group that holds every column it reads. A leaf keeps the bits that the features
above it share, and may split on any feature that has one of them.
"""

from collections.abc import Sequence

import numpy as np

from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.sampling import is_drawn
from glassfit.runtime.arrays import Bytes, Ints
from glassfit.runtime.jit.compile import inline

UNCONSTRAINED: Ints = np.empty((0, 0), np.int64)


def group_bits(groups: Sequence[Sequence[int]], n_columns: int, reads: Sequence[Sequence[int]]) -> Ints:
    """(feature, word). `reads` has the columns of each feature."""
    by_column = np.zeros((n_columns, -(-len(groups) // 63)), np.int64)
    for at, group in enumerate(groups):
        by_column[list(group), at // 63] |= 1 << at % 63
    return np.array([np.bitwise_and.reduce(by_column[list(columns)]) for columns in reads])


@inline
def pass_down(leaf_groups: Ints, leaf: int, sibling: int, feature_groups: Ints, feature: int) -> None:
    for word in range(leaf_groups.shape[1]):
        shared = leaf_groups[leaf, word] & feature_groups[feature, word]
        leaf_groups[leaf, word] = leaf_groups[sibling, word] = shared


@inline
def choose_permitted_features(
    in_tree: Ints, feature_groups: Ints, open_groups: Ints, leaf: Record, rules: Record, allowed: Bytes
) -> None:
    """As `choose_split_features`, but the share is drawn from those that the leaf may use."""
    n_permitted = 0
    for f in in_tree:
        shared = 0
        for word in range(len(open_groups)):
            shared |= open_groups[word] & feature_groups[f, word]
        allowed[f] = shared != 0
        n_permitted += shared != 0
    at, needed = 0, -(-rules.n_per_split * n_permitted // len(in_tree))
    for f in in_tree:
        if allowed[f]:
            taken = is_drawn(leaf.key, at, n_permitted, needed)
            allowed[f], at, needed = taken, at + 1, needed - taken
