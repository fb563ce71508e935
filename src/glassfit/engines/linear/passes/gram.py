"""The loops of a weighted Gram matrix. Rows go in tiles that stay in the fastest cache.

A tile holds the working terms times the roots of the weights, in rows padded to whole vectors.
"""

import numpy as np

from glassfit.runtime.arrays import Floats, Int32s
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.vector import get, load, multiply_add, put, splat, store

LANES, PANEL = 8, 6  # the sums of one panel fill twelve AVX2 registers


@routine
def _add_outer_products(tile: Floats, n_rows: int, out: Floats) -> None:
    """Add tile'tile to the lower triangle of `out`, and to a little above it."""
    width = out.shape[1]
    for i in range(0, len(out), PANEL):
        for j in range(0, min(i + PANEL, width), LANES):
            a = b = c = d = e = f = splat(0.0, 8)
            for at in range(0, n_rows * width, width):
                right, left = load(tile, at + j, 8), at + i
                a = multiply_add(right, get(tile, left), a)
                b = multiply_add(right, get(tile, left + 1), b)
                c = multiply_add(right, get(tile, left + 2), c)
                d = multiply_add(right, get(tile, left + 3), d)
                e = multiply_add(right, get(tile, left + 4), e)
                f = multiply_add(right, get(tile, left + 5), f)
            for k, total in enumerate((a, b, c, d, e, f)):
                at = (i + k) * width + j
                store(out, at, load(out, at, 8) + total)


@inline
def _add_code_products(own: Int32s, row: Floats, cross: Floats, pairs: Floats) -> None:
    """Each indicator against the tile's row (`cross`), and against those of earlier columns (`pairs`)."""
    root = row[0]
    for a in range(len(own)):
        if own[a] >= 0:
            totals, partners = cross[own[a] + 1], pairs[own[a] + 1]
            for j in range(0, len(row), LANES):
                store(totals, j, multiply_add(load(row, j, 8), root, load(totals, j, 8)))
            for b in range(a):
                partners[np.uint32(own[b] + 1)] += root * root


@loop
def add_gram(
    rows: tuple[Floats, Int32s, Floats, Floats],
    centres: Floats,
    inverse_scales: Floats,
    last: int,
    tile: Floats,
    sums: tuple[Floats, Floats, Floats],
) -> None:
    """`rows` has the numbers, the codes, the roots of the weights, and a column for place `last` or none.

    `sums` has the products within the tile, then `cross` and `pairs`. If those two are empty, the
    indicators have places in the tile.
    """
    (numbers, codes, roots, extra), (products, cross, pairs) = rows, sums
    width = products.shape[1]
    tile_rows = len(tile) // width - 1  # the last panel reads past the end of a row
    for first in range(0, len(roots), tile_rows):
        n_rows = min(tile_rows, len(roots) - first)
        for k in range(n_rows):
            i, row = first + k, tile[k * width : (k + 1) * width]
            given, root, filled = numbers[i], roots[i], row[1:]
            if codes.shape[1] and not len(cross):
                for j in range(0, width, LANES):
                    store(row, j, splat(0.0, 8))
                for c in range(codes.shape[1]):
                    put(row, codes[i, c] + 1, root)
            row[0] = root
            for j in range(len(given)):
                filled[j] = (given[j] - centres[j]) * inverse_scales[j] * root
            if len(extra):
                row[last] = extra[i] * root
            if len(cross):
                _add_code_products(codes[i], row, cross, pairs)
        _add_outer_products(tile, n_rows, products)
