"""A booster adds stages, one at a time. A stage is a tree for each output, or one tree for all."""

import math
import time
from itertools import chain
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.features.layout import lay_out, place_side_by_side
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import MAX_SWEPT_SPLITS, Tree
from glassfit.engines.boosting.scores import BLOCK_CELLS, ScoreArrays, Scores
from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.grower import Grower, GrownTree, TreeRequest
from glassfit.engines.boosting.tree.quantisation import kind_of_weights
from glassfit.engines.boosting.tree.rules import BoosterSetup, make_rules, split_limit, tree_key
from glassfit.engines.boosting.tree.sampling import sample_key
from glassfit.engines.boosting.tree.workspace import (
    MAX_REQUESTS,
    BinnedTable,
    make_workspace,
    most_histograms,
)
from glassfit.losses.base import Loss
from glassfit.losses.passes import NO_PASS
from glassfit.losses.regression import KinkedLoss, Quantile, Quantiles
from glassfit.runtime import limits, progress
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.threads import map_tasks

_MIN_CELLS_FOR_THREADS = 2000
_IDLE_SPINS = 4000  # helper threads wait for about a millisecond, which outlasts the Python between two trees


class Step(NamedTuple):
    """One row of the trace. `leaves` and `depth` are means over the stage's trees."""

    train_loss: float
    validation_loss: float
    rows: int
    leaves: float
    depth: float
    seconds: float
    validation_score: float = math.nan


