"""The types that a frame's columns come in: text that stands for values, time zones, and periods."""
