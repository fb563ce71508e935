"""The terminal screens, a file for each kind of result."""
