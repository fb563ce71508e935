"""Gradient-boosted trees."""

from glassfit.runtime.former_modules import former_classes

__getattr__ = former_classes(__name__)
