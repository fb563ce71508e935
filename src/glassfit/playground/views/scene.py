"""What the views share: the shape of an answer, the points' chart and the code shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glassfit.playground.points import Points
from glassfit.report import charts
from glassfit.report.charts import Spec
from glassfit.runtime.arrays import Flags, Floats

GRID = 56
CLASS_COLOURS = (charts.BLUE, charts.ORANGE)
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

    chart: Spec
    figures: dict[str, str]
    status: str
    code: str
    panels: list[Panel] = field(default_factory=list)
    trouble: bool = False
    last: int | None = None


def plane(points: Points, traces: Sequence[Spec], up: str | None = None, **layout: Any) -> Spec:
    """A chart over the points' window. With `up`, the upright axis is another quantity."""
    across, own = (
        charts.axis(name, range=ends) for name, ends in zip(points.axes, points.window.tolist(), strict=True)
    )
    return charts.figure(traces, across, own if up is None else charts.axis(up), **layout)


def main_chart(points: Points, traces: Sequence[Spec]) -> Spec:
    """Its margins are fixed: measuring them takes a second pass, and would shift the chart in a drag."""
    chart = plane(points, traces, margin={"l": 58, "r": 8, "t": 28, "b": 42, "autoexpand": False})
    for name in ("xaxis", "yaxis"):
        chart["layout"][name] |= {"automargin": False, "type": "linear"}
    return chart


def dots(
    points: Points, places: Floats | None = None, among: Flags | None = None, **marker: Any
) -> list[Spec]:
    """The points, by class if they have one; at other `places`, or only those `among` them."""
    places = points.places if places is None else places
    among = np.ones(len(places), bool) if among is None else among
    if points.classes is None:
        return [charts.points(*places[among].T, "", charts.translucent(charts.BLUE, 0.55), **marker)]
    return [
        charts.points(*places[among & (points.y == code)].T, name, colour, symbol=symbol, **marker)
        for code, (name, colour, symbol) in enumerate(
            zip(points.classes, CLASS_COLOURS, _CLASS_SYMBOLS, strict=True)
        )
    ]


def grid_of(points: Points) -> Floats:
    """Rows that cover the window: a line of them for one input, a square for two."""
    if points.classes is None:
        return np.linspace(*points.window[0], 400)[:, None]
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
