"""Kernel machines as ONNX: the kernel between each row and each centre, times the coefficients."""

import numpy as np

from glassfit.engines.kernel.model import Machine
from glassfit.engines.kernel.ridge.calibration import RidgeCalibration
from glassfit.estimators.kernel.base import KernelModel
from glassfit.export.builder import Value, zeros_like_rows
from glassfit.export.linear import dense_terms
from glassfit.kernels import RBF, Kernel, Laplacian, Linear, Matern, Polynomial
from glassfit.kernels.base import Multiple, Product, Sum
from glassfit.kernels.learned import FARTHEST, LearnedKernel, RobustScaling
from glassfit.runtime.arrays import Flags, Floats, Ints
from glassfit.runtime.errors import InputError

_ROUNDING = 2e-15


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
    if isinstance(machine.kernel, LearnedKernel):
        return _learned_sums(machine.kernel, rows, machine) + machine.intercept
    if machine.owners is not None:
        return _pair_sums(machine.kernel, rows, machine, machine.owners) + machine.intercept
    return _gram(machine.kernel, rows, machine.centres) @ machine.coef + machine.intercept


def _learned_sums(kernel: LearnedKernel, rows: Value, machine: Machine) -> Value:
    scaled, sums = _robustly_scaled(rows, kernel.scaling), []
    for metric, part in zip(kernel.metrics, machine.summands, strict=True):
        terms = scaled.columns(metric.terms)
        embedded = terms * metric.weights if metric.weights.ndim == 1 else terms @ metric.weights
        sums.append(_gram(metric.kernel, embedded, part.centres) @ part.coef)
    return sum(sums[1:], sums[0])


def _robustly_scaled(rows: Value, scaling: RobustScaling) -> Value:
    """As `RobustScaling.apply`. onnxruntime has no asinh for float64."""
    x = ((rows - scaling.medians) / scaling.spreads).between(-FARTHEST, FARTHEST)
    size = (x.op("Abs") + (x * x + 1.0).op("Sqrt")).op("Log")
    scaled = x.op("Less", 0.0).choose(size.op("Neg"), size) * scaling.factors
    if not len(scaling.missing):
        return scaled
    indicators, limits = np.arange(len(scaling.medians)), np.full(len(scaling.medians), np.inf)
    indicators[scaling.missing[:, 0]], limits[scaling.missing[:, 0]] = scaling.missing[:, 1], 0.0
    return rows.columns(indicators).op("Greater", limits).choose(0.0, scaled)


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
    squares = rows.op("MatMul", -2 * centres.T).op("Add", lengths)
    # What rounding leaves of a row's distance from itself would be 1e-8 after a square root.
    return squares.op("Less", lengths * _ROUNDING).choose(0.0, squares)


def _city_block_distances(rows: Value, centres: Floats) -> Value:
    """A feature at a time, to hold no more than a number for each row and centre."""
    first, *rest = (rows.columns([at]).op("Sub", column).op("Abs") for at, column in enumerate(centres.T))
    return sum(rest, first)


def ridge_probabilities(class_scores: Value, calibration: RidgeCalibration) -> Value:
    """As `RidgeCalibration.probabilities`."""
    return _log_shares(class_scores, calibration).op("Softmax", axis=1)


def ridge_log_odds(scores: Value, calibration: RidgeCalibration, is_binary: bool) -> Value:
    """As `RidgeCalibration.log_odds`."""
    if not is_binary:
        return _log_shares(scores, calibration)
    return _log_shares(scores, calibration) - _log_shares(scores.op("Neg"), calibration)


def _log_shares(class_scores: Value, calibration: RidgeCalibration) -> Value:
    x = (class_scores + 1.0) / (2.0 * calibration.softness)
    small = x.op("Abs").op("Neg").op("Exp")
    # ONNX has no log1p; below this its first two terms are exact.
    log1p = small.op("Less", 1e-6).choose(small - small * small / 2.0, (small + 1.0).op("Log"))
    logs = x.op("Less", -30.0).choose(x, (x.op("Max", 0.0) + log1p).op("Log"))
    return logs * float(calibration.slope)
