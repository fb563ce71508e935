import numpy as np
import polars as pl

import glassfit as gf


def test_a_study_does_not_advise_the_rescaling_that_it_has_tried():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 4000)
    chance = 1 / (1 + np.exp(-x - 2 * np.sin(3 * x)))
    study = gf.fit(pl.DataFrame({"x": x, "y": rng.random(4000) < chance}), "y", model="linear")
    (finding,) = (each for each in study.findings if each.code == "poor-calibration")
    assert study.calibration is None
    assert "The probabilities are not calibrated: rescaling does not measurably help." in study.notes
    assert finding.remedy.startswith("Rescaling them, which the study has tried, does not remove this.")
