"""The rules are a fit's settings as the loops read them, and what changes from one tree to the next.

`l2` and `min_hessian` are on the current tree's quantised scale. `leaf_l2` and `leaf_min_hessian` are the
same in the loss's own units.
"""

import math
from typing import NamedTuple

from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.quantisation import plan_precision
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.sampling import sample_limit
from glassfit.losses.base import Loss
from glassfit.losses.choosing import is_built_in
from glassfit.losses.regression import KinkedLoss, LogMeanLoss, Poisson, SquaredError
from glassfit.runtime.arrays import Floats, aligned
from glassfit.runtime.hashing import stream
from glassfit.runtime.jit.compile import inline

_MIN_HESSIAN = 1e-3  # in a leaf; a Newton step from less is mostly noise


class BoosterSetup(NamedTuple):
    """What a booster is given besides its rows. `base` is the starting raw score of each output."""

    features: Record
    base: Floats
    loss: Loss
    settings: BoostingSettings
    seed: int
    mean_exposure: float | None = None


def split_limit(settings: BoostingSettings, n_rows: int, total_weight: float) -> int:
    by_size = min(n_rows, math.ceil((total_weight + n_rows / 16) / settings.min_samples_leaf))
    by_depth = 2 ** min(settings.max_depth or 40, 40)
    return int(max(2, min(by_size, settings.max_leaf_nodes or by_size, by_depth))) - 1


def _hessian_unit(setup: BoosterSetup) -> float:
    """A hessian that carries the target's unit needs a floor in that unit."""
    if isinstance(loss := setup.loss, LogMeanLoss):
        typical = math.exp((2 - loss.power) * setup.base[0]) * (setup.mean_exposure or 1.0)
        return min(typical, 1.0) if isinstance(loss, Poisson) else typical
    return 1.0 if is_built_in(loss) else 1e-9


def _feature_counts(settings: BoostingSettings, n_features: int) -> tuple[int, int]:
    """How many features a tree may use, and how many of those each of its splits."""
    if settings.thin_trees:
        n_in_tree = min(n_features, math.ceil(max(2.5 * math.sqrt(n_features), 0.35 * n_features)))
        return n_in_tree, n_in_tree
    # Half of the feature sampling is done once a tree, where it saves histograms, and half at each split.
    n_per_split = math.ceil(settings.max_features * n_features)
    return max(n_per_split, round(math.sqrt(settings.max_features) * n_features)), n_per_split


def make_rules(setup: BoosterSetup, n_rows: int, total_weight: float, weights: str) -> Record:
    """An array of one record. Each tree then sets its `key`, `sample_key` and `output`."""
    features, _, loss, settings, _, mean_exposure = setup
    constant_hessian = isinstance(loss, SquaredError | KinkedLoss) and mean_exposure is None
    precision = plan_precision(n_rows, total_weight, weights, constant_hessian, settings)
    n_in_tree, n_per_split = _feature_counts(settings, len(features))
    values = precision | {
        "max_leaves": settings.max_leaf_nodes or -1,
        "max_depth": settings.max_depth or 2**62,
        "min_count": settings.min_samples_leaf * precision["count_scale"],
        "min_category_count": settings.min_category_rows * precision["count_scale"],
        "count_cap": settings.min_samples_leaf,
        "constrained": features["direction"].any(),
        "n_in_tree": n_in_tree,
        "n_per_split": n_per_split,
        "n_thresholds": settings.random_thresholds,
        "split_noise": settings.split_noise,
        "sample_limit": sample_limit(settings.subsample),
        "rate": settings.learning_rate,
        "leaf_l2": settings.l2_regularization,
        "leaf_min_hessian": _MIN_HESSIAN * _hessian_unit(setup),
        "power": loss.power if isinstance(loss, LogMeanLoss) else 0.0,
    }
    rules = aligned((1,), records.RULES)
    for name, value in values.items():
        rules[name] = value
    return rules


def tree_key(seed: int, stage: int, output: int) -> int:
    return stream(seed, f"tree {output}", stage) >> 1


@inline
def _scale(levels: float, largest: float) -> float:
    return levels / largest if largest > 1e-290 else 1.0


@inline
def begin_tree(rules: Record, max_abs: Floats) -> None:
    """Set the scales from the largest gradient and hessian. `gain_unit` turns quantised gains into loss."""
    # One tree in four still tries every cut, so that a sharp step is found exactly.
    rules.random_thresholds = rules.n_thresholds if rules.key % 4 else 0
    rules.gradient_scale = gradient_scale = _scale(rules.gradient_levels, max_abs[0])
    rules.hessian_scale = hessian_scale = _scale(rules.hessian_levels, max_abs[1])
    rules.l2 = rules.leaf_l2 * hessian_scale * rules.weight_scale
    rules.min_hessian = max(0.5, rules.leaf_min_hessian * hessian_scale * rules.weight_scale)
    rules.gain_unit = hessian_scale / gradient_scale / gradient_scale / rules.weight_scale / 2
