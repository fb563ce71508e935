"""A booster adds stages, one at a time. A stage is a tree for each output, or one tree for all."""

import math
import time
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting import leaves
from glassfit.engines.boosting.assembly import FittedTree
from glassfit.engines.boosting.grower import Grower, TreeRules, most_splits
from glassfit.engines.boosting.layout import lay_out
from glassfit.engines.boosting.records import Record
from glassfit.engines.boosting.scores import BLOCK_CELLS, Scores, draw_sample
from glassfit.engines.boosting.settings import Settings
from glassfit.engines.boosting.sketch import sketch
from glassfit.engines.boosting.ticks import Precision
from glassfit.engines.boosting.trees import Tree, depth_of
from glassfit.engines.boosting.workspace import Table
from glassfit.losses.base import Loss
from glassfit.losses.choosing import is_built_in
from glassfit.losses.regression import KinkedLoss, Poisson, SquaredError
from glassfit.runtime import limits
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import InputError
from glassfit.runtime.hashing import stream
from glassfit.runtime.threads import map_tasks

_MIN_HESSIAN = 1e-3  # in a leaf; a Newton step from less is mostly noise


class Step(NamedTuple):
    """One row of the trace. `leaves` and `depth` are means over the stage's trees."""

    train_loss: float
    validation_loss: float
    rows: int
    leaves: float
    depth: float
    seconds: float


class LeafRule:
    """From a tree's totals in ticks to its leaves' values."""

    def __init__(self, loss: Loss, settings: Settings, precision: Precision, base: Floats) -> None:
        self._loss, self._l2, self._precision = loss, settings.l2_regularization, precision
        # A hessian that carries the target's unit needs a floor in that unit.
        unit = (
            math.exp(min(base[0], 0.0)) if isinstance(loss, Poisson) else 1.0 if is_built_in(loss) else 1e-9
        )
        self.min_hessian = _MIN_HESSIAN * unit

    def scales(self, peaks: Floats) -> Floats:
        scales = np.empty((len(peaks) + 1, 2))
        np.divide(self._precision.leaf_ticks, np.maximum(peaks, 1e-280), out=scales[:-1])
        scales[-1] = self._precision.leaf_ticks + 1, self._precision.weight_scale
        return scales

    def solve(self, totals: Ints, scales: Floats) -> tuple[Floats, Floats, Floats]:
        """Steps and hessians by (output, leaf), and each leaf's weight."""
        sums = totals[:-1] / (scales[:-1, None] * scales[-1, 1])
        hessians = np.maximum(sums[..., 1] + self._l2, self.min_hessian)
        covers = (totals[-1, :, 0] + totals[-1, :, 1]) / (scales[-1, 0] * scales[-1, 1])
        return self._loss._leaf_steps(sums[..., 0], hessians), hessians, covers


def plan_precision(
    n_rows: int, total_weight: float, weights: str, loss: Loss, settings: Settings
) -> Precision:
    constant_hessian = isinstance(loss, SquaredError | KinkedLoss)
    return Precision.plan(n_rows, total_weight, weights, constant_hessian, settings.min_samples_leaf)


def kind_of_weights(weight: Floats) -> str:
    return "none" if not len(weight) else "whole" if (weight == np.rint(weight)).all() else "fractional"


def tree_key(seed: int, stage: int, output: int) -> int:
    return stream(seed, f"tree {output}", stage) >> 1


