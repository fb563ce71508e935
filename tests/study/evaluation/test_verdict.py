import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.inspection.checks.findings import Findings
from glassfit.study.evaluation.verdict import FAILING, judge
from glassfit.trace.finding import Finding


def finding(code, severity, share=None):
    return Finding(code, severity, f"About {code}.", "Mend it.", loss_share=share)


LEAK, SMALL = finding("target-leak", "critical", 1.0), finding("too-little-data", "critical")
USELESS = finding("no-better-than-baseline", "critical", 1.0)
SLICE, NOTE = finding("weak-slice", "warning", 0.2), finding("collinear-columns", "info")


@pytest.mark.parametrize(
    ("findings", "verdict", "reason"),
    [
        ([], "usable", "beats the baseline"),
        ([NOTE], "usable", "beats the baseline"),
        ([NOTE, SLICE], "caution", "About weak-slice."),
        ([SLICE, finding("overfitting", "warning", 0.5)], "caution", "About overfitting. There is 1 more"),
        ([SLICE, USELESS], "do-not-use", "About no-better-than-baseline."),
        ([USELESS, SMALL], "too-little-data", "About too-little-data."),
        ([SMALL, LEAK], "do-not-use", "About target-leak."),
    ],
)
def test_the_verdict_follows_the_gravest_finding(findings, verdict, reason):
    given, because = judge(Findings(findings))
    assert given == verdict
    assert reason in because
    assert (given in FAILING) == (verdict in ("do-not-use", "too-little-data"))


def test_findings_are_ranked_by_the_loss_at_stake():
    unmeasured, costly = finding("lone-class", "warning"), finding("dominant-rows", "info", 0.4)
    ranked = Findings([NOTE, SLICE, unmeasured, costly, SMALL], {"poor-calibration": "Why."})
    assert ranked == [SMALL, costly, SLICE, unmeasured, NOTE]
    assert "not run: [poor-calibration] Why." in str(ranked)


def test_a_model_that_beats_a_constant_once_calibrated_is_not_called_no_better():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 150))
    table = pl.DataFrame(X).with_columns(y=X[:, :3].sum(axis=1) + rng.logistic(size=600) / 2 > 0)
    study = gf.fit(table, "y", model="linear", set={"C": 100})  # far too confident
    assert study.comparison["score"].arg_min() == 0
    assert study.metrics["high"][0] < study.metrics["baseline"][0]
    assert study.verdict != "do-not-use"
    assert study.choice_reason.endswith("That is before calibration.")
