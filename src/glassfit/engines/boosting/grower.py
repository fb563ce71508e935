"""The grower owns the memory and the threads with which trees are grown, one at a time."""

import math
from concurrent.futures import Future

import numpy as np

from glassfit.engines.boosting import growth, records
from glassfit.engines.boosting.histogram import GROUP_WIDTH, LOOK_AHEAD, TALLY_STRIDE
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.settings import Settings
from glassfit.engines.boosting.splitting import SCRATCH_BINS
from glassfit.engines.boosting.ticks import Precision, scale_for
from glassfit.engines.boosting.trees import Tree
from glassfit.runtime import progress, team, threads
from glassfit.runtime.arrays import Bytes, Flags, Floats, Ints, aligned
from glassfit.runtime.compile import loop
from glassfit.runtime.hashing import uniforms
from glassfit.runtime.vector import get, put

_LINGER = 3000  # about a millisecond: helpers outstay the Python between two small trees


def lay_out(n_bins: Ints, is_category: Flags, directions: Ints) -> Record:
    """Each feature's place in a histogram, in whole vectors of four bins."""
    features = aligned((len(n_bins),), records.FEATURE)
    features["n_bins"] = padded = (n_bins + 3) // 4 * 4
    features["offset"] = np.cumsum(padded) - padded
    features["is_category"], features["direction"] = is_category, directions
    return features


@loop
def _transpose(columns: Bytes, start: int, stop: int, out: Bytes) -> None:
    stride = out.shape[1]
    for first in range(start, stop, 1024):
        for k in range(len(columns)):
            for row in range(first, min(stop, first + 1024)):
                put(out, row * stride + k, get(columns, k * columns.shape[1] + row))


def group_codes(columns: Bytes, n_rows: int, n_threads: int) -> tuple[Bytes, int]:
    """The codes row by row, in an even number of equal groups of features; and the groups' width."""
    width = math.ceil(len(columns) / (2 * math.ceil(len(columns) / (2 * GROUP_WIDTH))))
    groups = aligned((math.ceil(len(columns) / width), n_rows, 1 << (width - 1).bit_length()), np.uint8)

    def fill(group: int) -> None:
        _transpose(columns[group * width : (group + 1) * width], 0, n_rows, groups[group])

    threads.map_tasks(fill, range(len(groups)), n_threads if columns.size > 2**20 else 1)
    return groups, width


class TreeRules:
    """The settings as the loops read them, and which features each tree may use."""

    def __init__(self, settings: Settings, precision: Precision, features: Record, group_width: int) -> None:
        self.array = aligned((1,), records.RULES)
        self._settings, self._precision, self._width = settings, precision, group_width
        n_features = len(features)
        # Half of the thinning is done once a tree, where it saves histograms, and half at each split.
        n_per_split = math.ceil(settings.max_features * n_features)
        self.n_in_tree = max(n_per_split, round(math.sqrt(settings.max_features) * n_features))
        self._all_features = self._masks(np.arange(n_features), n_features)
        self._n_features = n_features
        fixed = {
            "max_leaves": settings.max_leaf_nodes or -1,
            "max_depth": settings.max_depth or 2**62,
            "min_count": settings.min_samples_leaf * precision.count_scale,
            "min_category_count": settings.min_category_rows * precision.count_scale,
            "constrained": features["direction"].any(),
            "n_per_split": n_per_split,
            "random_thresholds": min(settings.random_thresholds, 255),
            "split_noise": settings.split_noise,
            "count_cap": settings.min_samples_leaf,
        }
        for name in ("packed", "hessian_bits", "count_bits", "count_scale", "weight_scale"):
            fixed[name] = getattr(precision, name)
        self._record = self.array[0]
        for name, value in fixed.items():
            self._record[name] = value

    def _masks(self, chosen: Ints, n_features: int) -> Ints:
        groups, bits = np.divmod(chosen, self._width)
        return np.bincount(groups, 1 << bits, math.ceil(n_features / self._width)).astype(np.int64)

    def features_of(self, key: int) -> Ints:
        """A bit for each feature of each group that the tree with this key may use."""
        if self.n_in_tree == self._n_features:
            return self._all_features
        return self._masks(uniforms(key + 1, self._n_features).argsort()[: self.n_in_tree], self._n_features)

    def begin_tree(self, output: int, key: int, peaks: Floats, min_hessian: float) -> float:
        """Set the scales for a tree. Returns the factor that turns its gains from ticks into loss."""
        precision, rules = self._precision, self._record
        gradient_peak, hessian_peak = peaks.tolist()
        rules["output"], rules["key"] = output, key
        rules["gradient_scale"] = gradient_scale = scale_for(precision.gradient_ticks, gradient_peak)
        rules["hessian_scale"] = hessian_scale = scale_for(precision.hessian_ticks, hessian_peak)
        rules["l2"] = self._settings.l2_regularization * hessian_scale * precision.weight_scale
        rules["min_hessian"] = max(0.5, min_hessian * hessian_scale * precision.weight_scale)
        return hessian_scale / gradient_scale / gradient_scale / precision.weight_scale / 2


