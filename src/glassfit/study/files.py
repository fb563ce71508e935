"""Saving and loading estimators and studies."""

import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from glassfit.runtime import migrations
from glassfit.runtime.atomic import FilePath, as_path
from glassfit.runtime.errors import InputError
from glassfit.runtime.storable import TYPE_BY_NAME, from_state
from glassfit.storage.archive import read_archive, read_opened, write_archive
from glassfit.storage.archive import to_bytes as to_bytes

# The only modules that a file can cause to be imported. Each brings in the types stored inside its own.
HOMES = {
    "Study": "study.study",
    "Boosting": "estimators.boosting.estimators",
    "Linear": "estimators.linear.estimators",
    "Blend": "estimators.blend",
    "SVM": "estimators.kernel.svm",
    "KernelRidge": "estimators.kernel.ridge",
    "KernelPerceptron": "estimators.kernel.perceptron",
    "KernelPCA": "estimators.kernel.pca",
    "GaussianProcess": "estimators.kernel.gaussian_process",
    "Variation": "study.compare.variation",
    "Reading": "tables.record",
    "losses.": "losses",
    "kernels.": "kernels",
}


def save(model: Any, path: FilePath) -> None:
    """Write a fitted estimator or a study to one file of JSON and arrays.

    The file takes the place of an existing one only once it is complete.

    Args:
        model: A fitted estimator or a `Study`. One that needs a function of your own is refused: use pickle.
        path: Where to write it; by custom the name ends in `.glassfit`.

    Examples:
        >>> import glassfit as gf
        >>> gf.save(gf.LinearRegressor().fit([[1], [2], [3]], [3, 5, 7]), "line.glassfit")
        >>> gf.load("line.glassfit").predict([[10]]).round(6)
        array([21.])
    """
    if not _is_model(model):
        raise InputError(f"Only a glassfit estimator or study can be saved, not a {type(model).__name__}.")
    write_archive(model, path)


def load(path: FilePath) -> Any:
    """Open a file written by `save` or by `glassfit fit`, of this release or an earlier one. It runs no code.

    Args:
        path: The model file.

    Returns:
        The estimator or the study, which predicts the same bits as the one that was saved.
    """
    model = read_archive(path, find_type)
    if not _is_model(model):
        raise InputError(f"Cannot load {str(path)!r}. It holds neither an estimator nor a study.")
    return model


def from_bytes(content: bytes) -> Any:
    return read_opened(io.BytesIO(content), "the model", find_type)


@contextlib.contextmanager
def updating(path: FilePath) -> Iterator[None]:
    """Let one process at a time read a model file and save it again; the others wait.

    The lock is on the file or, while there is none, on its folder. Even a kill leaves nothing behind.
    """
    file = as_path(path)

    def lockable() -> tuple[os.PathLike[str], int]:
        return (file, os.O_RDWR) if file.is_file() else (file.parent, os.O_RDONLY)

    with contextlib.ExitStack() as held:
        # Where the system has no such lock, or the path is bad, carry on: loading or saving names a bad path.
        with contextlib.suppress(OSError):
            while sys.platform != "win32":
                import fcntl

                descriptor = os.open(*lockable())
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(descriptor), os.stat(lockable()[0])):  # noqa: PTH116
                    break
                held.close()  # a save has replaced the file meanwhile
        yield


def unpickle(name: str, version: int, state: dict[str, Any]) -> Any:
    migrations.refuse_newer(version, "The pickle")
    name = migrations.RENAMED.get(name, name)
    return from_state(find_type(name), migrations.upgraded(name, state, version))


def _is_model(value: Any) -> bool:
    return any(
        cls.__name__ in ("Estimator", "Study") and cls.__module__.startswith("glassfit.")
        for cls in type(value).__mro__
    )


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Imports make objects that all survive, and searching them for garbage slows a scorer's start."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def find_type(name: str) -> type:
    """A stored type by name. Its likeliest home is tried first, so that one family loads no other."""
    if name not in TYPE_BY_NAME:
        for start in sorted(HOMES, key=lambda start: not name.startswith(start)):
            with _without_collections():
                import_module(f"glassfit.{HOMES[start]}")
            if name in TYPE_BY_NAME:
                break
        else:
            raise InputError(f"It holds a type that this glassfit does not know, {name[:60]!r}.")
    return TYPE_BY_NAME[name]
