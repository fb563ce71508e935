"""A booster adds stages, one at a time. A stage is a tree for each output, or one tree for all."""

import math
import time
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.layout import lay_out, place_side_by_side
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import MOST_SWEPT_SPLITS, Tree
from glassfit.engines.boosting.scores import BLOCK_CELLS, ScoreArrays, Scores
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.grower import Grower, Grown, Order
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import (
    kind_of_weights,
    make_rules,
    most_splits,
    plan_precision,
    tree_key,
)
from glassfit.engines.boosting.tree.sampling import sample_key
from glassfit.engines.boosting.tree.workspace import MOST_ORDERS, BinnedTable, make_workspace
from glassfit.losses.base import Loss
from glassfit.losses.passes import NO_PASS
from glassfit.losses.regression import KinkedLoss
from glassfit.runtime import limits, progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.threads import map_tasks

_FEWEST_CELLS_FOR_A_TEAM = 2000


class Step(NamedTuple):
    """One row of the trace. `leaves` and `depth` are means over the stage's trees."""

    train_loss: float
    validation_loss: float
    rows: int
    leaves: float
    depth: float
    seconds: float


class Booster:
    """`steps` begins with the state before any stage; `stages` holds the trees."""

    def __init__(
        self,
        train: Scores,
        validation: Scores | None,
        features: Record,
        base: Floats,
        settings: BoostingSettings,
        seed: int,
        n_threads: int,
    ) -> None:
        started = time.perf_counter()
        self.train, self.validation, self.settings, self._seed = train, validation, settings, seed
        self.stages: list[list[FittedTree]] = []
        self._directions = np.array(features["direction"])
        self._width = len(base) if settings.vector_leaves else 1
        self._n_trees = len(base) // self._width
        # Trees of one stage grow side by side where they can; the remaining threads work inside each.
        n_growers = min(n_threads, self._n_trees)
        self._threads_per_tree = n_threads // n_growers
        max_splits = most_splits(settings, train.n_rows, train.total_weight)
        self._finishes = (
            train.loss._pass != NO_PASS and max_splits <= MOST_SWEPT_SPLITS and not self._directions.any()
        )
        self._loss_pass = train.loss._pass if self._finishes and self._n_trees == 1 else NO_PASS
        self._growers = self._make_growers(features, base, max_splits, n_growers)
        self.steps = [make_step(*self._evaluate(), 0, [], [], time.perf_counter() - started)]

    def _make_growers(self, features: Record, base: Floats, max_splits: int, n_growers: int) -> list[Grower]:
        train, settings, n_rows = self.train, self.settings, self.train.n_rows
        n_histograms = min(max_splits, 32) if settings.max_leaf_nodes is None else max_splits
        for_a_grower = 16 * int(features["n_bins"].sum()) * n_histograms + 32 * n_rows
        remedy = "Lower max_leaf_nodes or max_bins, or use fewer columns."
        limits.require_memory(int(n_growers * for_a_grower + 1.2 * train.codes.size), "This fit", remedy)

        precision = plan_precision(
            n_rows, train.total_weight, kind_of_weights(train.weight), train.loss, settings
        )
        rules = make_rules(settings, precision, features, train.loss, base)
        layout = lay_out(features, train.codes, n_rows, n_growers * self._threads_per_tree)
        place_side_by_side(layout)
        held = self.validation.arrays() if self.validation else ScoreArrays.none()
        guide = np.empty((1, n_rows, 2)) if self._width > 1 else train.pairs
        table = BinnedTable(train.arrays(), held, layout.groups, features, guide)
        team_size = self._threads_per_tree if n_rows * len(features) > _FEWEST_CELLS_FOR_A_TEAM else 1
        # Passes that Python shares out on the pool need the cores that waiting helpers would hold.
        linger = self._loss_pass != NO_PASS or train.raw.size <= BLOCK_CELLS
        spaces = (
            make_workspace(table, rules.copy(), settings.subsample < 1, max_splits, team_size)
            for _ in range(n_growers)
        )
        return [Grower(table, layout, space, self._finishes, self._loss_pass, linger) for space in spaces]

    def advance(self, n_stages: int) -> None:
        last = len(self.stages) + n_stages
        while len(self.stages) < last:
            progress.stop_if_cancelled()
            if self._loss_pass == NO_PASS:
                self._add_stage()
            else:
                self._add_stages_at_once(min(last - len(self.stages), MOST_ORDERS))

    def _order(self, stage: int, output: int) -> Order:
        rows_key = sample_key(self._seed, stage) if self.settings.subsample < 1 else 0
        return Order(output, tree_key(self._seed, stage, output), rows_key)

    def _add_stages_at_once(self, n_stages: int) -> None:
        """Boosters that run side by side would otherwise queue for the interpreter after every tree."""
        first, started, held = len(self.stages) + 1, time.perf_counter(), self.validation
        grown = self._growers[0].grow([self._order(stage, 0) for stage in range(first, first + n_stages)])
        seconds = (time.perf_counter() - started) / len(grown)
        for each in grown:
            train_loss = self.train.mean_loss(each.train_loss)
            held_loss = held.mean_loss(each.held_loss) if held else math.nan
            n_leaves = len(each.fitted.covers)
            self.stages.append([each.fitted])
            self.steps.append(Step(train_loss, held_loss, each.n_sampled, n_leaves, each.depth, seconds))
        check_finite(self.train.loss, self.steps[-1].train_loss, self.train.peaks, len(self.stages))

    def _add_stage(self) -> None:
        started, idle = time.perf_counter(), list(self._growers)
        orders = [self._order(len(self.stages) + 1, output) for output in range(self._n_trees)]

        def add_trees(orders: list[Order]) -> list[Grown]:
            grower = idle.pop()
            grown = grower.grow(orders)
            if not self._finishes:
                fitted = self._finish(grown[0].fitted.tree, grower, orders[0].output)
                grown = [grown[0]._replace(fitted=fitted)]
            idle.append(grower)
            return grown

        size = min(max(1, len(orders) // (4 * len(idle))), len(idle[0].ledger.orders))
        batches = [orders[at : at + size] for at in range(0, len(orders), size)]
        grown = list(chain(*map_tasks(add_trees, batches, len(idle))))
        self.stages.append([each.fitted for each in grown])
        losses, depths = self._evaluate(), [each.depth for each in grown]
        self.steps.append(
            make_step(*losses, grown[0].n_sampled, self.stages[-1], depths, time.perf_counter() - started)
        )

    def _finish(self, tree: Tree, grower: Grower, output: int) -> FittedTree:
        """Give a tree its values and add it to the scores."""
        train, n_threads, outputs = self.train, self._threads_per_tree, slice(output, output + self._width)
        rules, sampled = grower.space.rules, grower.space.sampled
        scales = leaves.scales_for(train.peaks[outputs], rules)
        leaf_of = train.route(tree, n_threads) if grower.leaf_of is None else grower.leaf_of
        totals = train.sum_leaves(leaf_of, len(tree.splits) + 1, outputs, sampled, scales, n_threads)
        values, hessians, covers = leaves.solve(totals, scales, rules, train.loss)
        if isinstance(train.loss, KinkedLoss):
            values = leaves.best_shifts(
                train.loss, leaf_of, len(covers), sampled, train.target, train.raw[0], train.weight
            )
            values *= 1 - np.minimum(self.settings.l2_regularization / hessians, 1)
        if self._directions.any():
            leaves.constrain(tree, self._directions, values, hessians)
        values *= self.settings.learning_rate
        train.add(leaf_of, outputs, values, n_threads)
        if self.validation:
            self.validation.add(self.validation.route(tree, n_threads), outputs, values, n_threads)
        return FittedTree(tree, np.ascontiguousarray(values.T), covers)

    def _evaluate(self) -> tuple[float, float]:
        """The training and the validation loss."""
        train_loss = self.train.evaluate()
        check_finite(self.train.loss, train_loss, self.train.peaks, len(self.stages))
        return train_loss, self.validation.evaluate() if self.validation else math.nan


def check_finite(loss: Loss, train_loss: float, peaks: Floats, n_stages: int) -> None:
    if not all(map(math.isfinite, [train_loss, *peaks.flat])):
        remedy = "Lower learning_rate, or raise l2_regularization." if n_stages else "Rescale the target."
        raise InputError(f"The {loss.name} loss is not finite after {n_stages} stages. {remedy}")


def make_step(
    train_loss: float,
    validation_loss: float,
    n_rows: int,
    fitted: Sequence[FittedTree],
    depths: Sequence[int],
    seconds: float,
) -> Step:
    n_trees = max(len(fitted), 1)
    n_leaves = sum(len(each.covers) for each in fitted) / n_trees
    return Step(train_loss, validation_loss, n_rows, n_leaves, sum(depths) / n_trees, seconds)
