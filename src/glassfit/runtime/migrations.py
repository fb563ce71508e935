"""How a file saved by an earlier release is brought up to date as it is read.

A new field with a default needs nothing here, but raise `FORMAT_VERSION` so that older releases
refuse the file by its version. For any other change, also add a step under the version that the
change leaves behind. Steps are never removed.
"""

from collections.abc import Callable
from typing import Any

State = dict[str, Any]

FORMAT_VERSION = 1

# A type's former name, and its present one.
RENAMED: dict[str, str] = {}

# STEPS[v][name] turns the state of a type, by its present name, from version v into version v + 1.
STEPS: dict[int, dict[str, Callable[[State], State]]] = {}


def upgraded(name: str, state: State, version: int) -> State:
    for passed in range(version, FORMAT_VERSION):
        if step := STEPS.get(passed, {}).get(name):
            state = step(state)
    return state
