"""`glassfit play`"""

import contextlib
from typing import Annotated, Any

import typer

from glassfit.cli import console
from glassfit.cli.flags import with_reading_flags
from glassfit.runtime.errors import InputError

_PORT_HELP = "Default: 8765, or any free one if that is taken; 0 for any."


@with_reading_flags
def command(
    table: Annotated[
        str | None, typer.Argument(metavar="[TABLE]", help="Play with two of this table's columns.")
    ] = None,
    port: Annotated[
        int | None, typer.Option("--port", metavar="N", min=0, max=65535, help=_PORT_HELP, show_default=False)
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Turn the knobs of kernels, gradient descent and boosting in your browser."""
    import sys
    import threading
    import webbrowser

    from glassfit.playground.server import address_of, listen, make_server
    from glassfit.playground.table import open_table

    if reading and table is None:
        raise InputError(
            f"--{next(iter(reading)).replace('_', '-')} says how to read a table, but none was given."
        )
    server = make_server(None if table is None else open_table(table, reading))
    with listen(port) as listener, contextlib.suppress(KeyboardInterrupt):  # the ordinary way to finish
        address = address_of(listener)
        console.say(address)
        sys.stdout.flush()
        console.notice("The playground is at that address. Press Ctrl-C to stop it.")
        if not no_browser:  # a browser that runs in the terminal would not return
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.run([listener])
