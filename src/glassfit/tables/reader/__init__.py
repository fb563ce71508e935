"""The stages of reading a file: bytes, a grid of text, evidence about each column, formats, values."""
