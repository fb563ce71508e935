"""The settings of one boosting run, with nothing left open."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoostingSettings:
    """The defaults are the textbook algorithm. The estimators' docs explain each field."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_bins: int = 255
    subsample: float = 1.0
    max_features: float = 1.0
    thin_trees: bool = False  # whether each tree samples about 2.5 sqrt(n) of the n features
    random_thresholds: int = 0
    split_noise: float = 0.0
    vector_leaves: bool = False
    l1_regularization: float = 0.0
    min_split_gain: float = 0.0
    min_child_weight: float = 0.0
    category_l2: float = 0.0
    min_samples_category: int = 0
    lightgbm_rules: bool = False  # for categories, for counting rows, and for a log-link loss's steps
    penalty_factor: float = 1.0  # what the penalties have been multiplied by, to match rescaled weights
    smoothing: float = 0.0  # of several quantiles' losses; with `target_spread`, see `SmoothedQuantiles`
    target_spread: float = 0.0

    @property
    def min_category_rows(self) -> int:
        """A category with fewer rows is too rare to be placed on its own."""
        return min(10, self.min_samples_leaf)


@dataclass(frozen=True)
class Stopping:
    """Stop after `patience` stages in which validation loss has not fallen by more than `tol`."""

    patience: int
    tol: float = 0.0
