"""Checks of the table itself."""
