"""Where each feature lies in a histogram, and in the row-major copy of the codes from which it is built.

Features that never leave their most frequent bin in the same row, such as one-hot columns, share one column
of that copy: exclusive feature bundling (Ke et al., 2017). Features of a few bins each share a *joint*
column, as the digits of its code. Of a sparse table, the features that would leave a column nearly empty go
in row lists instead. A layout affects only speed, never the trees.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.encoding import code_buffer
from glassfit.engines.boosting.features.stored import StoredCodes, fill_columns
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.accumulation import N_PLACES
from glassfit.engines.boosting.tree.histogram import room_for
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.row_lists import UNUSED_BINS, RowLists
from glassfit.runtime.arrays import Bytes, Flags, Int32s, Ints, aligned
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.vector import get, load, put, select, store
from glassfit.runtime.threads import map_tasks

_SHARED_BINS = 4  # a bundle's first codes, for rows in which every member is in its most frequent bin
_MAX_BUNDLED_BINS = 64
_OPEN_BUNDLES = 16  # a feature tries only the latest, which keeps the search linear
_MIN_ROWS_TO_BUNDLE = 2000
_NODE_SHARE, _MOST_NODE_ROWS = 0.1, 2000  # about how many of the rows a histogram sums between two flushes
_DIGIT_COST = 10  # of reading one more digit's sum from a joint column, in additions
_MIN_FILL = 1 / 4  # the share of rows with a stored value from which a column beats a row list
_FILL_ROWS = 2**13
_LIST_BINS = 2**15  # whose sums stay in the L2 cache
_MIN_CELLS_A_LIST = 3  # in an average row; with fewer, finding the row costs more than summing it


class HistogramLayout(NamedTuple):
    """`groups` is (group, row, column). Each of the `lists` counts as a further group.

    `members` lists the features group by group.
    """

    features: Record
    groups: Bytes
    members: Ints
    lists: RowLists


def describe_features(n_bins: Ints, is_category: Flags, directions: Ints) -> Record:
    """Each feature's place in a histogram, in whole vectors of four bins."""
    features = aligned((len(n_bins),), records.FEATURE)
    features["n_bins"] = padded = (n_bins + 3) // 4 * 4
    features["offset"] = np.cumsum(room_for(padded)) - room_for(padded)
    features["is_category"], features["direction"], features["most_freq_bin"] = is_category, directions, -1
    features["cost"] = (padded + 64) * (1 + 4 * is_category)
    return features


