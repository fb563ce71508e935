"""A study of a table with free text: its reasons, its guard, its report and its file."""

import re
import warnings
import zipfile

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.report.page import write_report
from glassfit.report.sections.words import words_section
from tests.estimators.text.reviews import BAD, FILLER, GOOD, reviews

pytestmark = pytest.mark.filterwarnings("ignore:Learning from the words", "ignore:Set aside")

X, Y = reviews(450)
TABLE = X.with_columns(id=pl.Series([f"r{row:06x}" for row in range(450)]), y=Y)
NEW = reviews(60, seed=1)[0]


def fitted(table, **options):
    return gf.fit(table, "y", **{"model": "linear", "folds": 2, "n_jobs": 1} | options)


@pytest.fixture(scope="module", params=["linear", "boosting"])
def study(request):
    settings = {"n_estimators": 40, "learning_rate": 0.2} if request.param == "boosting" else None
    return fitted(TABLE, model=request.param, set=settings)


def test_text_is_an_input_and_an_identifier_is_not(study):
    assert study.features == X.columns
    assert "Learning from the words of 'review', as free text; see text=." in study.notes
    assert study.verdict == "usable"
    assert study.input_range["kind"].to_list() == ["text", "number", "category"]
    assert study.importance["column"][0] == "review"


def test_a_reason_names_the_words_that_pushed_its_way(study):
    reasons = study.predict(NEW, explain=True)["reason_1"]
    found = [re.fullmatch(r'review = "([^"]+)".* \(([-+])[\d.]+\)', reason) for reason in reasons]
    assert sum(map(bool, found)) > 25
    for text, match in zip(NEW["review"], found, strict=True):
        assert not match or (match[1] in text and match[1] in (GOOD if match[2] == "+" else BAD))


def test_the_report_lists_the_strongest_words(study, tmp_path):
    [table] = words_section(study).blocks
    assert [{row[at] for row in table.rows[:3]} for at in (0, 2)] == [set(GOOD), set(BAD)]
    write_report(study, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Strongest words in review" in page
    assert "could not be replayed" not in page


def test_the_guard_notices_unknown_words_and_no_others(study):
    with warnings.catch_warnings(action="error"):
        assert not study.predict(NEW)["flags"].str.contains("review").any()
    foreign = NEW.with_columns(review=pl.lit("ceci est une autre langue que celle du modèle"))
    with pytest.warns(gf.DataWarning, match="'review' is mostly unknown words in 60 of 60 rows"):
        assert study.predict(foreign)["flags"].str.contains("unknown-words:review").all()
    with pytest.warns(gf.DataWarning, match="unknown words"):
        assert "unknown-words:review" in study.predict(foreign.row(0, named=True))["flags"][0]


def test_its_file_holds_no_rows_text_and_is_refitted_alike(study, tmp_path):
    gf.save(study, path := tmp_path / "study.glassfit")
    with zipfile.ZipFile(path) as archive:
        content = b"".join(map(archive.read, archive.namelist())).decode("latin-1")
    assert not any(text in content for text in X["review"])
    loaded = gf.load(path)
    assert loaded.predict(NEW, explain=True).equals(study.predict(NEW, explain=True))
    loaded.test(TABLE, refit=True)
    assert loaded.model.schema_.text_positions == [0]


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_of_two_classes_words_favour_the_decision(positive):
    study = fitted(TABLE.with_columns(y=pl.Series(np.where(Y > 0, "good", "bad"))), positive=positive)
    scored = study.predict(NEW.filter(pl.col("review").str.contains_any([*GOOD, *BAD])), explain=True)
    for decided, reason in scored.select("prediction", "reason_1").rows():
        if match := re.match(r'review = "(\w+)"', reason or ""):
            assert match[1] not in (BAD if decided == "good" else GOOD)
    [table] = words_section(study).blocks
    assert positive in table.headers[0]
    assert table.rows[0][0] in (GOOD if positive == "good" else BAD)
    assert table.rows[0][1].startswith("+")


def test_chinese_reasons_name_runs_of_characters():
    filler = [chr(0x5100 + at % 13) + chr(0x5100 + at // 13) for at in range(150)]
    table, y = reviews(300, 0, ("满意", "推荐", "漂亮"), ("失望", "糟糕", "退货"), filler, "")
    study = fitted(table.with_columns(y=y))
    row = table[:1].with_columns(
        review=pl.lit("".join(filler[:3]) + "糟糕" + "".join(filler[20:24])), price=0
    )
    assert "糟糕" in study.predict(row, explain=True)["reason_1"][0].split(",")[0]


def test_words_that_only_name_a_group_earn_nothing_for_new_groups():
    rng, group = np.random.default_rng(0), np.arange(450) // 9
    table = X.with_columns(review=X["review"] + " " + pl.Series([f"{FILLER[at]}son" for at in group]))
    table = table.with_columns(y=rng.normal(size=50)[group] + rng.normal(0, 0.1, 450), author=group)
    study = fitted(table, model="boosting", group="author", set={"n_estimators": 10})
    folds = study.model.trace_.details["text"]["folds"]
    assert len(set(zip(group[study.training_rows], folds, strict=True))) == len(
        set(group[study.training_rows])
    )


def test_in_time_the_folds_run_forward():
    study = fitted(
        TABLE.with_columns(day=pl.int_range(450)), model="boosting", time="day", set={"n_estimators": 5}
    )
    text = study.model.trace_.details["text"]
    assert text["forward"]
    assert (np.diff(text["folds"].astype(int)) >= 0).all()


def test_the_text_option_settles_it():
    assert fitted(TABLE, text="none").features == ["price", "shop"]
    assert fitted(TABLE, text=["review", "shop"]).model.schema_.text_positions == [0, 2]
    for options, message in (
        ({"text": "price"}, "holds no text"),
        ({"text": "review", "drop": "review"}, "left out"),
        ({"text": "review", "categorical": ["review"]}, "categorical too"),
        ({"set": {"text_features": []}}, "use text="),
    ):
        with pytest.raises(gf.InputError, match=message):
            fitted(TABLE, **options)


def test_monitoring_knows_rows_by_their_text_and_notices_unknown_words(study):
    def codes(table):
        with warnings.catch_warnings(action="ignore"):
            result = study.monitor(table)
        return result.status, {finding.code for finding in result.findings}

    rewritten = X.with_columns(review=reviews(450, seed=2)[0]["review"])
    assert codes(rewritten) == ("steady", set())
    assert "training-rows" in codes(X)[1]
    status, found = codes(NEW.with_columns(review=pl.lit("ceci est une autre langue")))
    assert (status, "unknown-words" in found) == ("drifted", True)
