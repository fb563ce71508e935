"""Held-out rows, and how far a mean over them can be trusted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from glassfit.losses.base import Loss
from glassfit.losses.regression import SquaredError
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.study.postprocess.policy import Policy
from glassfit.tables.metadata import RowMetadata

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows that were each scored by a model that never saw them.

    Attributes:
        rows: Their numbers in the table.
        metadata: Rows of one `group` (an entity, copies, a stretch of time) are not independent evidence.
        overlap: Folds share training rows, so their errors are correlated. This is the factor by which
            that raises the variance (Nadeau and Bengio 2003); 1 for the test of a fixed model.
        repeated: The folds are the same rows again, scored under different seeds.
        positive: The positive one of two classes.
        policy: How their probabilities become decisions; without one, the likeliest class is decided.
        loss: What their predictions are judged by.

    With an exposure, `y` and the predictions are rates, and `weight` includes the exposure.
    """

    rows: Ints
    metadata: RowMetadata
    fold: Ints
    overlap: float = 1.0
    repeated: bool = False
    positive: int | None = None
    policy: Policy | None = None
    loss: Loss = field(default_factory=SquaredError)

    @cached_property
    def _rates(self) -> RowMetadata:
        return self.metadata.per_unit()

    @property
    def y(self) -> Floats:
        return self._rates.target

    @property
    def weight(self) -> Floats:
        return self._rates.weights

    @property
    def predicts_totals(self) -> bool:
        """Whether the predictions are expected counts or amounts, whose sums matter."""
        has_exposure = self.metadata.exposure is not None
        return self.loss.link == "log" or (has_exposure and self.loss == SquaredError())

    @property
    def totals(self) -> "HeldOut":
        """The same rows with each one's total as `y`, and no weight for its exposure."""
        return replace(self, metadata=replace(self.metadata, exposure=None))

    @property
    def cluster(self) -> Ints:
        return np.arange(len(self.y)) if self.metadata.group is None else self.metadata.group

    @cached_property
    def labels(self) -> Ints:
        return self.y.astype(np.int64)

    def decide(self, probabilities: Floats) -> tuple[Ints, Flags]:
        """Each row's class, and whether it goes to review instead."""
        if self.policy is None:
            return probabilities.argmax(axis=1), np.zeros(len(probabilities), bool)
        return self.policy.decide(probabilities)

    def by_fold(self) -> list[Ints]:
        return [np.flatnonzero(self.fold == fold) for fold in np.unique(self.fold)]

    def cross_parts(self) -> list[tuple[Ints, Ints]]:
        """Rows to learn a correction from, and other rows to check it on; each row is checked once."""
        part = self.fold if np.ptp(self.fold) else np.unique(self.cluster, return_inverse=True)[1] % 3
        if not np.ptp(part):
            part = np.arange(len(part)) % 3
        return [(np.flatnonzero(part != own), np.flatnonzero(part == own)) for own in np.unique(part)]

    def part(self, at: NDArray[Any]) -> "HeldOut":
        return replace(self, rows=self.rows[at], metadata=self.metadata.take(at), fold=self.fold[at])

    def for_seeds(self, n_seeds: int) -> "HeldOut":
        tiled = self.part(np.tile(np.arange(len(self.y)), n_seeds))
        return replace(tiled, fold=np.repeat(np.arange(n_seeds), len(self.y)), repeated=True)

    def mean(self, values: NDArray[Any]) -> float:
        return self._rates.mean(values)

    def margin(self, values: Floats, level: float = LEVEL) -> float:
        """Half the width of the interval for the mean of `values`.

        The rows show the variance that comes from sampling, with many degrees of freedom. Where the
        folds differ by more than that explains, the fits themselves are unsteady: the excess is
        added, with the few degrees of freedom that the folds have.
        """
        terms = self.weight * (values - self.mean(values)) / self.weight.sum()
        unit = float(np.abs(terms).max())
        if unit == 0:
            return 0.0 if len(terms) > 1 else np.inf
        sampling, n_clusters = _variance_of_sum(terms / unit, self.cluster)
        if n_clusters < 2:
            return np.inf
        between_folds, n_folds = _variance_of_sum(terms / unit, self.fold)
        square = self.overlap * sampling * _quantile(n_clusters, level) ** 2
        if (excess := between_folds - (0.0 if self.repeated else sampling)) > 0:
            square += excess * _quantile(n_folds, level) ** 2
        return unit * float(np.sqrt(square))


def _variance_of_sum(terms: Floats, part: Ints) -> tuple[float, int]:
    n_parts = int(np.count_nonzero(np.bincount(part)))
    totals = np.bincount(part, terms)
    return float(np.sum(totals**2)) * n_parts / (n_parts - 1) if n_parts > 1 else 0.0, n_parts


def _quantile(n_parts: int, level: float) -> float:
    return float(stdtrit(n_parts - 1, (1 + level) / 2))
