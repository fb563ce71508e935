"""A booster whose rows are with a crew. The trees of one stage grow side by side, sharing each exchange."""

import math
import time
from itertools import chain

import numpy as np

from glassfit.dask.boosting.growth import Growth
from glassfit.dask.boosting.shard import Blueprint
from glassfit.dask.boosting.worker_pool import WorkerPool
from glassfit.engines.boosting.booster import Step, check_finite, make_step
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree, depth_of
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import leaves
from glassfit.engines.boosting.tree.quantisation import Precision
from glassfit.engines.boosting.tree.rules import make_rules, tree_key
from glassfit.runtime import progress
from glassfit.runtime.arrays import Floats, Ints

_EXCHANGE_BYTES = 2**25  # of histograms from one worker, unless one for each output is more


class ClusterBooster:
    def __init__(
        self,
        crew: WorkerPool,
        blueprint: Blueprint,
        settings: BoostingSettings,
        precision: Precision,
        max_splits: int,
    ) -> None:
        features, n_outputs = blueprint.features, len(blueprint.base)
        self.crew, self.stages, self._blueprint, self._settings = crew, crew.stages, blueprint, settings
        self.steps: list[Step] = []
        self._directions = np.array(features["direction"])
        self._rules = make_rules(settings, precision, features, blueprint.loss, blueprint.base)
        self._growths = [
            Growth(output, self._rules.copy(), features, max_splits) for output in range(n_outputs)
        ]
        self._most_forks = max(1, _EXCHANGE_BYTES // (16 * int(features["n_bins"].sum()) * n_outputs))
        self._record(0, [], time.perf_counter())

    def advance(self, n_stages: int) -> None:
        for _ in range(n_stages):
            self._add_stage()

    def _add_stage(self) -> None:
        started, trees = time.perf_counter(), self._grow()
        scales = [leaves.scales_for(peaks[None], self._rules) for peaks in self._peaks]
        n_sampled, totals = self.crew.leaf_totals(trees, scales)
        self.crew.finish(list(map(self._fit_leaves, trees, totals, scales)))
        self._record(n_sampled, self.stages[-1], started)

    def _grow(self) -> list[Tree]:
        crew, growths, stage = self.crew, self._growths, len(self.stages) + 1
        for output, growth in enumerate(growths):
            key = tree_key(self._blueprint.seed, stage, output)
            crew.make(growth.plant(key, self._peaks[output]))
        roots = crew.histograms([(output, 0) for output in range(len(growths))])
        for growth, root in zip(growths, roots, strict=True):
            growth.learn_root(root)
        while any(forks := [growth.next_forks(self._most_forks) for growth in growths]):
            progress.stop_if_cancelled()
            for fork, _ in chain(*forks):
                crew.make(fork)
            histograms = crew.histograms([(fork.output, child) for fork, child in chain(*forks)])
            for growth, own in zip(
                growths, np.split(histograms, np.cumsum([*map(len, forks)])), strict=False
            ):
                growth.learn(own)
        return [growth.tree() for growth in growths]

    def _fit_leaves(self, tree: Tree, totals: Ints, scales: Floats) -> FittedTree:
        values, hessians, covers = leaves.solve(totals, scales, self._rules, self._blueprint.loss)
        if self._directions.any():
            leaves.constrain(tree, self._directions, values, hessians)
        return FittedTree(tree, np.ascontiguousarray(values.T * self._settings.learning_rate), covers)

    def _record(self, n_rows: int, fitted: list[FittedTree], started: float) -> None:
        train, validation, self._peaks = self.crew.losses()
        check_finite(self._blueprint.loss, _mean(train), self._peaks, len(self.stages))
        depths = [depth_of(each.tree) for each in fitted]
        self.steps.append(
            make_step(_mean(train), _mean(validation), n_rows, fitted, depths, time.perf_counter() - started)
        )


def _mean(parts: list[tuple[float, float]]) -> float:
    """Sorted first, so that it does not matter which worker had which shard."""
    ordered = sorted(parts)
    return sum(mean * weight for mean, weight in ordered) / sum(w for _, w in ordered) if parts else math.nan
