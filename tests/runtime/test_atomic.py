import signal
import subprocess
import sys

import pytest

from glassfit.runtime.atomic import check_output, write_text
from glassfit.runtime.errors import InputError

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, limits and links")


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@posix
def test_a_kill_leaves_the_previous_file(tmp_path):
    (tmp_path / "model").write_text("previous")
    code = """
import os, signal
from glassfit.runtime.atomic import atomic_file
with atomic_file("model") as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert python(code, tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "model").read_text() == "previous"


@posix
def test_a_full_disk_is_a_refusal_and_leaves_the_previous_files(tmp_path):
    names = ["out.csv", "out.parquet", "parts.parquet", "model"]
    for name in names:
        (tmp_path / name).write_text("previous")
    code = """
import resource, numpy as np, polars as pl
from glassfit import InputError
from glassfit.storage.archive import write_archive
from glassfit.tables.write import write_table
frame = pl.DataFrame({"x": np.random.default_rng(0).random(45_000)})
resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
for write, value, name in [
    (write_table, frame, "out.csv"),
    (write_table, frame, "out.parquet"),
    (write_table, frame.iter_slices(5_000), "parts.parquet"),
    (write_archive, frame, "model"),
]:
    try:
        write(value, name)
    except InputError as error:
        print(error)
"""
    result = python(code, tmp_path)
    assert result.stdout.count("The previous file is unchanged.") == len(names), result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(names, "previous")


@posix
def test_links_permissions_and_pipes_are_respected(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("new", 0o600)
    code = "from glassfit.runtime.atomic import write_text; write_text('/dev/fd/1', 'piped')"
    assert python(code, tmp_path).stdout == "piped"


@posix
def test_an_input_is_never_an_output_by_any_name(tmp_path, monkeypatch):
    table = tmp_path / "table.csv"
    table.write_text("a\n1\n")
    (tmp_path / "soft.csv").symlink_to(table)
    (tmp_path / "hard.csv").hardlink_to(table)
    for name in ("table.csv", "soft.csv", "hard.csv"):
        with pytest.raises(InputError, match="also read as input"):
            check_output(tmp_path / name, reads=[None, table])
    with table.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        with pytest.raises(InputError, match="also read as input"):
            check_output(table, reads=["-"])
    check_output(tmp_path / "other.csv", reads=[table])


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(InputError, match="it is a folder"):
        check_output(tmp_path)
    with pytest.raises(InputError, match="there is no folder"):
        write_text(tmp_path / "absent" / "file", "")
