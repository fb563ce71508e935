"""Kernel machines as ONNX: the kernel between each row and each centre, times the coefficients."""

import numpy as np

from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge.calibration import RidgeCalibration
from glassfit.estimators.kernel.base import KernelModel
from glassfit.export.builder import Value, zeros_like_rows
from glassfit.export.linear import dense_terms
from glassfit.kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial
from glassfit.kernels.base import Multiple, Product, Sum
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.errors import InputError


def kernel_scores(values: Value, model: KernelModel) -> Value:
    machine, expansion = model.machine, model.expansion
    if expansion is None or machine.kernel is None:
        raise InputError(
            "Cannot export a model with kernel='precomputed': the graph would have no kernel to compute."
        )
    if not len(machine.centres):
        return zeros_like_rows(values, machine.n_outputs) + machine.intercept
    if expansion.n_terms:
        rows = dense_terms(values, expansion, model.standardize)
    else:
        rows = zeros_like_rows(values, 1)
    if isinstance(machine.kernel, Linear):
        constant: Floats = machine.intercept + machine.kernel.coef0 * machine.weights.sum(axis=0)
        return rows @ machine.slopes + constant
    if machine.owners is not None:
        return _pair_sums(machine.kernel, rows, machine, machine.owners) + machine.intercept
    return _gram(machine.kernel, rows, machine.centres) @ machine.coef + machine.intercept


def _pair_sums(kernel: Kernel, rows: Value, machine: Machine, owners: Ints) -> Value:
    """Each class's centres give a sum against each other class; a pair's margin adds two of those."""
    n_others = machine.coef.shape[1]

    def of_class(own: Flags) -> Value:
        if not own.any():
            return zeros_like_rows(rows, n_others)
        return _gram(kernel, rows, machine.centres[own]) @ machine.coef[own]

    sums = rows.graph.side_by_side([of_class(owners == label) for label in range(n_others + 1)])
    first, second = np.triu_indices(n_others + 1, 1)
    return sums.columns(first * n_others + second - 1) + sums.columns(second * n_others + first)


def _gram(kernel: Kernel, rows: Value, centres: Floats) -> Value:
    match kernel:
        case Sum():
            return _gram(kernel.left, rows, centres) + _gram(kernel.right, rows, centres)
        case Product():
            return _gram(kernel.left, rows, centres) * _gram(kernel.right, rows, centres)
        case Multiple():
            return _gram(kernel.kernel, rows, centres) * np.full(len(centres), kernel.factor)
        case Linear() | Polynomial():
            form = kernel._form
            return (rows @ (form.gamma * centres.T) + float(form.coef0)).op("Pow", float(form.degree))
        case RBF():
            return (_squared_distances(rows, centres) * -kernel._scales[0]).op("Exp")
        case Laplacian():
            return (_city_block_distances(rows, centres) * -kernel._scales[0]).op("Exp")
        case Matern(nu=0.5 | 1.5 | 2.5):
            r = (_squared_distances(rows, centres) * (2 * kernel.nu / kernel._scales[0] ** 2)).op("Sqrt")
            decay = r.op("Neg").op("Exp")
            return {0.5: decay, 1.5: (r + 1.0) * decay, 2.5: (r * r / 3.0 + r + 1.0) * decay}[kernel.nu]
        case Matern():
            raise InputError(
                f"Cannot export {kernel!r}: ONNX has no Bessel function. Use nu=0.5, 1.5 or 2.5."
            )
    raise InputError(f"Cannot export the kernel {kernel!r}, which is your own code. Use a built-in kernel.")


def _squared_distances(rows: Value, centres: Floats) -> Value:
    # Measured from the centres' middle, so that data far from the origin loses no digits.
    middle: Floats = centres.mean(axis=0)
    rows, centres = rows - middle, centres - middle
    lengths = (rows * rows).row_sums(keepdims=True).op("Add", (centres**2).sum(axis=1))
    return rows.op("MatMul", -2 * centres.T).op("Add", lengths).op("Max", 0.0)


def _city_block_distances(rows: Value, centres: Floats) -> Value:
    """A feature at a time, to hold no more than a number for each row and centre."""
    first, *rest = (rows.columns([at]).op("Sub", column).op("Abs") for at, column in enumerate(centres.T))
    return sum(rest, first)


def ridge_probabilities(class_scores: Value, calibration: RidgeCalibration) -> Value:
    """As `RidgeCalibration.probabilities`."""
    x = (class_scores + 1.0) / (2.0 * calibration.softness)
    small = x.op("Abs").op("Neg").op("Exp")
    # ONNX has no log1p; below this its first two terms are exact.
    log1p = small.op("Less", 1e-6).choose(small - small * small / 2.0, (small + 1.0).op("Log"))
    logs = x.op("Less", -30.0).choose(x, (x.op("Max", 0.0) + log1p).op("Log"))
    return (logs * float(calibration.slope)).op("Softmax", axis=1)
