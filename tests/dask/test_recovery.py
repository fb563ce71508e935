"""A worker's death costs only time."""

import os
import signal

import numpy as np
import pytest
from sklearn.base import clone

import glassfit as gf
from glassfit.dask.tasks import Tasks
from tests.dask.tables import assert_same_forest, awkward, cut

X, TARGETS = awkward()


def kill_during(client, monkeypatch, nth):
    """Kill the worker that holds the first input of the nth batch of tasks, once those are on their way."""
    start, killed, batches = Tasks.start, [], iter(range(1, 10**6))

    def starting(tasks, function, inputs, *others, **keywords):
        if next(batches) != nth:
            return start(tasks, function, inputs, *others, **keywords)
        held = inputs[0][0]
        held.result()
        worker = client.who_has([held])[held.key][0]
        killed.append(client.run(os.getpid, workers=[worker])[worker])
        os.kill(killed[0], signal.SIGSTOP)  # so that it cannot answer first
        futures = start(tasks, function, inputs, *others, **keywords)
        os.kill(killed[0], signal.SIGKILL)
        return futures

    monkeypatch.setattr(Tasks, "start", starting)
    return killed


@pytest.fixture(autouse=True)
def _both_workers(client):
    client.wait_for_workers(2)


def test_boosting_returns_the_same_bits(client, monkeypatch):
    model = gf.BoostingClassifier(preset="plain", n_estimators=5, subsample=0.8, max_leaf_nodes=12)
    killed = kill_during(client, monkeypatch, 25)
    gf.dask.fit(model, cut(X), TARGETS["kind"])
    assert killed
    assert model.trace_.details["cluster"]["replays"] >= 1
    assert_same_forest(clone(model).fit(X, TARGETS["kind"]), model)


def test_a_linear_fit_returns_the_same_bits(client, monkeypatch):
    undisturbed = gf.dask.fit(gf.LinearClassifier(), cut(X), TARGETS["binary"])
    killed = kill_during(client, monkeypatch, 8)
    model = gf.dask.fit(gf.LinearClassifier(), cut(X), TARGETS["binary"])
    assert killed
    np.testing.assert_array_equal(model.coef_, undisturbed.coef_)
