"""A forest: the fitted trees in flat arrays, and prediction from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.engines.boosting.features.background import estimate_quantiles, shuffled_rows
from glassfit.engines.boosting.features.binning import Binning
from glassfit.engines.boosting.features.derived import Derived, column_shares
from glassfit.engines.boosting.features.encoding import TableEncoder, code_buffer
from glassfit.engines.boosting.model import prediction, trees
from glassfit.engines.boosting.model.trees import CATEGORY, CUT, FEATURE, KIND, LEAF, SWEEP_ROWS, Tree
from glassfit.losses.links import INVERSE_LINKS
from glassfit.runtime.arrays import Bytes, Floats, Int32s, Ints, Matrix, aligned
from glassfit.runtime.storable import require, storable
from glassfit.runtime.threads import map_blocks

_BLOCK_STEPS = 2**26  # splits times rows in one task: a few milliseconds
_BLOCK_UNIT = 256  # rows; with fewer, starting on a split costs more than applying it
_IMPORTANCE_REPEATS = 32


@storable("boosting.Forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """raw score = base + the value of one leaf from each tree, added in order.

    Tree t has the splits from `tree_starts[t]` (see `trees.py`), and one more leaf than splits, from
    row `tree_starts[t] + t` of `values` and `covers`. Values include the learning rate. They are one
    output wide, with the outputs taking turns, or as wide as `base`. A cover is the training weight
    that reached a leaf. A split's feature is an index into `binnings`.
    `quantiles` is (quantile, column), kept if there are `joint_features`, to explain those.
    """

    n_columns: int
    derived: tuple[Derived, ...]
    binnings: tuple[Binning, ...]
    tree_starts: Int32s
    splits: Int32s
    sets: Bytes
    gains: Floats
    values: Floats
    covers: Floats
    base: Floats
    learning_rate: float
    link: str
    fitted_with_margin: bool = False
    quantiles: Floats | None = None

    def __post_init__(self) -> None:
        starts, splits, n_sources = self.tree_starts, self.splits, self.n_columns + len(self.derived)
        require(
            starts.ndim == self.base.ndim == 1 and len(starts) and len(self.base), "there is a base score"
        )
        sizes: Ints = np.subtract(starts[1:], starts[:-1], dtype=np.int64)
        require(
            starts[0] == 0 and (sizes >= 0).all() and splits.shape == (starts[-1], 4), "trees tile the splits"
        )
        require(
            self.gains.shape == (len(splits),) and self.sets.shape[1:] == (32,), "splits have gains and sets"
        )
        shapes = [(len(splits) + len(sizes), width) for width in (1, len(self.base))]
        require(self.values.shape in shapes and self.covers.shape == shapes[0][:1], "each leaf has a value")
        require(len(sizes) % self.trees_per_stage == 0, "the trees form whole stages")
        require((splits >= 0).all() and (splits[:, KIND] <= CATEGORY).all(), "each split is of a known kind")
        made = np.arange(len(splits)) - np.repeat(starts[:-1], sizes)
        require((splits[:, LEAF] <= made).all(), "each split is of an earlier leaf")
        require((splits[:, FEATURE] < len(self.binnings)).all(), "each split has a feature")
        categorical = np.array([binning.is_category for binning in self.binnings], bool)[splits[:, FEATURE]]
        require((categorical == (splits[:, KIND] == CATEGORY)).all(), "each split suits its feature")
        n_cuts = np.array([len(self.sets) if b.is_category else len(b.edges) + 2 for b in self.binnings], int)
        require((splits[:, CUT] < n_cuts[splits[:, FEATURE]]).all(), "each split has a cut")
        require(all(binning.source < n_sources for binning in self.binnings), "each feature has a source")
        used = [column for feature in self.derived for column in feature.columns]
        require(all(0 <= column < self.n_columns for column in used), "derived features use known columns")
        require(self.link in INVERSE_LINKS and self.learning_rate > 0, "scores have a scale")
        if self.quantiles is not None:
            require(self.quantiles.shape[1:] == (self.n_columns,), "each column has quantiles")
            require(len(self.quantiles) and self.quantiles.dtype == np.float64, "quantiles are numbers")

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @cached_property
    def trees_per_stage(self) -> int:
        return len(self.base) // int(self.values.shape[1])

    @cached_property
    def n_stages(self) -> int:
        return self.n_trees // self.trees_per_stage

    @cached_property
    def children(self) -> Int32s:
        """Each split's left and right child, within its tree: a split's number, or `~leaf`."""
        return trees.children_of(self.splits, self.tree_starts)

    def tree(self, index: int) -> tuple[Tree, slice]:
        """One tree, and its rows in `values` and `covers`."""
        first, last = self.tree_starts[index : index + 2].tolist()
        tree = Tree(self.splits[first:last], self.sets, self.gains[first:last])
        return tree, slice(first + index, last + index + 1)

    def threshold(self, feature: int, cut: int) -> float:
        """The largest number that a cut sends left; NaN where only missing values go left."""
        return float(np.concatenate([[np.nan], self.binnings[feature].edges, [np.inf]])[cut])

    def by_column(self, amounts: Floats) -> Floats:
        """Each feature's amount, given in fixed shares to the columns that it reads."""
        totals = np.zeros(self.n_columns)
        for binning, amount in zip(self.binnings, amounts.tolist(), strict=True):
            if binning.source < self.n_columns:
                totals[binning.source] += amount
            else:
                derived = self.derived[binning.source - self.n_columns]
                totals[list(derived.columns)] += amount * column_shares(derived)
        return totals

    def columns_of(self, feature: int) -> tuple[int, ...]:
        source = self.binnings[feature].source
        return (source,) if source < self.n_columns else self.derived[source - self.n_columns].columns

    @cached_property
    def joint_features(self) -> list[int]:
        """The features that read several columns."""
        return [feature for feature in range(len(self.binnings)) if len(self.columns_of(feature)) > 1]

    @cached_property
    def background_quantiles(self) -> Floats:
        if self.quantiles is None:
            return estimate_quantiles(self.binnings, self.derived, self.n_columns)
        return self.quantiles

    @cached_property
    def _encoder(self) -> TableEncoder:
        return TableEncoder(self.binnings, self.n_columns, self.derived)

    def codes(self, values: Matrix) -> Bytes:
        """The codes of some rows, as (feature, row), with room to spare after the last row."""
        codes = code_buffer(len(self.binnings), len(values))
        self._encoder.write(values, codes)
        return codes

    @cached_property
    def _sweepable(self) -> bool:
        return bool((np.diff(self.tree_starts) <= trees.MAX_SWEPT_SPLITS).all())

    def add_stages(self, codes: Bytes, raw: Floats, first: int, last: int) -> None:
        """Add stages `first` to `last`, counted from 0, to `raw`, which is (row, output)."""
        span = first * self.trees_per_stage, last * self.trees_per_stage
        arrays = self.sets, self.tree_starts, self.values, *span
        if len(raw) >= prediction.MIN_SWEPT_ROWS and self._sweepable:
            scratch = aligned((SWEEP_ROWS,), np.uint8), aligned((SWEEP_ROWS,), np.float64)
            prediction.add_swept(self.splits, *arrays, codes, raw, *scratch)
        else:
            prediction.add_walked(self.splits, self.children, *arrays, codes, raw)

    def start(self, n_rows: int, margin: Floats | None) -> Floats:
        raw = np.empty((n_rows, len(self.base)))
        raw[:] = self.base if margin is None else self.base + margin
        return raw

    def predict_raw(
        self, values: Matrix, margin: Floats | None = None, n_threads: int = 1, n_stages: int | None = None
    ) -> Floats:
        """Raw scores as (row, output), from the first `n_stages` or from all."""
        raw, last = self.start(len(values), margin), self.n_stages if n_stages is None else n_stages
        if len(values) == 1 and type(values) is np.ndarray and last == self.n_stages and not self.derived:
            self._add_to_row(np.array(values, np.float64, order="C"), raw)
            return raw

        def predict_block(start: int, stop: int) -> None:
            self.add_stages(self.codes(values[start:stop]), raw[start:stop], 0, last)

        map_blocks(predict_block, len(values), self._block_rows(len(values), n_threads), n_threads)
        return raw

    def predict_finite(self, values: Matrix, n_threads: int) -> Floats | None:
        """The same for a row-major matrix that has not been validated; `None` if a cell is not finite.

        Checking on the way saves a pass over the cells, which for a wide table is much of the work.
        """
        if self.derived or not values.flags.c_contiguous:
            return None
        if len(values) == 1:
            raw = np.array(self.base, ndmin=2)
            return raw if self._add_to_row(values, raw) else None
        raw, finite = self.start(len(values), None), True

        def predict_block(start: int, stop: int) -> None:
            nonlocal finite
            codes = code_buffer(len(self.binnings), stop - start)
            if finite and self._encoder.columns.write(values[start:stop], codes, validate=True):
                self.add_stages(codes, raw[start:stop], 0, self.n_stages)
            else:
                finite = False

        map_blocks(predict_block, len(values), self._block_rows(len(values), n_threads), n_threads)
        return raw if finite else None

    def _add_to_row(self, row: Matrix, raw: Floats) -> bool:
        """Every tree, in one call. Returns whether the row's cells are finite."""
        return prediction.predict_row(row, *self._arrays, np.empty((len(self.binnings), 1), np.uint8), raw)

    @cached_property
    def _arrays(self) -> tuple[Int32s, Floats, Bytes, Int32s, Int32s, Bytes, Int32s, Floats]:
        return (
            *self._encoder.columns.search[:3],
            self.splits,
            self.children,
            self.sets,
            self.tree_starts,
            self.values,
        )

    def _block_rows(self, n_rows: int, n_threads: int) -> int:
        if n_rows <= _BLOCK_UNIT:
            return _BLOCK_UNIT
        steps_per_row = len(self.splits) + 16 * self.n_trees + 64 * len(self.binnings) + 1
        rows = max(
            min(_BLOCK_STEPS // steps_per_row, n_rows // n_threads + 1), _BLOCK_STEPS // 16 // steps_per_row
        )
        unit = trees.HELD_ROWS if rows > trees.HELD_ROWS else _BLOCK_UNIT
        return min(2**16, -(-max(rows, 1) // unit) * unit)

    def leaves(self, values: Matrix, n_threads: int, n_stages: int) -> Int32s:
        """Each row's leaf in the trees of the first stages, as (row, tree)."""
        found = np.empty((n_stages * self.trees_per_stage, len(values)), np.int32)

        def route_block(start: int, stop: int) -> None:
            codes = self.codes(values[start:stop])
            for index, own in enumerate(found):
                own[start:stop] = self.leaves_in(index, codes, stop - start)

        map_blocks(route_block, len(values), 2**14, n_threads)
        return found.T

    def leaves_in(self, index: int, codes: Bytes, n_rows: int) -> NDArray[Any]:
        tree = self.tree(index)[0]
        leaf_of = trees.leaf_buffer(len(tree.splits), codes)
        trees.route(tree, codes, 0, n_rows, leaf_of)
        return leaf_of[:n_rows]

    def staged_raw(self, values: Matrix, margin: Floats | None, n_stages: int) -> Iterator[Floats]:
        codes, raw = self.codes(values), self.start(len(values), margin)
        for stage in range(n_stages):
            self.add_stages(codes, raw, stage, stage + 1)
            yield raw.copy()

    @cached_property
    def feature_gains(self) -> Floats:
        return np.bincount(self.splits[:, FEATURE], self.gains, len(self.binnings)).astype(np.float64)

    def importances(self) -> Floats:
        """Each column's share of the gain of all splits."""
        gains, joint = self.feature_gains.copy(), np.zeros(self.n_columns)
        if self.joint_features and self._joint_effects.any():
            joint = gains[self.joint_features].sum() * self._joint_effects / self._joint_effects.sum()
            gains[self.joint_features] = 0.0
        by_column: Floats = self.by_column(gains) + joint
        return by_column / (by_column.sum() or 1.0)

    @cached_property
    def _joint_effects(self) -> Floats:
        """The mean square change in the score when a column changes in the joint features alone.

        They are judged together, since a column that cancels between `a + b` and `a - b` has no effect.
        """
        rows = shuffled_rows(self.background_quantiles, _IMPORTANCE_REPEATS)
        codes, scores, effects = self.codes(rows), self.predict_raw(rows), np.zeros(self.n_columns)
        columns = sorted({column for feature in self.joint_features for column in self.columns_of(feature)})
        cells, encoder = rows[:, columns], self._joint_encoder(columns)
        joint_codes = code_buffer(len(self.joint_features), len(rows))
        for at, column in enumerate(columns):
            changed, raw = cells.copy(), self.start(len(rows), None)
            changed[:, at] = np.roll(cells[:, at], 1)
            encoder.write(changed, joint_codes)
            codes[self.joint_features] = joint_codes
            self.add_stages(codes, raw, 0, self.n_stages)
            effects[column] = np.square(raw - scores).mean()
        return effects

    def _joint_encoder(self, columns: list[int]) -> TableEncoder:
        """For the joint features alone, from a table of just these columns."""
        binnings = [self.binnings[feature] for feature in self.joint_features]
        derived = [self.derived[binning.source - self.n_columns] for binning in binnings]
        return TableEncoder(
            [replace(binning, source=len(columns) + at) for at, binning in enumerate(binnings)],
            len(columns),
            [replace(each, columns=tuple(map(columns.index, each.columns))) for each in derived],
        )
