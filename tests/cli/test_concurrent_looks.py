"""Commands that update one model file at the same time lose no look."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import glassfit as gf
from glassfit.cli.commands import test as test_command
from glassfit.study import files, fit
from tests.study.samples import houses

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no flock")


@pytest.mark.parametrize(
    ("has_file", "commands", "looks"),
    [
        (True, "test test test", (1, 3)),
        (True, "test fit", (2, 1)),
        (True, "refit refit", (3, 2)),
        (False, "fit fit", (2, 0)),
    ],
)
def test_each_look_is_counted(tmp_path, monkeypatch, has_file, commands, looks):
    table, model = tmp_path / "houses.csv", tmp_path / "houses.glassfit"
    houses(200).write_csv(table)
    gf.fit(table, "price", model="linear", n_jobs=1, output=model if has_file else None)
    run = {
        "fit": lambda: gf.fit(table, "price", model="linear", n_jobs=1, output=model),
        "refit": lambda: gf.fit(table, "price", model="linear", n_jobs=1, output=model, refit=True),
        "test": lambda: test_command.command(model=str(model)),
    }
    save, all_have_read = files.save, threading.Barrier(len(commands.split()), timeout=1)

    def save_together(study, path):
        """Without a lock, all of them would get here before any has saved."""
        with contextlib.suppress(threading.BrokenBarrierError):
            all_have_read.wait()
        save(study, path)

    monkeypatch.setattr(files, "save", save_together)
    monkeypatch.setattr(fit, "save", save_together)
    monkeypatch.setattr(test_command.console, "progress", contextlib.nullcontext)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: run[name](), commands.split()))
    study = gf.load(model)
    assert (study.validation_looks, study.test_looks) == looks
    assert not list(tmp_path.glob(".*"))
