"""Values as JSON and numeric arrays, and back.

A JSON object always stands for something that JSON lacks, and its first key says what:
`{"tuple": [1, 2]}`, `{"array": 0}`, `{"type": "Trace", "state": {...}}`. Only registered types are built.
"""

import datetime
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glassfit.runtime import migrations
from glassfit.runtime.errors import InputError
from glassfit.runtime.limits import require_memory
from glassfit.runtime.storable import NAME_BY_TYPE, from_state, require, state_of
from glassfit.storage.annotations import misfit

ARRAY_KINDS = "biufMm"


class StateEncoder:
    """Returns JSON values, and gathers in `arrays` what they refer to by number."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []

    def encode(self, value: Any, where: str) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) in NAME_BY_TYPE:
            return self._record(value)
        if isinstance(value, np.ndarray):
            return self._array(value, where)
        if isinstance(value, np.generic):
            return self._scalar(value, where)
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if type(value) in (list, tuple):
            items = [self.encode(item, where) for item in value]
            return items if type(value) is list else {"tuple": items}
        if isinstance(value, dict):
            if all(type(key) is str for key in value):
                return {"dict": self._entries(value, where)}
            return {"pairs": [self.encode(list(pair), where) for pair in value.items()]}
        return self._other(value, where)

    def _entries(self, entries: dict[str, Any], where: str) -> dict[str, Any]:
        return {key: self.encode(entry, f"{where}.{key}") for key, entry in entries.items()}

    def _record(self, value: Any) -> Any:
        cls, state = type(value), state_of(value)
        encoded = self._entries(state, cls.__name__)
        if fault := misfit(cls, state):  # it would never load
            raise InputError(f"The model cannot be saved: {fault}.")
        return {"type": NAME_BY_TYPE[cls], "state": encoded}

    def _array(self, array: NDArray[Any], where: str) -> Any:
        if array.dtype.kind in ARRAY_KINDS:
            self.arrays.append(array)
            return {"array": len(self.arrays) - 1}
        tag = "texts" if array.dtype.kind == "U" else "objects"
        return {tag: self.encode(array.ravel().tolist(), where), "shape": list(array.shape)}

    def _scalar(self, value: np.generic, where: str) -> Any:
        if value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
            return {"scalar": self.encode(value.item(), where), "dtype": value.dtype.name}
        if value.dtype.kind in ARRAY_KINDS:
            return {"element": self._array(np.asarray(value), where)}
        return self.encode(value.item(), where)

    def _other(self, value: Any, where: str) -> Any:
        if isinstance(value, datetime.date):
            return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
        if type(value) is getattr(sys.modules.get("polars"), "DataFrame", None):
            from glassfit.storage.frames import frame_state

            return {"frame": self.encode(frame_state(value), where)}
        what = getattr(value, "__name__", None)
        what = f"the function {what!r}" if what else f"an object of class {type(value).__name__}"
        raise InputError(
            f"Cannot save {what}, found in {where}: a model file holds data and glassfit's own types, "
            f"never code. Use pickle for a model with parts of your own."
        )


class StateDecoder:
    """`array` fetches an array by its number, and `find_type` a registered class by its name."""

    def __init__(
        self, array: Callable[[int], NDArray[Any]], find_type: Callable[[str], type], version: int
    ) -> None:
        self._array, self._find_type, self._version = array, find_type, version

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return [self.decode(item) for item in value]
        if type(value) is not dict:
            return value
        match value:
            case {"type": str(name), "state": dict(state)}:
                return self._record(migrations.RENAMED.get(name, name), state)
            case {"array": int(number)}:
                return self._array(number)
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"dict": dict(entries)}:
                return {key: self.decode(entry) for key, entry in entries.items()}
            case {"pairs": list(pairs)}:
                return dict(self.decode(pairs))
        return self._leaf(value)

    def _leaf(self, value: dict[str, Any]) -> Any:
        match value:
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"scalar": number, "dtype": str(name)} if name.startswith(("bool", "int", "uint", "float")):
                return np.dtype(name).type(self.decode(number))
            case {"element": array}:
                return self.decode(array)[()]
            case {"texts": list(texts), "shape": list(shape)}:
                require(all(type(text) is str for text in texts), "an array of text holds text")
                require_memory(4 * len(texts) * max(map(len, texts), default=0), "The model file", "")
                return np.array(texts, str).reshape(shape)
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(self.decode(items), object, len(items)).reshape(shape)
            case {"date": str(text)}:
                return datetime.date.fromisoformat(text)
            case {"datetime": str(text)}:
                return datetime.datetime.fromisoformat(text)
            case {"frame": list(columns)}:
                from glassfit.storage.frames import restore_frame

                return restore_frame(self.decode(columns))
        raise InputError(f"The model is damaged: it holds an unknown kind of value, {str(value)[:60]}.")

    def _record(self, name: str, encoded: dict[str, Any]) -> Any:
        cls: Any = self._find_type(name)  # first, because its module defines the types inside it
        state = {key: self.decode(entry) for key, entry in encoded.items()}
        state = migrations.upgraded(name, state, self._version)
        if fault := misfit(cls, state):
            raise InputError(f"The model is damaged: {fault}.")
        return from_state(cls, state)
