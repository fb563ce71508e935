"""Boosting on a cluster: workers build histograms of their rows, and the driver chooses the splits."""
