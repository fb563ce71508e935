"""The `glassfit` command: runs one subcommand, and turns its outcome into an exit status."""

import contextlib
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from glassfit.cli import console
from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import naming_flags
from glassfit.runtime.version import __version__

BAD_INPUT, CHECK_FAILED, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141
# The base of the parser's errors, which is Click's in older releases of Typer and its own in newer ones.
_PARSER_ERROR: Any = typer.BadParameter.__mro__[-4]
_COMMANDS = {
    "fit": "Compare the model families on a table, and save the best.",
    "predict": "Score new rows, and flag the unusual ones.",
    "test": "Score the sealed test rows.",
    "monitor": "Say whether the model still holds on new rows.",
    "trace": "Show a fit's steps and their arithmetic.",
    "compare": "Run settings over several seeds.",
    "export": "Write a model as an ONNX graph.",
    "play": "Open the playground in a browser.",
    "warmup": "Compile everything ahead of time.",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"glassfit {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Predict one column of a table, see how the model was fitted, and learn whether to trust it."""


def _application() -> Any:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_overview)
    for name, summary in _COMMANDS.items():
        app.command(name, short_help=summary)(import_module(f"glassfit.cli.commands.{name}").command)
    return typer.main.get_command(app)


def run(arguments: Sequence[str]) -> int:
    """Carry out one command line, and return its exit status."""
    try:
        with _warnings_as_notices(), naming_flags():
            _invoke(list(arguments) or ["--help"])
        sys.stdout.flush()
    except BaseException as error:
        return _status(error)
    return 0


def _invoke(arguments: list[str]) -> None:
    application = _application()
    try:
        with application.make_context("glassfit", arguments) as context:
            application.invoke(context)
    except typer.Exit as leaving:
        if leaving.exit_code:
            raise


def _status(error: BaseException) -> int:
    if _was_interrupted(error):
        console.notice("Interrupted.")
        return INTERRUPTED
    match error:
        case typer.Exit():
            return error.exit_code
        case BrokenPipeError():
            return PIPE_CLOSED
        case console.CheckFailed():
            console.notice(str(error), "red")
            return CHECK_FAILED
        case InputError():
            message = str(error)
        case _ if isinstance(error, _PARSER_ERROR):
            parser_error: Any = error
            command = getattr(getattr(error, "ctx", None), "command_path", "glassfit")
            message = f"{parser_error.format_message()} See '{command} --help'."
        case MemoryError():
            message = f"Out of memory{f' ({error})' if str(error) else ''}. Use fewer rows or columns."
        case OSError():
            message = f"{error.strerror or error}{f': {error.filename!r}' if error.filename else ''}."
        case _:
            raise error
    console.notice(f"Error: {' '.join(message.splitlines())}", "red")
    return BAD_INPUT


def _was_interrupted(error: BaseException | None) -> bool:
    """Ctrl-C inside compiled code or an import may come out as the cause of some other error."""
    while error is not None and not isinstance(error, KeyboardInterrupt | typer.Abort):
        error = error.__cause__ or error.__context__
    return error is not None


@contextlib.contextmanager
def _warnings_as_notices() -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        for line in str(message).splitlines():
            if line not in shown:  # a table scored in batches repeats itself
                shown.add(line)
                console.notice(f"Notice: {line}", "yellow")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that unfinished files are removed
    gc.set_threshold(50_000)  # at Python's 700, collecting takes a sixth of the time of the imports
    status = run(sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C ends it without a traceback
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # or Python searches every library's objects for garbage as it exits
    sys.exit(status)
