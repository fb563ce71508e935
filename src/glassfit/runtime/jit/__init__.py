"""Compiling with Numba. No other folder touches Numba or llvmlite."""
