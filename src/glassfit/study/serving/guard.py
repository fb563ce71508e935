"""The guard on new rows: flags for each row, and notices about the table as a whole.

It counts across batches, so that a table gets the same notices however it is cut up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Flags, Floats, Ints, Matrix
from glassfit.runtime.errors import InputError, collecting_warnings, listing
from glassfit.runtime.keywords import keyword
from glassfit.runtime.storable import storable
from glassfit.study.data.conversion import labels_at
from glassfit.study.data.problem import TEST, Problem
from glassfit.study.evaluation.metrics import metrics_for
from glassfit.study.serving.digests import RowDigests
from glassfit.study.serving.drift import CategoryMonitor, ColumnMonitor, NumberMonitor
from glassfit.study.serving.novelty import NoveltyDetector, fit_novelty_detector
from glassfit.study.serving.ranges import Range, learn_range
from glassfit.study.serving.unknown_words import TextMonitor
from glassfit.study.wording import count
from glassfit.tables.cells import Cells
from glassfit.tables.schema import Schema
from glassfit.tables.text.features import RowTexts
from glassfit.trace.finding import Finding

FEWEST_BLANK_ROWS = 20
_FALSE_ALARM = 0.001  # for a clean table, over all its columns
_RELATED = 1.1  # rows in the cluster of a typical row


@storable("TrainingDomain")
@dataclass(frozen=True, eq=False)
class TrainingDomain:
    """What the training rows covered. `ranges` follows the schema's columns.

    The rest is for monitoring, and a file of the first release has none of it.

    Attributes:
        training, sealed: Digests of the rows that the model learned from, and of the test set if it has not.
        constants: The best constant prediction by each loss that a metric's baseline uses.
    """

    ranges: list[Range]
    novelty: NoveltyDetector | None
    training: RowDigests | None = None
    sealed: RowDigests | None = None
    constants: dict[str, Floats] | None = None


def encoded(schema: Schema, cells: list[Cells]) -> Matrix:
    """The schema's matrix, but with every missing value left missing."""
    values = np.empty((len(cells[0].values), len(cells)), order="F")
    with collecting_warnings():
        for at, (column, own) in enumerate(zip(schema.columns, cells, strict=True)):
            values[:, at] = column.encode(own, [])
    return values


def identifying(schema: Schema, cells: list[Cells]) -> Matrix:
    """What a row's digest is made of: it is `encoded`, with a checksum for each text."""
    values = encoded(schema, cells)
    for at in schema.text_positions:
        values[:, at] = RowTexts.of(schema.columns[at].labels_of(cells[at])).checksums()
    return values


def if_related(clusters: Ints) -> Ints | None:
    """`None` where nearly every row is a cluster of its own."""
    sizes = np.bincount(clusters)
    return clusters if sizes @ sizes > _RELATED * len(clusters) else None


def learn_domain(schema: Schema, problem: Problem, rows: Ints) -> TrainingDomain:
    """The time column has no range: new rows are expected to come later."""

    def cells_of(own: Ints) -> list[Cells]:
        return [cells._replace(values=cells.values[own]) for cells in problem.cells]

    values, time, clusters = (
        encoded(schema, cells_of(rows)),
        problem.design.time,
        if_related(problem.clusters(rows)),
    )
    numeric = [
        at for at, column in enumerate(schema.columns) if column.kind != "category" and column.name != time
    ]
    ranges = [
        learn_range(values[:, at], column.kind == "category", max(1, len(numeric)), clusters)
        for at, column in enumerate(schema.columns)
    ]
    test_rows, task, metadata = problem.design.rows(TEST), problem.task, problem.metadata.take(rows)
    is_sealed = len(test_rows) and test_rows[0] not in rows
    losses = {(loss := metric.baseline_loss or task.loss).name: loss for metric in metrics_for(task)}
    return TrainingDomain(
        ranges,
        fit_novelty_detector(values, numeric, problem.design.seed),
        RowDigests.of(identifying(schema, cells_of(rows)) if schema.text else values),
        RowDigests.of(identifying(schema, cells_of(test_rows))) if is_sealed else None,
        {name: np.asarray(task.baseline(metadata, own)) for name, own in losses.items()},
    )


