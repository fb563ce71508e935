"""A warm start grows more stages on the scores of an earlier forest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassfit.engines.boosting.booster import Step
from glassfit.engines.boosting.features.binned import Features
from glassfit.engines.boosting.features.derived import CategoryLookup, Projection, compute_derived
from glassfit.engines.boosting.model.forest import Forest
from glassfit.engines.boosting.problem import BoostingProblem, training_values
from glassfit.engines.boosting.scores import Dataset
from glassfit.engines.boosting.settings import BoostingSettings
from glassfit.runtime.arrays import Bytes, Flags, Ints
from glassfit.trace.record import Trace


class Inherited(NamedTuple):
    """How much of a forest does not come from its latest rows and settings.

    Attributes:
        n_stages: The first stages, which other rows or other settings grew.
        n_foreign: The first of those, which never saw these rows.
        n_derived: The first derived features, which were learned from other rows.
    """

    n_stages: int = 0
    n_foreign: int = 0
    n_derived: int = 0

    @classmethod
    def of(cls, trace: Trace) -> "Inherited":
        return cls(*trace.details.get("inherited", ()))


class Earlier(NamedTuple):
    """The fit that a warm start continues. `inherited` is as seen from the rows and settings of now."""

    forest: Forest
    trace: Trace
    inherited: Inherited

    @property
    def steps(self) -> list[Step]:
        names = [name for name in Step._fields if name in self.trace.history]
        columns = [self.trace.history[name][: self.forest.n_stages + 1].tolist() for name in names]
        return [Step(*row) for row in zip(*columns, strict=True)]

    def under(self, rows: Dataset, n_threads: int, n_stages: int | None = None) -> Dataset:
        """The rows, starting from the forest's predictions."""
        return rows._replace(margin=self.forest.predict_raw(rows.values, rows.margin, n_threads, n_stages))

    def for_validation(self, problem: BoostingProblem) -> BoostingProblem:
        """What trials and validation runs solve: it starts from the stages that never saw their rows."""
        if not (n_stages := self.inherited.n_foreign):
            return problem
        rows = self.under(problem.rows, problem.n_threads, n_stages)
        return replace(problem, rows=rows, earlier_base=self.forest.base, earlier_stages=n_stages)

    def continuing(self, problem: BoostingProblem) -> BoostingProblem:
        """The problem from the whole forest's scores: on its own rows, those that training left."""
        forest, rows, numbers = self.forest, problem.rows, np.arange(len(problem.rows.target))
        codes = training_codes(forest, self.trace, self.inherited, problem, numbers)
        if codes is None:
            rows = self.under(rows, problem.n_threads)
        else:
            raw = forest.start(len(numbers), rows.margin)
            forest.add_stages(codes, raw, 0, forest.n_stages)
            rows = rows._replace(margin=raw)
        return replace(problem, rows=rows, earlier_base=forest.base, earlier_stages=forest.n_stages)

    def before(self, settings: BoostingSettings, held_out: Bytes | None) -> "Earlier":
        """The same, knowing how the next stages will grow and which rows they will leave out."""
        forest, inherited = self.forest, self.inherited
        if not np.array_equal(self.trace.details.get("held_out", ()), () if held_out is None else held_out):
            inherited = inherited._replace(n_stages=forest.n_stages, n_derived=len(forest.derived))
        if not self.grew_by(settings):
            inherited = inherited._replace(n_stages=forest.n_stages)
        return self._replace(inherited=inherited)

    def grew_by(self, settings: BoostingSettings) -> bool:
        then = BoostingSettings(**self.trace.details["settings"])
        return replace(then, n_estimators=settings.n_estimators) == settings


def trained_rows(trace: Trace, n_rows: int) -> Flags:
    """All rows, unless some were held out for early stopping and there was no refit."""
    held_out = trace.details.get("held_out")
    return np.ones(n_rows, bool) if held_out is None else np.unpackbits(held_out, count=n_rows) == 0


def training_codes(
    forest: Forest, trace: Trace, inherited: Inherited, problem: BoostingProblem, rows: Ints
) -> Bytes | None:
    """Some rows' codes as training saw them, if a row's own target was kept out of a feature."""
    first = inherited.n_derived
    if not any(isinstance(feature, CategoryLookup | Projection) for feature in forest.derived[first:]):
        return None
    trained = trained_rows(trace, len(problem.rows.target))
    values, is_own = problem.rows.values[rows], trained[rows]
    own = training_values(forest.derived[first:], problem.on_rows(np.flatnonzero(trained)))
    derived = compute_derived(forest.derived, values)
    derived[is_own, first:] = own[np.cumsum(trained)[rows[is_own]] - 1]
    features = Features(problem.columns, list(forest.binnings), list(forest.derived))
    return features.encode(values, problem.n_threads, derived)
