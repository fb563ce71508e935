"""Boosting on a cluster: workers tally their rows, and the driver decides."""
