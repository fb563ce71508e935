"""A worker's death costs only time."""

import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest
from sklearn.base import clone

import glassfit as gf
from glassfit.dask.boosting import worker_pool
from glassfit.dask.tasks import Tasks
from tests.dask.tables import assert_same_forest, awkward, cut

X, TARGETS = awkward()


@pytest.fixture
def kill_during(client, monkeypatch):
    """Kills a worker that holds rows while the nth call of a method is waiting for it."""
    client.wait_for_workers(2)
    killed = []

    def arrange(owner, method, nth):
        original, calls = getattr(owner, method), itertools.count(1)

        def calling(*arguments, **keywords):
            if next(calls) == nth:
                held = client.has_what()
                worker = max(held, key=lambda worker: len(held[worker]))
                process = client.run(os.getpid, workers=[worker])[worker]
                os.kill(process, signal.SIGSTOP)  # so that it cannot answer first
                threading.Timer(0.2, os.kill, (process, signal.SIGKILL)).start()
                killed.append(worker)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, method, calling)
        return killed

    yield arrange
    # The next test must not count on a worker whose death the scheduler has yet to hear of.
    deadline = time.monotonic() + 60  # a new worker may happen to get the same address
    while set(killed) & client.nthreads().keys() and time.monotonic() < deadline:
        time.sleep(0.05)
    try:
        client.wait_for_workers(2, timeout=30)
    except TimeoutError:  # now and then a nanny gives up instead of restarting its worker
        client.cluster.scale(len(client.cluster.worker_spec) + 1)
        client.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize("most_called_directly", [8, 0], ids=["few workers", "many workers"])
def test_boosting_returns_the_same_bits(kill_during, monkeypatch, most_called_directly):
    monkeypatch.setattr(worker_pool, "FAN_IN", most_called_directly)
    model = gf.BoostingClassifier(preset="plain", n_estimators=3, subsample=0.8, max_leaf_nodes=12)
    killed = kill_during(worker_pool.WorkerPool, "histograms", 10)
    gf.dask.fit(model, cut(X), TARGETS["kind"])
    assert killed
    assert model.trace_.details["cluster"]["replays"] >= 1
    assert_same_forest(clone(model).fit(X, TARGETS["kind"]), model)


@pytest.mark.parametrize(
    ("model", "nth"), [(gf.LinearClassifier(), 8), (gf.KernelRidgeClassifier(n_centers=30), 9)], ids=str
)
def test_linear_and_kernel_fits_return_the_same_bits(kill_during, model, nth):
    undisturbed = gf.dask.fit(clone(model), cut(X), TARGETS["binary"])
    killed = kill_during(Tasks, "start", nth)
    model = gf.dask.fit(clone(model), cut(X), TARGETS["binary"])
    assert killed
    np.testing.assert_array_equal(model.predict_proba(X), undisturbed.predict_proba(X))
