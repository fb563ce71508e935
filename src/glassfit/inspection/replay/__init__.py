"""The arithmetic of a fit's steps, row by row."""
