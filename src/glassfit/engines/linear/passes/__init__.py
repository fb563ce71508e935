"""The compiled passes over a block of rows."""
