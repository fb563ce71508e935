"""What the views share: the shape of an answer, the points' chart and the code shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassfit.playground.points import Points
from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.runtime.arrays import Flags, Floats

GRID = 56
_CLASS_COLOURS = (charts.BLUE, charts.ORANGE)
_CLASS_SYMBOLS = ("circle", "diamond")  # so that colour is never the only difference


@dataclass
class Panel:
    """A chart, or else lines of fixed width."""

    title: str
    caption: str
    figure: Spec | None = None
    text: str = ""


@dataclass
class Answer:
    """`figures` are the headline numbers by name. `last` is the end of the timeline, if there is one."""

    layers: dict[str, Spec]
    figures: dict[str, str]
    status: str
    code: str
    trouble: bool = False
    last: int | None = None


def plane(points: Points, traces: Sequence[Spec], up: str | None = None, **layout: Any) -> Spec:
    """A chart over the points' window. With `up`, the upright axis is another quantity."""
    across = charts.axis(points.axes[0], range=points.window[0].tolist())
    upright = charts.axis(points.axes[1], range=points.window[1].tolist()) if up is None else charts.axis(up)
    return charts.figure(traces, across, upright, **layout)


def layers(points: Points, fit: Sequence[Spec], marks: Sequence[Spec]) -> dict[str, Spec]:
    """The main chart as three that lie on each other, so that a knob redraws only the model's.

    Redrawing the axes and the points as well would take five times as long.
    """
    margin = {"l": 58, "r": 8, "t": 28, "b": 42, "autoexpand": False}
    clear: dict[str, Any] = {
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "showlegend": False,
    }
    named = [trace | {"x": [None], "y": [None]} for trace in (*marks, *fit) if trace.get("showlegend")]
    figures = {
        "axes": plane(points, named, margin=margin),
        "chart": plane(points, fit, margin=margin, **clear),
        "marks": plane(points, marks, margin=margin, **clear),
    }
    for name, figure in figures.items():
        for axis in ("xaxis", "yaxis"):
            figure["layout"][axis] |= {"automargin": False, "type": "linear", "visible": name == "axes"}
    return figures


def dots(
    points: Points, places: Floats | None = None, among: Flags | None = None, **marker: Any
) -> list[Spec]:
    """The points, by class if they have one; at other `places`, or only those `among` them."""
    x, y = (points.places if places is None else places).T
    among = np.ones(len(x), bool) if among is None else among
    if points.classes is None:
        return [charts.points(x[among], y[among], "", charts.translucent(charts.BLUE, 0.55), **marker)]
    members = (among & (points.y == code) for code in (0, 1))
    classes = zip(members, points.classes, _CLASS_COLOURS, _CLASS_SYMBOLS, strict=True)
    return [
        charts.points(x[own], y[own], name, colour, symbol=symbol, **marker)
        for own, name, colour, symbol in classes
    ]


def grid_of(points: Points) -> Floats:
    """Rows that cover the window: a line of them for one input, a square for two."""
    if points.classes is None:
        low, high = map(float, points.window[0])
        return np.linspace(low, high, 400)[:, None]
    across, up = np.meshgrid(*(np.linspace(low, high, GRID) for low, high in points.window))
    return np.column_stack([across.ravel(), up.ravel()])


def over_grid(points: Points, values: Floats) -> Spec:
    """The fields of a heatmap or contour trace that has these values on `grid_of(points)`."""
    (x0, x1), (y0, y1) = points.window.tolist()
    steps = {"dx": (x1 - x0) / (GRID - 1), "dy": (y1 - y0) / (GRID - 1)}
    return {"z": charts.numbers(values.reshape(GRID, GRID)), "x0": x0, "y0": y0, **steps}


def program(points: Points, *lines: str) -> str:
    return "\n".join(["import numpy as np", "import glassfit as gf", "", *points.code, "", *lines])


def call(name: str, parameters: dict[str, Any], **spelled: str) -> str:
    """The source of a constructor's call. `spelled` has the source of values that `repr` cannot give."""
    arguments = (f"{key}={spelled.get(key) or repr(value)}" for key, value in parameters.items())
    return f"gf.{name}({', '.join(arguments)})"
