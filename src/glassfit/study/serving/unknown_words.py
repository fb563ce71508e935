"""The guard on a column of text: rows whose words the model mostly does not know, as in another language."""

import numpy as np

from glassfit.runtime.arrays import Flags, Floats
from glassfit.study.serving.drift import ColumnMonitor, chance_of
from glassfit.study.serving.ranges import Range
from glassfit.tables.cells import Cells
from glassfit.tables.columns import Column
from glassfit.tables.text.features import RowTexts
from glassfit.tables.text.vocabulary import Vocabulary
from glassfit.trace.finding import Finding

_OPEN_ENDED = 0.01  # where more of the training rows were so, one such row is no surprise
_BLOCK_TEXTS = 4096


def mostly_unknown(vocabulary: Vocabulary, texts: RowTexts) -> Flags:
    distinct, codes = texts
    blocks = (
        distinct[first : first + _BLOCK_TEXTS] for first in range(0, max(1, len(distinct)), _BLOCK_TEXTS)
    )
    return np.concatenate([vocabulary.are_mostly_unknown(vocabulary.split(block)) for block in blocks])[codes]


class TextMonitor(ColumnMonitor):
    def __init__(self, column: Column, known: Range, level: float, vocabulary: Vocabulary) -> None:
        super().__init__(column, known, level)
        self._vocabulary, self._n_unknown, self._has_text = vocabulary, 0, False
        self._usual = vocabulary.n_unusual / max(1, vocabulary.n_rows)

    def update(self, cells: Cells, values: Floats) -> dict[str, Flags]:
        texts = RowTexts.of(self.column.labels_of(cells))
        self._has_text = self._has_text or any(map(str.strip, texts.distinct))
        unknown = mostly_unknown(self._vocabulary, texts)
        self._n_unknown += int(np.count_nonzero(unknown))
        flags = super().update(cells, values)
        return flags | {"unknown-words": unknown} if self._usual <= _OPEN_ENDED or self._drifts() else flags

    @property
    def has_gone_blank(self) -> bool:
        return not self.column.has_missing and not self._has_text

    def _drifts(self) -> bool:
        n_rows, known = self._n_values + self._n_missing, self._vocabulary
        if 2 * self._n_unknown > n_rows and self._usual <= _OPEN_ENDED:
            return True
        usual = round(known.n_rows * min(2 * self._usual, (1 + self._usual) / 2)) + 1
        return chance_of(self._n_unknown, n_rows, usual, known.n_rows) < self._level

    def findings(self) -> list[Finding]:
        if not self._drifts():
            return []
        name, n_rows = self.column.name, self._n_values + self._n_missing
        message = (
            f"Column {name!r} is mostly unknown words in {self._n_unknown:,} of {n_rows:,} rows, "
            f"against {self._usual:.1%} in training."
        )
        remedy, evidence = "Check its language and its encoding.", {"share": self._n_unknown / n_rows}
        return [Finding("unknown-words", "warning", message, remedy, (name,), evidence)]

    def notices(self) -> list[str]:
        return [f"{own.message} {own.remedy}" for own in self.findings()] + super().notices()