class Booster:
    """`steps` begins with the state before any stage; `stages` holds the trees."""

    def __init__(
        self,
        train: Scores,
        validation: Scores | None,
        features: Record,
        base: Floats,
        settings: Settings,
        seed: int,
        n_threads: int,
    ) -> None:
        self.train, self.validation, self.settings, self._seed = train, validation, settings, seed
        self.stages: list[list[FittedTree]] = []
        self.steps: list[Step] = []
        self._started, n_rows, n_outputs = time.perf_counter(), train.n_rows, len(base)
        self._directions = np.array(features["direction"])
        self._constrained = self._directions.any()
        self._width = n_outputs if settings.vector_leaves else 1
        self._sampled = np.zeros(train.codes.shape[1] if settings.subsample < 1 else 0, np.uint8)
        self._pairs = np.empty((1, n_rows, 2)) if self._width > 1 else train.pairs

        precision = plan_precision(
            n_rows, train.total_weight, kind_of_weights(train.weight), train.loss, settings
        )
        self._leaf_rule = LeafRule(train.loss, settings, precision, base)
        # Trees of one stage grow side by side where they can; the remaining threads work inside each.
        n_growers = min(n_threads, n_outputs // self._width)
        self._threads_per_tree = n_threads // n_growers
        max_splits, n_bins = most_splits(settings, n_rows, train.total_weight), int(features["n_bins"].sum())
        histograms = 16 * n_bins * (min(max_splits, 32) if settings.max_leaf_nodes is None else max_splits)
        needed = n_growers * (histograms + 32 * n_rows) + 1.2 * train.codes.size
        limits.require_memory(
            int(needed), "This fit", "Lower max_leaf_nodes or max_bins, or use fewer columns."
        )
        layout = lay_out(features, train.codes, n_rows, n_threads)
        table = Table(train.codes, layout.groups, features, self._pairs, train.weight, self._sampled)
        team_size = self._threads_per_tree if n_rows * len(features) > 2000 else 1
        linger = n_rows * n_outputs <= BLOCK_CELLS
        self._growers = [
            Grower(table, layout, TreeRules(settings, precision, features), max_splits, team_size, linger)
            for _ in range(n_growers)
        ]
        self._record(0, [])

    def advance(self) -> None:
        stage, self._started = len(self.stages) + 1, time.perf_counter()
        if len(self._sampled):
            draw_sample(self._seed, stage, self.settings.subsample, 0, self._sampled[: self.train.n_rows])
        idle = list(self._growers)

        def add_tree(output: int) -> FittedTree:
            grower, key, peaks = idle.pop(), tree_key(self._seed, stage, output), self.train.peaks
            if self._width > 1:
                peaks = sketch(self.train.pairs, key + 2, self._pairs)
            tree, leaf_of = grower.grow(output, key, peaks[output], self._leaf_rule.min_hessian)
            fitted = self._fit_leaves(tree, leaf_of, slice(output, output + self._width))
            idle.append(grower)
            return fitted

        self.stages.append(map_tasks(add_tree, range(len(self._pairs)), len(idle)))
        self._record(
            int(np.count_nonzero(self._sampled)) if len(self._sampled) else self.train.n_rows, self.stages[-1]
        )

    def _fit_leaves(self, tree: Tree, leaf_of: leaves.Leaves | None, outputs: slice) -> FittedTree:
        """Give a tree its values and add it to the scores."""
        train, n_threads = self.train, self._threads_per_tree
        scales = self._leaf_rule.scales(train.peaks[outputs])
        leaf_of = train.route(tree, n_threads) if leaf_of is None else leaf_of
        totals = train.sum_leaves(leaf_of, len(tree.splits) + 1, outputs, self._sampled, scales, n_threads)
        values, hessians, covers = self._leaf_rule.solve(totals, scales)
        if isinstance(train.loss, KinkedLoss):
            values = leaves.best_shifts(
                train.loss, leaf_of, len(covers), self._sampled, train.target, train.raw[0], train.weight
            )
            values *= 1 - np.minimum(self.settings.l2_regularization / hessians, 1)
        if self._constrained:
            leaves.constrain(tree, self._directions, values, hessians)
        values *= self.settings.learning_rate
        train.add(leaf_of, outputs, values, n_threads)
        if self.validation:
            self.validation.add(self.validation.route(tree, n_threads), outputs, values, n_threads)
        return FittedTree(tree, np.ascontiguousarray(values.T), covers)

    def _record(self, n_rows: int, fitted: list[FittedTree]) -> None:
        train_loss = self.train.evaluate()
        check_finite(self.train.loss, train_loss, self.train.peaks, len(self.stages))
        validation_loss = self.validation.evaluate() if self.validation else math.nan
        self.steps.append(make_step(train_loss, validation_loss, n_rows, fitted, self._started))


def check_finite(loss: Loss, train_loss: float, peaks: Floats, n_stages: int) -> None:
    if not (math.isfinite(train_loss) and math.isfinite(peaks.max())):
        remedy = "Lower learning_rate, or raise l2_regularization." if n_stages else "Rescale the target."
        raise InputError(f"The {loss.name} loss is not finite after {n_stages} stages. {remedy}")


def make_step(
    train_loss: float, validation_loss: float, n_rows: int, fitted: list[FittedTree], started: float
) -> Step:
    n_trees = max(len(fitted), 1)
    n_leaves = sum(len(each.covers) for each in fitted) / n_trees
    depth = sum(depth_of(each.tree) for each in fitted) / n_trees
    return Step(train_loss, validation_loss, n_rows, n_leaves, depth, time.perf_counter() - started)
