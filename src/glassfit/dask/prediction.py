"""`glassfit.dask.predict`"""

import contextlib
import copy
import inspect
from itertools import combinations
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glassfit.dask.partitions import checked_table, parts_with
from glassfit.dask.tasks import check_workers, require_same_version
from glassfit.estimators.base import Estimator
from glassfit.estimators.kernel.pca import KernelPCA
from glassfit.runtime.errors import InputError, InputTypeError, collecting_warnings, listing, warn
from glassfit.runtime.version import __version__

_METHODS = ("predict", "predict_proba", "predict_log_proba", "predict_raw", "decision_function")


def predict(estimator: Estimator, X: Any, *, method: str = "predict", exposure: Any = None) -> Any:
    """A fitted estimator's predictions, computed lazily and partitioned as `X` is.

    Args:
        estimator: Any fitted glassfit estimator.
        X: A Dask array or data frame.
        method: "predict", "predict_proba", "predict_log_proba", "predict_raw" or "decision_function".
        exposure: For a regressor's "predict", each row's exposure, for its total: a Dask array or series, an
            array in memory, or the name of a column of `X`. Without it, the prediction is for one unit.

    Returns:
        For an array, a Dask array. For a data frame, a series with its index, or a frame where a row has
        several outputs.

    Examples:
        >>> import glassfit as gf
        >>> import dask.dataframe as dd
        >>> table = dd.read_csv("examples/penguins.csv", assume_missing=True).dropna()
        >>> rows = table.compute()
        >>> model = gf.LinearRegressor().fit(rows[["flipper_length_mm"]], rows["body_mass_g"])
        >>> len(gf.dask.predict(model, table).compute()) == len(rows)
        True
    """
    if not isinstance(estimator, Estimator):
        raise InputTypeError(f"predict takes a fitted glassfit estimator, not a {type(estimator).__name__}.")
    estimator._check_fitted()
    offered = [name for name in _METHODS if hasattr(estimator, name)]
    if method not in offered:
        raise InputError(f"method must be one of {listing(offered)}, not {method!r}.")
    if exposure is not None and "exposure" not in inspect.signature(getattr(estimator, method)).parameters:
        raise InputError(f"{type(estimator).__name__}.{method} takes no exposure.")
    X, predictor = checked_table(X, "X"), _Predictor(estimator, method)
    is_frame = isinstance(X, dd.DataFrame)
    # Wrong columns are refused now, and not in every partition.
    estimator.schema_.encode(X._meta if is_frame else np.empty((0, X.shape[1])), type(estimator).__name__)
    if (client := _client_if_any()) and not client.asynchronous:
        check_workers(client)
    shared = dask.delayed(predictor, traverse=False, pure=False)  # sent once, not with every partition
    if exposure is not None:
        return _totals(X, exposure, shared, predictor)
    if is_frame:
        return X.map_partitions(_of_frame, shared, meta=_of_frame(X._meta, predictor), enforce_metadata=False)
    blank = predictor.blank
    shape = {"chunks": (X.chunks[0], blank.shape[1:])} if blank.ndim == 2 else {"drop_axis": 1}
    return X.map_blocks(_of_block, shared, dtype=blank.dtype, meta=blank, **shape)


def _totals(X: Any, exposure: Any, shared: Any, predictor: "_Predictor") -> Any:
    """Rows and their exposures are matched by position, which Dask's own mapping would not do."""
    parts = parts_with(X, exposure, "exposure")
    if isinstance(X, dd.DataFrame):
        frames = [dask.delayed(_of_frame, pure=False)(rows, shared, own) for rows, own in parts]
        divisions = X.divisions if X.known_divisions else None
        return dd.from_delayed(frames, _of_frame(X._meta, predictor), divisions, verify_meta=False)
    blocks, blank = (
        [dask.delayed(_of_block, pure=False)(rows, shared, own) for rows, own in parts],
        predictor.blank,
    )
    shapes = [(n_rows, *blank.shape[1:]) for n_rows in X.chunks[0]]
    return da.concatenate([da.from_delayed(*each, meta=blank) for each in zip(blocks, shapes, strict=True)])


def _client_if_any() -> distributed.Client | None:
    with contextlib.suppress(ValueError):
        return distributed.default_client()
    return None


class _Predictor:
    """`blank` is the prediction for no rows."""

    def __init__(self, estimator: Estimator, method: str) -> None:
        self.model, self.method, self.version = copy.copy(estimator), method, __version__
        self.model.n_jobs = 1  # Dask runs the partitions side by side
        # A precomputed kernel refuses missing values; any other model takes them in every kind of column.
        filler = 0.0 if getattr(self.model, "_precomputed", False) else np.nan
        with collecting_warnings():
            row = np.full((1, self.model.n_features_in_), filler)
            self.blank: NDArray[Any] = getattr(self.model, method)(row)[:0]


def _of_block(X: Any, predictor: _Predictor, exposure: Any = None) -> NDArray[Any]:
    require_same_version(predictor.version)
    if not len(X):
        return predictor.blank
    by_row = {} if exposure is None else {"exposure": exposure}
    try:
        with collecting_warnings() as notices:
            predicted: NDArray[Any] = getattr(predictor.model, predictor.method)(X, **by_row)
    except InputError as error:
        raise InputError(f"{error} Rows count from the start of their partition.") from None
    for notice in notices:
        _forward_warning(notice)
    return predicted


def _of_frame(X: pd.DataFrame, predictor: _Predictor, exposure: Any = None) -> Any:
    predicted = _of_block(X, predictor, exposure)
    if predicted.ndim == 1:
        return pd.Series(predicted, X.index, name="prediction")
    return pd.DataFrame(predicted, X.index, _column_names(predictor.model, predictor.method))


def _column_names(model: Any, method: str) -> list[str]:
    if isinstance(model, KernelPCA):
        return list(model.get_feature_names_out())
    if model._quantiles:
        return [f"{'q' if method == 'predict' else 'raw'}_{level:g}" for level in model._quantiles]
    labels = model._task.class_names
    if method == "decision_function" and getattr(model, "decision_function_shape", None) == "ovo":
        labels = [f"{first}_vs_{second}" for first, second in combinations(labels, 2)]
    prefix = {"predict_proba": "p_", "predict_log_proba": "log_p_"}.get(method, "raw_")
    return [prefix + label for label in labels]


def _forward_warning(notice: Warning) -> None:
    """A warning on a worker is raised again by its clients."""
    try:
        distributed.get_worker()
    except ValueError:
        warn(type(notice), [str(notice)])
    else:
        distributed.warn(str(notice), type(notice))
