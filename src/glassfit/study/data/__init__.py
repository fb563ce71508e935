"""From a table to a problem: the target, the inputs and the splits."""
