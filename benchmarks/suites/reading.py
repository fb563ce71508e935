"""Reading a CSV file beside Polars' own `read_csv`, and how the time and memory grow with the file."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import glassfit as gf
from benchmarks.harness import best_in_turns, peak_megabytes, print_table

MEGABYTES = int(os.environ.get("GLASSFIT_BENCH_MEGABYTES", 500))


def numbers(rng, n):
    return pl.DataFrame(rng.standard_normal((n, 28)).round(6))


def wide(rng, n):
    return pl.DataFrame(rng.standard_normal((n // 20, 500)).round(4))


def mixed(rng, n):
    """Counts, amounts with gaps, labels, dates and an identifier, as in a table of orders."""
    columns = {"id": np.arange(n), "day": np.datetime64("2020-01-01") + rng.integers(0, 1500, n)}
    for at in range(4):
        columns[f"count{at}"] = rng.integers(0, 10 ** (at + 2), n)
        columns[f"amount{at}"] = np.where(rng.random(n) < 0.02, np.nan, rng.lognormal(3, 1, n).round(2))
        columns[f"label{at}"] = np.array([f"kind {level}" for level in range(5**at + 1)]).take(
            rng.integers(0, 5**at + 1, n)
        )
    return pl.DataFrame(columns, nan_to_null=True)


def write(path, make, megabytes, **dialect):
    frame = make(np.random.default_rng(0), 20_000)
    rows = frame.write_csv(include_header=False, **dialect).encode()
    with path.open("wb") as file:
        file.write(frame.clear().write_csv(**dialect).encode())
        for _ in range(round(megabytes * 1e6 / len(rows))):
            file.write(rows)


def _reading(path):
    return partial(gf.read_table, path)


def run(data):
    cases = [
        ("28 numbers", numbers, MEGABYTES, {}),
        ("500 numbers", wide, MEGABYTES, {}),
        ("mixed", mixed, MEGABYTES, {}),
        ("mixed", mixed, MEGABYTES // 10, {}),
        ("mixed, decimal commas", mixed, MEGABYTES // 10, {"separator": ";", "decimal_comma": True}),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, make, megabytes, dialect in cases:
            write(path, make, megabytes, **dialect)
            # Polars is told the dialect, and asked for dates as glassfit gives them.
            by_polars = partial(pl.read_csv, path, try_parse_dates=True, **dialect)
            peer, own = best_in_turns([by_polars, _reading(path)])
            rows.append(
                {
                    "table": name,
                    "MB": round(path.stat().st_size / 1e6),
                    "glassfit s": own,
                    "Polars s": peer,
                    "times Polars' time": own / peer,
                    "peak MB": round(peak_megabytes(_reading, path)),
                }
            )
    print_table("Reading CSV", rows)
