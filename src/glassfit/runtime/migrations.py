"""How a file or a pickle from an earlier release is brought up to date as it is read.

A new field with a default needs nothing here, but raise `FORMAT_VERSION` so that older releases
refuse the file by its version. For any other change, also add a step under the version that the
change leaves behind. Steps are never removed.
"""

from collections.abc import Callable
from typing import Any

from glassfit.runtime.errors import InputError
from glassfit.runtime.version import __version__

State = dict[str, Any]

FORMAT_VERSION = 2

# A type's former name, and its present one.
RENAMED = {
    "Support": "TrainingDomain",
    "Territory": "NoveltyDetector",
    "boosting.Lookup": "boosting.CategoryLookup",
}


def _renaming(**fields: str) -> Callable[[State], State]:
    return lambda state: {fields.get(name, name): value for name, value in state.items()}


# STEPS[v][name] turns the state of a type, by its present name, from version v into version v + 1.
STEPS: dict[int, dict[str, Callable[[State], State]]] = {
    1: {
        "Column": _renaming(has_gaps="has_missing"),
        "Range": _renaming(n_gaps="n_missing"),
        "Study": _renaming(_support="_domain"),
        "TrainingDomain": _renaming(territory="novelty"),
    },
}


def upgraded(name: str, state: State, version: int) -> State:
    for passed in range(version, FORMAT_VERSION):
        if step := STEPS.get(passed, {}).get(name):
            state = step(state)
    return state


def refuse_newer(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{subject} has format version {version}, from a newer glassfit; this one ({__version__}) reads "
            f"up to version {FORMAT_VERSION}. Upgrade glassfit."
        )
