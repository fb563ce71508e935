"""Checks for patterns in the model's errors."""
