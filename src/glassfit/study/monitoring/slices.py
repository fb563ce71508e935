"""The study's slices on new outcomes: which of them got worse."""

import numpy as np
import polars as pl

from glassfit.runtime.arrays import Flags
from glassfit.study.evaluation.held_out import HeldOut
from glassfit.study.evaluation.metrics import METRICS
from glassfit.study.evaluation.slices import FEWEST_ROWS
from glassfit.study.evaluation.uncertainty import Interval, score_interval
from glassfit.study.monitoring.performance import Promise, as_loss, is_measurably_higher
from glassfit.study.monitoring.rows import NewRows
from glassfit.study.wording import count, figure
from glassfit.tables.cells import Cells, polars_cells
from glassfit.tables.columns import as_category, read_label
from glassfit.trace.finding import Finding

_MATERIAL = 1.25  # a part must stand out more than the whole, since some always do
_OVERLAP = 2  # about how much the folds' shared training rows raise the variance of a held-out score
SLICE_COLUMNS = pl.Schema(
    {"column": pl.String(), "value": pl.String(), "rows": pl.Int64()}
    | dict.fromkeys(("score", "low", "high", "promised", "coverage"), pl.Float64())
    | {"worse": pl.Boolean()}
)


def _members(cells: Cells, labels: list[str]) -> list[Flags]:
    """The rows of each of a column's slices. Those of a number are named by their ends."""
    named = [label for label in labels if label not in ("(other)", "(missing)")]
    if cells.kind != "category" and any(
        label.startswith(("up to ", "over ")) or " to " in label for label in named
    ):
        values = cells.values.astype(np.float64)
        missing, inside = np.isnan(values), {}
        for label in named:
            low, _, high = label.removeprefix("over ").partition(" to ")
            inside[label] = (values > _end(low, cells, -np.inf)) & (values <= _end(high, cells, np.inf))
    else:
        cells = as_category(cells)
        missing, code_of = cells.values < 0, {label: code for code, label in enumerate(cells.labels)}
        inside = {label: cells.values == code_of.get(label, -2) for label in named}
    inside |= {"(other)": ~np.any([missing, *inside.values()], axis=0), "(missing)": missing}
    return [inside[label] for label in labels]


def _end(text: str, cells: Cells, otherwise: float) -> float:
    """The most that is shown as `text`, which has six digits if it is under a million."""
    value = read_label(text, cells.kind)
    if value is None or np.isnan(value):
        return otherwise
    is_rounded = cells.kind == "number" and 0 < abs(value) < 1e6
    return value + (5 * 10 ** (np.floor(np.log10(abs(value))) - 6) if is_rounded else 0.0)


def _cells_of(rows: NewRows, name: str) -> Cells:
    if name not in rows.study.features:
        cells = polars_cells(rows.table[name], name)
        return cells._replace(values=cells.values[rows.outcomes])
    position = rows.study.features.index(name)
    column, values = rows.study.model.schema_.columns[position], rows.values[rows.outcomes, position]
    if column.kind != "category":
        return Cells(column.kind, values)
    codes = np.where(
        values < 0, len(column.levels), np.nan_to_num(values, nan=-1)
    )  # respelled, as they were read
    return Cells("category", codes.astype(np.intp), [*column.levels, "\0"])


def compare_slices(rows: NewRows, held: HeldOut, promise: Promise, level: float) -> pl.DataFrame:
    """Each slice's score beside its own on held-out rows. The slices that got worse come first."""
    study, name = rows.study, rows.study.metric
    metric, predicted, covered = METRICS[name], rows.predicted(rows.outcomes), rows.covered(rows.outcomes)
    wanted = [own for own in rows.table.columns if own != study._design.time]
    slices, found = study.slices.filter(pl.col("column").is_in(wanted)), []
    for before in slices.partition_by("column") if name in promise.rows else ():
        members = _members(_cells_of(rows, before["column"][0]), before["value"].to_list())
        for (column, value, n_before, promised, _), inside in zip(before.iter_rows(), members, strict=True):
            at = np.flatnonzero(inside)
            if not len(at) or not metric.applies(part := held.part(at), predicted[at]):
                continue
            score, is_worse, ratio = score_interval(metric, part, predicted[at]), None, 0.0
            if promised is not None and min(len(at), n_before) >= FEWEST_ROWS and not np.isnan(score.value):
                now, then = as_loss(name, score), as_loss(name, Interval(promised, promised, promised))
                ratio = now.value / promise.material_loss(name, then.value, _MATERIAL)
                then = Interval(*[max(then.value, metric.share / n_before)] * 3)  # a perfect share is luck
                n_promised = n_before / _OVERLAP
                is_worse = ratio > 1 and is_measurably_higher(
                    now, then, part, n_promised, level / slices.height
                )
            coverage = None if covered is None else part.totals.mean(covered[at])
            found.append(
                (-ratio if is_worse else 0, (column, value, len(at), *score, promised, coverage, is_worse))
            )
    ordered = [row for _, row in sorted(found, key=lambda pair: pair[0])]
    return pl.DataFrame(ordered, SLICE_COLUMNS, orient="row").fill_nan(None)


def slice_findings(rows: NewRows, slices: pl.DataFrame) -> list[Finding]:
    """A slice that the user named is a promise. One of the study's own choosing is a place to look."""
    worse, study = slices.filter("worse"), rows.study
    if not worse.height:
        return []
    row = worse.row(0, named=True)
    more = f" {count(worse.height - 1, 'more slice')} got worse too." if worse.height > 1 else ""
    message = (
        f"Where {row['column']!r} is {row['value']}, {METRICS[study.metric].label} is "
        f"{figure(row['score'])} in "
        f"{count(row['rows'], 'row')}, against {figure(row['promised'])} on held-out rows.{more}"
    )
    remedy = (
        "Find what changed for those rows, and rely less on their predictions until the model is refitted."
    )
    evidence = {key: row[key] for key in ("value", "rows", "score", "promised")} | {"slices": worse.height}
    if study._design.slices:
        return [Finding("worse-slice", "critical", message, remedy, (row["column"],), evidence)]
    return [Finding("worse-slice", "warning", message, remedy, (row["column"],), evidence)]
