"""Where each feature lies in a histogram, and in the row-major copy of the codes from which it is built.

Features that never leave their most frequent bin in the same row, such as one-hot columns, share one column
of that copy: exclusive feature bundling (Ke et al., 2017). A layout affects only speed, never the trees.
"""

import math
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.histogram import GROUP_WIDTH
from glassfit.engines.boosting.tree.records import Record
from glassfit.runtime.arrays import Bytes, Flags, Ints, aligned
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, load, put, select, store
from glassfit.runtime.threads import map_tasks

_SHARED_BINS = 4  # a bundle's first codes, for rows in which every member is in its most frequent bin
_MAX_BUNDLED_BINS = 64
_OPEN_BUNDLES = 16  # a feature tries only the latest, which keeps the search linear
_MIN_ROWS_TO_BUNDLE = 2000


class HistogramLayout(NamedTuple):
    """`groups` is (group, row, column). `members` lists the features group by group."""

    features: Record
    groups: Bytes
    members: Ints


def describe_features(n_bins: Ints, is_category: Flags, directions: Ints) -> Record:
    """Each feature's place in a histogram, in whole vectors of four bins."""
    features = aligned((len(n_bins),), records.FEATURE)
    features["n_bins"] = padded = (n_bins + 3) // 4 * 4
    features["offset"] = np.cumsum(padded) - padded
    features["is_category"], features["direction"], features["most_freq_bin"] = is_category, directions, -1
    features["cost"] = (padded + 64) * (1 + 4 * is_category)
    return features


def _bundle(features: Record, codes: Bytes, n_rows: int) -> list[list[int]]:
    """The features of each column. Sets `most_freq_bin` for those that share one."""
    columns: list[list[int]] = []
    bundles: list[tuple[list[int], Ints, int]] = []  # members, the rows that they take, codes used
    for f, n_bins in enumerate(features["n_bins"].tolist()):
        some = codes[f, : n_rows : n_rows // 256 + 1]
        few = n_bins <= _MAX_BUNDLED_BINS and n_rows >= _MIN_ROWS_TO_BUNDLE
        most_freq = int(np.bincount(some).argmax()) if few else -1
        if not few or np.count_nonzero(some == most_freq) < 0.6 * len(some):
            columns.append([f])
            continue
        features["most_freq_bin"][f] = most_freq
        elsewhere = codes[f] != most_freq
        elsewhere[n_rows:] = False
        rows = np.packbits(elsewhere).view(np.int64)
        for at in range(len(bundles) - 1, max(-1, len(bundles) - 1 - _OPEN_BUNDLES), -1):
            members, taken, used = bundles[at]
            if used + n_bins <= 256 and not np.count_nonzero(taken & rows):
                members.append(f)
                bundles[at] = members, taken | rows, used + n_bins
                break
        else:
            columns.append([f])
            bundles.append((columns[-1], rows, _SHARED_BINS + n_bins))
    features["most_freq_bin"][[members[0] for members in columns if len(members) == 1]] = -1
    return columns


@loop
def _fill_group(codes: Bytes, features: Record, members: Ints, n_rows: int, block: Bytes, out: Bytes) -> None:
    """Copy each member's codes to its column of `out`, by way of `block`, which is (column, row)."""
    for first in range(0, n_rows, block.shape[1]):
        n, width = min(block.shape[1], n_rows - first), 0
        for f in members:
            column, shift, most_freq = features[f].column, features[f].first_code, features[f].most_freq_bin
            keep, width = 255 * (column < width), column + 1
            for i in range(0, n, 32):
                code, at = load(codes, f * codes.shape[1] + first + i, 32), column * block.shape[1] + i
                store(
                    block,
                    at,
                    select(code == most_freq, load(block, at, 32) & keep, code + shift)
                    if most_freq >= 0
                    else code,
                )
        for column in range(width):
            for i in range(n):
                put(out, (first + i) * out.shape[1] + column, get(block, column * block.shape[1] + i))


def lay_out(features: Record, codes: Bytes, n_rows: int, n_threads: int) -> HistogramLayout:
    """Divide the columns into as few equal groups as will hold them."""
    columns, n_bins = _bundle(features, codes, n_rows), features["n_bins"].tolist()
    n_groups = math.ceil(len(columns) / GROUP_WIDTH)
    # Round robin by the cost of searching them, so that no group gets all the costly ones.
    costs = features["cost"].tolist()
    columns.sort(key=lambda members: -sum(costs[f] for f in members))
    places, in_groups = np.empty((3, len(features)), np.int64), []
    for group in range(n_groups):
        own = columns[group::n_groups]
        own = own[::2] + own[1::2]  # and so that neither half of a group does
        for column, members in enumerate(own):
            code = _SHARED_BINS if len(members) > 1 else 0
            for f in members:
                places[:, f] = group, column, code
                code += n_bins[f]
        in_groups.append(np.concatenate(own))
    features["group"], features["column"], features["first_code"] = places
    width = math.ceil(len(columns) / n_groups)
    # Spare rows, because a row's codes are read as a whole vector.
    groups = aligned((n_groups, n_rows + GROUP_WIDTH, width), np.uint8)

    def fill(group: int) -> None:
        _fill_group(
            codes, features, in_groups[group], n_rows, np.empty((width, 1024), np.uint8), groups[group]
        )

    map_tasks(fill, range(n_groups), n_threads if codes.size > 2**20 else 1)
    return HistogramLayout(features, groups, np.concatenate(in_groups))


def place_side_by_side(layout: HistogramLayout) -> None:
    """Give the features of each group one stretch of the histogram.

    The prefetcher would otherwise fetch the next feature's bins while another thread writes them.
    A cluster keeps the original offsets, which are the same in every shard.
    """
    n_bins = layout.features["n_bins"][layout.members]
    layout.features["offset"][layout.members] = np.cumsum(n_bins) - n_bins


@loop
def select_members(
    features: Record, in_order: Ints, in_tree: Ints, allowed: Bytes, members: Ints, spans: Ints
) -> None:
    """Prepare for a tree that uses only the features `in_tree`. `TreeWorkspace` explains the last three."""
    for f in range(len(features)):
        allowed[0, f] = allowed[1, f] = 0
    for f in in_tree:
        allowed[0, f] = allowed[1, f] = 1
    n = at = 0
    for group in range(len(spans)):
        first, cost = n, 0
        while at < len(in_order) and features[in_order[at]].group == group:
            if allowed[0, in_order[at]]:
                members[n], n, cost = in_order[at], n + 1, cost + features[in_order[at]].cost
            at += 1
        n_parts, spent = spans.shape[1] - 1, 0
        for part in range(n_parts + 1):  # of about equal cost
            while first < n and (2 * spent + features[members[first]].cost) * n_parts < 2 * cost * part:
                first, spent = first + 1, spent + features[members[first]].cost
            spans[group, part] = first
