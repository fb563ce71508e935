"""A loss's derivatives against central differences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glassfit.losses.base import Loss
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import storable


@storable("losses.GradientCheck")
@dataclass(frozen=True, eq=False)
class GradientCheck:
    """A loss's derivatives beside central differences, row by row. It is true where it `passed`.

    Args:
        passed: Whether both errors are within the tolerance.
        gradient_error: The largest difference between the two gradients, as a share of the largest gradient.
        hessian_error: The same for the hessian; `None` for a loss that defines none.
        h: The step of the central differences.
        gradient: What the loss gives as its gradient.
        numeric_gradient: Central differences of its value.
        hessian: What the loss gives as its hessian.
        numeric_hessian: Central differences of its gradient.
    """

    passed: bool
    gradient_error: float
    hessian_error: float | None
    h: float
    gradient: Floats
    numeric_gradient: Floats
    hessian: Floats
    numeric_hessian: Floats

    def __bool__(self) -> bool:
        return self.passed


def check_gradient(
    loss: Loss,
    y: ArrayLike | None = None,
    raw: ArrayLike | None = None,
    *,
    h: float = 1e-5,
    tol: float = 1e-5,
) -> GradientCheck:
    """Compare the gradient with (L(F + h) - L(F - h)) / 2h, and the hessian likewise with the gradient.

    Args:
        loss: The loss to check.
        y: The targets to check at; by default, seeded points from the loss's domain.
        raw: The raw scores to check at; by default, seeded normal draws.
        h: The step. Rounding spoils a very small one, and curvature a large one.
        tol: The largest relative error that passes.

    Returns:
        A `GradientCheck`, which is true if the loss passed.

    Examples:
        >>> import glassfit as gf
        >>> gf.losses.check_gradient(gf.losses.BinaryLogLoss()).passed
        True
    """
    if not 0 < h < np.inf:
        raise InputError(f"h must be a positive number, not {h!r}.")
    generator = np.random.default_rng(0)
    if y is None:
        candidates = np.concatenate([np.arange(8.0), generator.uniform(-1, 1, 8), generator.normal(0, 2, 16)])
        y = candidates[loss.accepts(candidates)]
    target = np.asarray(y, np.float64).ravel()
    shape = (len(target),) if loss.n_outputs == 1 else (len(target), loss.n_outputs)
    scores = generator.normal(size=shape) if raw is None else np.asarray(raw, np.float64)
    if scores.shape != shape:
        raise InputError(f"raw must have shape {shape} for these targets, not {scores.shape}.")

    gradient, hessian = loss.gradient(target, scores), loss.hessian(target, scores)
    expected = {"value": (len(target),), "gradient": shape, "hessian": shape}
    for name, result in zip(expected, (loss.value(target, scores), gradient, hessian), strict=True):
        if np.shape(result) != expected[name]:
            raise InputError(f"The loss's {name} has shape {np.shape(result)}; it must be {expected[name]}.")

    slopes, curvatures = [], []
    for output, step in enumerate(np.eye(loss.n_outputs) * h):
        above, below = scores + step, scores - step
        slopes.append((loss.value(target, above) - loss.value(target, below)) / (2 * h))
        change = loss.gradient(target, above) - loss.gradient(target, below)
        curvatures.append(change.reshape(len(target), -1)[:, output] / (2 * h))
    numeric_gradient, numeric_hessian = (
        np.stack(part, axis=1).reshape(shape) for part in (slopes, curvatures)
    )

    gradient_error = _relative_error(gradient, numeric_gradient)
    hessian_error = None if type(loss).hessian is Loss.hessian else _relative_error(hessian, numeric_hessian)
    passed = gradient_error <= tol and (hessian_error or 0.0) <= tol
    return GradientCheck(
        passed, gradient_error, hessian_error, h, gradient, numeric_gradient, hessian, numeric_hessian
    )


def _relative_error(claimed: Floats, measured: Floats) -> float:
    size = max(np.abs(claimed).max(), np.abs(measured).max())
    return float(np.abs(claimed - measured).max() / size) if size else 0.0
