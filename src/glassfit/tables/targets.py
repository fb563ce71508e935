"""The target and the weights, as floats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.errors import DataWarning, InputError, listing, warn
from glassfit.runtime.sums import exact_sum
from glassfit.tables.cells import Cells
from glassfit.tables.columns import as_category, read_label, read_labels
from glassfit.tables.dtypes.text import count_labels, estimator_context, infer_formats, read_text
from glassfit.tables.frames import open_column


def read_column(data: Any, name: str, n_rows: int) -> tuple[Cells, bool]:
    """One value for each row of the table, and whether they came as a table of one column."""
    cells, was_table = open_column(data, name)
    if len(cells.values) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but {name} has {len(cells.values):,}.")
    return cells, was_table


def finite_numbers(cells: Cells, name: str, rows: Ints | None = None) -> Floats:
    """A private copy as floats, of `rows` alone if given. A missing or infinite value is refused by row."""
    if cells.kind == "category":
        cells = _numbers_in_text(cells, name)
    if cells.kind == "date":
        raise InputError(f"{name} holds dates. Turn them into numbers, such as days since a start.")
    values = np.array(cells.values if rows is None else cells.values[rows], np.float64)
    refuse_rows(np.isnan(values), f"{name} is missing (NaN)", rows)
    refuse_rows(np.isinf(values), f"{name} is infinite (infinity)", rows)
    return values


def _numbers_in_text(cells: Cells, name: str) -> Cells:
    """Bare numbers, or else numbers as a file may hold them, such as `$1.2M`."""
    notices: list[str] = []
    if any(read_label(label, "number") is None for label in cells.labels):
        cells = as_category(cells)
        with estimator_context(notices) as context:
            found = infer_formats({name: count_labels(cells)}, context, "", loose=[name]).get(name)
            if found and found.kind != "text":
                cells = read_text(name, cells, found, context, was_trained=False)
    warn(DataWarning, notices)
    return Cells("number", read_labels(cells, "number", name)) if cells.kind == "category" else cells


def refuse_rows(bad: NDArray[np.bool_], what: str, rows: Ints | None, values: Floats | None = None) -> None:
    """Raise if any row is bad, naming the first by its number in the caller's table."""
    if bad.any():
        first, others = int(bad.argmax()), int(bad.sum()) - 1
        value = "" if values is None else f" ({values[first]:g})"
        more = f" and in {others:,} more" if others else ""
        raise InputError(f"{what} in row {first if rows is None else rows[first]}{value}{more}.")


def class_labels(cells: Cells, name: str, rows: Ints | None = None) -> tuple[NDArray[Any], Floats]:
    """The sorted distinct labels, and each row's position among them."""
    values = cells.values if rows is None else cells.values[rows]
    if cells.kind == "category":
        refuse_rows(values < 0, f"{name} is missing (NaN)", rows)
        used = np.flatnonzero(np.bincount(values)).tolist()
        labels = [cells.labels[code] for code in used]
        if len({isinstance(label, str) for label in labels}) > 1:
            raise InputError(f"Unknown label type: {name} mixes text with other values ({listing(labels)}).")
        dtype = object if isinstance(labels[0], str) else None
        classes, order = np.unique(np.array(labels, dtype), return_inverse=True)
        position = np.zeros(len(cells.labels))
        position[used] = order
        return classes, position[values]
    if values.dtype.kind == "f":
        values = finite_numbers(cells, name, rows)
        refuse_rows(values != np.round(values), f"Unknown label type: {name} is continuous", rows, values)
    classes = np.unique(values)
    positions = classes.searchsorted(values).astype(float)
    return classes.astype(bool) if cells.kind == "boolean" else classes, positions


def class_positions(cells: Cells, name: str, classes: NDArray[Any], rows: Ints | None = None) -> Floats:
    """Each row's position among known classes; any other label is refused by row."""
    labels, codes = class_labels(cells, name, rows)
    position_of = {label: position for position, label in enumerate(classes.tolist())}
    by_code = np.array([position_of.get(label, -1.0) for label in labels.tolist()], float)
    positions: Floats = by_code[codes.astype(int)]
    unknown = [label for label in labels.tolist() if label not in position_of]
    refuse_rows(positions < 0, f"{name} has a class not seen in training ({listing(unknown)})", rows)
    return positions


def checked_weights(sample_weight: Any, n_rows: int) -> Floats:
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = finite_numbers(read_column(sample_weight, "sample_weight", n_rows)[0], "sample_weight")
    refuse_rows(weight < 0, "sample_weight is negative", None, weight)
    return weight


def read_weights(sample_weight: Any, n_rows: int) -> tuple[Floats | None, Ints | None, float]:
    """The positive weights, their rows (`None` for all), and the factor by which they were rescaled.

    Weights are frequencies. Where they average below 1 they are shares, and are rescaled to average 1.
    """
    if sample_weight is None:
        return None, None, 1.0
    weight = checked_weights(sample_weight, n_rows)
    if not weight.any():
        raise InputError("Every sample weight is zero; at least one must be positive.")
    rows = None if weight.all() else np.flatnonzero(weight)
    weight = weight if rows is None else weight[rows]
    factor = max(1.0, float(len(weight) / exact_sum(weight)))
    weight *= factor
    return None if (weight == 1).all() else weight, rows, factor


def read_exposure(
    exposure: Any, n_rows: int, rows: Ints | None = None, name: str = "exposure"
) -> Floats | None:
    """The exposures of `rows`. One that is zero, negative or missing is refused by row."""
    if exposure is None:
        return None
    column = np.full(n_rows, exposure) if np.isscalar(exposure) else exposure
    return checked_exposure(read_column(column, name, n_rows)[0], name, rows)


def checked_exposure(cells: Cells, name: str, rows: Ints | None = None) -> Floats:
    exposure = finite_numbers(cells, name, rows)
    refuse_rows(exposure <= 0, f"{name} must be above zero, but it is not", rows, exposure)
    return exposure
