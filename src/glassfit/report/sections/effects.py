"""The charts of accumulated local effects, which lead the drivers."""

from typing import NamedTuple

import numpy as np

from glassfit.inspection.explain.effects import ColumnEffect
from glassfit.report import charts
from glassfit.report.blocks import Chart
from glassfit.report.charts import Spec
from glassfit.report.labels import distinct_labels
from glassfit.report.phrases import class_label, rate_name
from glassfit.report.variables import TrainingRows, sample
from glassfit.runtime.arrays import Floats, Ints
from glassfit.study.evaluation.slices import FEWEST_ROWS
from glassfit.study.serving.effects import column_effects, value_names
from glassfit.study.study import Study
from glassfit.study.wording import figure
from glassfit.tables.columns import Column

_MOST_ROWS, _BUDGET = 20_000, 2_000
_MOST_LEVELS, _MOST_CLASSES = 12, 6
_TAIL = 0.01  # of the rows at each end; a curve stops short of them
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "cross")


class _Drawn(NamedTuple):
    """The part of a column's effect that its chart shows. `left_out` ends its caption."""

    column: Column
    values: Floats
    names: list[str]
    effects: Floats
    rows: Ints
    left_out: str

    @property
    def is_curve(self) -> bool:
        return self.column.kind in ("number", "date") and np.isfinite(self.values).sum() > 2


def effect_charts(study: Study, rows: TrainingRows, features: list[str]) -> list[Chart]:
    """A chart for each of `features`, all on one scale."""
    if not features:
        return []
    at, positions = sample(len(rows.numbers), _MOST_ROWS), list(map(study.features.index, features))
    found = column_effects(study._scorer(), rows.X[at], positions, rows.weights[at], _BUDGET)
    columns = (study.model.schema_.columns[position] for position in positions)
    drawn = [_drawn(column, own) for column, own in zip(columns, found, strict=True)]
    # The same classes in every chart, so that a colour keeps its meaning.
    movement = sum(np.ptp(own.effects, axis=0) for own in drawn)
    outputs = np.sort(np.argsort(-np.asarray(movement), kind="stable")[:_MOST_CLASSES])
    shown = np.vstack([own.effects[:, outputs] for own in drawn])
    margin = 0.07 * float(np.ptp(shown)) or 1.0
    ends = [min(0.0, shown.min()) - margin, max(0.0, shown.max()) + margin]
    return [_chart(study, own, outputs, ends) for own in drawn]


def _drawn(column: Column, found: ColumnEffect) -> _Drawn:
    values, rows, left_out = found.values, found.rows, ""
    names = _names(column, values)
    kept = np.arange(len(values))
    if column.kind == "category":
        kept = np.argsort(-rows, kind="stable")[:_MOST_LEVELS]
        kept = kept[np.argsort(-found.effects[kept, -1], kind="stable")]
        left_out = f" The commonest {len(kept)} of {len(values):,} levels." * (len(kept) < len(values))
    elif (n_known := int(np.isfinite(values).sum())) > 10:
        # A far outlier would squeeze the rest of the curve into a corner.
        inner, is_few = values[n_known - 2] - values[1], rows <= max(1, 2 * _TAIL * rows.sum())
        far = [
            end
            for end, next_in in ((0, 1), (n_known - 1, n_known - 2))
            if is_few[end] and abs(values[end] - values[next_in]) > inner / 2
        ]
        kept = np.delete(kept, far)
        extremes = " and ".join(names[end] for end in far)
        left_out = f" A few rows reach {extremes}, off the chart." if far else ""
    shown = [names[at] for at in kept]
    return _Drawn(column, values[kept], shown, found.effects[kept], rows[kept], left_out)


def _names(column: Column, values: Floats) -> list[str]:
    """Numbers get three digits, or as many more as keep them apart. Small whole ones may be years."""
    names = ["(missing)" if name is None else name for name in value_names(column, values)]
    if column.kind != "number":
        return names
    for digits in range(3, 12):
        rounded = [
            name
            if not np.isfinite(value) or (value.is_integer() and abs(value) < 1e4)
            else figure(value, digits)
            for name, value in zip(names, values.tolist(), strict=True)
        ]
        if len(set(rounded)) == len(rounded):
            return rounded
    return names


def _amount(study: Study, effect: float, sign: bool = True) -> str:
    """In the target's units, or in percentage points."""
    if study._task.is_regression:
        return figure(effect, 3, sign)
    return f"{100 * effect:{'+' * sign}.1f} points"


