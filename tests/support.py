"""Real tables for the tests that can have them."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("GLASSFIT_DATA", ROOT.parent / "shared" / "data"))
PENGUINS = ROOT / "examples" / "penguins.csv"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no folder of real tables: set GLASSFIT_DATA")
needs_recent_polars = pytest.mark.skipif(not hasattr(pl, "BaseExtension"), reason="needs a newer Polars")


def real_table(name):
    """A Polars frame and the name of its target."""
    entry = next(e for e in json.loads((DATA / "tables" / "index.json").read_text()) if e["name"] == name)
    return pl.read_parquet(DATA / "tables" / entry["file"]), entry["target"]
