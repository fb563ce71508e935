"""Products with the design matrix Z, a column of ones and then the working terms: Z p, Z'v and Z'WZ.

Z is never stored. Numbers are centred as they are read, which keeps the digits of a column far
from zero. Indicators stay as codes, and their centring is applied to the results. Code c is parameter
c + 1, so that the code for "none", -1, lands on the intercept's place and needs no branch.

Sparse numbers are centred as indicators are. No solver knows which kind it has.
"""

import numpy as np

from glassfit.engines.linear.passes.gram import LANES, PANEL, add_gram, add_single_gram
from glassfit.engines.linear.passes.sparse import (
    SparseNumbers,
    add_sparse_gram,
    add_sparse_sums,
    sparse_scores,
)
from glassfit.engines.linear.rows import LinearBlock
from glassfit.engines.linear.terms import Terms
from glassfit.runtime.arrays import Floats, Int32s, aligned, read_only
from glassfit.runtime.jit.compile import loop, summing_loop
from glassfit.runtime.jit.vector import get, put

_LOOP_OUTPUTS = 3  # BLAS is quicker for more
_FEW_TERMS = 40  # so few that indicators are quicker to multiply than to count
_TILE_CELLS, _TILE_ROWS = 3000, 48


@summing_loop
def _number_scores(numbers: Floats, centres: Floats, slopes: Floats, out: Floats) -> None:
    for i in range(len(numbers)):
        row = numbers[i]
        for k in range(len(slopes)):
            slope, total = slopes[k], 0.0
            for j in range(len(row)):
                total += (row[j] - centres[j]) * slope[j]
            out[k, i] = total


@loop
def _add_code_scores(codes: Int32s, table: Floats, out: Floats) -> None:
    for k in range(len(table)):
        effects, scores = table[k], out[k]
        for i in range(len(codes)):
            total = scores[i]
            for code in codes[i]:
                total += effects[np.uint32(code + 1)]
            scores[i] = total


def scores(block: LinearBlock, terms: Terms, parameters: Floats) -> Floats:
    """Z p for each output, as (output, row)."""
    d = terms.n_numbers
    slopes = np.divide(parameters[:, 1 : 1 + d], terms.scales[:d], order="C")
    out, offsets = np.empty((len(parameters), len(block.target))), parameters[:, 0]
    if isinstance(block.numbers, SparseNumbers):
        sparse_scores(block.numbers.stored, slopes, out)
        offsets = offsets - slopes @ (terms.centres[:d] - block.numbers.shifts)
    elif len(parameters) > _LOOP_OUTPUTS:
        np.matmul(slopes, (block.numbers - terms.centres[:d]).T, out=out)
    else:
        _number_scores(block.numbers, terms.centres, slopes, out)
    if block.codes.size:
        table = np.array(parameters, order="C")
        table[:, 0] = 0.0
        _add_code_scores(block.codes, table, out)
        offsets = offsets - parameters[:, 1 + d :] @ terms.centres[d:]
    out += offsets[:, None]
    return out


@loop
def _add_number_sums(numbers: Floats, centres: Floats, values: Floats, out: Floats) -> None:
    """Four rows at a time, so that each total is read and written a quarter as often."""
    whole = len(numbers) // 4 * 4
    for i in range(0, whole, 4):
        a, b, c, d = numbers[i], numbers[i + 1], numbers[i + 2], numbers[i + 3]
        for k in range(len(values)):
            totals = out[k, 1:]
            p, q, r, s = values[k, i], values[k, i + 1], values[k, i + 2], values[k, i + 3]
            for j in range(len(a)):
                m = centres[j]
                totals[j] += (a[j] - m) * p + (b[j] - m) * q + (c[j] - m) * r + (d[j] - m) * s
    for i in range(whole, len(numbers)):
        for k in range(len(values)):
            for j in range(numbers.shape[1]):
                out[k, 1 + j] += (numbers[i, j] - centres[j]) * values[k, i]


