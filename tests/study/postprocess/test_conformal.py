import numpy as np
import polars as pl
import pytest

import glassfit as gf
from tests.study.samples import houses, quick_fit


def later_coverage(level, seed):
    rng = np.random.default_rng(seed)
    x, day = rng.normal(size=1000), np.arange(1000)
    table = pl.DataFrame({"day": day, "x": x, "y": 3 * x + rng.normal(size=1000) + level(day)})
    return quick_fit(table, "y", time="day", drop="day", coverage=0.8).test().coverage


def test_intervals_hold_on_later_rows_as_the_level_wanders():
    walks = [np.random.default_rng([1, seed]).normal(0, 0.12, 1000).cumsum() for seed in range(10)]
    assert np.mean([later_coverage(walk.__getitem__, seed) for seed, walk in enumerate(walks)]) > 0.75


def test_and_are_little_wider_than_needed_where_nothing_changes():
    assert 0.77 < np.mean([later_coverage(np.zeros_like, seed) for seed in range(6)]) < 0.85


def test_few_rows_say_what_they_can_promise():
    with pytest.warns(
        gf.DataWarning, match=r"48 held-out rows cannot promise coverage=0.999, which takes 999.*98.0%"
    ):
        study = gf.fit(houses(60), "price", model="linear", coverage=0.999)
    assert study.intervals.coverage == 48 / 49
