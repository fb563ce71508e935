"""Free text, as every estimator learns it."""
