"""Where a boosting fit's time and memory go, and what starting up costs."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from unittest import mock

import numpy as np

from benchmarks.boosters import glassfit_model, lightgbm_model, splits
from benchmarks.harness import (
    THREADS,
    best_in_turns,
    best_seconds,
    peak_megabytes,
    print_table,
    synthetic_split,
)
from glassfit.engines.boosting import booster
from glassfit.engines.boosting.tree import workspace
from glassfit.runtime.jit.compile import loop
from glassfit.runtime.jit.task_queue import clock
from glassfit.runtime.jit.vector import get, put
from glassfit.runtime.threads import map_tasks

GROUP_WIDTH, COLUMN_STRIDE = 14, 280  # of the bare loop
_FIRST_FIT = """
import numpy as np, glassfit as gf
X = np.random.default_rng(0).normal(size=(1000, 10))
gf.BoostingClassifier(preset="plain").fit(X, X[:, 0] > 0).predict(X)
"""


def _prepare_fit(make, n_rows, n_columns):
    split = synthetic_split(n_rows, n_columns, n_test=1)
    make(split.task, n_estimators=1).fit(split.X[:2000], split.y[:2000])
    return partial(make(split.task, n_estimators=10).fit, split.X, split.y)


def _memory():
    for shape in [(1_000_000, 28), (50_000, 500)]:
        ours, theirs = (
            peak_megabytes(_prepare_fit, make, *shape) for make in (glassfit_model, lightgbm_model)
        )
        yield {"table": "{:,} x {}".format(*shape), "glassfit (MB)": ours, "LightGBM (MB)": theirs}


def _growth():
    whole = synthetic_split(2_000_000, 28, n_test=1)
    glassfit_model("binary", n_estimators=1).fit(whole.X[:200_000], whole.y[:200_000])
    for n_rows in (200_000, 500_000, 1_000_000, 2_000_000):
        seconds = best_seconds(
            partial(glassfit_model("binary").fit, whole.X[:n_rows], whole.y[:n_rows]), most=1
        )
        yield {"rows": f"{n_rows:,}", "seconds": seconds, "microseconds a row": 1e6 * seconds / n_rows}


def _sampling():
    split = synthetic_split(50_000, 100, n_test=1)
    cases = {"none": {}, "subsample=0.5": {"subsample": 0.5}, "max_features=0.5": {"max_features": 0.5}}
    fits = [
        partial(glassfit_model("binary", **settings).fit, split.X, split.y) for settings in cases.values()
    ]
    for name, seconds in zip(cases, best_in_turns(fits), strict=True):
        yield {"setting": name, "seconds": seconds}


@loop
def _bare_histogram(codes, bin_sums, repeats):
    """The least that a histogram must do for a cell, with everything in the fastest cache."""
    started = clock()
    for value in range(repeats):
        for row in range(len(codes) // GROUP_WIDTH):
            for k in range(GROUP_WIDTH):
                at = k * COLUMN_STRIDE + get(codes, row * GROUP_WIDTH + k)
                put(bin_sums, at, get(bin_sums, at) + value)
    return clock() - started


def _clock_and_floor():
    """Seconds for a cycle of the profile's clock, and for a cell of the bare loop on every thread."""
    codes, repeats = np.random.default_rng(0).integers(0, 64, 512 * GROUP_WIDTH, np.uint8), 20_000
    _bare_histogram(codes, np.zeros(GROUP_WIDTH * COLUMN_STRIDE, np.int64), 1)

    def timed(_):
        started = time.perf_counter()
        cycles = _bare_histogram(codes, np.zeros(GROUP_WIDTH * COLUMN_STRIDE, np.int64), repeats)
        return time.perf_counter() - started, cycles

    seconds, cycles = min(min(map_tasks(timed, range(THREADS), THREADS)) for _ in range(3))
    return seconds / max(cycles, 1), seconds / (repeats * len(codes))


def _fit_and_keep_growers(split):
    growers = []

    class Kept(booster.Grower):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            growers.append(self)

    with mock.patch.object(booster, "Grower", Kept):
        return glassfit_model(split.task).fit(split.X, split.y).trace_, growers


def _profile(data):
    cycle, floor = _clock_and_floor()
    for split in splits(data):
        fits = (_fit_and_keep_growers(split) for _ in range(4))
        trace, growers = min(fits, key=lambda fit: fit[0].seconds)
        features = growers[0].table.features
        n_columns = len(set(zip(features["group"], features["column"], strict=True)))
        clocks = sum(grower.space.scratch.counters.sum(axis=0) for grower in growers)
        phases = {name: float(clocks[at] * cycle / THREADS) for at, name in enumerate(workspace.PHASES)}
        phases["scores and loss"] += phases.pop("loss of a stage")
        del phases["sketch"], phases["leaf quantiles"]  # these fits have none
        stages = float(trace.steps["seconds"][1:].sum())
        yield {
            "table": split.name,
            "fit": trace.seconds,
            "binning": trace.seconds - stages,
            **phases,
            "Python and waiting": stages - sum(phases.values()),
            "histogram floor": float(clocks[workspace.CELLS] * n_columns / len(features) * floor / THREADS),
        }


def _start_up():
    with tempfile.TemporaryDirectory() as cache:
        for name, arguments in [
            ("first fit and prediction ever, compiling included", ["-c", _FIRST_FIT]),
            ("the same in a second process", ["-c", _FIRST_FIT]),
            ("importing scikit-learn's base alone", ["-c", "import sklearn.base"]),
            ("glassfit --help", ["-c", "from glassfit.cli.main import main; main()", "--help"]),
        ]:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            call = partial(
                subprocess.run, [sys.executable, *arguments], env=environment, check=True, capture_output=True
            )
            yield {"process": name, "seconds": best_seconds(call, most=1)}


def run(data):
    warnings.simplefilter("ignore")
    print_table("Peak memory above the imports and the data", _memory())
    print_table("Time against rows, 28 columns", _growth())
    print_table("Sampling, 50,000 x 100", _sampling())
    print_table("Seconds in each phase, averaged over the threads", _profile(data))
    print_table("Start-up", _start_up())
