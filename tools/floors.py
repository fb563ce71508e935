"""Print requirements for testing with the oldest release of each dependency that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

# What the tests need beside them, in releases of the same age.
COMPANIONS = ["pandas==2.2.3", "pyarrow==17.0.0", "python-dateutil<3", "statsmodels==0.14.4"]
COMPANIONS += ["onnx==1.17.0", "onnxruntime==1.21.0"]
TOOLS = ["dask[array,dataframe,distributed]", "playwright", "pytest", "pytest-xdist", "xlsxwriter"]

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
floors = [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in project["dependencies"]]
print(*floors, *COMPANIONS, *TOOLS, sep="\n")