class Guard:
    def __init__(self, schema: Schema, domain: TrainingDomain, time: str | None) -> None:
        self._schema, self._domain = schema, domain
        self._monitors: list[ColumnMonitor] = []
        vocabularies = {schema.names[text.position]: text.vocabulary for text in schema.text}
        for column, known in zip(schema.columns, domain.ranges, strict=True):
            kind: Callable[..., ColumnMonitor] = ColumnMonitor if column.name == time else NumberMonitor
            if column.is_text:
                kind = partial(TextMonitor, vocabulary=vocabularies[column.name])
            elif column.kind == "category":
                kind = ColumnMonitor if column.content else CategoryMonitor
            self._monitors.append(kind(column, known, _FALSE_ALARM / len(schema.columns)))
        self._n_rows = self.n_far = 0

    def inspect(self, cells: list[Cells], values: Matrix) -> dict[str, Flags]:
        """The flags that some row of this batch raises, each with its rows. `values` is it `encoded`."""
        flags: dict[str, Flags] = {}
        for at, monitor in enumerate(self._monitors):
            raised = monitor.update(cells[at], values[:, at])
            flags |= {f"{kind}:{monitor.column.name}": rows for kind, rows in raised.items() if rows.any()}
        self._n_rows += len(values)
        return flags | self._novel_rows(values, flags)

    def _novel_rows(self, values: Matrix, flags: dict[str, Flags]) -> dict[str, Flags]:
        """Rows that are far from the training rows, though no single column says so."""
        if (novelty := self._domain.novelty) is None:
            return {}
        far, maps = novelty.novel_rows(values)
        for flag, rows in flags.items():
            if flag.startswith("extrapolation:"):
                far &= ~rows
        self.n_far += int(np.count_nonzero(far))
        found = {}
        for at in np.unique(maps[far]).tolist():
            pair = novelty.columns[novelty.pairs[at]] if at >= 0 else []
            names = "+".join(dict.fromkeys(self._schema.names[position] for position in pair))
            found[f"extrapolation:{names}" if names else "extrapolation"] = far & (maps == at)
        return found

    def blank_columns(self) -> list[str]:
        """Those that were never blank in training, and have been blank in every row so far."""
        return [monitor.column.name for monitor in self._monitors if monitor.has_gone_blank]

    def refuse_blank_columns(self) -> None:
        if self._n_rows >= FEWEST_BLANK_ROWS and (blank := self.blank_columns()):
            raise InputError(
                f"Column {listing(blank)} was never blank in training, but is blank in all {self._n_rows:,} "
                f"rows here. Mend the table, or let it through with {keyword('allow_blank', True)}."
            )

    def unknown_words(self) -> list[Finding]:
        return [found for own in self._monitors if isinstance(own, TextMonitor) for found in own.findings()]

    @property
    def has_many_far_rows(self) -> bool:
        return self.n_far >= max(5, 0.1 * self._n_rows)

    def notices(self) -> list[str]:
        found = [notice for monitor in self._monitors for notice in monitor.notices()]
        if self.has_many_far_rows:
            found.append(
                f"{count(self.n_far, 'row is', 'rows are')} inside each column's range but far from the "
                f"training rows; they are flagged as extrapolation."
            )
        return found


def flag_column(flags: dict[str, Flags], n_rows: int) -> pl.Series:
    """Each row's flags joined by semicolons; empty for a row with none."""
    texts, codes = [""], np.zeros(n_rows, np.int64)  # in NumPy, since Polars' threads do not survive a fork
    for flag, rows in flags.items():
        before, inverse = np.unique(codes[rows], return_inverse=True)
        codes[rows] = len(texts) + inverse
        texts += [f"{texts[code]};{flag}" if code else flag for code in before.tolist()]
    return labels_at(texts, codes, pl.String()).alias("flags")
