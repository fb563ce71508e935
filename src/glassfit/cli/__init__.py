"""The glassfit command."""
