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
from glassfit.engines.boosting.tree.grower import Grower, TreeRequest, grow_stages, share_stages
from glassfit.engines.boosting.tree.quantisation import kind_of_weights
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import BoosterSetup, make_rules, split_limit, tree_key
from glassfit.engines.boosting.tree.sampling import sample_key
from glassfit.engines.boosting.tree.workspace import (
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

_MIN_CELLS_FOR_THREADS = 10_000  # with fewer, handing work to another core takes longer than doing it
_STAGES_A_CALL, _LEAVES_A_CALL = 100, 2**15  # the most whose results are held in compiled code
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
        self._stages_a_call = max(1, min(_STAGES_A_CALL, _LEAVES_A_CALL // (len(base) * max_splits)))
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
        spins = _IDLE_SPINS if self._finishes or train.raw.size <= BLOCK_CELLS else 0
        n_trees, n_stages = (self._n_trees, self._stages_a_call) if self._finishes else (1, 1)

        def make_grower() -> Grower:
            space = make_workspace(
                table, rules.copy(), settings.subsample < 1, max_splits, n_trees * n_stages, n_threads
            )
            space.state["finishes"], space.state["loss_pass"] = self._finishes, train.loss._pass
            space.state["n_trees"], space.state["n_shares"] = n_trees, n_growers if n_trees > 1 else 0
            space.state["idle_spins"] = spins
            return Grower(table, space, layout.members, setup.feature_groups)

        growers = [make_grower() for _ in range(n_growers)]
        if n_trees > 1:
            share_stages(growers)
        return growers

    def count_from(self, stage: int) -> None:
        """Take the present scores to be those after `stage`, so that the next gets its own random draws."""
        self.stages, self.steps = [[] for _ in range(stage)], self.steps * (stage + 1)

    def advance(self, n_stages: int) -> None:
        last = len(self.stages) + n_stages
        while len(self.stages) < last:
            progress.stop_if_cancelled()
            if self._finishes:
                self._add_stages_at_once(min(last - len(self.stages), self._stages_a_call))
            else:
                self._add_stage()

    def _requests(self, stage: int) -> list[TreeRequest]:
        rows_key = sample_key(self._seed, stage) if self.settings.subsample < 1 else 0
        return [TreeRequest(k, tree_key(self._seed, stage, k), rows_key) for k in range(self._n_trees)]

    def _add_stages_at_once(self, n_stages: int) -> None:
        """In one compiled call, so that no thread waits for the GIL after each tree."""
        first, started = len(self.stages) + 1, time.perf_counter()
        valid, n_trees = self.validation, self._n_trees
        requests = chain.from_iterable(map(self._requests, range(first, first + n_stages)))
        fitted, outcomes = grow_stages(self._growers, list(requests))
        by_stage = outcomes.reshape(-1, n_trees)
        totals = by_stage[:, 0][["train_loss", "valid_loss", "n_sampled"]].tolist()
        n_leaves = (by_stage["n_splits"].sum(axis=1) + n_trees) / n_trees
        shapes = zip(n_leaves.tolist(), (by_stage["depth"].sum(axis=1) / n_trees).tolist(), strict=True)
        seconds = (time.perf_counter() - started) / len(totals)
        self.stages += [fitted[at : at + n_trees] for at in range(0, len(fitted), n_trees)]
        for (train_loss, valid_loss, n_rows), shape in zip(totals, shapes, strict=True):
            losses = self.train.mean_loss(train_loss), valid.mean_loss(valid_loss) if valid else math.nan
            self.steps.append(Step(*losses, n_rows, *shape, seconds))
        check_finite(self.train.loss, self.steps[-1].train_loss, self.train.max_abs, len(self.stages))

    def _add_stage(self) -> None:
        started, idle = time.perf_counter(), list(self._growers)

        def add_tree(request: TreeRequest) -> tuple[FittedTree, Record]:
            grower = idle.pop()
            (grown,), (outcome,) = grow_stages([grower], [request])
            fitted = self._finish(grown.tree, grower, request.output)
            idle.append(grower)
            return fitted, outcome

        added = map_tasks(add_tree, self._requests(len(self.stages) + 1), len(idle))
        self.stages.append([fitted for fitted, _ in added])
        depths, n_rows = [int(outcome["depth"]) for _, outcome in added], int(added[0][1]["n_sampled"])
        self.steps.append(make_step(self._evaluate(), n_rows, self.stages[-1], depths, started))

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
