"""Evidently's default drift test, for a Python that has it: its dependencies do not go with glassfit's.

The folder given holds `training.parquet` and numbered batches. It prints each one's share of drifted columns.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.metrics import DriftedColumnsCount


def drifted_share(batch, training):
    """It refuses an empty column, and left to guess takes labels with many levels for free text."""
    columns = training.columns[batch.notna().any() & training.notna().any()]
    numbers = list(training[columns].select_dtypes("number"))
    kinds = DataDefinition(numerical_columns=numbers, categorical_columns=list(columns.drop(numbers)))
    tables = (Dataset.from_pandas(each[columns], kinds) for each in (batch, training))
    return Report([DriftedColumnsCount()]).run(*tables).dict()["metrics"][0]["value"]["share"]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    training, batches = pd.read_parquet(folder / "training.parquet"), sorted(folder.glob("[0-9]*.parquet"))
    print(json.dumps([drifted_share(pd.read_parquet(path), training) for path in batches]))
