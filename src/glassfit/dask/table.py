"""A table on a cluster. It is read afresh for each pass, so that workers keep only what a fit needs."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.delayed import Delayed
from distributed import Future
from sklearn.base import is_classifier

from glassfit.dask.reader import Part, PartPlacement, Reader
from glassfit.dask.statistics import StatsRequest, TableStatistics, ValueStats, collect_stats
from glassfit.dask.tasks import Tasks
from glassfit.engines.reduction import add
from glassfit.estimators.base import EXPOSURE_KEY, TARGET_KEY, WEIGHT_KEY, Estimator
from glassfit.estimators.task import REGRESSION, Task
from glassfit.estimators.training import Training, rescaling_choices, with_classes_checked
from glassfit.runtime import progress
from glassfit.runtime.errors import DataWarning, InputError, warn
from glassfit.runtime.sums import exact_sum
from glassfit.runtime.threads import thread_count
from glassfit.tables.dtypes.inference import centre_rows, complete_schema, is_auto
from glassfit.tables.metadata import RowMetadata
from glassfit.tables.summary import MatrixSummary


@dataclass
class ClusterTable:
    """`parts` and `places` leave out the partitions that have no rows to fit."""

    tasks: Tasks
    parts: list[Delayed]
    places: list[PartPlacement]
    sizes: list[int]
    reader: Reader
    contents: ValueStats
    weight_factor: float

    @classmethod
    def open(
        cls,
        tasks: Tasks,
        parts: list[Delayed],
        estimator: Estimator,
        name: str,
        like: "ClusterTable | None" = None,
    ) -> "ClusterTable":
        """The first pass. A table `like` another has that one's columns and classes."""
        progress.report("Counting the rows", 0, 1)
        categorical = None if like else getattr(estimator, "categorical_features", None)
        request = StatsRequest(name, is_classifier(estimator), categorical, learns=like is None)
        stats: TableStatistics = tasks.total(tasks.map(partial(collect_stats, request), parts), operator.add)
        if stats.error:
            raise stats.error
        if (contents := stats.contents) is None:
            if sum(stats.lengths):
                raise InputError("Every sample weight is zero; at least one must be positive.")
            raise InputError("X_val has no rows." if like else "The table is empty: it has no rows.")
        warn(DataWarning, [*contents.notices, *(line for seen in contents.columns for line in seen.notices)])

        factor = max(1.0, float(sum(stats.n_kept) / contents.total_weight))
        weighted = None if (contents.weight_range * factor == 1).all() else factor
        if like:
            reader = replace(like.reader, target_name=name, weight_factor=weighted)
        else:
            task = Task(contents.targets) if request.classifies else REGRESSION
            owner = type(estimator).__name__
            schema = contents.schema(finds_text=is_auto(estimator.text_features))
            reader = Reader(schema, owner, estimator._allows_infinity, name, task, weighted)
        starts = accumulate(stats.lengths, initial=0), stats.lengths, accumulate(stats.n_kept, initial=0)
        places, used = list(map(PartPlacement, *starts)), np.flatnonzero(stats.n_kept).tolist()
        parts, places = [parts[at] for at in used], [places[at] for at in used]
        return cls(tasks, parts, places, [stats.n_kept[at] for at in used], reader, contents, factor)

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def _map(self, function: Callable[..., Any], own: Sequence[tuple[Any, ...]] | None) -> list[Future]:
        own = own or [()] * len(self.places)
        arguments = [(place, *mine) for place, mine in zip(self.places, own, strict=True)]
        return self.tasks.map(partial(self.reader.apply, function), self.parts, arguments)

    def total(self, function: Callable[[Part], Any]) -> Any:
        """One pass: the sum of `function(part)`, in which lists join and tuples add by position."""
        digests, result = self.tasks.total(self._map(partial(_with_digest, function), None), add)
        self.places = [
            place._replace(digest=digest) for place, digest in zip(self.places, digests, strict=True)
        ]
        return result

    def hold(
        self, function: Callable[..., Any], own: Sequence[tuple[Any, ...]] | None = None
    ) -> list[Future]:
        """One pass, after which the workers keep each `function(part, *own[k])`."""
        progress.report("Loading the rows", 0, 1)
        return self.tasks.wait_for(self._map(function, own))

    def learn(self, estimator: Estimator, seed: int, measure: Callable[[Part], Any]) -> tuple[Training, Any]:
        """The second pass: a `Training` without rows, and the sum of `measure(part)`.

        In place of rows it has a target and a weight for each class: that class, and its whole weight.
        """
        progress.report("Measuring the columns", 0, 1)
        task, columns = self.reader.task, list(self.reader.schema.columns)
        n_classes = task.n_classes
        placeholders = np.empty((0, len(columns))), RowMetadata(np.arange(float(n_classes)))
        n_threads = thread_count(estimator.n_jobs)
        training = Training(self.reader.schema, *placeholders, None, task, seed, n_threads)
        class_weight = getattr(estimator, "class_weight", None)
        if class_weight is not None:
            totals = self.total(partial(_class_totals, n_classes)).astype(np.float64)
            training = with_classes_checked(training.weighted(totals), class_weight)
            self.reader = replace(self.reader, class_factors=training.class_factors)

        seen, samples, totals, measured = self.total(partial(_profile, self.n_rows, n_classes, measure))
        seen, totals = MatrixSummary(*seen), totals.astype(np.float64)
        if n_classes and class_weight is None:
            training = with_classes_checked(training.weighted(totals), None)
        own = MatrixSummary(*(counts[: len(columns)] for counts in seen))
        schema = complete_schema(self.reader.schema, own, np.concatenate(samples))
        self.reader = replace(self.reader, schema=schema)
        keys = [*schema.names, TARGET_KEY, *[WEIGHT_KEY] * (self.reader.weight_factor is not None)]
        keys += [EXPOSURE_KEY] * self.contents.has_exposure
        training = replace(training.weighted(totals), schema=schema, fingerprint=seen.fingerprint(keys))
        return replace(training, choices=rescaling_choices(self.weight_factor)), measured


def _with_digest(function: Callable[[Part], Any], part: Part) -> tuple[list[int], Any]:
    return [part.digest], function(part)


def _class_totals(n_classes: int, part: Part) -> Any:
    """Each class's exact weight, as an array of Python numbers."""
    if not n_classes:
        return np.empty(0, object)
    if part.weight is None:
        return np.bincount(part.target.astype(np.intp), minlength=n_classes).astype(object)
    return np.array([exact_sum(part.weight[part.target == label]) for label in range(n_classes)], object)


def _profile(n_rows: int, n_classes: int, measure: Callable[[Part], Any], part: Part) -> tuple[Any, ...]:
    sample = part.take(centre_rows(n_rows))
    return np.array(part.seen), [sample], _class_totals(n_classes, part), measure(part)
