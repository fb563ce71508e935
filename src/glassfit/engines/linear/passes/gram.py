"""The loops of a weighted Gram matrix. Rows go in tiles that stay in the fastest cache.

A tile holds the working terms times the roots of the weights, in rows padded to whole vectors.
"""

from typing import Any

import numpy as np

from glassfit.runtime.arrays import Floats, Int32s
from glassfit.runtime.jit.compile import inline, loop, routine
from glassfit.runtime.jit.vector import (
    Lanes,
    get,
    instruction,
    load,
    load_lanes,
    multiply_add,
    put,
    splat,
    store,
)

LANES, PANEL = 8, 6  # the sums of one panel fill twelve AVX2 registers


@instruction
def _load_line(typing: Any, array: Any, at: Any) -> Any:
    """A cache line: 8 doubles or 16 singles."""
    return Lanes(array.dtype, 512 // array.dtype.bitwidth)(array, at), load_lanes


@instruction
def _zero_line(typing: Any, array: Any) -> Any:
    line = Lanes(array.dtype, 512 // array.dtype.bitwidth)
    return line(array), lambda context, *_: context.get_constant_null(line)


@routine
def _add_outer_products(tile: Floats, n_rows: int, out: Floats) -> None:
    """Add tile'tile to the lower triangle of `out`, and to a little above it."""
    width = out.shape[1]
    for i in range(0, len(out), PANEL):
        for j in range(0, min(i + PANEL, width), 64 // tile.itemsize):
            a = b = c = d = e = f = _zero_line(tile)
            for at in range(0, n_rows * width, width):
                right, left = _load_line(tile, at + j), at + i
                a = multiply_add(right, get(tile, left), a)
                b = multiply_add(right, get(tile, left + 1), b)
                c = multiply_add(right, get(tile, left + 2), c)
                d = multiply_add(right, get(tile, left + 3), d)
                e = multiply_add(right, get(tile, left + 4), e)
                f = multiply_add(right, get(tile, left + 5), f)
            for k, total in enumerate((a, b, c, d, e, f)):
                at = (i + k) * width + j
                store(out, at, _load_line(out, at) + total)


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


@loop
def add_single_gram(
    numbers: Floats,
    roots: Floats,
    centres: Floats,
    inverse_scales: Floats,
    work: tuple[Any, Any],
    out: Floats,
) -> None:
    """The lower triangle for numbers alone, in single precision, at twice the speed.

    `work` has a tile and its products, both of singles. Only a few tiles are summed before `out` takes over.
    """
    tile, products = work
    width = products.shape[1]
    tile_rows = len(tile) // width - 1
    for first in range(0, len(roots), tile_rows):
        n_rows = min(tile_rows, len(roots) - first)
        for k in range(n_rows):
            given, root, filled = numbers[first + k], roots[first + k], tile[k * width + 1 :]
            tile[k * width] = root
            for j in range(len(given)):
                filled[j] = (given[j] - centres[j]) * inverse_scales[j] * root
        _add_outer_products(tile, n_rows, products)
        if first // tile_rows % 8 == 7 or first + n_rows == len(roots):
            for i in range(len(out)):
                totals, own = out[i], products[i]
                for j in range(i + 1):
                    totals[j] += own[j]
                    own[j] = 0.0
