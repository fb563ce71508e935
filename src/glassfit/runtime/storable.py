"""How a type hands its state to a model file or a pickle, without knowing either format.

A storable type is a dataclass whose fields are JSON values, tuples, dicts, arrays, Polars frames
or other storable types; or any class with `to_state()` and a class method `from_state(state)` that
trade a dict of those. Loading calls only the constructor or `from_state`, so that is where
every shape and index must be checked, with `require`, before a loop can see it.

Names and fields are part of the file format: a field added later needs a default.
"""

import copyreg
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import glassfit
from glassfit.runtime import migrations
from glassfit.runtime.errors import InputError
from glassfit.runtime.migrations import State

Class = TypeVar("Class", bound=type)

TYPE_BY_NAME: dict[str, type] = {}
NAME_BY_TYPE: dict[type, str] = {}


def storable(name: str) -> Callable[[Class], Class]:
    """Register a class under the name by which files and pickles know it, wherever its module is."""

    def register(cls: Class) -> Class:
        TYPE_BY_NAME[name], NAME_BY_TYPE[cls] = cls, name
        copyreg.pickle(cls, _reduce)
        if dataclasses.is_dataclass(cls):
            cls.__setstate__ = _set_attributes  # type: ignore[attr-defined]
        return cls

    return register


def field_names(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.init]


def state_of(value: Any) -> State:
    if not dataclasses.is_dataclass(value):
        return dict(value.to_state())
    return {name: getattr(value, name) for name in field_names(type(value))}


def from_state(cls: Any, state: State) -> Any:
    return cls(**state) if dataclasses.is_dataclass(cls) else cls.from_state(state)  # type: ignore[operator]


def _reduce(value: Any) -> tuple[Any, ...]:
    """A pickle holds the stored state, and beside it any attributes that a user or a library has set."""
    cls = type(value)
    if hasattr(cls, "_pickled_state"):
        state, others = value._pickled_state()
    else:  # what the class itself defines, such as a cached property, is made again
        state = state_of(value)
        others = {
            name: entry for name, entry in vars(value).items() if not (name in state or hasattr(cls, name))
        }
    return glassfit._unpickle, (NAME_BY_TYPE[cls], migrations.FORMAT_VERSION, state), others or None


def _set_attributes(value: Any, attributes: State) -> None:
    """Pickles of format 1 hold a dataclass's attributes as they were, in place of its stored state."""
    cls = type(value)
    if cls in NAME_BY_TYPE and not vars(value):
        state, fields = migrations.upgraded(NAME_BY_TYPE[cls], attributes, 1), field_names(cls)
        attributes = vars(cls(**{name: entry for name, entry in state.items() if name in fields}))
    vars(value).update(attributes)


def require(condition: object, what: str) -> None:
    """Refuse a fitted state in which `what` does not hold."""
    if not condition:
        raise InputError(f"The model is damaged: it is not true that {what}.")
