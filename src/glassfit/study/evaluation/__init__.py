"""Scores on held-out rows, with their uncertainty, and the verdict."""
