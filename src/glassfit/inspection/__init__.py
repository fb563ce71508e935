"""Replay, explanations and checks of a fitted model."""
