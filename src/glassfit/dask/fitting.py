"""`glassfit.dask.fit`"""

import inspect
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import dask
from dask.delayed import Delayed
from distributed import Client, get_client

from glassfit.dask.boosting.fit import fit_boosting
from glassfit.dask.boosting.plan import refuse_lacking
from glassfit.dask.kernel import fit_kernel_ridge
from glassfit.dask.linear import fit_linear, refuse_on_cluster
from glassfit.dask.partitions import RawPart, open_parts
from glassfit.dask.reader import RowsChanged
from glassfit.dask.table import ClusterTable
from glassfit.dask.tasks import Tasks, check_workers
from glassfit.estimators.base import Estimator
from glassfit.estimators.boosting.base import Boosting
from glassfit.estimators.families import BOOSTING, KERNEL_RIDGE, LINEAR, Family
from glassfit.estimators.linear.base import LinearEstimator
from glassfit.estimators.training import Training, seed_of, target_name
from glassfit.runtime.errors import InputError, InputTypeError
from glassfit.tables.dtypes.inference import is_auto
from glassfit.trace.record import Trace

Fitted = TypeVar("Fitted", bound=Estimator)

_FITS: dict[Family, Callable[..., tuple[Training, Any, Trace]]] = {
    LINEAR: fit_linear,
    BOOSTING: fit_boosting,
    KERNEL_RIDGE: fit_kernel_ridge,
}
_LOCAL_KEYWORDS = ("base_margin", "base_margin_val", "validation_rows", "groups", "callbacks")


def fit(
    estimator: Fitted,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    exposure: Any = None,
    exposure_val: Any = None,
    **others: Any,
) -> Fitted:
    """Fit an estimator on the current Dask client's cluster.

    Args:
        estimator: A boosting, linear or kernel ridge estimator. It is fitted in place.
        X: A Dask array or data frame.
        y: The target: a Dask array or series, an array in memory, or the name of a column of `X`.
        sample_weight: A frequency for each row, in any of the forms of `y`.
        X_val: For boosting, rows that are scored at every stage and never trained on.
        y_val: The targets of `X_val`.
        sample_weight_val: The weights of `X_val`.
        exposure: For a linear or boosting regressor, how much of each row was observed, in any of the forms
            of `y`.
        exposure_val: The exposures of `X_val`.
        others: Keywords of a local `fit`, such as `base_margin`. A cluster refuses any that is not `None`.

    Returns:
        The estimator itself, which now saves and predicts without Dask.

    Examples:
        >>> import glassfit as gf
        >>> import dask.dataframe as dd
        >>> table = dd.read_csv("examples/penguins.csv", assume_missing=True).dropna()
        >>> from dask.distributed import Client
        >>> with Client(host="127.0.0.1", protocol="tcp://", processes=False, dashboard_address=None):
        ...     model = gf.dask.fit(gf.LinearRegressor(), table, "body_mass_g")
        >>> model.n_features_in_
        7
    """
    started = time.perf_counter()
    check_estimator(estimator)
    whole, scored = (
        RawPart(X, y, sample_weight, exposure),
        RawPart(X_val, y_val, sample_weight_val, exposure_val),
    )
    _check_keywords(estimator, others, whole, scored)
    client, seed = _current_client(), seed_of(getattr(estimator, "random_state", 0))
    check_workers(client)
    name = y if isinstance(y, str) else target_name(y)
    parts, validation = open_parts(client, whole), [] if X_val is None else open_parts(client, scored, "_val")
    try:
        training, model, trace = _fit_parts(estimator, Tasks(client), parts, validation, name, seed)
    except RowsChanged:
        # A shuffle or a join orders its rows differently each time, so the workers must keep them.
        parts, validation = (list(dask.persist(*each, scheduler=client)) for each in (parts, validation))
        training, model, trace = _fit_parts(estimator, Tasks(client), parts, validation, name, seed)
    return estimator._set_fitted(training, model, replace(trace, seconds=time.perf_counter() - started))


def check_estimator(estimator: Any) -> None:
    """Refuse, before any row is read, what a cluster cannot fit."""
    if not (isinstance(estimator, Estimator) and estimator._family.can_distribute):
        what = f"the class {estimator.__name__}" if isinstance(estimator, type) else type(estimator).__name__
        raise InputTypeError(
            f"A cluster fits glassfit's boosting, linear and kernel ridge estimators, not {what}."
        )
    estimator._check_parameters()
    parameters = estimator._parameters()
    if isinstance(estimator, Boosting):
        refuse_lacking(estimator)
    if isinstance(estimator, LinearEstimator):
        refuse_on_cluster(estimator)
    if not is_auto(text := parameters.get("text_features")) and text is not None and list(text):
        raise InputError("text_features is not available on a cluster, which cannot learn from words.")
    if parameters.get("kernel") == "precomputed":
        raise InputError("kernel='precomputed' is not available on a cluster. Give the kernel itself.")
    if parameters.get("batch_size") is not None and parameters["solver"] == "gd":
        raise InputError("batch_size is not available on a cluster. Leave it out for full-batch descent.")


def _check_keywords(estimator: Estimator, others: dict[str, Any], whole: RawPart, scored: RawPart) -> None:
    for name, value in others.items():
        if name not in _LOCAL_KEYWORDS:
            raise InputTypeError(f"glassfit.dask.fit has no keyword {name!r}.")
        if value is not None:
            raise InputError(f"{name} is not available on a cluster.")
    if whole.exposure is not None and "exposure" not in inspect.signature(estimator.fit).parameters:
        raise InputError(f"A {type(estimator).__name__} takes no exposure.")
    if scored.X is None:
        if any(value is not None for value in scored):
            raise InputError("exposure_val, y_val and sample_weight_val need X_val.")
    elif not estimator._family.is_staged:
        raise InputError(f"X_val is for boosting; {type(estimator).__name__} takes none.")
    elif (whole.exposure is None) != (scored.exposure is None):
        raise InputError("With X_val, give both exposure and exposure_val, or neither.")


def _current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise InputError("There is no Dask client. Create a dask.distributed.Client first.") from None


def _fit_parts(
    estimator: Estimator, tasks: Tasks, parts: list[Delayed], validation: list[Delayed], name: str, seed: int
) -> tuple[Training, Any, Trace]:
    table = ClusterTable.open(tasks, parts, estimator, name)
    scored = [validation] if estimator._family.is_staged else []
    training, model, trace = _FITS[estimator._family](estimator, table, seed, *scored)
    facts = {"partitions": len(parts), "workers": len(tasks.client.nthreads())}
    details = trace.details | {"cluster": facts | trace.details.get("cluster", {})}
    return training, model, replace(trace, n_rows=table.n_rows, details=details)
