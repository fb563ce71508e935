"""Kernel ridge regression, exact or low-rank."""
