"""The rules are a fit's settings as the loops read them, and what changes from one tree to the next.

`l1`, `l2`, `category_l2`, `min_hessian` and `min_gain` are on the current tree's quantised scale. They come
from the `leaf_` fields, `min_child_weight` and `min_split_gain`, which are in the loss's own units.
"""

import math
from typing import NamedTuple

from glassfit.engines.boosting.features.interactions import UNCONSTRAINED
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.engines.boosting.tree import records
from glassfit.engines.boosting.tree.quantisation import plan_precision
from glassfit.engines.boosting.tree.records import Record
from glassfit.engines.boosting.tree.sampling import sample_limit
from glassfit.losses.base import Loss
from glassfit.losses.choosing import is_built_in
from glassfit.losses.regression import KinkedLoss, LogMeanLoss, PinballLoss, SquaredError
from glassfit.runtime.arrays import Floats, Ints, aligned
from glassfit.runtime.hashing import stream
from glassfit.runtime.jit.compile import inline

_MIN_HESSIAN = 1e-3  # in a leaf; a Newton step from less is mostly noise
_SPREAD_SHARE = 0.35  # of the trees for several quantiles, those that move them apart; see `sketch`


class BoosterSetup(NamedTuple):
    """What a booster is given besides its rows. `base` is the starting raw score of each output."""

    features: Record
    base: Floats
    loss: Loss
    settings: BoostingSettings
    seed: int
    mean_exposure: float | None = None
    feature_groups: Ints = UNCONSTRAINED


def split_limit(settings: BoostingSettings, n_rows: int, total_weight: float) -> int:
    by_size = min(n_rows, math.ceil((total_weight + n_rows / 16) / settings.min_samples_leaf))
    by_size = n_rows if settings.lightgbm_rules else by_size
    by_depth = 2 ** min(settings.max_depth or 40, 40)
    return int(max(2, min(by_size, settings.max_leaf_nodes or by_size, by_depth))) - 1


def _hessian_unit(setup: BoosterSetup) -> float:
    """A hessian that carries the target's unit needs a floor in that unit."""
    if isinstance(loss := setup.loss, LogMeanLoss):
        typical = math.exp((2 - loss.power) * setup.base[0]) * (setup.mean_exposure or 1.0)
        return min(typical, 1.0) if loss.power == 1 else typical
    return 1.0 if is_built_in(loss) else 1e-9


def _feature_counts(settings: BoostingSettings, n_features: int) -> tuple[int, int]:
    """How many features a tree may use, and how many of those each of its splits."""
    if settings.thin_trees:
        n_in_tree = min(n_features, math.ceil(max(2.5 * math.sqrt(n_features), 0.35 * n_features)))
        return n_in_tree, n_in_tree
    # Half of the feature sampling is done once a tree, where it saves histograms, and half at each split.
    n_per_split = math.ceil(settings.max_features * n_features)
    return max(n_per_split, round(math.sqrt(settings.max_features) * n_features)), n_per_split


def _row_limits(settings: BoostingSettings, count_scale: float, alike: bool) -> dict[str, float]:
    """A row counts by its weight. LightGBM counts it once, and estimates a side's rows from its hessians,
    which is exact if those are all `alike`."""
    least, of_category = (
        settings.min_samples_leaf,
        max(settings.min_samples_leaf, settings.min_samples_category),
    )
    limits = {"min_count": least * count_scale, "min_parent_count": 2 * least * count_scale}
    if not settings.lightgbm_rules:
        limits |= {"count_cap": of_category, "min_category_side": of_category * count_scale}
        return limits | {"min_category_count": settings.min_category_rows * count_scale}
    limits |= {"lightgbm_rules": True, "count_floor": 1, "count_cap": 1}
    limits |= {"min_estimated_rows": least, "min_category_step": settings.min_samples_category}
    return limits if alike else limits | {"estimates_rows": True, "min_count": 1}


def make_rules(setup: BoosterSetup, n_rows: int, total_weight: float, weights: str) -> Record:
    """An array of one record. Each tree then sets its `key`, `sample_key` and `output`."""
    features, loss, settings = setup.features, setup.loss, setup.settings
    constant_hessian = isinstance(loss, SquaredError | KinkedLoss) and setup.mean_exposure is None
    precision = plan_precision(n_rows, total_weight, weights, constant_hessian, settings)
    n_in_tree, n_per_split = _feature_counts(settings, len(features))
    values = precision | {
        "max_leaves": settings.max_leaf_nodes or -1,
        "max_depth": settings.max_depth or 2**62,
        **_row_limits(settings, precision["count_scale"], constant_hessian and weights == "none"),
        "constrained": features["direction"].any() or settings.l1_regularization > 0,
        "n_in_tree": n_in_tree,
        "n_per_split": n_per_split,
        "n_thresholds": settings.random_thresholds,
        "split_noise": settings.split_noise,
        "sample_limit": sample_limit(settings.subsample),
        "rate": settings.learning_rate,
        "penalty_factor": settings.penalty_factor,
        "leaf_l2": settings.l2_regularization,
        "leaf_l1": settings.l1_regularization,
        "leaf_category_l2": settings.category_l2,
        "min_child_weight": settings.min_child_weight,
        "min_split_gain": settings.min_split_gain,
        "spread_share": _SPREAD_SHARE if loss.link == "sort" else 0.0,
        "leaf_min_hessian": _MIN_HESSIAN * _hessian_unit(setup),
        "quantile": loss.quantile if isinstance(loss, PinballLoss) else 0.0,
        "power": loss.power if isinstance(loss, LogMeanLoss) and not settings.lightgbm_rules else 0.0,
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
    rules.hessian_unit = hessian_scale * rules.weight_scale * rules.penalty_factor
    rules.l2 = rules.leaf_l2 * hessian_scale * rules.weight_scale
    rules.l1 = rules.leaf_l1 * gradient_scale * rules.weight_scale
    rules.category_l2 = rules.leaf_category_l2 * hessian_scale * rules.weight_scale
    least = max(rules.leaf_min_hessian, rules.min_child_weight)
    rules.min_hessian = max(0.5, least * hessian_scale * rules.weight_scale)
    rules.gain_unit = hessian_scale / gradient_scale / gradient_scale / rules.weight_scale / 2
    rules.min_gain = rules.min_split_gain / 2 / rules.gain_unit if rules.min_split_gain else 0.0
