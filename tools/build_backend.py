"""Hatchling's build backend, and a hook that puts compiled loops in the wheel.

They are compiled for the building machine's own processor and for common x86-64 processors. An editable
install gets none, nor does a build with GLASSFIT_PRECOMPILE=0, nor one in which compiling fails.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import *  # noqa: F403  (the other hooks of PEP 517 and PEP 660)
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
_MOST_SECONDS = 1800
# Not by PYTHONPATH: pip's isolation drops a folder from it that an editable install names too.
_WARM_UP = f"""
import sys
sys.path.insert(0, {str(ROOT / "src")!r})
from glassfit.cli.main import run
sys.exit(run(["warmup"]))
"""


def _is_wanted() -> bool:
    return os.environ.get("GLASSFIT_PRECOMPILE") != "0"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Compiling runs glassfit, so it needs the dependencies; but for Plotly, which is slow to install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = [name for name in project["dependencies"] if _is_wanted() and not name.startswith("plotly")]
    return [*build.get_requires_for_build_wheel(config_settings), *needed]


class PrecompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        if version == "editable" or not _is_wanted():
            return
        try:
            destination = _precompile(Path(self._scratch.name))
        except Exception as error:
            self.app.display_warning(f"The loops will be compiled on first use instead: {error!r}")
            return
        for file in Path(self._scratch.name).rglob("*.nb[ic]"):
            build_data["force_include"][str(file)] = f"{destination}/{file.name}"

    def finalize(self, *_: Any) -> None:
        self._scratch.cleanup()


def _precompile(scratch: Path) -> str:
    """Fill `scratch` with compiled loops, and return the folder of the wheel in which they belong."""
    sys.path.insert(0, str(ROOT / "src"))
    from glassfit.runtime.jit import cache
    from glassfit.runtime.threads import thread_count

    targets: list[dict[str, str]] = [{}]
    if cache.can_run_common_code(cache.own_target()):  # the warm-up runs what it compiles
        targets.append({"NUMBA_CPU_NAME": cache.COMMON_CPU, "NUMBA_CPU_FEATURES": cache.COMMON_FEATURES})
    # Numba's other settings could change the code without changing the name that it is kept under.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("NUMBA_") or name.startswith("NUMBA_CPU_")
    }
    environment = inherited | {
        "NUMBA_CACHE_DIR": str(scratch),
        "OMP_NUM_THREADS": str(max(1, thread_count(-1) // len(targets))),
    }

    def warm_up(target: dict[str, str]) -> None:
        command = [sys.executable, "-P", "-c", _WARM_UP]
        subprocess.run(command, env=environment | target, check=True, timeout=_MOST_SECONDS)

    with ThreadPoolExecutor() as pool:
        list(pool.map(warm_up, targets))
    return cache.PRECOMPILED.relative_to(ROOT / "src").as_posix()
