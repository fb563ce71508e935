"""The checks are quiet on right models of awkward targets, and still find faults there."""

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from benchmarks.check_simulations import FALSE_ALARMS, FAULTS, share_of_tables


@pytest.mark.parametrize("name", FALSE_ALARMS)
def test_false_alarms_are_rare(name):
    fires, make, kinds = FALSE_ALARMS[name]
    assert np.mean([share_of_tables(30, fires, make, 1000, **kind) for kind in kinds]) < 0.05


@pytest.mark.parametrize("name", FAULTS)
def test_real_faults_are_found(name):
    fires, make, kinds = FAULTS[name]
    assert np.mean([share_of_tables(10, fires, make, 3000, **kind) for kind in kinds]) > 0.8


@pytest.mark.parametrize("log_target", [False, True])
def test_a_study_of_a_long_tail_tells_signal_from_none(log_target):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 800))

    def study(slope):
        table = pl.DataFrame({"x": x, "y": np.exp(slope * x + 2.5 * noise)})
        return gf.fit(table, "y", model="linear", log_target=log_target)

    with_signal = study(0.8)
    assert with_signal.verdict in ("usable", "caution")
    if log_target:  # it predicts the median, which RMSE does not reward
        assert "heavy-tailed-target" in [finding.code for finding in with_signal.findings]
        assert "ranks the rows best" in with_signal.choice_reason
    assert study(0).verdict == "do-not-use"