class Booster:
    """`steps` begins with the state before any stage; `stages` holds the trees."""

    def __init__(self, train: Scores, validation: Scores | None, setup: BoosterSetup, n_threads: int) -> None:
        started, (features, base, _, settings, seed, *_) = time.perf_counter(), setup
        self.train, self.validation, self.settings, self._seed = train, validation, settings, seed
        self.stages: list[list[FittedTree]] = []
        self._directions = np.array(features["direction"])
        self._width = len(base) if settings.vector_leaves else 1
        self._n_trees = len(base) // self._width
        # Trees of one stage grow side by side where they can; the remaining threads work inside each.
        n_growers = min(n_threads, self._n_trees)
        self._threads_per_tree = n_threads // n_growers
        max_splits = split_limit(settings, train.n_rows, train.total_weight)
        # Where it can, the grower also sets the leaf values, updates the scores and evaluates the loss.
        has_pass = train.loss._pass != NO_PASS
        has_pass = has_pass and not (isinstance(train.loss, KinkedLoss) and len(train.loss_weight))
        self._finishes = has_pass and max_splits <= MAX_SWEPT_SPLITS and not self._directions.any()
        self._loss_pass = train.loss._pass if self._finishes and self._n_trees == 1 else NO_PASS
        self._growers = self._make_growers(setup, max_splits, n_growers)
        self.steps = [make_step(self._evaluate(), 0, [], [], started)]

    def _make_growers(self, setup: BoosterSetup, max_splits: int, n_growers: int) -> list[Grower]:
        train, settings, features, n_rows = self.train, setup.settings, setup.features, self.train.n_rows
        n_histograms = min(max_splits, 32) if settings.max_leaf_nodes is None else max_splits
        n_histograms = min(n_histograms, most_histograms(features, train.stored))
        for_a_grower = 16 * int(features["n_bins"].sum()) * n_histograms + 32 * n_rows
        remedy = "Lower max_leaf_nodes or max_bins, or use fewer columns."
        limits.require_memory(int(n_growers * for_a_grower + 1.2 * train.codes.size), "This fit", remedy)

        rules = make_rules(setup, n_rows, train.total_weight, kind_of_weights(train.weight))
        codes = train.codes if len(train.codes) else train.stored
        tree_share = rules[0]["n_in_tree"] / len(features)
        layout = lay_out(features, codes, n_rows, n_growers * self._threads_per_tree, tree_share)
        place_side_by_side(layout)
        valid = self.validation.arrays() if self.validation else ScoreArrays.none()
        split_pairs = np.empty((1, n_rows, 2)) if self._width > 1 else train.pairs
        table = BinnedTable(
            train.arrays(),
            valid,
            layout.groups,
            layout.lists,
            features,
            split_pairs,
            train.loss._pass_parameters,
        )
        n_threads = self._threads_per_tree if n_rows * len(features) > _MIN_CELLS_FOR_THREADS else 1
        # Helper threads must not spin between trees if Python needs their cores for passes over the rows.
        spins = _IDLE_SPINS if self._loss_pass != NO_PASS or train.raw.size <= BLOCK_CELLS else 0
        samples, n_requests = settings.subsample < 1, MAX_REQUESTS if self._finishes else 1

        def make_grower() -> Grower:
            space = make_workspace(table, rules.copy(), samples, max_splits, n_requests, n_threads)
            space.state["finishes"], space.state["loss_pass"] = self._finishes, self._loss_pass
            space.state["idle_spins"] = spins
            return Grower(table, space, layout.members, setup.feature_groups)

        return [make_grower() for _ in range(n_growers)]

    def count_from(self, stage: int) -> None:
        """Take the present scores to be those after `stage`, so that the next gets its own random draws."""
        self.stages, self.steps = [[] for _ in range(stage)], self.steps * (stage + 1)

    def advance(self, n_stages: int) -> None:
        last = len(self.stages) + n_stages
        while len(self.stages) < last:
            progress.stop_if_cancelled()
            if self._loss_pass == NO_PASS:
                self._add_stage()
            else:
                self._add_stages_at_once(min(last - len(self.stages), MAX_REQUESTS))

    def _request(self, stage: int, output: int) -> TreeRequest:
        rows_key = sample_key(self._seed, stage) if self.settings.subsample < 1 else 0
        return TreeRequest(output, tree_key(self._seed, stage, output), rows_key)

    def _add_stages_at_once(self, n_stages: int) -> None:
        """In one compiled call, so that parallel boosters do not wait for the GIL after each tree."""
        first, started, valid = len(self.stages) + 1, time.perf_counter(), self.validation
        grown = self._growers[0].grow([self._request(stage, 0) for stage in range(first, first + n_stages)])
        seconds = (time.perf_counter() - started) / len(grown)
        for each in grown:
            train_loss = self.train.mean_loss(each.train_loss)
            valid_loss = valid.mean_loss(each.valid_loss) if valid else math.nan
            n_leaves = len(each.fitted.covers)
            self.stages.append([each.fitted])
            self.steps.append(Step(train_loss, valid_loss, each.n_sampled, n_leaves, each.depth, seconds))
        check_finite(self.train.loss, self.steps[-1].train_loss, self.train.max_abs, len(self.stages))

    def _add_stage(self) -> None:
        started, idle = time.perf_counter(), list(self._growers)
        requests = [self._request(len(self.stages) + 1, output) for output in range(self._n_trees)]

        def add_trees(requests: list[TreeRequest]) -> list[GrownTree]:
            grower = idle.pop()
            grown = grower.grow(requests)
            if not self._finishes:
                fitted = self._finish(grown[0].fitted.tree, grower, requests[0].output)
                grown = [grown[0]._replace(fitted=fitted)]
            idle.append(grower)
            return grown

        size = min(max(1, len(requests) // (4 * len(idle))), len(idle[0].grower_state.requests))
        batches = [requests[at : at + size] for at in range(0, len(requests), size)]
        grown = list(chain(*map_tasks(add_trees, batches, len(idle))))
        self.stages.append([each.fitted for each in grown])
        losses, depths = self._evaluate(), [each.depth for each in grown]
        self.steps.append(make_step(losses, grown[0].n_sampled, self.stages[-1], depths, started))

    def _finish(self, tree: Tree, grower: Grower, output: int) -> FittedTree:
        """Give a tree its values and add it to the scores."""
        train, n_threads, outputs = self.train, self._threads_per_tree, slice(output, output + self._width)
        rules, sampled = grower.space.rules, grower.space.sampled
        scales = leaves.scales_for(train.max_abs[outputs], rules)
        leaf_of = train.route(tree, n_threads) if grower.leaf_of is None else grower.leaf_of
        totals = train.sum_leaves(leaf_of, len(tree.splits) + 1, outputs, sampled, scales, n_threads)
        values, hessians, covers = leaves.solve(
            tree, grower.table.features, totals, scales, rules, train.loss
        )
        if isinstance(train.loss, KinkedLoss):
            for at, raw in enumerate(train.raw[outputs]):
                loss = train.loss
                loss = Quantile(loss.quantiles[output + at]) if isinstance(loss, Quantiles) else loss
                values[at] = leaves.best_shifts(
                    loss, leaf_of, len(covers), sampled, train.target, raw, train.loss_weight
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
        check_finite(self.train.loss, train_loss, self.train.max_abs, len(self.stages))
        return train_loss, self.validation.evaluate() if self.validation else math.nan


def check_finite(loss: Loss, train_loss: float, max_abs: Floats, n_stages: int) -> None:
    if not all(map(math.isfinite, [train_loss, *max_abs.flat])):
        remedy = "Lower learning_rate, or raise l2_regularization." if n_stages else "Rescale the target."
        raise InputError(f"The {loss.name} loss is not finite after {n_stages} stages. {remedy}")


def make_step(
    losses: tuple[float, float], n_rows: int, fitted: list[FittedTree], depths: list[int], started: float
) -> Step:
    n_trees = max(len(fitted), 1)
    n_leaves = sum(len(each.covers) for each in fitted) / n_trees
    return Step(*losses, n_rows, n_leaves, sum(depths) / n_trees, time.perf_counter() - started)
