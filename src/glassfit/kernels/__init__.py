"""Kernels: similarities that are dot products in some feature space. Call one for its Gram matrix."""

from glassfit.kernels.base import Kernel
from glassfit.kernels.distance import RBF, Laplacian, Matern
from glassfit.kernels.mercer import MercerCheck, check_mercer
from glassfit.kernels.polynomial import Linear, Polynomial

__all__ = ["RBF", "Kernel", "Laplacian", "Linear", "Matern", "MercerCheck", "Polynomial", "check_mercer"]
