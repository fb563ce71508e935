"""From Dask collections to raw parts: each is one partition of the table, with what goes with its rows."""

from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from distributed import Client

from glassfit.runtime.errors import InputError, InputTypeError, suggestion


class RawPart(NamedTuple):
    """One partition, or the whole table, as the caller gave it."""

    X: Any
    y: Any
    weight: Any
    exposure: Any = None


def checked_table(X: Any, name: str) -> Any:
    """A data frame, or an array whose blocks hold whole rows."""
    if isinstance(X, dd.DataFrame):
        return X
    if not isinstance(X, da.Array):
        raise InputTypeError(
            f"{name} must be a Dask array or data frame, not a {type(X).__name__}. "
            f"For a table in memory, call the estimator's own methods."
        )
    if hasattr(X._meta, "tocsr"):
        raise InputTypeError(
            f"{name} has sparse blocks, which Dask training and scoring do not take. "
            f"Call the estimator's own methods on the sparse matrix."
        )
    if X.ndim != 2:
        raise InputError(f"{name} must have rows and columns, but has {X.ndim} dimension(s).")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def open_parts(client: Client, whole: RawPart, suffix: str = "") -> list[Delayed]:
    """What goes with `X` may name columns of it, which then leave it. `suffix` ends each keyword's name."""
    X = checked_table(whole.X, f"X{suffix}")
    if whole.y is None:
        raise InputError(f"X{suffix} needs a target, but y{suffix} is None.")
    names = [name + suffix for name in ("y", "sample_weight", "exposure")]
    beside = {name: _column(X, given, name) for name, given in zip(names, whole[1:], strict=True)}
    named = [column for column in whole[1:] if isinstance(column, str)]
    X = X.drop(columns=named) if named else X
    columns = [_beside(client, X, given, name) for name, given in beside.items()]
    return [dask.delayed(RawPart, pure=False)(*parts) for parts in zip(_parts(X), *columns, strict=True)]


def parts_with(X: Any, given: Any, name: str) -> list[tuple[Delayed, Any]]:
    """Each partition of `X`, with its part of a column in any of the forms that `open_parts` takes."""
    column = _column(X, given, name)
    X = X.drop(columns=[given]) if isinstance(given, str) else X
    return list(zip(_parts(X), _beside(None, X, column, name), strict=True))


def _column(X: Any, given: Any, name: str) -> Any:
    if isinstance(given, str):
        if not isinstance(X, dd.DataFrame):
            raise InputError(f"{name} is the name {given!r}, but an array's columns have no names.")
        if given not in X.columns:
            raise InputError(f"{name} {given!r} is not a column. {suggestion(given, map(str, X.columns))}")
        return X[given]
    if given is None or np.isscalar(given) or isinstance(given, dd.Series | dd.DataFrame):
        return given
    array = given if isinstance(given, da.Array) else da.from_array(np.asarray(given), chunks=-1, name=False)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f"{name} should be a 1d array, one value a row, but has shape {array.shape}.")
    return array


def _parts(collection: Any) -> list[Delayed]:
    # Optimised apart, a table and its target could be read twice, and cut or ordered differently.
    parts = collection.to_delayed(optimize_graph=False)
    return list(parts.ravel() if isinstance(collection, da.Array) else parts)


def _known_lengths(collection: Any) -> list[int] | None:
    known = isinstance(collection, da.Array) and not np.isnan(collection.shape[0])
    return list(collection.chunks[0]) if known else None


def _counted_lengths(client: Client | None, collection: Any) -> list[int]:
    return list(dask.compute(*map(dask.delayed(len), _parts(collection)), scheduler=client))


def _beside(client: Client | None, X: Any, column: Any, name: str) -> list[Any]:
    """A column, cut where `X` is. Rows are matched by position, never by index."""
    if not dask.is_dask_collection(column):
        return [column] * X.npartitions
    parts, wanted, lengths = _parts(column), _known_lengths(X), _known_lengths(column)
    if len(parts) == X.npartitions and wanted == lengths:
        return parts
    wanted = wanted or _counted_lengths(client, X)
    lengths = lengths or _counted_lengths(client, column)
    if sum(wanted) != sum(lengths):
        raise InputError(f"X has {sum(wanted):,} rows but {name} has {sum(lengths):,}.")
    starts, stops, cut = np.cumsum([0, *lengths[:-1]]), np.cumsum(lengths), []
    for stop, length in zip(np.cumsum(wanted).tolist(), wanted, strict=True):
        sources = np.flatnonzero((starts < stop) & (stops > stop - length)).tolist() or [0]
        skip = stop - length - int(starts[sources[0]])
        cut.append(dask.delayed(_joined, pure=False)(skip, length, *(parts[at] for at in sources)))
    return cut


def _joined(skip: int, length: int, *parts: Any) -> Any:
    if isinstance(parts[0], np.ndarray):
        return (np.concatenate(parts) if len(parts) > 1 else parts[0])[skip : skip + length]
    return pd.concat(parts).iloc[skip : skip + length]
