"""The scikit-learn faces: validate, encode, call an engine."""
