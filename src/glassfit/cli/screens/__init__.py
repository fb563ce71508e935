"""The terminal screens of `fit`, `test` and `compare`. Each fits 80 columns."""
