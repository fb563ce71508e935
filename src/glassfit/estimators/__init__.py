"""The scikit-learn estimators: each validates and encodes its input, then calls an engine."""
