"""What the command needs of a cluster: a connection, and Parquet files with some rows held out."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow
from distributed import Client, KilledWorker, LocalCluster

from glassfit.dask.fitting import fit
from glassfit.dask.prediction import predict
from glassfit.estimators.base import Estimator
from glassfit.runtime.arrays import Flags, Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.hashing import stream, uniforms
from glassfit.runtime.keywords import keyword
from glassfit.runtime.limits import MAX_CLASSES
from glassfit.runtime.threads import thread_count
from glassfit.tables.names import is_stored_index

_HELD_SHARE = 0.2
_MOST_GATHERED = 200_000  # held-out targets, and as many of the training rows'
_CONNECT_SECONDS = 10


@contextmanager
def connected(scheduler: str, n_jobs: int | None) -> Iterator[Client]:
    """A client of that scheduler; for `local`, of a new cluster on loopback with a process a job."""
    with ExitStack() as stack:
        address: Any = scheduler
        if scheduler == "local":
            quiet = {"dashboard_address": None, "silence_logs": logging.ERROR}
            # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
            http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            size = {"n_workers": thread_count(n_jobs), "threads_per_worker": 1}
            cluster = LocalCluster(host="127.0.0.1", scheduler_kwargs=http, **size, **quiet)
            address = stack.enter_context(cluster)
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}.") from error
        try:
            yield client
        except pyarrow.ArrowException as error:
            raise InputError(
                f"A file is damaged, or its columns are unlike the first one's: {error}"
            ) from error
        except KilledWorker as error:
            raise InputError(
                "One task ended several workers in turn, most likely for lack of memory. "
                "Write smaller files, or use larger workers."
            ) from error


def open_files(pattern: str, columns: Sequence[str] | None = None) -> dd.DataFrame:
    """The Parquet files that match a pattern, or that lie in a folder. A named index is a column."""
    try:
        frame = dd.read_parquet(pattern, columns=columns, index=False)
        has_columns = len(frame.columns) > 0
    except (OSError, ValueError, ImportError, pyarrow.ArrowException) as error:
        cause = f"{error.__cause__ or error}\n".splitlines()[0][:200]
        raise InputError(
            f"{keyword('scheduler')} reads Parquet files, and cannot read {pattern!r}: {cause}"
        ) from error
    if not has_columns:
        raise InputError(f"No Parquet file matches {pattern!r}.")
    frame = frame[[name for name in frame.columns if not is_stored_index(name)]]
    # Dask makes a category of each `year=2021` in the paths. Only those have known values.
    keys = [name for name, dtype in frame.dtypes.items() if dtype == "category" and frame[name].cat.known]
    kinds = {name: frame.dtypes[name].categories.dtype.kind for name in keys}
    return frame.astype({name: "Int64" if kind == "i" else "string" for name, kind in kinds.items()})


class RowRoles(NamedTuple):
    """What each row is for. That follows from a hash of its partition's number and its own."""

    target: str
    weight: str | None
    seed: int
    n_rows: int
    exposure: str | None = None

    def _draws(self, part: pd.DataFrame, number: int) -> tuple[Floats, Floats, Flags]:
        weight = np.where(part[self.target].notna(), _numbers(part, self.weight), 0.0)
        draws = uniforms(stream(self.seed, "held out", number), len(part))
        held = draws < min(_HELD_SHARE, _MOST_GATHERED / self.n_rows)
        for values in (weight, _numbers(part, self.exposure)):
            held &= (values > 0) & (values < np.inf)  # any other stays with the fit, which names its row
        return weight, draws, held

    def training_weights(self, part: pd.DataFrame, partition_info: Any) -> pd.Series:
        """Rows that are left out weigh nothing, so that the others keep their numbers."""
        weight, _, held = self._draws(part, partition_info["number"])
        return pd.Series(np.where(held, 0.0, weight), part.index)

    def held_rows(self, part: pd.DataFrame, partition_info: Any) -> pd.DataFrame:
        return part[self._draws(part, partition_info["number"])[2]]

    def targets(self, part: pd.DataFrame, partition_info: Any) -> pd.DataFrame:
        weight, draws, held = self._draws(part, partition_info["number"])
        sampled = ~held & (weight > 0) & (1 - draws < _MOST_GATHERED / self.n_rows)
        firsts = (weight > 0) & ~part[self.target].where(weight > 0).duplicated().to_numpy()
        chosen = held | sampled | (firsts & (firsts.sum() <= MAX_CLASSES))
        columns = {"y": part[self.target].array, "weight": weight, "held": held, "sampled": sampled}
        return pd.DataFrame(columns | {"exposure": _numbers(part, self.exposure)})[chosen]


def _numbers(part: pd.DataFrame, name: str | None) -> Floats:
    return np.ones(len(part)) if name is None else np.asarray(part[name].to_numpy(float, na_value=np.nan))


class HoldoutSplit:
    """Files, of which about a fifth of the rows, or 200,000, are held out."""

    def __init__(
        self,
        pattern: str,
        features: list[str],
        target: str,
        weight: str | None,
        exposure: str | None,
        seed: int,
    ) -> None:
        own = dict.fromkeys(name for name in (target, weight, exposure) if name is not None)
        self._features, self._whole = features, open_files(pattern, [*features, *own])
        for option, name in (("weight", weight), ("exposure", exposure)):
            if name is not None and not pd.api.types.is_numeric_dtype(self._whole.dtypes[name]):
                raise InputError(f"{keyword(option)} {name!r} must hold numbers.")
        self.n_rows, self.n_missing = len(self._whole), int(self._whole[target].isna().sum().compute())
        if self.n_rows == self.n_missing:
            raise InputError(f"The target {target!r} has no value in any row.")
        self._roles = RowRoles(target, weight, seed, self.n_rows, exposure)

    def targets(self) -> pd.DataFrame:
        """`y`, `weight` and `exposure` of the `held` rows, a `sampled` few of the rest, and every class."""
        meta = self._roles.targets(self._whole._meta, {"number": 0})
        return _gathered(self._whole.map_partitions(self._roles.targets, meta=meta))

    def fit(self, estimator: Estimator) -> None:
        weight = self._whole.map_partitions(self._roles.training_weights, meta=(None, "f8"))
        exposure = None if self._roles.exposure is None else self._whole[self._roles.exposure]
        fit(
            estimator, self._whole[self._features], self._whole[self._roles.target], weight, exposure=exposure
        )

    def held_out(self, estimator: Estimator, method: str) -> Any:
        """The predictions for the held-out rows, in the order of `targets`."""
        rows = self._whole.map_partitions(self._roles.held_rows, meta=self._whole._meta)
        return _gathered(predict(estimator, rows, method=method)).to_numpy()


def _gathered(frame: Any) -> Any:
    """Not optimised, since that may join partitions and so renumber them."""
    return pd.concat(dd.compute(*frame.to_delayed(optimize_graph=False)))
