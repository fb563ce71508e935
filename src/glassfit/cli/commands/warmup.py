"""`glassfit warmup`"""

import time

from glassfit.cli import console


def command(as_json: console.Json = False) -> None:
    """Compile everything now, so that no later run has to: for a container image or a shared install."""
    started = time.perf_counter()
    with console.progress():
        from glassfit.cli.compilers import compiling_ahead
        from glassfit.cli.warmup_fits import cache_folder, rehearse

        folder = cache_folder()
        with compiling_ahead():
            rehearse()
    seconds = time.perf_counter() - started
    if as_json:
        console.print_json({"seconds": seconds, "cache": folder})
    else:
        console.say(f"Ready after {seconds:.0f} s. The compiled code is under {folder}.")
