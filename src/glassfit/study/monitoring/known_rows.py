"""Which rows of a table the model has learned from. They are no evidence of how it does on new ones."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Flags, Matrix
from glassfit.study.data.conversion import series_of
from glassfit.study.data.source import column_digest
from glassfit.study.serving.digests import RowDigests, row_hashes
from glassfit.study.serving.drift import chance_of
from glassfit.study.wording import count
from glassfit.tables.cells import Cells
from glassfit.trace.finding import Finding

if TYPE_CHECKING:
    from glassfit.study.study import Study

# Shares of the training rows that repeat another, which is how often a new row will by coincidence.
_RARELY, _OFTEN = 0.05, 0.35
_LEVEL = 1e-4


class KnownRows:
    """Marks rows batch by batch. Only the whole table shows whether the marks are more than coincidence."""

    def __init__(self) -> None:
        self.n_rows = self.n_marked = self.n_sealed = 0

    def mark(self, cells: list[Cells], values: Matrix) -> Flags:
        raise NotImplementedError

    def are_from_training(self) -> bool:
        raise NotImplementedError

    def not_run(self) -> dict[str, str]:
        raise NotImplementedError

    def findings(self) -> list[Finding]:
        if not self.are_from_training():
            return self._on_sealed_rows()
        n_new = self.n_rows - self.n_marked
        which = f"{self.n_marked:,} of the {self.n_rows:,} rows" if n_new else "Every row"
        message = (
            f"{which} {'has' if self.n_marked == 1 or not n_new else 'have'} the inputs of a row that the "
            f"model learned from. Such rows are left out of every figure."
        )
        remedy = "Give rows that came after training: those that a model has seen flatter it."
        evidence = {"rows": self.n_marked, "new_rows": n_new}
        severity = "info" if n_new else "warning"
        return [Finding("training-rows", severity, message, remedy, (), evidence), *self._on_sealed_rows()]  # type: ignore[arg-type]

    def _on_sealed_rows(self) -> list[Finding]:
        if not self.n_sealed:
            return []
        message = (
            f"{count(self.n_sealed, 'row is', 'rows are')} from the study's sealed test set. The model has "
            f"not learned from them, so they are judged; but they are as old as the training rows."
        )
        remedy = "Count this as a look at the test set if it has outcomes: the model file does not."
        return [Finding("sealed-rows", "info", message, remedy, (), {"rows": self.n_sealed})]


class KnownByDigest(KnownRows):
    def __init__(self, training: RowDigests, sealed: RowDigests | None) -> None:
        super().__init__()
        self._training, self._sealed, self._n_like_sealed = training, sealed, 0

    def mark(self, cells: list[Cells], values: Matrix) -> Flags:
        hashes = row_hashes(values)
        marked = self._training.holds(hashes)
        self.n_rows, self.n_marked = self.n_rows + len(values), self.n_marked + int(marked.sum())
        if self._sealed is not None:
            self._n_like_sealed += int(np.count_nonzero(self._sealed.holds(hashes) & ~marked))
            self.n_sealed = self._n_like_sealed * self._is_beyond_chance(self._n_like_sealed)
        return marked

    def _is_beyond_chance(self, n_matched: int) -> bool:
        if not (n_repeated := self._training.n_repeated):
            return n_matched > 0
        return chance_of(n_matched, self.n_rows, n_repeated, len(self._training.gaps)) < _LEVEL

    def are_from_training(self) -> bool:
        """Where coincidences are rare, to leave them out as well does no harm."""
        if (usual := self._training.repeated_share) <= _RARELY:
            return self.n_marked > 0
        return self.n_marked > (usual + _RARELY) * self.n_rows and self._is_beyond_chance(self.n_marked)

    def not_run(self) -> dict[str, str]:
        if self.are_from_training() or not self.n_marked:
            return {}
        return {
            "training-rows": f"{self._training.repeated_share:.0%} of the training rows have the inputs of "
            f"another, so the {count(self.n_marked, 'row')} here with such inputs may be new, and count as "
            "new."
        }


class KnownByPosition(KnownRows):
    """Where digests cannot tell, a study still knows its own table: alone, or with rows added at the end."""

    def __init__(self, study: "Study", reason: str) -> None:
        super().__init__()
        self._reason = reason
        self._names, self._fingerprint = study.features, study._source.fingerprint
        self._is_training = np.zeros(study._source.n_rows, bool)
        self._is_training[study.training_rows] = True
        self._n_unlearned = int(np.count_nonzero(~self._is_training[study.test_rows]))
        self._start: list[pl.DataFrame] = []
        self._is_same = False

    def mark(self, cells: list[Cells], values: Matrix) -> Flags:
        own = self._is_training[self.n_rows : self.n_rows + len(values)]
        self.n_rows, self.n_marked = self.n_rows + len(values), self.n_marked + int(own.sum())
        if len(own):
            first = (column._replace(values=column.values[: len(own)]) for column in cells)
            self._start.append(pl.DataFrame(list(map(series_of, self._names, first))))
        if self._start and self.n_rows >= len(self._is_training):
            table, self._start = pl.concat(self._start, how="vertical_relaxed"), []
            self._is_same = all(column_digest(each) == self._fingerprint.get(each.name) for each in table)
            self.n_sealed = self._n_unlearned * self._is_same
        return np.pad(own, (0, len(values) - len(own)))

    def are_from_training(self) -> bool:
        return self._is_same

    def not_run(self) -> dict[str, str]:
        known = "so it knows them only in a table that begins with its own. Any others count as new."
        return {"training-rows": f"{self._reason}, {known}"}


def known_rows(study: "Study") -> KnownRows:
    if (training := study._domain.training) is None:
        return KnownByPosition(study, "This study was saved without digests of its rows")
    if training.repeated_share > _OFTEN:  # to leave out every match would keep only the unusual rows
        return KnownByPosition(study, "Many of this study's rows have the same inputs")
    return KnownByDigest(training, study._domain.sealed)
