"""The page's controls, or knobs. Each is declared once, for drawing it and for validating its value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from glassfit.playground.table import UserTable
from glassfit.runtime.errors import InputError, listing

MOST_STEPS, MOST_STAGES, MOST_EDITS = 60, 100, 200
_FARTHEST = 1e101

CLASS_DATA = {"rings": "Rings", "xor": "XOR", "moons": "Moons", "spirals": "Spirals"}
NUMBER_DATA = {"line": "A noisy line", "curve": "A noisy curve"}
_TABLE_DATA = {"table-classes": "Your table: two classes", "table": "Your table: y against x"}
_WITH_NUMBERS = (*NUMBER_DATA, "table")
VIEWS = {"kernel": "Kernel", "descent": "Gradient descent", "boosting": "Boosting"}

State = dict[str, Any]
Edits = tuple[tuple[float, float, float], ...]


@dataclass(frozen=True)
class Knob:
    """A choice among `options` (value: label), or a slider with `stops`.

    A slider's value may be anything from its first stop to its last. The knob is shown `when` each of the
    knobs named there has one of the values listed.
    """

    name: str
    label: str
    default: str | float
    options: Mapping[str, str] = field(default_factory=dict)
    stops: tuple[float, ...] = ()
    when: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    control: str = "buttons"

    def read(self, given: Any) -> Any:
        if self.options:
            if not isinstance(given, str) or given not in self.options:
                raise InputError(
                    f"{self.name} must be one of {listing(self.options, 10)}, not {given!r:.40}."
                )
            return given
        low, high, whole = self.stops[0], self.stops[-1], isinstance(self.default, int)
        try:
            value = float(given) if type(given) in (int, float, str) else math.nan
        except (ValueError, OverflowError):
            value = math.nan
        if not low <= value <= high or (whole and value % 1):
            kind = "a whole number" if whole else "a number"
            raise InputError(f"{self.name} must be {kind} from {low:g} to {high:g}, not {given!r:.40}.")
        return int(value) if whole else value


def _log_stops(low: float, high: float, marks: tuple[float, ...] = (1, 1.5, 2, 3, 5, 7)) -> tuple[float, ...]:
    """Round numbers, about evenly spaced on a logarithmic scale."""
    values = (float(f"{mark}e{power}") for power in range(-12, 4) for mark in marks)
    return tuple(value for value in values if low <= value <= high)


def data_by_view(table: UserTable | None) -> dict[str, list[str]]:
    """What each view can show, with its default first."""
    numbers = ["table"] if table else []
    classes = ["table-classes"] if table and table.splits else []
    return {
        "kernel": [*classes, *CLASS_DATA],
        "descent": [*numbers, *NUMBER_DATA],
        "boosting": [*numbers, *classes, *reversed(NUMBER_DATA), *CLASS_DATA],
    }


def _data_knobs(table: UserTable | None) -> list[Knob]:
    offered = data_by_view(table)
    labels = _TABLE_DATA | CLASS_DATA | NUMBER_DATA
    names = {name: label for name, label in labels.items() if name in offered["boosting"]}
    knobs = [Knob("data", "Data", offered["kernel"][0], names, control="menu")]
    if table is not None:
        columns = {str(at): name for at, name in enumerate(table.numbers)}
        classes = {str(at): split.label for at, split in enumerate(table.splits)}
        own, (across, up, by) = {"data": tuple(_TABLE_DATA)}, map(str, table.opening)
        knobs += [
            Knob("x", "Across", across, columns, when=own, control="menu"),
            Knob("y", "Up", up, columns, when=own, control="menu"),
        ]
        if classes:
            knobs.append(Knob("by", "Class", by, classes, when={"data": ("table-classes",)}, control="menu"))
    built_in = {"data": (*CLASS_DATA, *NUMBER_DATA)}
    return [
        *knobs,
        Knob("noise", "Noise", 0.1, stops=tuple(at / 100 for at in range(41)), when=built_in),
        Knob("points", "Points", 300, stops=(20, 30, 50, 75, 100, 150, 200, 300, 400, 600)),
    ]


def _model_knobs(own_units: bool) -> list[Knob]:
    kernel, descent, boosting = ({"view": (name,)} for name in VIEWS)
    kernels = {"linear": "Linear", "poly": "Polynomial", "rbf": "RBF", "distance": "Distance"}
    losses = {
        "squared_error": "Squared",
        "absolute_error": "Absolute",
        "huber": "Huber",
        "quantile": "90% quantile",
    }
    switch = {"off": "Off", "on": "On"}
    rates = _log_stops(1e-10, 1e-3, (1,)) + _log_stops(2e-3, 2, (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9))
    return [
        Knob("machine", "Machine", "svm", {"svm": "SVM", "perceptron": "Perceptron"}, when=kernel),
        Knob("kernel", "Kernel", "rbf", kernels, when=kernel),
        Knob("degree", "Degree", 2, stops=tuple(range(1, 7)), when=kernel | {"kernel": ("poly",)}),
        Knob("gamma", "Gamma", 1.0, stops=_log_stops(0.01, 100), when=kernel | {"kernel": ("poly", "rbf")}),
        Knob("C", "C", 3.0, stops=_log_stops(0.01, 1000), when=kernel | {"machine": ("svm",)}),
        Knob("rate", "Rate", 0.125, stops=rates, when=descent),
        Knob("standardize", "Standardise x", "on" if own_units else "off", switch, when=descent),
        Knob("step", "Step", 6, stops=tuple(range(MOST_STEPS + 1)), when=descent, control="timeline"),
        Knob("loss", "Loss", "squared_error", losses, when=boosting | {"data": _WITH_NUMBERS}),
        Knob("learning_rate", "Rate", 0.2, stops=_log_stops(0.01, 1), when=boosting),
        Knob("leaves", "Leaves", 4, stops=(2, 3, 4, 6, 8, 12, 16, 24, 32), when=boosting),
        Knob("subsample", "Subsample", 0.7, stops=tuple(at / 10 for at in range(1, 11)), when=boosting),
        Knob("stage", "Stage", 8, stops=tuple(range(1, MOST_STAGES + 1)), when=boosting, control="timeline"),
    ]


class Controls:
    """All the knobs of one server."""

    def __init__(self, table: UserTable | None) -> None:
        self.data_by_view = data_by_view(table)
        self.view = Knob("view", "View", "kernel", VIEWS)
        self.of_model, self.of_data = _model_knobs(table is not None), _data_knobs(table)
        self.all = [self.view, *self.of_model, *self.of_data]

    def read(self, given: Any) -> State:
        """A request's values, checked, with the defaults of those that it leaves out."""
        if not isinstance(given, dict):
            raise InputError("The request must be a JSON object of knobs.")
        if unknown := sorted(given.keys() - {"added", "moved", *(knob.name for knob in self.all)}):
            raise InputError(f"There is no knob {unknown[0]!r:.40}.")
        view = self.view.read(given.get("view", self.view.default))
        given = {"data": self.data_by_view[view][0]} | given
        state = {knob.name: knob.read(given.get(knob.name, knob.default)) for knob in self.all}
        if state["data"] not in self.data_by_view[view]:
            raise InputError(
                f"The {view} view shows {listing(self.data_by_view[view], 10)}, not {state['data']!r}."
            )
        return state | {name: _read_edits(name, given.get(name, "")) for name in ("added", "moved")}

    def for_script(self) -> dict[str, Any]:
        keys = ("default", "stops", "when")
        knobs = {knob.name: {key: getattr(knob, key) for key in keys} for knob in self.all}
        return {"knobs": knobs, "dataByView": self.data_by_view, "mostEdits": MOST_EDITS}


def _read_edits(name: str, text: Any) -> Edits:
    """Triples like `1,0.5,-0.2;0,1,1`: a new point's class or a moved one's number, then x and y."""
    try:
        triples = (map(float, part.split(",")) for part in text.split(";") if part)
        edits = tuple((which, x, y) for which, x, y in triples)
    except (AttributeError, ValueError):
        raise InputError(f"{name} must be triples of numbers, like '1,0.5,-0.2;0,1,1'.") from None
    if len(edits) > MOST_EDITS:
        raise InputError(f"At most {MOST_EDITS} points can be {name}.")
    for which, x, y in edits:
        is_known = 0 <= which < (2 if name == "added" else 1e6) and not which % 1
        if not (is_known and abs(x) < _FARTHEST and abs(y) < _FARTHEST):
            raise InputError(f"{name} holds an impossible point, {which:g},{x:g},{y:g}.")
    return edits
