"""Choosing the penalty, and following the coefficients as it changes."""
