import datetime

import numpy as np
import polars as pl
import pytest

import glassfit as gf
from glassfit.runtime.errors import collecting_warnings
from glassfit.study.data.prepare import prepare
from glassfit.study.data.problem import TEST, TRAINING
from glassfit.study.data.splits import Fold
from glassfit.study.options import Options
from tests.study.samples import houses, loans, quick_fit


def all_splits(table, target, **keywords):
    with collecting_warnings():
        problem = prepare(table, Options(target, **keywords), [], [])
    training, test = problem.design.rows(TRAINING), problem.design.rows(TEST)
    folds = problem.splitter.folds(training, 5)
    assert not np.isin(np.concatenate([np.concatenate(fold) for fold in folds]), test).any()
    return [Fold(training, test), *folds]


def straddling(labels, splits):
    return [set(labels[fold.training]) & set(labels[fold.held]) for fold in splits]


@pytest.mark.parametrize(("make", "target"), [(houses, "price"), (loans, "outcome")])
def test_copies_never_straddle_a_split_even_under_new_identifiers(make, target):
    original = np.random.default_rng(0).integers(0, 150, 450)
    table = make(150)[original].with_row_index("id")
    assert not any(straddling(original, all_splits(table, target)))


def test_groups_and_copies_across_groups_never_straddle_a_split():
    original, group = np.r_[0:300, 0:5], np.r_[np.arange(300) // 6, 45:50]
    splits = all_splits(houses(300)[original].with_columns(street=group), "price", group="street")
    assert not any(straddling(group, splits) + straddling(original, splits))
    assert 40 <= len(splits[0].held) <= 80


def test_copies_that_chain_most_groups_together_leave_the_groups_to_decide():
    original, group = np.r_[0:300, 0:19], np.r_[np.arange(300) % 20, 1:20]
    splits = all_splits(houses(300)[original].with_columns(street=group), "price", group="street")
    assert [len(set(group[fold.held])) for fold in splits] == [4, 4, 3, 3, 3, 3]
    assert not any(straddling(group, splits))


def test_rows_that_must_repeat_are_not_taken_for_copies():
    rng = np.random.default_rng(0)
    deck, sex = rng.choice(list("abc"), 900), rng.choice(["f", "m"], 900)
    lived = rng.random(900) < np.where(sex == "f", 0.8, 0.2)
    study = quick_fit(pl.DataFrame({"deck": deck, "sex": sex, "lived": lived}), "lived")
    assert study.verdict != "do-not-use"
    assert any("repeat by chance" in note for note in study.notes)


def test_time_runs_forward_and_equal_times_stay_together():
    day = np.random.default_rng(0).integers(0, 60, 400)
    dates = [datetime.date(2024, 1, 1) + datetime.timedelta(int(n)) for n in day]
    splits = all_splits(houses().with_columns(sold=pl.Series(dates)), "price", time="sold")
    assert len(splits) == 6
    assert all(day[fold.training].max() < day[fold.held].min() for fold in splits)


def test_a_few_periods_are_enough_to_judge_in_time():
    assert (
        quick_fit(houses().with_columns(year=pl.int_range(400) % 3), "price", time="year").verdict == "usable"
    )


def test_time_and_groups_together_keep_both_promises():
    day, shop = np.divmod(np.arange(400), 20)
    splits = all_splits(houses().with_columns(day=day, shop=shop), "price", time="day", group="shop")
    assert all(day[fold.training].max() < day[fold.held].min() for fold in splits)
    assert not any(straddling(shop, splits))


def test_classes_stay_in_proportion_and_a_lone_row_stays_in_training():
    labels = np.array(["a"] * 170 + ["b"] * 29 + ["c"])
    splits = all_splits(houses(200).with_columns(kind=labels), "kind")
    assert all(199 in fold.training for fold in splits)
    assert (labels[splits[0].held] == "b").sum() in (5, 6)


def test_a_group_that_is_most_of_the_table_is_not_sealed():
    group = np.maximum(np.arange(400) - 300, 0) // 10
    for seed in range(5):
        assert len(all_splits(houses().with_columns(g=group), "price", group="g", seed=seed)[0].held) < 100


def test_a_single_group_is_refused_by_name():
    with pytest.raises(gf.InputError, match="'g' has too few distinct values"):
        quick_fit(houses().with_columns(g=1), "price", group="g")


def test_the_sealed_rows_have_no_say_in_the_model():
    table = houses()
    study = quick_fit(table, "price")
    sealed = pl.int_range(pl.len()).is_in(study.test_rows.tolist())
    spoiled = table.with_columns(
        pl.when(sealed).then(c * 100).otherwise(c) for c in map(pl.col, ("area", "price"))
    )
    again = quick_fit(spoiled, "price")
    assert again.predict(table.head(50)).equals(study.predict(table.head(50)))
    assert again.metrics.equals(study.metrics)


def test_groups_keep_a_memorising_model_honest():
    rng = np.random.default_rng(0)
    patient = np.arange(600) // 10
    traits = rng.normal(size=(60, 3))[patient] + rng.normal(0, 0.01, (600, 3))
    table = pl.DataFrame(traits).with_columns(patient=patient, y=rng.normal(size=60)[patient])
    fooled = quick_fit(table, "y", drop="patient", model="kernel", set={"gamma": 10.0})
    honest = quick_fit(table, "y", group="patient", model="kernel", set={"gamma": 10.0})
    assert fooled.comparison["score"][1] < 0.5 < honest.comparison["score"][1]
    assert honest.verdict == "do-not-use"
    assert "patient" not in honest.features
