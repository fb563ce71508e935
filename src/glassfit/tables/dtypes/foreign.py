"""The types of pandas and Arrow that Polars lacks: periods, and offsets as time zones."""

import importlib
import json
from typing import TYPE_CHECKING, Any

from glassfit.runtime.errors import InputError
from glassfit.tables.dtypes.zones import zone_name

if TYPE_CHECKING:
    import polars as pl


def needing(module: str, subject: str) -> Any:
    """A module that is not among the requirements, for a type that only it can read."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{subject} can be read only with {module.partition('.')[0]}. Install it."
        ) from error


def with_named_zones(table: Any) -> Any:
    """A pyarrow table or batch in which each zone has its IANA name. Anything else is returned as it is."""
    if not type(table).__module__.startswith("pyarrow") or not hasattr(table, "set_column"):
        return table
    import pyarrow

    for at, field in enumerate(table.schema):
        if zone := getattr(field.type, "tz", None):
            named = pyarrow.timestamp(field.type.unit, zone_name(zone))
            table = table.set_column(at, field.name, table.column(at).cast(named))
    return table


def without_extension(cells: "pl.Series", as_stored: bool = False) -> "pl.Series":
    """An extension type as the values that it stores; unless `as_stored`, a period as the time it starts."""
    import polars as pl

    if not hasattr(pl, "BaseExtension") or not isinstance(cells.dtype, pl.BaseExtension):
        return cells
    stored = cells.ext.storage()
    if as_stored or cells.dtype.ext_name() != "pandas.period":
        return stored
    pandas = needing("pandas", f"Column {cells.name!r}, of periods,")
    frequency = json.loads(cells.dtype.ext_metadata() or "{}")["freq"]
    periods = pandas.PeriodIndex.from_ordinals(stored.fill_null(pandas.NaT.value).to_numpy(), freq=frequency)
    return pl.Series(cells.name, periods.to_timestamp().to_numpy("M8[us]"))
