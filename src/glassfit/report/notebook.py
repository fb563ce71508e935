"""A study's first screen in a notebook. It holds no script, so it also shows in a saved one."""

from glassfit.report.summary import summarise
from glassfit.report.templating import renderer
from glassfit.study.study import Study


def study_html(study: Study) -> str:
    return renderer("notebook.html")(summary=summarise(study))