def _chart(study: Study, drawn: _Drawn, outputs: Ints, ends: list[float]) -> Chart:
    traces = [
        trace
        for at, output in enumerate(outputs)
        for trace in _traces(study, drawn, output, at, len(outputs))
    ]
    if study._task.is_regression:
        scale = charts.axis(f"change in {rate_name(study)}", range=ends)
    else:
        whose = "" if study.positive is None else f" of “{class_label(study, study.positive)}”"
        scale = charts.axis(f"change in probability{whose}, points", range=[100 * end for end in ends])
    name, height = drawn.column.name, 270
    if drawn.is_curve:
        across = charts.axis(name, type="date" if drawn.column.kind == "date" else "linear")
        chart = charts.figure(traces, across, scale, shapes=[charts.rule(y=0)])
    else:
        chart = charts.figure(
            traces, scale, charts.named_axis(drawn.names, down=True), shapes=[charts.rule(x=0)]
        )
        height = max(height, charts.list_height(len(drawn.names)))
    caption = _reading(study, drawn) + drawn.left_out
    if drawn.is_curve and np.isnan(drawn.values[-1]):
        caption += " The dashed level is for a missing value."
    if len(outputs) < drawn.effects.shape[1]:
        kind = "quantiles" if study.quantiles else "classes"
        caption += f" {len(outputs)} of {drawn.effects.shape[1]:,} {kind} are drawn."
    if (
        "significant" in study.importance.columns
        and not study.importance.filter(column=name)["significant"].all()
    ):
        caption += " Its importance cannot be told from zero."
    anchor = f"effect-{study.features.index(name)}"
    return Chart(
        anchor, f"Effect of {name}", chart, caption, "third", height + 20 * len(outputs) * (len(outputs) > 1)
    )


def _traces(study: Study, drawn: _Drawn, output: int, place: int, n_places: int) -> list[Spec]:
    """The curve or the levels of one output, which is the `place`th of those drawn."""
    labels = study._task.labels or [f"q_{level}" for level in study.quantiles or ()]
    name, colour = str(labels[output]) if n_places > 1 else "", charts.SERIES[place]
    effects = drawn.effects[:, output] * (1 if study._task.is_regression else 100)
    hover = np.array(
        [
            f"{value}: {_amount(study, effect)}{f' for {name}' if name else ''} ({n_rows:,} rows)"
            for value, effect, n_rows in zip(drawn.names, drawn.effects[:, output], drawn.rows, strict=True)
        ]
    )
    if not drawn.is_curve:
        marks = charts.points(
            effects, np.arange(len(effects)), name, colour, hover, symbol=_SYMBOLS[place], size=8
        )
        if n_places == 1:
            marks = charts.bars(effects, "", colour, hover, across=True)
        marks["marker"]["opacity"] = np.where(drawn.rows < FEWEST_ROWS, 0.4, 1.0).tolist()
        return [marks]
    known = ~np.isnan(drawn.values)
    x = drawn.values[known] * (1000 if drawn.column.kind == "date" else 1)  # Plotly counts milliseconds
    curve = charts.points(x, effects[known], name, colour, hover[known], symbol=_SYMBOLS[place], size=5)
    traces = [curve | {"mode": "lines+markers", "line": {"color": colour, "width": 2}}]
    if not known.all():
        level = charts.line(x[[0, -1]], effects[[-1, -1]], "", colour, dash="dash", width=1)
        traces.append(level | {"hovertext": charts.label(hover[-1]), "hoverinfo": "text"})
    return traces


def _reading(study: Study, drawn: _Drawn) -> str:
    """One sentence on what the chart shows, which leaves out levels with few rows where it can."""
    usable = ~np.isnan(drawn.values) if drawn.is_curve else drawn.rows >= FEWEST_ROWS
    pale = "" if drawn.is_curve or usable.all() else " Pale ones have few rows."
    at = np.flatnonzero(usable) if usable.sum() > 1 else np.arange(len(usable))
    effects, names = drawn.effects[at], distinct_labels([drawn.names[own] for own in at], 40)
    spans = np.ptp(effects, axis=0)
    if not spans.any():
        return "The prediction does not move with it."
    if study.task == "multiclass" and drawn.is_curve:
        change, labels = effects[-1] - effects[0], study._task.labels
        moves = (
            f"“{class_label(study, labels[own])}” {_amount(study, change[own])}"
            for own in (change.argmax(), change.argmin())
        )
        return f"From {names[0]} to {names[-1]}: {', '.join(moves)}."
    own = effects[:, spans.argmax()]
    lowest = "Lowest"
    if study.task == "multiclass":
        lowest = f"“{class_label(study, study._task.labels[spans.argmax()])}” moves most: lowest"
    where = "at" if drawn.is_curve else "for"
    if study._task.is_regression and len(spans) > 1:
        lowest = f"q_{study._task.loss._quantiles[spans.argmax()]} moves most: lowest"
    apart = _amount(study, spans.max(), sign=False)
    low, high = names[own.argmin()], names[own.argmax()]
    return f"{lowest} {where} {low} and highest {where} {high}: a difference of {apart}.{pale}"
