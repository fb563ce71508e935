"""Slices: the score, and the intervals' coverage, within each value of a column."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.keywords import keyword
from glassfit.study.data.problem import Problem
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import Metric
from glassfit.study.evaluation.uncertainty import mean_interval
from glassfit.study.wording import value_text
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import Column, as_category
from glassfit.trace.finding import Finding

FEWEST_ROWS = 30  # in a slice that anything is concluded from
_FEW_VALUES = 12
_MOST_VALUES = 50
_MOST_COLUMNS = 6
_COVERAGE_GAP = 0.05
_COLUMNS = pl.Schema(
    {"column": pl.String, "value": pl.String, "rows": pl.Int64, "score": pl.Float64, "coverage": pl.Float64}
)


class Slice(NamedTuple):
    """`at` has positions among the held-out rows."""

    column: str
    value: str
    at: Ints


def slice_columns(problem: Problem) -> list[str]:
    """Those the user named; or else inputs with few values, and then numbers by quarter."""
    if problem.design.slices:
        return problem.design.slices
    sizes = {
        name: len(cells.labels) if cells.kind == "category" else problem.table[name].head(10_000).n_unique()
        for name, cells in zip(problem.design.features, problem.cells, strict=True)
    }
    text = {name for name, cells in zip(sizes, problem.cells, strict=True) if cells.kind == "category"}
    fitting = [name for name, size in sizes.items() if size <= _FEW_VALUES or name not in text]
    return sorted(fitting, key=lambda name: (name not in text, sizes[name] > _FEW_VALUES))[:_MOST_COLUMNS]


def find_slices(
    problem: Problem, held: HeldOut, columns: list[str] | None = None, n_bins: int = 4
) -> list[Slice]:
    return [
        Slice(name, value, at)
        for name in (slice_columns(problem) if columns is None else columns)
        for value, at in _parts(polars_cells(problem.table[name], name), held.rows, n_bins)
        if len(at)
    ]


def _parts(cells: Cells, rows: Ints, n_bins: int) -> Iterator[tuple[str, Ints]]:
    if cells.kind != "category":
        cells = _binned(cells, n_bins) if len(np.unique(cells.values)) > _FEW_VALUES else as_category(cells)
        order = list(range(len(cells.labels)))
    else:
        order = sorted(range(len(cells.labels)), key=cells.labels.__getitem__)
    codes = cells.values[rows]
    counts = np.bincount(codes[codes >= 0], minlength=1)
    common = set(np.argsort(-counts, kind="stable")[:_MOST_VALUES].tolist())
    for code in order:
        if code in common:
            yield cells.labels[code], np.flatnonzero(codes == code)
    yield "(other)", np.flatnonzero((codes >= 0) & ~np.isin(codes, list(common)))
    yield "(missing)", np.flatnonzero(codes < 0)


def _binned(cells: Cells, n_bins: int) -> Cells:
    values = cells.values.astype(np.float64)
    present = values[~np.isnan(values)]
    edges = np.unique(np.quantile(present, np.arange(1, n_bins) / n_bins, method="lower"))
    shown = [value_text(Column("", cells.kind), edge) for edge in edges]
    inner = [f"{low} to {high}" for low, high in pairwise(shown)]
    codes = np.where(np.isnan(values), -1, edges.searchsorted(values))
    return Cells("category", codes, [f"up to {shown[0]}", *inner, f"over {shown[-1]}"])


def slice_frame(
    slices: list[Slice], held: HeldOut, metric: Metric, predicted: Floats, covered: Flags | None
) -> pl.DataFrame:
    rows = []
    for column, value, at in slices:
        part = held.part(at)
        coverage = None if covered is None else part.totals.mean(covered[at])
        score = metric.score(part, predicted[at]) if metric.applies(part, predicted[at]) else None
        rows.append((column, value, len(at), score, coverage))
    return pl.DataFrame(rows, _COLUMNS, orient="row").fill_nan(None)


def narrowness_remedy(loss: Loss) -> str:
    wider = f"widen {keyword('quantiles')}" if loss.n_outputs > 1 else f"raise {keyword('coverage')}"
    return f"Read those intervals as too narrow, or {wider}."


def coverage_findings(
    slices: list[Slice], held: HeldOut, covered: Flags, wanted: float, named: bool
) -> list[Finding]:
    """The worst shortfall, if it is both large and beyond chance for the number of slices tried."""
    everything = Slice("", "", np.arange(len(covered)))
    tried = [part for part in (everything, *slices) if len(part.at) >= FEWEST_ROWS]
    short = []
    for part in tried:
        own = held.totals.part(part.at)
        interval = mean_interval(own, covered[part.at] * 1.0, share=True, level=1 - 0.05 / len(tried))
        if interval.value < wanted - _COVERAGE_GAP and interval.high < wanted:
            short.append((part is not everything, interval.value, part))
    if not short:
        return []
    in_slice, coverage, worst = min(short, key=lambda found: found[:2])
    where = f"where {worst.column!r} is {worst.value}" if in_slice else "of the held-out rows"
    return [
        Finding(
            "uneven-coverage",
            "info" if in_slice and not named else "warning",
            f"The {wanted:.0%} prediction intervals cover only {coverage:.0%} {where}.",
            narrowness_remedy(held.loss),
            (worst.column,) if in_slice else (),
            {"coverage": coverage, "wanted": wanted, "rows": len(worst.at), "slices_tried": len(tried)},
        )
    ]
