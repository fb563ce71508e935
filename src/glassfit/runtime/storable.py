"""How a type hands its state to the model file, without knowing the file's format.

A storable type is a dataclass whose fields are JSON values, tuples, dicts, arrays, Polars frames
or other storable types; or any class with `to_state()` and a class method `from_state(state)` that
trade a dict of those. Loading calls only the constructor or `from_state`, so that is where
every shape and index must be checked, with `require`, before a loop can see it.

Names and fields are part of the file format: a field added later needs a default.
"""

from collections.abc import Callable
from typing import TypeVar

from glassfit.runtime.errors import InputError

Class = TypeVar("Class", bound=type)

TYPE_BY_NAME: dict[str, type] = {}
NAME_BY_TYPE: dict[type, str] = {}


def storable(name: str) -> Callable[[Class], Class]:
    def register(cls: Class) -> Class:
        TYPE_BY_NAME[name], NAME_BY_TYPE[cls] = cls, name
        return cls

    return register


def require(condition: object, what: str) -> None:
    """Refuse a fitted state in which `what` does not hold."""
    if not condition:
        raise InputError(f"The model is damaged: it is not true that {what}.")
