"""The chart code of the report, the notebook and the playground.

A figure is Plotly's own JSON form, built as plain dicts: that is many times quicker than its classes,
and needs no import. Plotly reads text as markup, so all text passes through `label`: `figure` sees to
titles, ticks and the names of traces.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from glassfit.report.labels import clipped, distinct_labels, one_line
from glassfit.runtime.arrays import Floats

Spec = dict[str, Any]

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY, FAINT, PALE_BLUE = "#1c2733", "#8693a1", "#e8ecf1", "#b5d4e7"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK)
RISING = [[0, "#ffffff"], [0.5, "#7fb8d8"], [1, "#005a8e"]]
OPPOSED = [[0, BLUE], [0.5, "#ffffff"], [1, ORANGE]]

_FONT = '-apple-system, BlinkMacSystemFont, "Segoe UI", Roboto, "Liberation Sans", sans-serif'
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "%": "&#37;"})
_ROW_HEIGHT = 22
_LONGEST_NAME, _LONGEST_TITLE, _LONGEST_HOVER = 32, 64, 400
_TITLE_LINE, _UPRIGHT_TITLE_LINE, _HOVER_LINE = 40, 36, 70
# Plain digits up to millions, and powers of ten beyond: the prefixes G and µ read as units.
PLAIN_NUMBERS = {"exponentformat": "power", "minexponent": 6}


def label(text: object, most: int = _LONGEST_HOVER, line: int = _HOVER_LINE) -> str:
    """Text that Plotly will show as it is, in lines: no tag, formula or template in it has any effect."""
    lines = [""]
    for word in re.findall(r"[^ _]+[ _]*|[ _]+", clipped(text, most)):
        if lines[-1] and len(lines[-1]) + len(word.rstrip()) > line:
            lines.append("")
        lines[-1] += word
    return "<br>".join(part.rstrip().translate(_ENTITIES) for part in lines)


def _labels(names: Sequence[object], most: int, line: int, whole: dict[str, str]) -> list[str]:
    """Distinct labels for `names`. `whole` gains the name behind each that is shortened."""
    labels = []
    for name, short in zip(names, distinct_labels(names, most), strict=True):
        labels.append(label(short, line=line))
        if short != one_line(name):
            whole[labels[-1]] = clipped(name, _LONGEST_HOVER)
    return labels


def numbers(values: Any) -> list[Any]:
    """Nested lists with `None` for what is not finite, and no more digits than a chart can show."""
    array = np.asarray(values, np.float64)
    finite = np.isfinite(array)
    shown = array[finite]
    if shown.size > 64 and 1e-9 < (span := float(shown.max()) - float(shown.min())) < 1e6:
        array = array.round(6 - math.floor(math.log10(span)))
    listed: list[Any] = (array if finite.all() else np.where(finite, array.astype(object), None)).tolist()  # type: ignore[call-overload]
    return listed


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def axis(title: object = "", **settings: Any) -> Spec:
    """An axis for `figure`, which shortens and escapes its title and its `ticktext`."""
    base = {"gridcolor": FAINT, "zeroline": False, "ticks": "", "automargin": True, **PLAIN_NUMBERS}
    return base | {"title": {"text": str(title), "standoff": 8, "font": {"size": 12}}} | settings


def share_axis(title: object = "", **settings: Any) -> Spec:
    """From 0 to 100%. Its traces need `cliponaxis` off, or marks at either end are halved."""
    return axis(title, **{"range": [0, 1], "tickformat": ".0%", "ticklabeloverflow": "allow"} | settings)


def named_axis(names: Sequence[object], title: object = "", *, down: bool = False) -> Spec:
    """Positions 0, 1, ... under these names, so that Plotly never takes a name for a number or a date."""
    ends = [-0.6, len(names) - 0.4]
    ticks: Spec = {"tickvals": list(range(len(names))), "ticktext": list(map(str, names))}
    # Plotly would hide a slanted name that runs past the edge, so they slant towards the wider margin.
    ticks |= {"autotickangles": [0, -40, -90], "ticklabeloverflow": "allow"}
    return axis(title, range=ends[::-1] if down else ends, showgrid=False, ticklabelstandoff=4, **ticks)


def list_height(n_rows: int) -> int:
    """The height of a chart with a line for each of `n_rows` things."""
    return max(170, 70 + _ROW_HEIGHT * n_rows)


def figure(traces: Iterable[Spec], x: Spec, y: Spec, **layout: Any) -> Spec:
    """The titles, ticks and legend are shortened here, where those that must stay distinct are together.

    `layout.meta` holds the whole names, which draw.js shows on hover.
    """
    whole: dict[str, str] = {}
    data = list(traces)
    names = _labels([trace.get("name", "") for trace in data], 44, _HOVER_LINE, whole)
    data = [trace | {"name": name} for trace, name in zip(data, names, strict=True)]
    titles = [x["title"]["text"], y["title"]["text"]]
    x, y = dict(x), dict(y)
    for at, (own, line) in enumerate(((x, _TITLE_LINE), (y, _UPRIGHT_TITLE_LINE))):
        own["title"] = own["title"] | {"text": _labels(titles, _LONGEST_TITLE, line, whole)[at]}
        if "ticktext" in own:
            own["ticktext"] = _labels(own["ticktext"], _LONGEST_NAME, _HOVER_LINE, whole)
    base = {
        "xaxis": x,
        "yaxis": y,
        "font": {"family": _FONT, "size": 12, "color": "#46535f"},
        "margin": {"l": 48, "r": 12, "t": 10, "b": 42},
        "paper_bgcolor": "#fff",
        "plot_bgcolor": "#fff",
        "hovermode": "closest",
        "meta": whole,
        "showlegend": any(trace.get("showlegend") for trace in data),
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "font": {"size": 11}},
    }
    return {"data": data, "layout": base | layout}


def _trace(kind: str, name: object, hover: Iterable[object] | None, **fields: Any) -> Spec:
    """A trace is in the legend if it has a name. `hover` is the text for each of its marks."""
    trace = {"type": kind, "name": str(name), "showlegend": name != ""}
    if hover is not None:
        trace |= {"hovertext": [label(text) for text in hover], "hoverinfo": "text"}
    return trace | fields


def points(
    x: Any,
    y: Any,
    name: object = "",
    colour: Any = BLUE,
    hover: Iterable[object] | None = None,
    **marker: Any,
) -> Spec:
    style = {"color": colour, "size": 7} | marker
    return _trace("scatter", name, hover, x=numbers(x), y=numbers(y), mode="markers", marker=style)


def cloud(x: Any, y: Any, hover: Iterable[object] | None = None) -> Spec:
    """Many rows, drawn the smaller and fainter the more there are."""
    few = len(x) < 400
    return points(x, y, "", translucent(BLUE, 0.5 if few else 0.28), hover, size=6 if few else 4.5)


def line(x: Any, y: Any, name: object = "", colour: str = BLUE, *, dots: bool = False, **style: Any) -> Spec:
    mode, marker = "lines+markers" if dots else "lines", {"color": colour, "size": 6}
    style = {"color": colour, "width": 2} | style
    return _trace("scatter", name, None, x=numbers(x), y=numbers(y), mode=mode, line=style, marker=marker)


def bars(
    lengths: Any,
    name: object = "",
    colour: Any = BLUE,
    hover: Iterable[object] | None = None,
    *,
    at: Any = None,
    across: bool = False,
) -> Spec:
    """Bars at positions 0, 1, ..., or `at`."""
    ends, places = numbers(lengths), numbers(range(len(lengths)) if at is None else at)
    where = {"x": ends, "y": places, "orientation": "h"} if across else {"x": places, "y": ends}
    return _trace("bar", name, hover, marker={"color": colour}, **where)


def bar_text(lengths: Any, texts: Iterable[str]) -> Spec:
    """Fields that write a figure on each bar. Left to itself, Plotly drops that of a bar too short to see."""
    sizes = np.abs(np.asarray(lengths, np.float64))
    places = np.where(sizes > 0.1 * sizes.max(), "auto", "outside").tolist()
    return {"text": list(map(label, texts)), "textposition": places, "textangle": 0, "cliponaxis": False}


def spans(
    middle: Any, low: Any, high: Any, at: Any, name: object = "", colour: str = BLUE, hover: Any = None
) -> Spec:
    """A dot for each estimate, on a level line from `low` to `high`."""
    error = error_bars(middle, low, high, colour)
    return points(middle, at, name, colour, hover, size=9) | {"error_x": error}


def error_bars(middle: Any, low: Any, high: Any, colour: str) -> Spec:
    middle, low, high = (np.asarray(values, np.float64) for values in (middle, low, high))
    reach = {"array": numbers(high - middle), "arrayminus": numbers(middle - low)}
    return {"symmetric": False, "color": colour, "thickness": 2, "width": 0, **reach}


def boxes(groups: Sequence[Floats], *, across: bool = False) -> Spec:
    """For each group, its median and quartiles, with whiskers at 5% and 95%."""
    marks = np.array([np.quantile(group, [0.05, 0.25, 0.5, 0.75, 0.95]) for group in groups]).T
    fields = dict(zip(("lowerfence", "q1", "median", "q3", "upperfence"), map(numbers, marks), strict=True))
    places = {"y" if across else "x": list(range(len(groups))), "orientation": "h" if across else "v"}
    style = {"line": {"color": BLUE, "width": 1.5}, "fillcolor": translucent(BLUE, 0.18)}
    return _trace("box", "", None, **fields, **places, **style)


def heatmap(z: Any, colours: Any = RISING, **fields: Any) -> Spec:
    return {"type": "heatmap", "z": numbers(z), "colorscale": colours, "showscale": False} | fields


def rule(*, x: float | None = None, y: float | None = None, colour: str = GREY) -> Spec:
    """A dotted line right across the chart, for `shapes`."""
    if x is not None:
        where = {"x0": float(x), "x1": float(x), "yref": "y domain", "y0": 0, "y1": 1}
    else:
        where = {"y0": y, "y1": y, "xref": "x domain", "x0": 0, "x1": 1}
    return {"type": "line", "line": {"color": colour, "width": 1.5, "dash": "dot"}, **where}


def band(low: float, high: float, colour: str) -> Spec:
    """An upright strip of shading, for `shapes`."""
    where = {"x0": low, "x1": high, "yref": "y domain", "y0": 0, "y1": 1}
    return {"type": "rect", "fillcolor": colour, "line": {"width": 0}, **where}


def mark(x: float, text: str, *, leftward: bool = False) -> Spec:
    """Layout for an upright line at `x`, named at its top."""
    place = {"x": float(x), "y": 1, "yref": "y domain", "xanchor": "right" if leftward else "left"}
    words = {
        "text": label(text),
        "showarrow": False,
        "yanchor": "top",
        "font": {"color": INK},
        "borderpad": 4,
    }
    return {"shapes": [rule(x=x, colour=INK)], "annotations": [place | words]}
