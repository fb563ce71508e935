import pytest

import glassfit as gf
from glassfit.cli.main import run
from tests.report.pages import Report
from tests.study.samples import frauds, loans, quick_fit


def test_the_report_shows_the_decisions_made_and_the_costs_entered(tmp_path):
    study = quick_fit(loans(), "outcome", cost="fn=5,fp=1", review_cost=0.6, slice="owner")
    study.test()
    report = Report(tmp_path / "report.html", study)
    in_use, at_half, _ = study.decisions.to_dicts()
    (caught, _), (_, cleared) = (map(int, row) for row in report.figures["confusion"]["data"][0]["text"])
    assert f"{(caught + cleared) / (in_use['right'] + in_use['wrong']):.1%}" in report.card("measures")
    assert f"{in_use['reviewed']} rows sent to review" in report.card("confusion")
    for row in (in_use, at_half):
        assert f'{row["missed"]}</td><td class="n">{row["false_alarms"]}<' in report.card("mistakes")
    assert "at costs fn=5,fp=1 and 0.6 a review" in report.first_screen
    assert {"precision-recall", "roc", "gain", "lift", "rates-0-0", "rates-0-2"} <= report.figures.keys()
    assert f"{study.test_result.slice_rates['base_rate'][0]:.0%} (" in report.card("test-slice-rates")


def test_a_missed_class_is_on_both_first_screens_with_its_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frauds().write_csv("frauds.csv")
    assert run(["fit", "frauds.csv", "--target", "fraud", "--model", "linear", "--slice", "hour"]) == 0
    caught, positives = gf.load("frauds.glassfit").decisions["caught", "positives"].row(0)
    printed = capsys.readouterr().out
    for screen in (printed, Report(tmp_path / "frauds.html").first_screen):
        assert f"catches {caught} of {positives} held-out rows" in screen
        assert "--cost fn=20,fp=1 would catch" in screen
    assert "false alarm rate" in printed


def test_compare_shows_the_cost_the_family_and_the_settings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    loans().write_csv("loans.csv")
    line = "compare loans.csv --target outcome --vary C=0.01,1 --set max_iter=50 --cost fn=5,fp=1 --seeds 2"
    assert run(line.split()) == 0
    for text in (capsys.readouterr().out, Report(tmp_path / "loans-compare.html").html):
        assert all(part in text for part in ("linear, with max_iter=50", "fn=5,fp=1", "cost a row"))


@pytest.mark.parametrize("options", [{}, {"cost": "fn=5,fp=1", "metric": "accuracy"}])
def test_a_study_without_the_frames_of_decisions_still_tests_and_renders(options, tmp_path):
    study = quick_fit(loans(), "outcome", **options)
    study.decisions = study.threshold_curve = None
    assert study.test().decisions is not None
    report = Report(tmp_path / "report.html", study)
    assert "confusion" in report.figures
    assert ("that of the likeliest class" in report.card("measures")) == bool(options)
