"""Choosing the settings and derived features that the user left open."""
