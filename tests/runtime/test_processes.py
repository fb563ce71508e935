"""Forks, limits from the environment, and threads that outlive the main one."""

import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest
from numba.core.compiler_lock import global_compiler_lock

import glassfit as gf
from glassfit.runtime import processes, threads
from tests.support import PENGUINS

pytestmark = pytest.mark.filterwarnings("ignore::glassfit.DataWarning", "ignore:.*fork:DeprecationWarning")
linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and lists its threads")


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert "Error" not in done.stderr, done.stderr
    return done.stdout.split()


def after_a_fork(function):
    """What the function returns or raises in a forked child."""

    def run():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    try:
        assert receiver.poll(120), "The child hangs."
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.fixture(scope="module")
def table():
    return gf.read_table(PENGUINS).drop_nulls()


@pytest.fixture(scope="module", params=["body_mass_g", "species"])
def study(request):
    return gf.fit(PENGUINS, request.param, model="linear", n_jobs=2)


@linux
def test_a_forked_child_scores_as_its_parent_does(study, table, monkeypatch):
    monkeypatch.setattr("glassfit.study.serving.scoring._BATCH_CELLS", 32 * 2500)
    row, long = table.row(0, named=True), pl.concat([table] * 10)
    odd = row | {"island": "Atlantis", "bill_length_mm": 1e6, "flipper_length_mm": None}
    tables = [row, [row, odd], table, table.to_pandas(), long, long.to_pandas()]
    features = [each[study.features] for each in tables[2:]]

    def score():
        scored = [study.predict(each, explain=True, keep="sex").to_dict(as_series=False) for each in tables]
        return scored, [study.model.predict(X).tolist() for X in features], repr(study)

    assert after_a_fork(score) == score()


@linux
def test_what_needs_polars_threads_is_refused_in_a_forked_child(study, table):
    arrow, (X, y, _, _) = table.to_arrow(), study.training_data()
    for work in [
        lambda: gf.read_table(PENGUINS),
        lambda: study.predict(PENGUINS),
        lambda: study.predict(table.lazy()),
        lambda: study.predict(arrow),
        lambda: study.model.predict(X.lazy()),
        lambda: gf.fit(table, "species"),
        lambda: gf.compare(table, "species"),
        lambda: gf.replay(study.model, X, y),
        study.model.summary,
        study.test,
    ]:
        error = after_a_fork(work)
        assert isinstance(error, gf.InputError)
        assert "'spawn' or 'forkserver'" in str(error)


_PRELOADING_SERVER = """
import multiprocessing, sys, glassfit as gf
study = gf.load(sys.argv[1])
def score(path):
    return study.predict(path)["prediction"][0]
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(score, [sys.argv[2]]).get(300))
"""


@linux
def test_everything_works_if_the_parent_only_loaded_the_model(study, tmp_path):
    gf.save(study, tmp_path / "m.glassfit")
    expected = str(study.predict(PENGUINS)["prediction"][0])
    assert python(_PRELOADING_SERVER, tmp_path / "m.glassfit", PENGUINS) == [expected]


@linux
def test_a_fork_waits_for_a_compile_in_another_thread():
    compiling, about_to_fork = threading.Event(), threading.Event()

    def compile_something():
        with global_compiler_lock:
            compiling.set()
            about_to_fork.wait(60)

    def fit():
        with global_compiler_lock:
            return gf.LinearRegressor().fit(np.eye(8, 3), np.arange(8)).n_features_in_

    fit()
    os.register_at_fork(before=about_to_fork.set)
    threading.Thread(target=compile_something).start()
    compiling.wait(60)
    assert after_a_fork(fit) == 3


@pytest.mark.parametrize(
    ("omp", "numba", "expected"),
    [("1", "", 1), ("", "3", 3), ("4", "2", 2), (" 2,1", "", 2), ("0", "many", 16), ("-1", "64", 16)],
)
def test_the_environment_limits_the_default_but_not_a_number(monkeypatch, omp, numba, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
    monkeypatch.setattr(threads, "THREAD_LIMIT", processes._thread_limit())
    monkeypatch.setattr(threads, "_cores", lambda: 16)
    assert (threads.thread_count(-1), threads.thread_count(5)) == (expected, 5)


_FIT = """
import threading, numpy as np, glassfit as gf
X = np.random.default_rng(0).normal(size=(6000, 4))
def fit(n_jobs):
    model = gf.BoostingRegressor(preset="plain", n_estimators=3, n_jobs=n_jobs).fit(X, X[:, 0])
    print(model.n_estimators_, sum(thread.name.startswith("glassfit") for thread in threading.enumerate()))
"""


def test_a_fit_under_a_limit_of_one_starts_no_thread():
    assert python(_FIT + "fit(-1)", OMP_NUM_THREADS="1") == ["3", "0"]


def test_a_fit_finishes_in_a_thread_that_outlives_the_main_one():
    late = "threading.Thread(target=lambda: (threading.main_thread().join(), fit(2))).start()"
    assert python(_FIT + late)[0] == "3"
