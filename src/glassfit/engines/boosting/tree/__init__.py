"""Growing one tree: histograms, split search, partitioning and leaf values."""
