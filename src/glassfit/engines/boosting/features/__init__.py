"""From a table's columns to binned features, one byte a cell."""