def _bundle(
    features: Record, chosen: Iterable[int], codes_of: Callable[[int], Bytes], n_rows: int
) -> list[list[int]]:
    """The features of each column. Sets `most_freq_bin` for those that share one."""
    columns: list[list[int]] = []
    bundles: list[tuple[list[int], Ints, int]] = []  # members, the rows that they take, codes used
    sizes = features["n_bins"].tolist()
    for f in chosen:
        codes, n_bins = codes_of(f), sizes[f]
        some = codes[: n_rows : n_rows // 256 + 1]
        few = n_bins <= _MAX_BUNDLED_BINS and n_rows >= _MIN_ROWS_TO_BUNDLE
        most_freq = int(np.bincount(some).argmax()) if few else -1
        if not few or np.count_nonzero(some == most_freq) < 0.6 * len(some):
            columns.append([f])
            continue
        features["most_freq_bin"][f] = most_freq
        elsewhere = codes != most_freq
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


def _join(features: Record, columns: list[list[int]], codes: Bytes, node_rows: float) -> list[list[int]]:
    """Join lone features for as long as adding a node's rows costs more than reading the joint cells."""
    few = features["n_bins"] <= _MAX_BUNDLED_BINS
    lone = [members[0] for members in columns if len(members) == 1 and few[members[0]]]
    ranges = {f: (int(codes[f].min(initial=255)), int(codes[f].max(initial=0))) for f in lone}
    radix = {f: max(high - low + 1, 1) for f, (low, high) in ranges.items()}
    joints: list[list[int]] = []
    n_codes = math.inf
    for f in sorted(lone, key=radix.__getitem__):
        members, grown = joints[-1] if joints else [], n_codes * radix[f]
        digits = radix[f] + (radix[members[0]] if len(members) == 1 else 0)
        if (
            grown > 256
            or (len(members) + 1) * grown - len(members) * n_codes + _DIGIT_COST * digits > node_rows
        ):
            joints.append([])
            grown = radix[f]
        joints[-1].append(f)
        n_codes = grown
    for members in (members for members in joints if len(members) > 1):
        sizes = [radix[f] for f in members]
        features["radix"][members], features["n_codes"][members] = sizes, math.prod(sizes)
        features["place_value"][members] = np.cumprod([1, *sizes[:-1]])
        features["first_code"][members] = [ranges[f][0] for f in members]
    return [members for members in columns if members[0] not in radix] + joints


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
                if features[f].radix:
                    code = (load(block, at, 32) & keep) + (code - shift) * features[f].place_value
                elif most_freq >= 0:
                    code = select(code == most_freq, load(block, at, 32) & keep, code + shift)
                store(block, at, code)
        for column in range(width):
            for i in range(n):
                put(out, (first + i) * out.shape[1] + column, get(block, column * block.shape[1] + i))


def _make_groups(features: Record, columns: list[list[int]], n_rows: int) -> tuple[Bytes, list[Ints]]:
    """Divide the columns into as few equal groups as will hold them. Returns room and their members."""
    n_groups, n_bins = math.ceil(len(columns) / N_PLACES), features["n_bins"].tolist()
    # Round robin by the cost of searching them, so that no group gets all the costly ones.
    costs = features["cost"].tolist()
    columns.sort(key=lambda members: -sum(costs[f] for f in members))
    places, in_groups, is_digit = np.zeros((4, len(features)), np.int64), [], features["radix"] > 0
    for group in range(n_groups):
        own = columns[group::n_groups]
        own = own[::2] + own[1::2]  # and so that neither half of a group does
        for column, members in enumerate(own):
            code = _SHARED_BINS if len(members) > 1 else 0
            for f in members:
                places[:3, f] = group, column, code
                code += n_bins[f]
            if len(members) > 1:
                places[3, members] = code
        in_groups.append(np.concatenate(own))
    features["group"], features["column"] = places[:2]
    features["first_code"][~is_digit], features["n_codes"][~is_digit] = places[2:, ~is_digit]
    width = math.ceil(len(columns) / max(n_groups, 1))
    return aligned((n_groups, n_rows, width), np.uint8), in_groups


def lay_out(
    features: Record, codes: Bytes | StoredCodes, n_rows: int, n_threads: int, tree_share: float = 1.0
) -> HistogramLayout:
    """`tree_share` is the share of the features that each tree uses."""
    if isinstance(codes, StoredCodes):
        return _lay_out_stored(features, codes, n_rows, n_threads)
    columns = _bundle(features, range(len(features)), codes.__getitem__, n_rows)
    node_rows = min(_NODE_SHARE * n_rows, _MOST_NODE_ROWS) * tree_share
    columns = _join(features, columns, codes[:, :n_rows], node_rows)
    groups, in_groups = _make_groups(features, columns, n_rows)

    def fill(group: int) -> None:
        block = np.empty((groups.shape[2], 1024), np.uint8)
        _fill_group(codes, features, in_groups[group], n_rows, block, groups[group])

    map_tasks(fill, range(len(groups)), n_threads if codes.size > 2**20 else 1)
    return HistogramLayout(features, groups, np.concatenate(in_groups), RowLists.none())


def _lay_out_stored(features: Record, stored: StoredCodes, n_rows: int, n_threads: int) -> HistogramLayout:
    def filled_in(members: Ints, start: int, stop: int) -> Bytes:
        codes = code_buffer(len(members), stop - start)
        fill_columns(stored, members, start, stop, codes, np.arange(len(members)), 0)
        return codes

    n_stored, least = np.diff(stored.starts), _MIN_FILL * n_rows
    features["n_bins"][n_stored == 0] = 0  # all of its rows are in one bin
    # A bundle has 256 codes, and is full enough if each member fills its share.
    full = np.flatnonzero((n_stored > 0) & (256 * n_stored >= least * features["n_bins"])).tolist()
    columns = _bundle(features, full, lambda f: filled_in(np.array([f]), 0, n_rows)[0], n_rows)
    columns = [members for members in columns if n_stored[members].sum() >= least]
    groups, in_groups = _make_groups(features, columns, n_rows)
    block = np.empty((groups.shape[2], 1024), np.uint8)
    for members, group in zip(in_groups, groups, strict=True):
        n_stored[members] = 0
        for first in range(0, n_rows, _FILL_ROWS):
            n, own = min(_FILL_ROWS, n_rows - first), np.arange(len(members))
            _fill_group(filled_in(members, first, first + n), features[members], own, n, block, group[first:])
    listed = np.flatnonzero(n_stored)
    if len(groups) and not len(listed):
        return HistogramLayout(features, groups, np.concatenate(in_groups), RowLists.none())
    lists, in_lists = _make_lists(features, stored, listed, n_rows, n_threads)
    for at, members in enumerate(in_lists):
        features["group"][members] = len(groups) + at
    return HistogramLayout(features, groups, np.concatenate(in_groups + in_lists), lists)


@loop
def _fill_list(
    stored: StoredCodes, features: Record, members: Ints, first: int, starts: Ints, cells: Int32s
) -> None:
    """Sort the members' entries by row, into `cells` from `first`. `starts` begins as zeros."""
    for f in members:
        for at in range(stored.starts[f], stored.starts[f + 1]):
            starts[get(stored.rows, at) + 1] += 1
    starts[0] = end = first
    for row in range(1, len(starts)):  # for now, each row's start is held in the next one's place
        starts[row], end = end, end + starts[row]
    for f in members:
        for at in range(stored.starts[f], stored.starts[f + 1]):
            row = get(stored.rows, at) + 1
            put(cells, get(starts, row), 256 * features[f].column + get(stored.codes, at))
            put(starts, row, get(starts, row) + 1)


def _make_lists(
    features: Record, stored: StoredCodes, listed: Ints, n_rows: int, n_threads: int
) -> tuple[RowLists, list[Ints]]:
    """The row lists, and each one's features. Threads get equal numbers of lists."""
    n_stored, n_bins = np.diff(stored.starts), features["n_bins"].copy()
    n_cells = int(n_stored[listed].sum())
    n_lists = min(n_bins[listed].sum() // _LIST_BINS, n_cells // (_MIN_CELLS_A_LIST * n_rows))
    n_lists = max(1, min(max(n_lists // n_threads, 1) * n_threads, -(-n_cells // n_rows), len(listed)))
    by_size = listed[np.argsort(-n_stored[listed], kind="stable")]
    in_lists = [np.sort(by_size[at::n_lists]) for at in range(n_lists)]
    in_order = np.concatenate(in_lists)
    firsts = np.cumsum(np.append(UNUSED_BINS, n_bins[in_order]))
    features["column"][in_order], features["first_code"][in_order] = np.arange(len(listed)), firsts[:-1]
    features["most_freq_bin"][listed] = stored.zero_codes[listed]
    starts, cells, first = np.zeros((n_lists, n_rows + 1), np.int64), np.empty(n_cells, np.int32), 0
    for members, own in zip(in_lists, starts, strict=True):
        _fill_list(stored, features, members, first, own, cells)
        first = int(own[-1])
    sizes = np.array([n_bins[members].sum() for members in in_lists])
    return RowLists(starts, cells, firsts, sizes), in_lists


def place_side_by_side(layout: HistogramLayout) -> None:
    """Give the features of each group one stretch of the histogram.

    The prefetcher would otherwise fetch the next feature's bins while another thread writes them.
    A cluster keeps the original offsets, which are the same in every shard.
    A listed feature is searched in a histogram of its own.
    """
    room = room_for(layout.features["n_bins"][layout.members])
    is_listed = layout.features["group"][layout.members] >= len(layout.groups)
    layout.features["offset"][layout.members] = np.where(is_listed, 0, np.cumsum(room) - room)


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
