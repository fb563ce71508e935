"""Checks for columns that give the target away."""
