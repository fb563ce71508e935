"""From a `loss` parameter to a loss that can be trained on."""

from typing import Any

import numpy as np

from glassfit.losses.base import Loss
from glassfit.losses.checking import check_gradient
from glassfit.losses.links import INVERSE_LINKS
from glassfit.runtime.arrays import Floats
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import NAME_BY_TYPE

_CHECKED_ROWS = 256
_DEFINING = ("value", "gradient", "hessian", "best_constant")


def is_loss_like(candidate: Any) -> bool:
    return not isinstance(candidate, type) and all(
        callable(getattr(candidate, name, None)) for name in ("value", "gradient")
    )


def as_loss(candidate: Any) -> Loss:
    """A `Loss` for any object with its methods, whether or not it inherits from it.

    A subclass that redefines a built-in loss is rebuilt on `Loss`, so that it inherits no compiled code,
    hessian or starting constant that belongs to the old definition.
    """
    parent = next((kind for kind in type(candidate).__mro__ if kind in NAME_BY_TYPE), None)
    inherited = {
        name for name in _DEFINING if parent and getattr(type(candidate), name) is getattr(parent, name)
    }
    if isinstance(candidate, Loss) and (parent is None or inherited >= {"value", "gradient", "hessian"}):
        return candidate
    outdated = inherited - {"value", "gradient"} if getattr(candidate, "n_outputs", 1) == 1 else set()
    names = [name for name in dir(Loss) if name[0] != "_" and name not in outdated]
    own = {name: getattr(candidate, name) for name in names if hasattr(candidate, name)}
    members = {name: staticmethod(member) if callable(member) else member for name, member in own.items()}
    loss: Loss = type(type(candidate).__name__, (Loss,), members)()
    return loss


def is_built_in(loss: Any) -> bool:
    return type(loss) in NAME_BY_TYPE


def check_own_loss(loss: Loss, y: Floats) -> None:
    """Refuse a user's loss whose derivatives do not match its values, on some of the real targets."""
    if loss.link not in INVERSE_LINKS:
        raise InputError(f"The loss's link must be one of {', '.join(INVERSE_LINKS)}, not {loss.link!r}.")
    generator = np.random.default_rng(0)
    y = y[generator.integers(0, len(y), _CHECKED_ROWS)]
    raw = generator.normal(size=(len(y), loss.n_outputs) if loss.n_outputs > 1 else len(y))
    scale = 1.0
    if loss.link == "identity":
        scale = float(y.std()) or 1.0
        raw = y + scale * raw
    elif loss.link == "log" and y.mean() > 0:
        raw += np.log(y.mean())
    check = check_gradient(loss, y, raw, h=1e-5 * scale)
    claims = [("gradient", check.gradient, check.numeric_gradient)]
    if check.hessian_error is not None and check.numeric_hessian.any():
        claims.append(("hessian", check.hessian, check.numeric_hessian))
    for name, claimed, measured in claims:
        wrong = ~(np.abs(claimed - measured) <= 1e-3 * np.abs(measured).max())
        if wrong.mean() > 0.02:  # a few points may straddle a kink
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            hint = " Its sign is wrong." if np.allclose(claimed[wrong], -measured[wrong], rtol=1e-2) else ""
            raise InputError(
                f"The loss's {name} does not match its value: at y = {y[at[0]]:.6g} and score {raw[at]:.6g} "
                f"it gives {claimed[at]:.6g}, and central differences {measured[at]:.6g}.{hint}"
            )
