"""The README and the docs run as written, and their links lead somewhere."""

import asyncio
import json
import re
import shlex
import shutil

import pytest

from glassfit.cli.main import run
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]

# The libraries in the examples open no window, and keep to the test's own folder.
CONTAINED = {
    "MPLBACKEND": "agg",
    "MLFLOW_TRACKING_URI": "mlruns",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def post(app, row):
    """The status and the JSON with which an ASGI application answers a row."""
    sent = []

    async def receive():
        return {"type": "http.request", "body": json.dumps(row).encode()}

    async def send(message):
        sent.append(message)

    asyncio.run(app({"type": "http", "method": "POST", "path": "/score", "headers": []}, receive, send))
    return sent[0]["status"], json.loads(sent[1]["body"])


# The penguins have gaps, which is worth a notice; but no example should show a fit in trouble unawares.
@pytest.mark.filterwarnings("ignore::glassfit.DataWarning", "error::glassfit.FitWarning")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for name, value in CONTAINED.items():
        monkeypatch.setenv(name, value)
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        for line in re.findall(r"^\$ glassfit (.*)", code.replace("\\\n", ""), re.MULTILINE):
            assert run(shlex.split(line, comments=True)) == 0, line
    if page.name == "recipes.md":
        status, answer = post(namespace["app"], {"review": "the fabric is very soft and it is lovely"})
        assert (status, round(answer["prediction"])) == (200, 5)
        status, answer = post(namespace["app"], {"title": "soft"})
        assert status == 422
        assert "review" in answer["error"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
