"""The layout: where each feature lies in a histogram, and in the row-by-row copy that fills it.

Features that are never unusual in the same row, such as one-hot columns, share one column of that
copy as a *bundle* (Ke et al., 2017). A layout changes how fast trees grow, never which.
"""

import math
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting import records
from glassfit.engines.boosting.histogram import GROUP_WIDTH, TALLY_STRIDE
from glassfit.engines.boosting.records import Record
from glassfit.runtime.arrays import Bytes, Flags, Ints, aligned
from glassfit.runtime.compile import loop
from glassfit.runtime.threads import map_tasks
from glassfit.runtime.vector import get, put

_SHARED_BINS = 4  # a bundle's first codes, for rows in which every member is usual
_MOST_BUNDLED_BINS = 64
_OPEN_BUNDLES = 16  # a feature tries only the latest, which keeps the search linear
_FEWEST_ROWS_TO_BUNDLE = 2000


class Layout(NamedTuple):
    """`groups` is (group, row, column). `members` lists the features group by group."""

    features: Record
    groups: Bytes
    members: Ints


def describe_features(n_bins: Ints, is_category: Flags, directions: Ints) -> Record:
    """Each feature's place in a histogram, in whole vectors of four bins."""
    features = aligned((len(n_bins),), records.FEATURE)
    features["n_bins"] = padded = (n_bins + 3) // 4 * 4
    features["offset"] = np.cumsum(padded) - padded
    features["is_category"], features["direction"], features["usual_bin"] = is_category, directions, -1
    return features


def _bundle(features: Record, codes: Bytes, n_rows: int) -> list[list[int]]:
    """The features of each column. Sets `usual_bin` for those that share one."""
    columns: list[list[int]] = []
    bundles: list[tuple[list[int], Ints, int]] = []  # members, the rows that they take, codes used
    for f, n_bins in enumerate(features["n_bins"].tolist()):
        some = codes[f, : n_rows : n_rows // 256 + 1]
        few = n_bins <= _MOST_BUNDLED_BINS and n_rows >= _FEWEST_ROWS_TO_BUNDLE
        usual = np.bincount(some).argmax() if few else -1
        if not few or np.count_nonzero(some == usual) < 0.6 * len(some):
            columns.append([f])
            continue
        features["usual_bin"][f] = usual
        unusual = codes[f] != usual
        unusual[n_rows:] = False
        rows = np.packbits(unusual).view(np.int64)
        for at in range(len(bundles) - 1, max(-1, len(bundles) - 1 - _OPEN_BUNDLES), -1):
            members, taken, used = bundles[at]
            if used + n_bins <= 256 and not np.count_nonzero(taken & rows):
                members.append(f)
                bundles[at] = members, taken | rows, used + n_bins
                break
        else:
            columns.append([f])
            bundles.append((columns[-1], rows, _SHARED_BINS + n_bins))
    features["usual_bin"][[members[0] for members in columns if len(members) == 1]] = -1
    return columns


@loop
def _fill_group(codes: Bytes, features: Record, members: Ints, n_rows: int, block: Bytes, out: Bytes) -> None:
    """Copy each member's codes to its column of `out`, by way of `block`, which is (column, row)."""
    for first in range(0, n_rows, block.shape[1]):
        n, width = min(block.shape[1], n_rows - first), 0
        for f in members:
            column, shift = divmod(features[f].tally_at, TALLY_STRIDE)
            source, target, usual = codes[f, first:], block[column], features[f].usual_bin
            keep, width = np.uint8(255 * (column < width)), column + 1
            for i in range(n):
                put(target, i, get(target, i) & keep if get(source, i) == usual else get(source, i) + shift)
        for column in range(width):
            for i in range(n):
                put(out, (first + i) * out.shape[1] + column, get(block, column * block.shape[1] + i))


def lay_out(features: Record, codes: Bytes, n_rows: int, n_threads: int) -> Layout:
    """Deal the columns into an even number of equal groups, so that two threads share them evenly."""
    columns = _bundle(features, codes, n_rows)
    width = math.ceil(len(columns) / (2 * math.ceil(len(columns) / (2 * GROUP_WIDTH))))
    n_bins, places = features["n_bins"].tolist(), np.empty((2, len(features)), np.int64)
    # In turn by the cost of searching them, so that no group gets all the dear ones.
    costs = ((features["n_bins"] + 32) * (1 + 4 * features["is_category"])).tolist()
    columns.sort(key=lambda members: -sum(costs[f] for f in members))
    n_groups = math.ceil(len(columns) / width)
    seats = sorted(range(len(columns)), key=lambda at: (at % width, at // width * (-1) ** (at % width + 1)))
    columns = [members for _, members in sorted(zip(seats, columns, strict=True))]
    for at, members in enumerate(columns):
        code = _SHARED_BINS if len(members) > 1 else 0
        for f in members:
            places[:, f] = at // width, at % width * TALLY_STRIDE + code
            code += n_bins[f]
    features["group"], features["tally_at"] = places
    members_in_order = np.array([f for members in columns for f in members])
    # Eight spare rows, because a row's codes are read eight bytes at a time.
    stride = width if width > 8 else 1 << (width - 1).bit_length()
    groups = aligned((n_groups, n_rows + 8, stride), np.uint8)

    def fill(group: int) -> None:
        own = members_in_order[places[0, members_in_order] == group]
        _fill_group(codes, features, own, n_rows, np.empty((width, 1024), np.uint8), groups[group])

    map_tasks(fill, range(len(groups)), n_threads if codes.size > 2**20 else 1)
    return Layout(features, groups, members_in_order)


@loop
def select_members(
    features: Record, in_order: Ints, in_tree: Ints, allowed: Bytes, members: Ints, spans: Ints
) -> None:
    """Prepare for a tree that uses only the features `in_tree`; the last three are as in a `Workspace`.

    A bundle is tallied whole or not at all.
    """
    for f in range(len(features)):
        allowed[0, f] = allowed[1, f] = 0
    for at in range(spans.size):
        put(spans, at, 0)
    for f in in_tree:
        allowed[0, f] = allowed[1, f] = 1
        spans[features[f].group, 2] |= 1 << features[f].tally_at // TALLY_STRIDE
    n = 0
    for f in in_order:
        span = spans[features[f].group]
        if span[2] >> features[f].tally_at // TALLY_STRIDE & 1:
            members[n], span[0], span[1] = f, span[0] if span[1] else n, n + 1
            n += 1