@loop
def _add_to_banks(codes: Int32s, values: Floats, banks: Floats) -> None:
    turn, mask, size = 0, len(banks) - 1, banks.shape[1]
    for i in range(len(codes)):
        for c in range(codes.shape[1]):
            at = (turn & mask) * size + codes[i, c] + 1
            put(banks, at, get(banks, at) + values[i])
            turn += 1


def _add_code_sums(codes: Int32s, values: Floats, out: Floats) -> None:
    """With few levels, additions take turns among copies of the totals, so as not to wait for each other."""
    for own, totals in zip(values, out, strict=True):
        banks = np.zeros((8 if len(totals) <= 256 else 1, len(totals)))
        _add_to_banks(codes, own, banks)
        totals += banks.sum(axis=0)


def sums(block: LinearBlock, terms: Terms, values: Floats) -> Floats:
    """Z'v for each row v of `values`, which is (output, row)."""
    d, values = terms.n_numbers, np.ascontiguousarray(values)
    out, totals = np.zeros((len(values), terms.size)), values.sum(axis=1)
    if isinstance(block.numbers, SparseNumbers):
        np.multiply(totals[:, None], block.numbers.shifts - terms.centres[:d], out=out[:, 1 : 1 + d])
        add_sparse_sums(block.numbers.stored, values, out)
    elif len(values) > _LOOP_OUTPUTS:
        out[:, 1 : 1 + d] = values @ (block.numbers - terms.centres[:d])
    else:
        _add_number_sums(block.numbers, terms.centres, values, out)
    out[:, 1 : 1 + d] /= terms.scales[:d]
    if block.codes.size:
        _add_code_sums(block.codes, values, out)
        out[:, 1 + d :] -= totals[:, None] * terms.centres[d:]
    out[:, 0] = totals
    return out


@loop
def _fill_numbers(
    numbers: Floats, centres: Floats, inverse_scales: Floats, roots: Floats, out: Floats
) -> None:
    for i in range(len(numbers)):
        row, root, filled = numbers[i], roots[i], out[i, 1:]
        out[i, 0] = root
        for j in range(len(row)):
            filled[j] = (row[j] - centres[j]) * inverse_scales[j] * root


def number_terms(block: LinearBlock, terms: Terms, roots: Floats, spare: int = 0) -> Floats:
    """The ones and the working numbers, row i times `roots[i]`; then `spare` columns left unset."""
    out = np.empty((len(roots), 1 + terms.n_numbers + spare))
    numbers = (
        read_only(block.numbers.filled_in()) if isinstance(block.numbers, SparseNumbers) else block.numbers
    )
    _fill_numbers(numbers, terms.centres, 1 / terms.scales[: terms.n_numbers], roots, out)
    return out


def dense(block: LinearBlock, terms: Terms, roots: Floats) -> Floats:
    """Z in full, row i times `roots[i]`. Only for a few rows at a time."""
    d = terms.n_numbers
    out = number_terms(block, terms, roots, terms.size - 1 - d)
    if block.codes.size:
        out[:, 1 + d :] = -terms.centres[d:]
        out[np.arange(len(out))[:, None], block.codes + 1] += 1.0
        out[:, 1 + d :] *= roots[:, None]
        out[:, 0] = roots
    return out


def _aligned_zeros(*shape: int) -> Floats:
    """Starting on a cache line, so that no vector straddles two."""
    return aligned(shape, np.float64)


def _sparse_gram(block: LinearBlock, terms: Terms, weight: Floats, extra: Floats) -> Floats:
    assert isinstance(block.numbers, SparseNumbers)
    d, size = terms.n_numbers, terms.size + bool(len(extra))
    lower, own, indicators = np.zeros((size, size)), slice(1, 1 + d), slice(1 + d, terms.size)
    rows = block.numbers.stored, block.codes, read_only(np.ascontiguousarray(weight)), extra
    room = size + block.codes.shape[1]
    add_sparse_gram(rows, 1 / terms.scales[:d], (np.empty(room, np.int64), np.empty(room)), lower)
    gram = lower + lower.T
    np.fill_diagonal(gram, np.diag(lower))
    gram[indicators, indicators] = np.tril(lower[indicators, indicators], -1)
    centres = (terms.centres[:d] - block.numbers.shifts) / terms.scales[:d]
    gram[own] -= centres[:, None] * gram[0]
    gram[:, own] -= gram[:, :1] * centres
    return gram


