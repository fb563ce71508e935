"""Run benchmark suites: each file in `suites/` has a `run(data)` that prints its tables."""

import argparse
import importlib
import os
import pkgutil
import platform
from pathlib import Path

from benchmarks import suites

if __name__ == "__main__":
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of real tables")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no suite named {', '.join(unknown)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if not options.data.is_dir():
        print(f"No folder {options.data}: benchmarks on real tables are left out.")
    for name in options.suites or names:
        print(f"\n## {name}")
        importlib.import_module(f"benchmarks.suites.{name}").run(options.data)
