import numpy as np
import pytest

from glassfit.inspection.checks.leakage import formula
from tests.inspection.checks.cases import case_of

A, B, C, D = np.random.default_rng(0).uniform(50, 500, (4, 400)).round()
COLUMNS = {"a": A, "c": C, "b": B, "d": D}


@pytest.mark.parametrize(
    ("target", "text", "scale"),
    [
        (A + B + C, "'a' + 'c' + 'b'", "linear"),
        (A - B + 7, "'a' - 'b' + 7", "linear"),
        (np.round((A + B) / 2), "0.5 * 'a' + 0.5 * 'b'", "linear"),
        (2 * A - B, "2 * 'a' - 'b'", "linear"),
        (0.3 * A + 0.7 * B, "0.3 * 'a' + 0.7 * 'b'", "linear"),
        (A * B, "'a' * 'b'", "log"),
        (np.round(100 * A / B, 1), "100 * 'a' / 'b'", "log"),
        (A / B**2, "'a' / 'b'^2", "log"),
    ],
)
def test_a_formula_is_proof_and_its_evidence_gives_the_target(target, text, scale):
    [finding] = formula.check(case_of(COLUMNS, target))
    evidence = finding.evidence
    assert (finding.code, evidence["formula"], evidence["scale"]) == ("target-leak", text, scale)
    forward, back = (np.log, np.exp) if scale == "log" else (np.asarray, np.asarray)
    total = sum(weight * forward(COLUMNS[name]) for name, weight in evidence["terms"].items())
    np.testing.assert_allclose(back(total + evidence["intercept"]), target, rtol=0.01)


def test_slips_blanks_and_related_columns_do_not_hide_a_formula():
    rng = np.random.default_rng(1)
    related = {f"x{at}": A + rng.normal(0, 5, 400).round() for at in range(20)}
    target = np.where(np.arange(400) % 70 == 0, 99, related["x3"] - related["x17"])
    related["x3"][::5], related["x8"][::2] = np.nan, np.nan
    [finding] = formula.check(case_of(related, target))
    assert finding.evidence["terms"] == {"x3": 1, "x17": -1}


def test_a_total_with_other_charges_in_some_rows_is_a_question():
    charges = np.where(np.arange(400) % 5 == 0, np.random.default_rng(1).uniform(1, 80, 400), 0)
    [finding] = formula.check(case_of(COLUMNS, A + B + charges))
    assert (finding.code, finding.severity) == ("possible-leak", "warning")
    assert "is exactly 'a' + 'b' in 80% of the rows" in finding.message


def test_an_exact_law_with_other_weights_is_a_question_that_the_user_can_answer():
    for known, severity in ((frozenset("a"), "warning"), (frozenset("ab"), "info")):
        [finding] = formula.check(case_of(COLUMNS, 1.7 * A - 4.2 * B, known=known))
        assert (finding.code, finding.severity) == ("possible-leak", severity)


def test_a_relation_with_errors_of_its_own_is_no_formula():
    a, b, noise, *moves = np.random.default_rng(0).normal(size=(7, 1000))
    assert formula.check(case_of({"a": a, "b": b}, a + b + 0.1 * noise)) == []
    assert formula.check(case_of({"a": a, "b": b}, 3 * a - 2 * b + 0.001 * noise)) == []
    start = 100 + (1 + moves[0]).cumsum()
    end = start + moves[1]
    high, low = np.maximum(start, end) + 0.2 * abs(moves[2]), np.minimum(start, end) - 0.2 * abs(moves[3])
    assert formula.check(case_of({"start": start, "high": high, "low": low}, end)) == []
