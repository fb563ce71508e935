import numpy as np
import polars as pl
import pytest

import glassfit as gf
from tests.study.samples import houses, quick_fit


def test_the_sealed_rows_are_scored_and_each_look_is_counted():
    table = houses()
    study = quick_fit(table, "price")
    assert (study.test_looks, study.test_result) == (0, None)
    first, sealed = study.test(), table[study.test_rows]
    errors = (study.predict(sealed)["prediction"] - sealed["price"]).to_numpy()
    assert first.score == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert first.low < first.score < first.high
    assert (first.n_rows, first.look, first.stamp) == (80, 1, None)
    second = study.test()
    assert (second.look, study.test_looks, second.score) == (2, 2, first.score)
    assert "Second look" in repr(second)


def test_a_refit_uses_all_rows_and_never_passes_for_a_test():
    study = quick_fit(houses(), "price")
    before = study.test(refit=True)
    assert study.model.trace_.n_rows == len(study.training_data()[0]) == 400
    again = study.test()
    assert again.score == before.score
    assert "refitted" in again.stamp


def test_looks_carry_over_to_a_new_study_of_the_same_table_only(tmp_path):
    path = tmp_path / "s.glassfit"
    study = quick_fit(houses(), "price", output=path)
    study.test()
    gf.save(study, path)
    again = quick_fit(houses(), "price", drop="age", seed=3, output=path)
    assert (again.validation_looks, again.test_looks, gf.load(path).test_looks) == (2, 1, 1)
    assert again.test().stamp
    other = quick_fit(houses(seed=1), "price", output=path)
    assert (other.validation_looks, other.test_looks) == (1, 0)


def test_a_file_is_reread_with_its_flags(tmp_path):
    path, i = tmp_path / "t.txt", pl.int_range(400)
    houses().with_columns(
        code=i % 4,
        day=pl.format("0{}/0{}/2024", 1 + i % 9, 1 + i % 7),
        count=pl.format("{},{}", 1 + i % 5, 100 + i % 11),
        junk=pl.when(i == 3).then(pl.lit("oops")).otherwise(i),
    ).write_csv(path, separator="~")
    flags = {"sep": "~", "date_order": "dmy", "decimal": ",", "categorical": "code", "drop": "JUNK"}
    study = quick_fit(path, "price", output=tmp_path / "s", **flags)
    assert gf.load(tmp_path / "s").test().score == study.test().score


def test_the_table_is_reread_and_any_other_is_refused(tmp_path):
    path, moved = tmp_path / "t.csv", tmp_path / "moved.parquet"
    houses().write_csv(path)
    expected = quick_fit(path, "price", output=tmp_path / "s.glassfit").test().score
    assert gf.load(tmp_path / "s.glassfit").test().score == expected
    path.unlink()
    study = gf.load(tmp_path / "s.glassfit")
    with pytest.raises(gf.InputError, match="no longer at"):
        study.test()
    for wrong, message in [
        (houses().reverse(), "order differ"),
        (houses().head(399), "399 rows"),
        (houses().with_columns(pl.col("zone").replace("west", "wets")), "differ in 'zone'"),
        (houses().drop("age"), "lacks 'age'"),
    ]:
        with pytest.raises(gf.InputError, match=message):
            study.test(wrong)
    assert study.test_looks == 0
    houses().write_parquet(moved)
    assert study.test(moved).score == expected