def raw_gram(block: LinearBlock, terms: Terms, weight: Floats, extra: Floats | None = None) -> Floats:
    """Z'WZ for weights of at least zero, with `extra` as a last column. Sum these, then `finish_gram`."""
    if isinstance(block.numbers, SparseNumbers):
        return _sparse_gram(block, terms, weight, np.empty(0) if extra is None else extra)
    d, spare = terms.n_numbers, int(extra is not None)
    size, indicators = terms.size + spare, slice(1 + d, terms.size)
    used = size if size <= _FEW_TERMS else 1 + d + spare
    width, coded = -(-used // LANES) * LANES, size * (used < size)
    tile = _aligned_zeros((max(_TILE_ROWS, _TILE_CELLS // width) + 1) * width)
    sums = (
        _aligned_zeros(-(-used // PANEL) * PANEL, width),
        _aligned_zeros(coded, width),
        np.zeros((coded, coded)),
    )
    rows = block.numbers, block.codes, np.sqrt(weight), np.empty(0) if extra is None else extra
    add_gram(rows, terms.centres, 1 / terms.scales[:d], used - 1, tile, sums)
    lower, cross, pairs = sums[0][:used, :used], sums[1][:, :used], sums[2]
    if terms.size == 1 + d:
        return lower
    products = np.where(np.tri(used, dtype=bool), lower, lower.T)
    if not coded:
        products[indicators, indicators] = np.tril(products[indicators, indicators], -1)
        return products
    own = np.r_[: 1 + d, terms.size : size]
    pairs[:, own] = cross
    pairs[own[:, None], own] = products
    return pairs


def single_gram(block: LinearBlock, terms: Terms, weight: Floats) -> Floats:
    """Z'WZ to about eight digits, for dense numbers and weights that are not far from 1."""
    assert isinstance(block.numbers, np.ndarray)
    width, lower = -(-terms.size // (2 * LANES)) * 2 * LANES, np.zeros((terms.size, terms.size))
    shapes = ((_TILE_ROWS + 1) * width,), (-(-terms.size // PANEL) * PANEL, width)
    tile, sums = (aligned(shape, np.float32) for shape in shapes)
    add_single_gram(block.numbers, np.sqrt(weight), terms.centres, 1 / terms.scales, (tile, sums), lower)
    return lower + np.tril(lower, -1).T


def finish_gram(raw: Floats, terms: Terms) -> Floats:
    """Fill in the mirror image and the indicators' diagonal, and centre them."""
    own = slice(1 + terms.n_numbers, terms.size)
    if own.start == own.stop:
        return np.where(np.tri(len(raw), dtype=bool), raw, raw.T)
    raw[: own.start, own], raw[own.stop :, own] = raw[own, : own.start].T, raw[own, own.stop :].T
    raw[own, own] += raw[own, own].T + np.diag(raw[own, 0])
    centres = terms.centres[terms.n_numbers :]
    raw[own] -= centres[:, None] * raw[0]
    raw[:, own] -= raw[:, :1] * centres
    return raw


def gram_diagonals(block: LinearBlock, terms: Terms, weights: Floats) -> Floats:
    """The diagonal of Z'WZ for each row of `weights`."""
    d = terms.n_numbers
    out = np.zeros((len(weights), terms.size))
    if block.codes.size:
        _add_code_sums(block.codes, np.ascontiguousarray(weights), out)
    squares = number_terms(block, terms, np.ones(len(block.target)))
    out[:, : 1 + d] = weights @ np.square(squares, out=squares)
    centres = terms.centres[d:]
    out[:, 1 + d :] = out[:, 1 + d :] * (1 - 2 * centres) + out[:, :1] * centres**2
    return out
