"""Templates and the files that they embed."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup

from glassfit.report.labels import clipped, distinct_labels
from glassfit.runtime.version import __version__


def static_text(name: str, package: str = "glassfit.report") -> str:
    return files(package).joinpath("static", name).read_text("utf-8")


def plotly_script() -> str:
    """Plotly's wheel carries its script, so that no page needs a network."""
    return files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")


@cache
def renderer(name: str, package: str = "glassfit.report") -> Callable[..., str]:
    """A template as a function of keywords. Whatever it is given is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {"version": __version__, "embed": lambda file: Markup(static_text(file))}
    environment.filters |= {"clipped": clipped, "distinct_labels": distinct_labels}
    return environment.get_template(name).render
