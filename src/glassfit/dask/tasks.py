"""Work on partitions, as ordinary Dask tasks: whatever a dead worker held, Dask computes again.

A function travels as bytes, pickled once for all partitions, so that Dask looks for no tasks inside
its arguments. An `InputError` travels back as a result, so that no worker logs it as a failure.
"""

import math
import pickle
import pkgutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import dask
from dask.delayed import Delayed
from distributed import Client, Future, wait
from distributed.protocol.pickle import dumps

from glassfit.engines.reduction import Merge
from glassfit.runtime.errors import InputError
from glassfit.runtime.version import __version__

FAN_IN = 8  # the most results that one process merges
_SHARED_BYTES = 2**16  # a larger function is sent once, and the workers fetch it


def check_workers(client: Client) -> None:
    """Refuse workers with another version of glassfit. The question itself needs none of its code."""
    for worker, found in client.run(pkgutil.resolve_name, "glassfit:__version__", on_error="return").items():
        if isinstance(found, ImportError):
            raise InputError(
                f"Worker {worker} cannot import glassfit ({found}). Install glassfit {__version__} there."
            )
        if isinstance(found, str):  # else the worker has just died
            require_same_version(__version__, found, f"Worker {worker}")


def require_same_version(on_driver: str, on_worker: str = __version__, worker: str = "A worker") -> None:
    if on_worker != on_driver:
        raise InputError(
            f"{worker} has glassfit {on_worker}, but the driver has {on_driver}. They must be the same."
        )


def _run(version: str, pickled: bytes, own: bytes, *inputs: Any) -> Any:
    try:
        require_same_version(version)  # this worker may have joined since `check_workers`
        _raise_first(inputs)
        return pickle.loads(pickled)(*inputs, *pickle.loads(own))
    except InputError as error:
        return error.with_traceback(None)


def _merged(merge: Merge, *results: Any) -> Any:
    return reduce(merge, results)


def _raise_first(results: Sequence[Any]) -> None:
    for result in results:
        if isinstance(result, InputError):
            raise result


def _unchanged(value: Any) -> Any:
    return value


def _nothing(*_: Any) -> None:
    return None


@dataclass(frozen=True)
class Tasks:
    client: Client

    def start(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Sequence[Any]],
        own: Sequence[tuple[Any, ...]] | None = None,
        workers: Sequence[str | None] | None = None,
    ) -> list[Future]:
        """`function(*inputs[k], *own[k])` for each k, if possible on `workers[k]`.

        Inputs are futures, or delayed objects, which are computed afresh and then dropped.
        """
        name = f"glassfit-{getattr(function, 'func', function).__name__.strip('_')}"
        pickled = dumps(function)
        arguments = [pickle.dumps(each) for each in own or [()] * len(inputs)]
        # Large arguments are in the graph on purpose: unlike scattered data, they survive a worker's death.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            if len(pickled) > _SHARED_BYTES and len(inputs) > 1:
                pickled = self.client.submit(_unchanged, pickled, pure=False)
            calls = [
                (__version__, pickled, mine, *each) for mine, each in zip(arguments, inputs, strict=True)
            ]
            if isinstance(inputs[0][0], Delayed):
                planned = [dask.delayed(_run)(*call, dask_key_name=_new_key(name)) for call in calls]
                futures: list[Future] = self.client.compute(planned)
                return futures
            return [
                self.client.submit(
                    _run, *call, key=_new_key(name), workers=worker, allow_other_workers=bool(worker)
                )
                for call, worker in zip(calls, workers or [None] * len(calls), strict=True)
            ]

    def map(
        self, function: Callable[..., Any], parts: Sequence[Any], own: Sequence[tuple[Any, ...]] | None = None
    ) -> list[Future]:
        return self.start(function, [(part,) for part in parts], own)

    def moved(self, future: Future, worker: str) -> Future:
        """The same value on `worker`, under a new key: of two copies of one key, Dask may drop either."""
        return self.start(_unchanged, [(future,)], workers=[worker])[0]

    def capacity(self) -> float:
        """The bytes that the workers hold between them before they spill to disk."""
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        share = dask.config.get("distributed.worker.memory.target") or 1.0
        return float(share * sum(worker["memory_limit"] or math.inf for worker in workers))

    def gather(self, futures: list[Future]) -> list[Any]:
        results: list[Any] = self.client.gather(futures)
        _raise_first(results)
        return results

    def total(self, futures: list[Future], merge: Merge) -> Any:
        """The results merged in a fixed tree, so that rounding does not depend on who computed what."""
        while len(futures) > FAN_IN:
            groups = [futures[at : at + FAN_IN] for at in range(0, len(futures), FAN_IN)]
            futures = self.start(partial(_merged, merge), groups)
        return reduce(merge, self.gather(futures))

    def wait_for(self, futures: list[Future]) -> list[Future]:
        """The futures, once all are in memory and none is an error."""
        wait(futures)  # first, so that no idle worker fetches a part only to check it
        self.total(self.map(_nothing, futures), _nothing)
        return futures


def _new_key(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"
