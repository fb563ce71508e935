"""Residuals and their products with the terms in double-double arithmetic, of about 32 digits.

A number is the unevaluated sum of a `high` and a `low` float. The sums are those of Ogita, Rump and
Oishi (2005). They use the data as given, so the rounding of standardising never enters the answer.
"""

from typing import Any

import numpy as np

from glassfit.engines.linear.passes.sparse import SparseNumbers
from glassfit.engines.linear.rows import LinearBlock
from glassfit.runtime.arrays import Floats, Int32s
from glassfit.runtime.jit.compile import inline, loop
from glassfit.runtime.jit.vector import Lanes, call_llvm, instruction, lane, load, splat
from glassfit.runtime.sparse.matrix import Compressed


@instruction
def _fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding on every processor, which `multiply_add` does not promise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        suffix = f"v{a.count}f64" if isinstance(a, Lanes) else "f64"
        return call_llvm(builder, f"llvm.fma.{suffix}", arguments[0].type, *arguments)

    return a(a, b, c), generate


@inline
def _add(high: Any, low: Any, value: Any) -> tuple[Any, Any]:
    total = high + value
    taken = total - high
    return total, low + ((high - (total - taken)) + (value - taken))


@inline
def _add_product(high: Any, low: Any, a: Any, b: Any, b_low: Any) -> tuple[Any, Any]:
    product = a * b
    return _add(high, low + _fused(a, b_low, _fused(a, b, product * -1.0)), product)


@inline
def _score(row: Floats, high: Floats, low: Floats) -> tuple[float, float]:
    whole = len(row) // 4 * 4
    totals, errors = splat(0.0, 4), splat(0.0, 4)
    for j in range(0, whole, 4):
        totals, errors = _add_product(
            totals, errors, load(row, j, 4), load(high, 1 + j, 4), load(low, 1 + j, 4)
        )
    total, error = high[0], low[0]
    for j in range(4):
        total, error = _add(total, error + lane(errors, j), lane(totals, j))
    for j in range(whole, len(row)):
        total, error = _add_product(total, error, row[j], high[1 + j], low[1 + j])
    return total, error


@inline
def _finish_row(
    score: float, error: float, codes: Int32s, target: float, weight: float, coefficients: Floats, out: Floats
) -> tuple[float, float, float]:
    """Add the row to the sums of the intercept and the indicators. Returns w r, high and low, and w r^2."""
    for code in codes:
        if code >= 0:
            score, error = _add(score, error + coefficients[1, 1 + code], coefficients[0, 1 + code])
    residual, error = _add(-score, -error, target)
    residual, error = _add(residual, 0.0, error)
    weighted, low = _add_product(0.0, 0.0, weight, residual, error)
    out[0, 0], out[1, 0] = _add(out[0, 0], out[1, 0] + low, weighted)
    for code in codes:
        if code >= 0:
            out[0, 1 + code], out[1, 1 + code] = _add(out[0, 1 + code], out[1, 1 + code] + low, weighted)
    return weighted, low, weighted * residual


@loop
def _residual_pass(
    numbers: Floats, codes: Int32s, target: Floats, weight: Floats, coefficients: Floats, out: Floats
) -> float:
    high, low, squares = out[0, 1:], out[1, 1:], 0.0
    for i in range(len(target)):
        row = numbers[i]
        score, error = _score(row, coefficients[0], coefficients[1])
        pull, pull_low, square = _finish_row(score, error, codes[i], target[i], weight[i], coefficients, out)
        squares += square
        for j in range(len(row)):
            high[j], low[j] = _add_product(high[j], low[j], row[j], pull, pull_low)
    return squares


@loop
def _sparse_residual_pass(
    numbers: tuple[Compressed, Floats],
    codes: Int32s,
    target: Floats,
    weight: Floats,
    coefficients: Floats,
    out: Floats,
) -> float:
    ((starts, places, values), shifts), squares = numbers, 0.0
    for i in range(len(target)):
        score, error = coefficients[0, 0], coefficients[1, 0]
        for at in range(starts[i], starts[i + 1]):
            j, cell = 1 + places[at], values[at] + shifts[places[at]]
            score, error = _add_product(score, error, cell, coefficients[0, j], coefficients[1, j])
        pull, pull_low, square = _finish_row(score, error, codes[i], target[i], weight[i], coefficients, out)
        squares += square
        for at in range(starts[i], starts[i + 1]):
            j, cell = 1 + places[at], values[at] + shifts[places[at]]
            out[0, j], out[1, j] = _add_product(out[0, j], out[1, j], cell, pull, pull_low)
    return squares


@loop
def _accumulate(total: Floats, factors: Floats, values: Floats) -> None:
    for j in range(len(factors)):
        high, low = _add_product(total[0, j], total[1, j], factors[j], values[0, j], values[1, j])
        total[0, j], total[1, j] = _add(high, 0.0, low)


def plus(total: Floats, values: Floats, factors: Floats | None = None) -> Floats:
    """`total + factors * values`, where `total` and `values` are (high and low, entry)."""
    result = total.copy()
    _accumulate(result, np.ones(total.shape[1]) if factors is None else factors, np.ascontiguousarray(values))
    return result


def residual_sums(block: LinearBlock, coefficients: Floats) -> tuple[Floats, float]:
    """[1, X]'Wr, as (high and low, parameter), and r'Wr, for coefficients in that form and user's units."""
    out, numbers = np.zeros_like(coefficients), block.numbers
    rest = block.codes, block.target, block.weight, coefficients, out
    if isinstance(numbers, SparseNumbers):
        return out, _sparse_residual_pass((numbers.stored, numbers.shifts), *rest)
    return out, _residual_pass(numbers, *rest)


def merge_sums(left: tuple[Floats, float], right: tuple[Floats, float]) -> tuple[Floats, float]:
    return plus(left[0], right[0]), left[1] + right[1]
