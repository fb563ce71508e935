"""A view turns the knobs and the points into an answer, through the public estimators."""
