"""Scoring new rows, with a guard against drift and novelty."""
