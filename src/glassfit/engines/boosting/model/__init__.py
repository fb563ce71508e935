"""The fitted forest, and prediction from it."""
