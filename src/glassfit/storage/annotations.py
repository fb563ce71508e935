"""Whether a stored record's fields are what its class says they are."""

import collections.abc
import dataclasses
import types
import typing
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from glassfit.runtime.storable import field_names

_ALSO = {bool: (np.bool_,), int: (np.integer,), float: (int, np.integer, np.floating)}
_SEQUENCES = (tuple, list, collections.abc.Sequence)


def misfit(cls: type, state: dict[str, Any]) -> str | None:
    """Words for the first field that is not what it is declared to be, if there is one."""
    for name, annotation in _annotations(cls).items() if dataclasses.is_dataclass(cls) else ():
        if name in state and not fits(state[name], annotation):
            value = state[name]
            found = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else repr(value)[:60]
            wanted = getattr(annotation, "__name__", annotation)
            return f"{cls.__name__}.{name} should be {wanted}, not {found}"
    return None


@cache
def _annotations(cls: type) -> dict[str, Any]:
    # Names imported for the type checker alone: Polars, or a class that checks itself when it is built.
    deferred: dict[str, Any] = {}
    while True:
        try:
            hints = typing.get_type_hints(cls, localns=deferred)
            return {name: hints[name] for name in field_names(cls)}
        except NameError as error:
            if not error.name or error.name in deferred:
                raise
            deferred[error.name] = import_module("polars") if error.name == "pl" else Any


def fits(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if type(origin).__name__ == "TypeAliasType":  # NDArray, in newer NumPy
        return fits(value, origin.__value__[arguments] if arguments else origin.__value__)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return any(isinstance(value, type(option)) and value == option for option in arguments)
    if origin is np.ndarray:
        return isinstance(value, np.ndarray) and (not arguments or _has_dtype(value, arguments[1]))
    if origin in _SEQUENCES:
        return isinstance(value, tuple | list) and _items_fit(value, origin, arguments)
    if origin in (dict, collections.abc.Mapping):
        key, entry = arguments or (Any, Any)
        return isinstance(value, dict) and all(fits(k, key) and fits(v, entry) for k, v in value.items())
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    return isinstance(value, dict if typing.is_typeddict(origin) else (origin, *_ALSO.get(origin, ())))


def _items_fit(items: collections.abc.Sequence[Any], origin: Any, arguments: tuple[Any, ...]) -> bool:
    if not arguments:
        return True
    if origin is tuple and arguments[-1] is not ...:
        return len(items) == len(arguments) and all(map(fits, items, arguments))
    return all(type(item) is arguments[0] or fits(item, arguments[0]) for item in items)


def _has_dtype(array: np.ndarray[Any, Any], annotation: Any) -> bool:
    (scalar,) = typing.get_args(annotation) or (Any,)
    is_union = typing.get_origin(scalar) in (typing.Union, types.UnionType)
    options = typing.get_args(scalar) if is_union else [scalar]
    return any(
        option is Any
        or isinstance(option, typing.TypeVar)
        or np.issubdtype(array.dtype, typing.get_origin(option) or option)
        for option in options
    )
