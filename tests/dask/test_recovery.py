"""A worker's death costs only time."""

import itertools
import os
import signal
import threading

import numpy as np
import pytest
from sklearn.base import clone

import glassfit as gf
from glassfit.dask.boosting import crew
from glassfit.dask.tasks import Tasks
from tests.dask.tables import assert_same_forest, awkward, cut

X, TARGETS = awkward()


def kill_during(client, monkeypatch, owner, method, nth):
    """Kill a worker that holds rows while the nth call of a method is waiting for it."""
    original, killed, calls = getattr(owner, method), [], itertools.count(1)

    def calling(*arguments, **keywords):
        if next(calls) == nth:
            held = client.has_what()
            worker = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[worker])[worker])
            os.kill(killed[0], signal.SIGSTOP)  # so that it cannot answer first
            threading.Timer(0.2, os.kill, (killed[0], signal.SIGKILL)).start()
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, method, calling)
    return killed


@pytest.fixture(autouse=True)
def _both_workers(client):
    client.wait_for_workers(2)


@pytest.mark.parametrize("most_called_directly", [8, 0], ids=["few workers", "many workers"])
def test_boosting_returns_the_same_bits(client, monkeypatch, most_called_directly):
    monkeypatch.setattr(crew, "FAN_IN", most_called_directly)
    model = gf.BoostingClassifier(preset="plain", n_estimators=3, subsample=0.8, max_leaf_nodes=12)
    killed = kill_during(client, monkeypatch, crew.Crew, "histograms", 10)
    gf.dask.fit(model, cut(X), TARGETS["kind"])
    assert killed
    assert model.trace_.details["cluster"]["replays"] >= 1
    assert_same_forest(clone(model).fit(X, TARGETS["kind"]), model)


def test_a_linear_fit_returns_the_same_bits(client, monkeypatch):
    undisturbed = gf.dask.fit(gf.LinearClassifier(), cut(X), TARGETS["binary"])
    killed = kill_during(client, monkeypatch, Tasks, "start", 8)
    model = gf.dask.fit(gf.LinearClassifier(), cut(X), TARGETS["binary"])
    assert killed
    np.testing.assert_array_equal(model.coef_, undisturbed.coef_)
