"""Evidently's default drift test, for a Python that has it: its dependencies do not go with glassfit's.

The folder given holds `training.parquet` and numbered batches. It prints each one's share of drifted columns.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from evidently import Report
from evidently.metrics import DriftedColumnsCount

if __name__ == "__main__":
    folder, shares = Path(sys.argv[1]), []
    training = pd.read_parquet(folder / "training.parquet")
    for path in sorted(folder.glob("[0-9]*.parquet")):
        result = Report([DriftedColumnsCount()]).run(pd.read_parquet(path), training)
        shares.append(result.dict()["metrics"][0]["value"]["share"])
    print(json.dumps(shares))
