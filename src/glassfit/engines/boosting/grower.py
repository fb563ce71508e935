"""The grower owns the memory and the threads with which trees are grown, one at a time."""

import math
from concurrent.futures import Future

import numpy as np

from glassfit.engines.boosting import records, workspace
from glassfit.engines.boosting.growth import Ledger, grow
from glassfit.engines.boosting.histogram import GROUP_WIDTH, TALLY_STRIDE
from glassfit.engines.boosting.layout import Layout, select_members
from glassfit.engines.boosting.partition import SLACK
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.settings import Settings
from glassfit.engines.boosting.splitting import SCRATCH_BINS
from glassfit.engines.boosting.ticks import Precision, scale_for
from glassfit.engines.boosting.trees import MOST_SWEPT_SPLITS, Tree
from glassfit.engines.boosting.workspace import Table, Workspace
from glassfit.runtime import progress, team, threads
from glassfit.runtime.arrays import Bytes, Floats, Ints, aligned
from glassfit.runtime.hashing import uniforms

_LINGER = 3000  # about a millisecond: helpers outstay the Python between two small trees


class TreeRules:
    """The settings as the loops read them, and which features each tree may use."""

    def __init__(self, settings: Settings, precision: Precision, features: Record) -> None:
        self.array = aligned((1,), records.RULES)
        self._settings, self._precision, self._n_features = settings, precision, len(features)
        # Half of the thinning is done once a tree, where it saves histograms, and half at each split.
        n_per_split = math.ceil(settings.max_features * len(features))
        self.n_in_tree = max(n_per_split, round(math.sqrt(settings.max_features) * len(features)))
        fixed = {
            "max_leaves": settings.max_leaf_nodes or -1,
            "max_depth": settings.max_depth or 2**62,
            "min_count": settings.min_samples_leaf * precision.count_scale,
            "min_category_count": settings.min_category_rows * precision.count_scale,
            "constrained": features["direction"].any(),
            "n_per_split": n_per_split,
            "split_noise": settings.split_noise,
            "count_cap": settings.min_samples_leaf,
        }
        for name in ("packed", "hessian_bits", "count_bits", "count_scale", "weight_scale"):
            fixed[name] = getattr(precision, name)
        self._record = self.array[0]
        for name, value in fixed.items():
            self._record[name] = value

    def features_of(self, key: int) -> Ints:
        """The features that the tree with this key may use, in order."""
        return np.sort(uniforms(key + 1, self._n_features).argsort()[: self.n_in_tree])

    def begin_tree(self, output: int, key: int, peaks: Floats, min_hessian: float) -> float:
        """Set the scales for a tree. Returns the factor that turns its gains from ticks into loss."""
        precision, rules = self._precision, self._record
        gradient_peak, hessian_peak = peaks.tolist()
        rules["output"], rules["key"] = output, key
        # One tree in four still tries every cut, so that a sharp step is found exactly.
        rules["random_thresholds"] = self._settings.random_thresholds if key % 4 else 0
        rules["gradient_scale"] = gradient_scale = scale_for(precision.gradient_ticks, gradient_peak)
        rules["hessian_scale"] = hessian_scale = scale_for(precision.hessian_ticks, hessian_peak)
        rules["l2"] = self._settings.l2_regularization * hessian_scale * precision.weight_scale
        rules["min_hessian"] = max(0.5, min_hessian * hessian_scale * precision.weight_scale)
        return hessian_scale / gradient_scale / gradient_scale / precision.weight_scale / 2


def most_splits(settings: Settings, n_rows: int, total_weight: float) -> int:
    by_size = min(n_rows, math.ceil((total_weight + n_rows / 16) / settings.min_samples_leaf))
    by_depth = 2 ** min(settings.max_depth or 40, 40)
    return int(max(2, min(by_size, settings.max_leaf_nodes or by_size, by_depth))) - 1


