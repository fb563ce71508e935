"""A booster whose rows are on the workers. The trees of one stage grow together, sharing each round trip."""

import math
import time
from itertools import chain

import numpy as np

from glassfit.dask.boosting.growth import ClusterGrower
from glassfit.dask.boosting.worker_pool import WorkerPool
from glassfit.engines.boosting.booster import Step, check_finite, make_step
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.histogram import histogram_size
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.rules import BoosterSetup, tree_key
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints

_REPLY_BYTES = 2**25  # of histograms from one worker, unless one for each output is more


class ClusterBooster:
    def __init__(self, pool: WorkerPool, setup: BoosterSetup, rules: Record, max_splits: int) -> None:
        features, n_outputs = setup.features, len(setup.base)
        self.pool, self.stages, self._setup, self._rules = pool, pool.stages, setup, rules
        self.steps: list[Step] = []
        self._directions = np.array(features["direction"])
        self._growers = [
            ClusterGrower(output, rules.copy(), features, max_splits) for output in range(n_outputs)
        ]
        self._max_partitions = max(1, _REPLY_BYTES // (16 * histogram_size(features) * n_outputs))
        self._record(0, [], time.perf_counter())

    def advance(self, n_stages: int) -> None:
        for _ in range(n_stages):
            self._add_stage()

    def _add_stage(self) -> None:
        started, trees = time.perf_counter(), self._grow()
        scales = [leaves.scales_for(max_abs[None], self._rules) for max_abs in self._max_abs]
        n_sampled, totals = self.pool.leaf_totals(trees, scales)
        self.pool.finish(list(map(self._fit_leaves, trees, totals, scales)))
        self._record(n_sampled, self.stages[-1], started)

    def _grow(self) -> list[Tree]:
        pool, growers, stage = self.pool, self._growers, len(self.stages) + 1
        for output, grower in enumerate(growers):
            key = tree_key(self._setup.seed, stage, output)
            pool.send(grower.start_tree(key, self._max_abs[output]))
        roots = pool.histograms([(output, 0) for output in range(len(growers))])
        for grower, root in zip(growers, roots, strict=True):
            grower.take_root(root)
        while any(commands := [grower.next_partitions(self._max_partitions) for grower in growers]):
            progress.stop_if_cancelled()
            for command, _ in chain(*commands):
                pool.send(command)
            histograms = pool.histograms([(command.output, child) for command, child in chain(*commands)])
            ends = np.cumsum([*map(len, commands)])
            for grower, own in zip(growers, np.split(histograms, ends[:-1]), strict=True):
                grower.take_histograms(own)
        return [grower.tree() for grower in growers]

    def _fit_leaves(self, tree: Tree, totals: Ints, scales: Floats) -> FittedTree:
        features, loss = self._setup.features, self._setup.loss
        values, hessians, covers = leaves.solve(tree, features, totals, scales, self._rules, loss)
        if self._directions.any():
            leaves.constrain(tree, self._directions, values, hessians)
        return FittedTree(tree, np.ascontiguousarray(values.T * self._setup.settings.learning_rate), covers)

    def _record(self, n_rows: int, fitted: list[FittedTree], started: float) -> None:
        train, validation, self._max_abs = self.pool.losses()
        check_finite(self._setup.loss, _mean(train), self._max_abs, len(self.stages))
        depths = [grower.depth() for grower in self._growers]
        self.steps.append(make_step((_mean(train), _mean(validation)), n_rows, fitted, depths, started))


def _mean(parts: list[tuple[float, float]]) -> float:
    """Sorted first, so that it does not matter which worker had which shard."""
    ordered = sorted(parts)
    return sum(mean * weight for mean, weight in ordered) / sum(w for _, w in ordered) if parts else math.nan
