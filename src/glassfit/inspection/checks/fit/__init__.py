"""Checks of how well the model was fitted."""
