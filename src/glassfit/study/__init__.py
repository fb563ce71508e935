"""Split, compare, choose, decide, guard."""