def most_splits(settings: Settings, n_rows: int, total_weight: float) -> int:
    by_size = min(n_rows, math.ceil(total_weight * 1.1 / settings.min_samples_leaf) + n_rows // 16)
    return (
        max(2, min(by_size, settings.max_leaf_nodes or by_size, 2 ** min(settings.max_depth or 40, 40))) - 1
    )


class Grower:
    def __init__(
        self, table: growth.Table, rules: TreeRules, max_splits: int, n_threads: int, linger: bool
    ) -> None:
        n_rows, n_groups, record = table.pairs.shape[1], len(table.groups), rules.array[0]
        n_bins = int(table.features["n_bins"].sum())
        max_parts = math.ceil(n_threads / n_groups)
        n_slots = max_parts + (min(max_splits, 128) if record["max_leaves"] < 0 else max_splits) + 1
        self._table, self._rules = table, rules
        self._space = growth.Workspace(
            board=aligned((team.BOARD_SIZE,), np.int64),
            state=aligned((growth.STATE_SIZE,), np.int64),
            rules=rules.array,
            leaves=aligned((max_splits + 1,), records.LEAF),
            found=aligned((2 * n_groups + max_splits + 1,), records.CANDIDATE),
            wanted=aligned((3, n_groups), np.int64),
            goes_left=aligned((256,), np.uint8),
            entries=aligned((2, n_rows + LOOK_AHEAD), np.int64),
            fine=aligned((2, 0 if record["packed"] else n_rows), np.int64),
            histograms=aligned((n_slots, 2, n_bins), np.int64),
            max_parts=max_parts,
            chunks=aligned((n_threads, growth.CHUNK), np.int64),
            tallies=aligned((n_threads, GROUP_WIDTH * TALLY_STRIDE), np.int64),
            sums=aligned((n_threads, 2, SCRATCH_BINS), np.int64),
            orders=aligned((n_threads, 2, SCRATCH_BINS + 32), np.int32),
        )
        self._tree = growth.Growing(
            splits=np.empty((max_splits, 4), np.int32),
            sets=np.empty((max_splits, 32), np.uint8),
            gains=np.empty(max_splits),
            open_leaves=np.empty(max_splits + 1, np.int64),
            free_slots=np.empty(n_slots, np.int64),
        )
        self._space.state[growth.LINGER] = _LINGER if linger else 0
        self._helpers: list[Future[bool] | None] = [None] * (n_threads - 1)

    def grow(self, output: int, key: int, peaks: Floats, min_hessian: float) -> Tree:
        """The tree for one output's gradients, which are in the table."""
        rules, space, tree = self._rules, self._space, self._tree
        gain_unit = rules.begin_tree(output, key, peaks, min_hessian)
        space.wanted[0] = rules.features_of(key)
        space.state[growth.N_SPLITS] = -1
        try:
            team.set_in_session(space.board, True)
            for at, helper in enumerate(self._helpers):
                if helper is None or helper.done():
                    self._helpers[at] = threads.start(growth.grow, self._table, space, tree, 0, at + 1)
            while not growth.grow(self._table, space, tree, rules.n_in_tree, 0):
                progress.stop_if_cancelled()
        finally:
            team.set_in_session(space.board, False)
        n_splits, n_sets = space.state[growth.N_SPLITS], space.state[growth.N_SETS]
        return Tree(
            tree.splits[:n_splits].copy(), tree.sets[:n_sets].copy(), tree.gains[:n_splits] * gain_unit
        )
