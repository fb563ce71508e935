import inspect
import io
import json
import shlex
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

import glassfit as gf
from glassfit.cli.commands import compare, fit
from glassfit.cli.flags import settings_of, variations_of
from glassfit.cli.main import _application, run
from tests.study.samples import houses, loans
from tests.support import DATA, PENGUINS, ROOT, needs_data

FIT = "fit houses.csv --target price --model linear"


@pytest.fixture
def glassfit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    houses(200).write_csv("houses.csv")
    houses(30, seed=1).drop("price").with_row_index("id").write_csv("new.csv")

    def call(line, status=0):
        found = run(shlex.split(line))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call


def test_the_main_job(glassfit):
    assert "40 rows sealed" in glassfit(FIT).out
    assert Path("houses.html").exists()
    glassfit("predict houses.glassfit new.csv -o scored.csv --keep id")
    scored, expected = pl.read_csv("scored.csv"), gf.load("houses.glassfit").predict("new.csv")
    assert scored.columns == ["id", "prediction", "lower", "upper", "flags"]
    assert scored["prediction"].equals(expected["prediction"])
    assert '"' not in Path("scored.csv").read_text()
    printed = glassfit("predict houses.glassfit new.csv --explain")
    assert (pl.read_csv(io.StringIO(printed.out)).columns[-1], printed.err) == ("reason_3", "")
    assert json.loads(glassfit("predict houses.glassfit new.csv --json").out) == expected.to_dicts()


def test_looks_are_counted_in_the_file_and_survive_a_new_fit(glassfit):
    glassfit(FIT)
    assert "the first at these rows" in glassfit("test houses.glassfit").out
    assert "already opened 1 time" in glassfit(FIT).out
    Path("houses.csv").rename("moved.csv")
    assert "--data" in glassfit("test houses.glassfit", 2).err
    result = json.loads(glassfit("test houses.glassfit --data moved.csv --refit --json").out)
    assert (result["look"], result["validation_looks"], result["refitted"]) == (2, 2, True)
    assert result["stamp"].startswith("Second look")
    assert gf.load("houses.glassfit").model.trace_.n_rows == 200


def test_json_keys_are_the_attributes(glassfit):
    printed, study = json.loads(glassfit(f"{FIT} --json").out), gf.load("houses.glassfit")
    assert all(hasattr(study, key) for key in printed.keys() - {"output", "report"})
    assert (printed["verdict"], printed["comparison"]) == (study.verdict, study.comparison.to_dicts())


def test_strict_exits_with_three_but_still_writes(glassfit):
    glassfit(f"{FIT} --strict")
    houses(200).with_columns(pl.col("price").shuffle(0)).write_csv("houses.csv")
    assert "do-not-use" in glassfit(f"{FIT} --strict", 3).out
    assert gf.load("houses.glassfit").verdict == "do-not-use"


def test_classes_keep_their_spelling(glassfit):
    loans().with_columns(pl.col("outcome").replace({"bad": "yes", "good": "no"})).write_csv("loans.csv")
    assert "yes above p = 0.167" in glassfit("fit loans.csv -t outcome --model linear --cost fn=5,fp=1").out
    assert glassfit("predict loans.glassfit loans.csv").out.startswith("prediction,p_no,p_yes,flags\n")


def test_a_bare_estimator_predicts_but_has_no_test(glassfit):
    table = houses(200)
    gf.save(model := gf.LinearRegressor().fit(table.drop("price"), table["price"]), "m.glassfit")
    scored = pl.read_csv(io.StringIO(glassfit("predict m.glassfit houses.csv").out))
    assert scored["prediction"].to_numpy() == pytest.approx(model.predict(table))
    assert "no sealed rows" in glassfit("test m.glassfit", 2).err


def test_a_blank_column_leaves_the_earlier_output_alone(glassfit):
    glassfit(FIT)
    pl.read_csv("new.csv").with_columns(age=None).write_csv("new.csv")
    Path("out.csv").write_text("earlier")
    assert "'age'" in glassfit("predict houses.glassfit new.csv -o out.csv", 2).err
    assert Path("out.csv").read_text() == "earlier"
    assert "30 flagged" in glassfit("predict houses.glassfit new.csv -o out.csv --allow-blank").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target price", "absent.csv"),
        ("fit houses.csv --target prise", "Did you mean 'price'"),
        ("fit empty.csv --target price", "empty"),
        (f"{FIT} -o houses.csv", "also read"),
        (f"{FIT} -o m.html", "end it in .glassfit"),
        (f"{FIT} --set alpha", "--set must be like"),
        ("compare houses.csv --target price --vary tol", "--vary must be like"),
        ("predict absent.glassfit new.csv", "absent.glassfit"),
    ],
)
def test_bad_input_gets_one_line(glassfit, line, message):
    Path("empty.csv").write_text("area,price\n")
    printed = glassfit(line, 2)
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert message in printed.err


def test_the_screens_fit_a_small_terminal(glassfit, monkeypatch):
    shutil.copy(PENGUINS, "p.csv")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for name, value in {"COLUMNS": "80", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    for line, words in [
        ("fit p.csv --target sex --set n_estimators=20", ["baseline", "20 trees", "vectors"]),
        ("test p.glassfit", ["95% interval", "accuracy"]),
        ("compare p.csv --target sex --vary max_depth=1,3 --set n_estimators=9 --seeds 2", ["seed flips"]),
    ]:
        screen = glassfit(line).out
        assert all(word in screen for word in words)
        assert max(map(len, screen.splitlines())) <= 80
        assert len(screen.splitlines()) <= 30
    assert Path("p-compare.html").exists()


def test_values_of_settings_are_typed():
    assert settings_of(["a=1,b=none", "c=gd", "d={'x': 1, 'y': -1}"]) == {
        "a": 1,
        "b": None,
        "c": "gd",
        "d": {"x": 1, "y": -1},
    }
    assert variations_of(["max-depth=3,None", "b=[1,0],[0,1]"]) == {
        "max_depth": [3, None],
        "b": [[1, 0], [0, 1]],
    }


def flags_of(name):
    parameters = _application().commands[name].params
    return {flag for parameter in parameters for flag in parameter.opts if flag.startswith("--")}


@pytest.mark.parametrize(("module", "own"), [(fit, {"json", "scheduler"}), (compare, {"json", "output"})])
def test_each_flag_is_a_keyword(module, own):
    name = module.__name__.rpartition(".")[2]
    keywords = {
        *inspect.signature(getattr(gf, name)).parameters,
        *inspect.signature(gf.read_table).parameters,
    }
    assert {flag[2:].replace("-", "_") for flag in flags_of(name)} - own <= keywords


def test_the_reference_names_every_command_and_flag():
    page = (ROOT / "docs" / "commands.md").read_text()
    for name in _application().commands:
        assert f"## {name}\n" in page
        assert [flag for flag in flags_of(name) if f"{flag}`" not in page and f"{flag} " not in page] == []


@needs_data
def test_published_files_run_untouched(glassfit):
    for entry in json.loads((DATA / "as-published" / "index.json").read_text()):
        path = shlex.quote(str(DATA / "as-published" / entry["file"]))
        fitted = glassfit(f"fit {path} --target '{entry['target']}' --model linear -o m.glassfit --json")
        assert json.loads(fitted.out)["task"] == entry["task"]
        assert len(glassfit(f"predict m.glassfit {path}").out.splitlines()) == entry["rows"] + 1
