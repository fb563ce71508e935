"""From a file's bytes to a grid of text cells, or to Parquet's typed columns."""
