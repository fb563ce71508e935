"""A fit's loss, step by step, and a linear model's coefficients, penalty by penalty."""

import numpy as np
import polars as pl

from glassfit.estimators.linear.path import PenaltyPath
from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.runtime.arrays import Floats, Ints
from glassfit.trace.record import Trace

_LOSS_NAMES = {"squared_error": "mean squared error", "absolute_error": "mean absolute error"}
_FEW_STEPS, _MOST_CURVES = 25, 200
_WIDE_RANGE = 50  # losses that span more than this factor get a logarithmic axis


def steps_to_draw(n_steps: int, most: int) -> Ints:
    """Positions to draw: dense at the start, where a loss moves fastest."""
    if n_steps <= most:
        return np.arange(n_steps)
    early, even = np.geomspace(1, n_steps, most // 2) - 1, np.linspace(0, n_steps - 1, most // 2)
    return np.unique(np.concatenate([early, even]).round().astype(np.int64))


def loss_line(steps: Floats, losses: Floats, name: str, colour: str, dash: str = "solid") -> Spec:
    """Losses keep all their digits, since the small ones matter on a logarithmic axis."""
    known = np.isfinite(losses)
    trace = charts.line(steps[known], [], name, colour, dots=known.sum() <= _FEW_STEPS, dash=dash)
    return trace | {"y": losses[known].tolist()}


def loss_axis(traces: list[Spec], loss: str) -> Spec:
    losses = [value for trace in traces for value in trace["y"]] or [0.0]
    wide = 0 < _WIDE_RANGE * min(losses) < max(losses)
    scale = {"type": "log", "tickformat": ",.7~g"} if wide else {}
    return charts.axis(_LOSS_NAMES.get(loss, loss.replace("_", " ")), **scale)


def training_curve(
    steps: pl.DataFrame,
    kept: int,
    loss: str,
    *,
    step_name: str = "step",
    word: str = "kept",
    most: int = 600,
) -> Spec:
    """Training and validation loss from a trace's `steps`, with a line at the step `kept`."""
    numbers = steps["step"].to_numpy()
    shown = np.union1d(steps_to_draw(len(numbers), most), np.flatnonzero(numbers == kept))
    series = (
        ("train_loss", "training", charts.BLUE, "solid"),
        ("validation_loss", "validation", charts.RED, "dash"),
    )
    traces = [
        loss_line(numbers[shown], steps[column].to_numpy()[shown], name, colour, dash)
        for column, name, colour, dash in series
        if steps[column].is_not_null().any()
    ]
    ticks = {"dtick": 1} if np.ptp(numbers) < 10 else {}
    marked = charts.mark(kept, f"{word}: {step_name} {kept:,}", leftward=kept > numbers.max() / 2)
    return charts.figure(traces, charts.axis(step_name, **ticks), loss_axis(traces, loss), **marked)


def trace_curve(trace: Trace, most: int = 600) -> Spec:
    """The training curve of a finished fit."""
    name = "stage" if "boosting" in trace.solver else "epoch" if "perceptron" in trace.solver else "step"
    loss = trace.loss.get("name", "loss")
    return training_curve(trace.steps, trace.best_step, loss, step_name=name, most=most)


def path_curves(path: PenaltyPath) -> Spec:
    """The largest coefficients are named in the legend, and the next are grey."""
    sizes = (path.coef * path.spreads).reshape(len(path.alphas), -1)
    reach, traces = np.abs(sizes).mean(axis=0), []
    for rank, at in enumerate(
        np.argsort(-reach, kind="stable")[: np.clip(np.count_nonzero(reach), 1, _MOST_CURVES)]
    ):
        output, term = divmod(int(at), len(path.term_names))
        name = path.term_names[term] + (f" → {path.outputs[output]}" if path.outputs else "")
        is_named = rank < len(charts.SERIES)
        curve = charts.line([], sizes[:, at], name, charts.SERIES[rank] if is_named else charts.GREY)
        curve |= {"x": path.alphas.tolist(), "showlegend": is_named, "legendrank": rank}
        traces.append(curve if is_named else curve | {"opacity": 0.5, "line": curve["line"] | {"width": 1}})
    x = charts.axis("alpha", type="log", autorange="reversed")
    return charts.figure(traces[::-1], x, charts.axis("coefficient per standard deviation"))
