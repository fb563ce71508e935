"""Finding a leaf's best split in its histogram."""
