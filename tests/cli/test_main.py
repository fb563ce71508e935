"""What every command shares: exit statuses, one-line errors, notices, and printing that is only text."""

import json
import os
import signal
import subprocess
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pytest

from glassfit.cli import console
from glassfit.cli.flags import with_reading_flags
from glassfit.cli.main import run
from glassfit.runtime.errors import DataWarning, InputError, warn

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")


@pytest.fixture
def run_as_command(monkeypatch, capsys):
    def run_it(function, *arguments):
        monkeypatch.setitem(
            sys.modules, "glassfit.cli.commands.warmup", types.SimpleNamespace(command=function)
        )
        return run(["warmup", *arguments]), *capsys.readouterr()

    return run_it


def start(body, **streams):
    """A process whose command runs `body`."""
    code = (
        "import sys, time\nfrom glassfit.cli import console, main\nfrom glassfit.cli.commands import warmup\n"
        f"def command():\n    {body}\nwarmup.command = command\n"
        "sys.argv = ['glassfit', 'warmup']\nmain.main()"
    )
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([sys.executable, "-c", code], **streams)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["fit", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    code = (
        f"import sys; from glassfit.cli.main import run; assert run({arguments}) == 0\n"
        "print(sorted({'numpy', 'numba', 'polars', 'scipy', 'sklearn', 'plotly', 'rich'} & {*sys.modules}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n[]\n")


def test_commands_are_listed_in_the_order_of_use(capsys):
    assert run([]) == 0
    lines = capsys.readouterr().out.split("Commands:\n")[1].splitlines()
    assert not [line for line in lines if line.endswith("...")]
    listed = [line.split()[0] for line in lines]
    assert listed == ["fit", "predict", "test", "monitor", "trace", "compare", "export", "play", "warmup"]


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (InputError("Column '[red]'\nis \x1b[2Jbad."), 2, "Error: Column '[red]' is \\x1b[2Jbad.\n"),
        (PermissionError(13, "Permission denied", "a.csv"), 2, "Error: Permission denied: 'a.csv'.\n"),
        (MemoryError(), 2, "Error: Out of memory. Use fewer rows or columns.\n"),
        (console.CheckFailed("Not usable."), 3, "Not usable.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_an_outcome_is_one_line_and_a_status(run_as_command, error, status, message):
    def command():
        raise error

    assert run_as_command(command) == (status, "", message)


def test_a_mistyped_flag_is_one_line(capsys):
    assert run(["fit", "table.csv", "--targte", "y"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--target" in line


def test_each_warning_is_one_plain_notice(run_as_command):
    def command():
        warn(DataWarning, ["first", "second"])
        warn(DataWarning, ["first"])

    assert run_as_command(command) == (0, "", "Notice: first\nNotice: second\n")


def test_reading_flags_arrive_as_keywords(run_as_command):
    @with_reading_flags
    def command(reading: dict[str, Any]):
        console.print_json(reading)

    flags = ["--categorical", 'a, "b,c"', "--categorical", "d", "--header-row", "0", "--missing", "-999"]
    printed = json.loads(run_as_command(command, *flags)[1])
    assert printed == {"categorical": ["a", "b,c", "d"], "header_row": 0, "missing": ["-999"]}


def test_users_text_is_only_text(capsys):
    text = "[bold]:smile:[/x] \x1b[31m\u202e\r"
    console.say(text)
    console.table([text], [[text]], title=text)
    assert capsys.readouterr().out.count("[bold]:smile:[/x] \\x1b[31m\\u202e\\r") == 4


def test_json_is_strict(capsys):
    @dataclass
    class Result:
        scores: Any
        table: Any

    console.print_json(
        Result({np.int64(1): np.array([np.nan, np.inf, 0.5])}, pl.DataFrame({"\x9b": [float("nan")]}))
    )
    printed = capsys.readouterr().out
    assert printed.isascii()
    assert json.loads(printed) == {"scores": {"1": [None, None, 0.5]}, "table": [{"\x9b": None}]}


@posix
@pytest.mark.parametrize("printer", ["console.say", "console.print_json", "print"])
def test_a_closed_pipe_is_silent(printer):
    with start(f"while True: {printer}('row' * 100)") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_write_leaves_nothing_behind(tmp_path, name):
    body = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "    from glassfit.runtime.atomic import atomic_file\n"
        "    with atomic_file('out'): print(flush=True); time.sleep(60)"
    )
    with start(body, cwd=tmp_path) as process:
        process.stdout.readline()
        process.send_signal(getattr(signal, name))
        assert (process.stderr.read(), process.wait()) == (b"Interrupted.\n", 130)
    assert not list(tmp_path.iterdir())


@posix
def test_the_bar_is_on_the_terminal_and_says_when_it_compiles():
    body = (
        "import numba; from glassfit.runtime.progress import report\n"
        "    with console.progress():\n"
        "        report('fitting [b]', 3, 8); console.say('first')\n"  # making way for a line draws the bar
        "        with numba.core.event.trigger_event('numba:compile'): console.say('second')"
    )
    screen, terminal = os.openpty()
    with start(body, stderr=terminal, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}) as process:
        assert process.stdout.read() == b"first\nsecond\n"
    drawn = b""
    os.write(terminal, b"the end")
    while b"the end" not in drawn:
        drawn += os.read(screen, 2**16)
    os.close(terminal)
    os.close(screen)
    assert b"Fitting [b]" in drawn
    assert b"3/8" in drawn
    assert b"Compiling" in drawn
