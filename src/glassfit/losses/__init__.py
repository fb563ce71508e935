"""Losses: what a fit minimises. Subclass `Loss` to bring your own."""

from glassfit.losses.base import Loss
from glassfit.losses.checking import GradientCheck, check_gradient
from glassfit.losses.classification import BinaryLogLoss, MultinomialLogLoss
from glassfit.losses.regression import (
    AbsoluteError,
    Gamma,
    Huber,
    Poisson,
    Quantile,
    Quantiles,
    SquaredError,
    Tweedie,
)

__all__ = [
    "AbsoluteError",
    "BinaryLogLoss",
    "Gamma",
    "GradientCheck",
    "Huber",
    "Loss",
    "MultinomialLogLoss",
    "Poisson",
    "Quantile",
    "Quantiles",
    "SquaredError",
    "Tweedie",
    "check_gradient",
]