def _make_workspace(table: Table, rules: TreeRules, max_splits: int, n_threads: int) -> Workspace:
    n_rows, n_groups, n_features = table.pairs.shape[1], len(table.groups), len(table.features)
    n_planes, max_parts = 1 if rules.array[0]["packed"] else 2, math.ceil(n_threads / n_groups)
    n_slots = max_parts + (min(max_splits, 128) if rules.array[0]["max_leaves"] < 0 else max_splits)
    # Only a sampled root, or a leaf that weights make the smaller, can hold over half of the rows.
    most_picked = n_rows if len(table.sampled) or len(table.weight) else n_rows // 2
    return Workspace(
        board=aligned((team.BOARD_SIZE,), np.int64),
        state=aligned((workspace.STATE_SIZE,), np.int64),
        rules=rules.array,
        leaves=aligned((max_splits + 1,), records.LEAF),
        found=aligned((2 * n_groups + max_splits + 1,), records.CANDIDATE),
        splits=np.empty((max_splits, 4), np.int32),
        sets=np.empty((max_splits, 32), np.uint8),
        members=np.empty(n_features, np.int64),
        spans=np.empty((n_groups, 3), np.int64),
        allowed=np.empty((2, n_features), np.uint8),
        leaf_of=aligned(table.codes.shape[1:], np.uint8),
        words=aligned((n_planes, n_rows), np.int64),
        picked_rows=aligned((n_rows + SLACK,), np.int32),
        picked_words=aligned((n_planes, most_picked), np.int64),
        histograms=aligned((n_slots, 2, int(table.features["n_bins"].sum())), np.int64),
        max_parts=max_parts,
        chunks=aligned((n_threads, workspace.CHUNK + SLACK), np.int32),
        tallies=aligned((n_threads, GROUP_WIDTH * TALLY_STRIDE), np.int64),
        sums=aligned((n_threads, 2, SCRATCH_BINS), np.int64),
        orders=aligned((n_threads, 2, SCRATCH_BINS + 32), np.int32),
        scores=aligned((n_threads, SCRATCH_BINS), np.float64),
        clocks=aligned((n_threads, 16), np.int64),
    )


class Grower:
    """With `linger`, helpers wait in compiled code from one tree to the next."""

    def __init__(
        self, table: Table, layout: Layout, rules: TreeRules, max_splits: int, n_threads: int, linger: bool
    ) -> None:
        self._table, self._layout, self._rules = table, layout, rules
        self.space = _make_workspace(table, rules, max_splits, n_threads)
        self.space.state[workspace.LINGER] = _LINGER if linger else 0
        self._ledger = Ledger(
            gains=np.empty(max_splits),
            open_leaves=np.empty(max_splits + 1, np.int64),
            free_slots=np.empty(len(self.space.histograms), np.int64),
            in_tree=np.arange(rules.n_in_tree),
            goes_left=np.empty(256, np.uint8),
            ordered_rows=np.empty(table.pairs.shape[1] if max_splits > MOST_SWEPT_SPLITS else 0, np.int32),
        )
        self._helpers: list[Future[bool] | None] = [None] * (n_threads - 1)
        self._use_features()

    def _use_features(self) -> None:
        space = self.space
        select_members(
            self._layout.features,
            self._layout.members,
            self._ledger.in_tree,
            space.allowed,
            space.members,
            space.spans,
        )

    def grow(self, output: int, key: int, peaks: Floats, min_hessian: float) -> tuple[Tree, Bytes | None]:
        """The tree for one output's gradients, which are in the table; and each row's leaf, if that is
        known. The latter is overwritten by the next tree."""
        rules, space, ledger = self._rules, self.space, self._ledger
        gain_unit = rules.begin_tree(output, key, peaks, min_hessian)
        if rules.n_in_tree < len(space.members):
            ledger.in_tree[:] = rules.features_of(key)
            self._use_features()
        space.state[workspace.N_SPLITS] = -1
        try:
            team.set_in_session(space.board, True)
            for at, helper in enumerate(self._helpers):
                if helper is None or helper.done():
                    self._helpers[at] = threads.start(grow, self._table, space, ledger, at + 1)
            while not grow(self._table, space, ledger, 0):
                progress.stop_if_cancelled()
        finally:
            team.set_in_session(space.board, False)
        n_splits, n_sets = space.state[workspace.N_SPLITS], space.state[workspace.N_SETS]
        tree = Tree(
            space.splits[:n_splits].copy(), space.sets[:n_sets].copy(), ledger.gains[:n_splits] * gain_unit
        )
        return tree, None if len(ledger.ordered_rows) else space.leaf_of
